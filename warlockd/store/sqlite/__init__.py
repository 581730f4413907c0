"""The task store in one SQLite file, `tasks.db`."""
