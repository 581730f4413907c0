"""The ways to open `tasks.db`: to look at it, to write to it, and to make a new one."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator

from warlockd.errors import WarlockdError
from warlockd.store.files import move_aside
from warlockd.store.sqlite import schema
from warlockd.store.sqlite.rows import Damage

MAGIC = b"SQLite format 3\0"

# SQLite takes any other value here for a file that it may read but never write.
_JOURNAL_MODES = (b"\1\1", b"\2\2")
_JOURNAL_MODE_AT = 18
_LOG_SIZE_KEPT = 16 * 2**20


def open_to_read(path: str) -> sqlite3.Connection:
    """Takes no lock and changes nothing. A file that is missing or empty reads as a store with no task."""
    if not _size(path):
        connection = _connect(":memory:")
        connection.executescript(schema.SCHEMA)
        return connection
    escaped = "".join(f"%{byte:02x}" for byte in os.fsencode(path))
    # Without `immutable`, SQLite wants to create the log, and with it, it ignores the one that is there.
    options = "vfs=unix-none" if _size(f"{path}-wal") else "immutable=1"
    return _connect(f"file:{escaped}?mode=ro&{options}", uri=True)


def check(path: str, connection: sqlite3.Connection) -> None:
    """Raises Damage or SQLite's error if it is not a task store, and WarlockdError if it is a newer one."""
    with open(path, "rb") as file:
        header = file.read(_JOURNAL_MODE_AT + 2)
    if not header:
        raise Damage("it is empty")
    if connection.execute("PRAGMA application_id").fetchone()[0] != schema.APPLICATION_ID:
        raise Damage("it is not a task store")
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > schema.VERSION:
        raise WarlockdError(
            f"the task store {path} has format version {version}, and this warlockd reads "
            f"version {schema.VERSION}: install the newer warlockd that wrote it"
        )
    if version < schema.VERSION or header[_JOURNAL_MODE_AT:] not in _JOURNAL_MODES:
        raise Damage("its header is wrong")
    if not has_our_schema(connection):
        raise Damage("its tables are not as they were made")


def has_our_schema(connection: sqlite3.Connection) -> bool:
    statements = connection.execute("SELECT sql FROM sqlite_schema").fetchall()
    return sum(f"\n{sql};" in schema.SCHEMA for (sql,) in statements) == schema.SCHEMA.count("\nCREATE ")


def open_to_write(path: str) -> sqlite3.Connection:
    os.chmod(path, 0o600)  # It may have come back from a backup. The log takes the same mode.
    connection = _connect(path)
    try:
        connection.execute("PRAGMA journal_mode = WAL")
        # SQLite then syncs only around a checkpoint. `Database.sync` does the rest, on the log itself.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA secure_delete = FAST")
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute(f"PRAGMA journal_size_limit = {_LOG_SIZE_KEPT}")
        connection.execute("SELECT 1 FROM totals LIMIT 1").fetchall()  # Creates the log.
        _sync(os.path.dirname(path))
    except BaseException:
        connection.close()
        raise
    return connection


@contextlib.contextmanager
def draft(path: str) -> Iterator[sqlite3.Connection]:
    """A new store to fill, under another name, so that a half-made one is never taken for damaged."""
    name = f"{path}.new"
    with contextlib.suppress(FileExistsError):
        os.mkdir(os.path.dirname(path), 0o700)  # It may have gone with the store.
    os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600))
    try:
        with contextlib.closing(_connect(name)) as connection:
            connection.executescript(f"PRAGMA journal_mode = MEMORY; {schema.SCHEMA} BEGIN;")
            yield connection
            connection.commit()
        _sync(name)
    except BaseException:
        os.unlink(name)
        raise


def install_draft(path: str) -> None:
    if _size(f"{path}-wal"):
        move_aside(f"{path}-wal")  # It belongs to a store that someone took away.
    os.rename(f"{path}.new", path)


def _connect(name: str, *, uri: bool = False) -> sqlite3.Connection:
    connection = sqlite3.connect(name, timeout=0, isolation_level=None, uri=uri)
    # The daemon is the only user, and holding the lock saves four system calls a transaction.
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    connection.execute("PRAGMA cell_size_check = ON")
    return connection


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0


def _sync(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
