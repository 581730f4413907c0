"""The one queue. It has no sockets and no processes."""
