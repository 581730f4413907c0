"""The daemon's end of fork servers, runners, runs and their output."""
