"""What the daemon keeps on disk.

`interface.py` says what the engine asks of a task store, in terms of the records in `records.py` and the
changes in `changes.py`. `sqlite/` implements it in `tasks.db`. `history/` is `schedule.db`, the record
that catch-up decides by, which has a documented format and an interface of its own.
"""
