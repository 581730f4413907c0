"""Version 1, of warlockd 0.1. Its files also have indexes and triggers, which version 2 drops unread."""

import sqlite3

_TABLES = (
    """CREATE TABLE tasks (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE, kind TEXT, owner INTEGER, app TEXT, action TEXT,
    submitted REAL, due REAL, changed REAL,
    tag TEXT, queue TEXT, priority INTEGER, period REAL, series TEXT,
    status TEXT, start_at REAL, relative INTEGER, cancelling INTEGER,
    execution INTEGER, attempts INTEGER, runs INTEGER, started REAL,
    size INTEGER, checksum BLOB, work BLOB
)""",
    """CREATE TABLE runs (
    task INTEGER, number INTEGER, execution INTEGER, attempt INTEGER,
    due REAL, started REAL, finished REAL, status TEXT, exit_code INTEGER, cpu REAL, memory INTEGER,
    size INTEGER, error TEXT, output TEXT, result BLOB,
    PRIMARY KEY (task, number)
)""",
    "CREATE TABLE schedules (key TEXT PRIMARY KEY, state BLOB) WITHOUT ROWID",
)


def migrate(connection: sqlite3.Connection) -> None:
    for statement in _TABLES:
        connection.execute(statement)
