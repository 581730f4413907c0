"""The format of `tasks.db`, as the steps that lead to it.

A new file takes every step, and an old one the steps that it lacks. A released step never changes, so it
uses none of the code that reads or writes the latest format. To change the format, add a module and list it
in `STEPS`.
"""

import contextlib
import sqlite3
from collections.abc import Callable

from warlockd.store.sqlite.migrations import v1, v2

APPLICATION_ID = int.from_bytes(b"WLKT")
STEPS: list[Callable[[sqlite3.Connection], None]] = [v1.migrate, v2.migrate]


def version_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def migrate(connection: sqlite3.Connection, target: int | None = None) -> None:
    """Brings a database up to a version, by default the latest, in one transaction."""
    version, target = version_of(connection), target or len(STEPS)
    if not version:
        connection.execute("PRAGMA page_size = 2048")
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    if version < target:
        with connection:
            connection.execute("BEGIN")
            for step in STEPS[version:target]:
                step(connection)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {target}")


def has_schema(connection: sqlite3.Connection, version: int) -> bool:
    """Whether everything that this version defines is there. An index of the operator's does no harm."""
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as model:
        migrate(model, version)
        query = "SELECT sql FROM sqlite_master"
        return set(model.execute(query)) <= set(connection.execute(query))
