"""The history on disk: one SQLite B-tree of checksummed records, under a rollback journal.

WAL is no option, because a WAL file cannot be opened read-only while the daemon is stopped.
"""

import os
import sqlite3
import stat
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Self

import xxhash

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"WLKH")
_SCHEMA = "CREATE TABLE history (key TEXT PRIMARY KEY, record TEXT, checksum TEXT) WITHOUT ROWID"
_READER_PATIENCE = 2.0

_LOCKED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
_OUT_OF_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_FORBIDDEN = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)


class FileError(Exception):
    """The file cannot be used, though there may be nothing wrong with what it holds."""


class TryLater(FileError):
    """The cause may pass by itself, as a full disk does."""


class Locked(TryLater):
    """Another process holds a lock."""


class Damaged(FileError):
    """What the file holds is not a sound history."""


def read(path: str, key: str | None = None) -> dict[str, str]:
    """Every record, or the one under `key`, as JSON. It changes nothing, and waits briefly for a writer."""
    with _classified():
        _require_regular_file(path)
        with closing(_connect(path, "mode=ro", _READER_PATIENCE)) as db:
            return _load(db, key)


class Writer:
    """The file, open for writing. It never waits for a lock."""

    def __init__(self, path: str, is_new: bool) -> None:
        self._path = path
        self._db = _connect(path, "mode=rw")
        self.is_new = is_new

    @classmethod
    def open(cls, path: str) -> Self:
        with _classified():
            if os.path.exists(path):
                _require_regular_file(path)
                _require_sqlite_header(path)
                return cls(path, is_new=False)
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            return cls(path, is_new=True)

    def load(self) -> dict[str, str]:
        """Verifies the whole file, and returns its records."""
        if self.is_new:
            return {}
        try:
            with _classified():
                return _load(self._db)
        except Locked as locked:
            # Read past the lock, which the checksums make safe. What looks damaged may be a write under way.
            try:
                with _classified(), closing(_connect(self._path, "immutable=1")) as db:
                    return _load(db)
            except Damaged:
                raise locked from None

    def write(self, changes: Mapping[str, str | None]) -> None:
        """Stores records, and deletes those that are None, in one synced transaction."""
        with _classified(), self._db as db:
            # Under a rollback journal, only EXTRA syncs the commit itself: the journal's removal.
            db.execute("PRAGMA synchronous = EXTRA")
            db.execute("BEGIN EXCLUSIVE")
            if self.is_new:
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                db.execute(_SCHEMA)
            # This always writes, so that storing no changes proves that the file can be written.
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            rows = [(key, text, _checksum(key, text)) for key, text in changes.items() if text is not None]
            gone = [(key,) for key, text in changes.items() if text is None]
            db.executemany("INSERT OR REPLACE INTO history VALUES (?, ?, ?)", sorted(rows))
            db.executemany("DELETE FROM history WHERE key = ?", gone)
        self.is_new = False

    def clear(self) -> None:
        """Deletes every record, much faster than `write` would."""
        with _classified(), self._db as db:
            db.execute("PRAGMA synchronous = EXTRA")
            db.execute("PRAGMA secure_delete = FAST")  # Zeroing every page would take most of the time.
            db.execute("DELETE FROM history")

    def compact(self) -> None:
        with _classified():
            self._db.execute("VACUUM")
            self._db.execute("PRAGMA shrink_memory")

    def close(self) -> None:
        self._db.close()
        # Left behind, a file that was never written would pass for a cut-off one at the next start.
        with suppress(OSError):
            if self.is_new and os.path.getsize(self._path) == 0:
                os.unlink(self._path)


def _connect(path: str, options: str, timeout: float = 0) -> sqlite3.Connection:
    uri = Path(path).as_uri()
    return sqlite3.connect(
        f"{uri}?{options}", timeout=timeout, isolation_level=None, check_same_thread=False, uri=True
    )


def _load(db: sqlite3.Connection, key: str | None = None) -> dict[str, str]:
    with db:
        db.execute("BEGIN")
        _require_format(db)
        if key is not None:
            rows = db.execute("SELECT * FROM history WHERE key = ?", [key]).fetchall()
        elif (finding := db.execute("PRAGMA integrity_check(1)").fetchall()[0][0]) == "ok":
            rows = db.execute("SELECT * FROM history").fetchall()
        else:
            raise Damaged(finding.splitlines()[-1])
    # The B-tree's own check passes most flipped bytes.
    if any(checksum != _checksum(key, text) for key, text, checksum in rows):
        raise Damaged("a record does not match its checksum")
    return {key: text for key, text, _ in rows}


def _checksum(key: str, text: str) -> str:
    return xxhash.xxh3_64_hexdigest(f"{key}{text}".encode())


def _require_regular_file(path: str) -> None:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise FileError("it is not a regular file")


def _require_sqlite_header(path: str) -> None:
    """Looks before SQLite does, which would delete the journal beside a file that is not its own."""
    try:
        with open(path, "rb") as file:
            header = file.read(19)
    except PermissionError as error:
        raise Damaged(error.strerror) from error
    # The last byte is the format for writing. SQLite takes a damaged one to mean "read-only".
    if not header.startswith(b"SQLite format 3\0") or header[18:] not in (b"\1", b"\2"):
        raise Damaged("it is not an SQLite database" if header else "it is empty")


def _require_format(db: sqlite3.Connection) -> None:
    [(application,)] = db.execute("PRAGMA application_id")
    [(version,)] = db.execute("PRAGMA user_version")
    if application == _APPLICATION_ID and version > FORMAT_VERSION:
        raise FileError(
            f"it has format version {version}, and this warlockd knows only version {FORMAT_VERSION}: "
            "upgrade warlockd, or remove the file"
        )
    schema = db.execute("SELECT sql FROM sqlite_master WHERE name = 'history'").fetchall()
    if (application, version, schema) != (_APPLICATION_ID, FORMAT_VERSION, [(_SCHEMA,)]):
        raise Damaged("it is not a schedule history")


@contextmanager
def _classified() -> Iterator[None]:
    """Turns whatever is raised into the kind of FileError that says what to do about it."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(error.strerror) from error
    except Exception as error:  # A damaged file can raise anything, UnicodeDecodeError included.
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        for codes, kind in ((_LOCKED, Locked), (_OUT_OF_ROOM, TryLater), (_FORBIDDEN, FileError)):
            if code in codes:
                raise kind(str(error)) from error
        raise Damaged(str(error) or type(error).__name__) from error
