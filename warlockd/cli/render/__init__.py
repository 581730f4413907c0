"""Output for a terminal or a pipe."""
