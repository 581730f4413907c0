"""Linux and systemd, each behind one small module."""
