"""The daemon: one thread on one loop, with no application code in it."""
