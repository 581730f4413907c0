"""The task store in one SQLite file, `tasks.db`.

`store.py` implements the interface, and is the place to start. Below it, `database.py` owns the connection
and the transaction, and carries on when the disk or the file fails: `failures.py` says which it was, and
`salvage.py` copies what is left. `tables.py` turns records into rows and back, `indexes.py` walks the
indexes, and `batches.py`, `listing.py`, `trimming.py` and `erasure.py` each hold one longer operation.
`migrations/` defines the format.
"""
