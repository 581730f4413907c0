"""The socket, and the answers to its requests."""
