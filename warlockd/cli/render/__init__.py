"""Draws reports and tasks for a terminal or a pipe.

`terminal` prints styled lines and JSON, and `table` lays rows out in columns. Every other module builds one
view from those two, out of values that a command has already fetched.
"""
