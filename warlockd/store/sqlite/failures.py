"""Telling apart the three causes of a failure: the disk, a damaged file, and a mistake in a statement."""

import sqlite3

import msgspec

from warlockd.store.sqlite import migrations


class Damage(Exception):
    """The file holds something that warlockd never wrote."""


class Vanished(Damage):
    """The file has been deleted or moved. An open connection still has all of it."""


FAILURES = (sqlite3.Error, OSError, Damage, UnicodeDecodeError, msgspec.ValidationError)

_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_STATEMENT_CODES = (
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_MISMATCH,
    sqlite3.SQLITE_TOOBIG,
)


def blames_statement(error: BaseException) -> bool:
    """A damaged file can cause these errors too. `is_our_mistake` decides."""
    is_misuse = isinstance(error, sqlite3.ProgrammingError | sqlite3.InterfaceError)
    return is_misuse or getattr(error, "sqlite_errorcode", 0) & 0xFF in _STATEMENT_CODES


def is_our_mistake(error: BaseException, connection: sqlite3.Connection | None) -> bool:
    """Whether a statement failed on a file that is sound. It may read the whole file to find out."""
    if not blames_statement(error):
        return False
    if isinstance(error, sqlite3.ProgrammingError | sqlite3.InterfaceError):
        return True
    try:
        return bool(
            connection
            and connection.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
            and migrations.has_schema(connection, len(migrations.STEPS))
        )
    except FAILURES:
        return False


def is_damage(error: BaseException) -> bool:
    """For an error that is no mistake of ours. Any that is not damage is the disk's."""
    # SQLite's own errors have a code. Python's are about text that is not UTF-8.
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    return blames_statement(error) or (not isinstance(error, OSError) and code in _DAMAGE_CODES)


def is_disk_full(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL
