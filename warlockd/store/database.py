"""The file `tasks.db`: opening it, committing to it, syncing it, and carrying on when it is damaged."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Sequence

from warlockd.errors import Unavailable, WarlockdError
from warlockd.model import Level
from warlockd.store import rows, schema
from warlockd.store.files import move_aside
from warlockd.store.rows import Damage, Row, T

Report = Callable[[Level, str], object]

_DAMAGE_CODES = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_ERROR,
)


def _is_damage(error: BaseException) -> bool:
    # An error with no code is Python's own, about text that is not UTF-8.
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
    return code & 0xFF in _DAMAGE_CODES and not isinstance(error, sqlite3.ProgrammingError | OSError)


class Database:
    """A commit survives a kill. After `sync`, which one turn of the loop shares, it survives a power cut."""

    def __init__(self, path: str, report: Report) -> None:
        self.path = path
        self.on_replaced: Callable[[], object] = lambda: None
        self._report = report
        self._unsynced = False
        self._is_in_doubt = False
        self._log_fd: int | None = None
        try:
            try:
                self._connection = self._open()
            except (sqlite3.Error, Damage, UnicodeDecodeError) as error:
                if not _is_damage(error):
                    raise
                self._start_anew(error)
        except (sqlite3.Error, OSError) as error:
            raise WarlockdError(f"cannot open the task store {path}: {error}") from None

    def read(self, query: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            self._clear_doubt()
            return self._connection.execute(query, parameters).fetchall()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise self._failure(error) from None

    def load(self, kind: type[T], row: Row) -> T:
        try:
            return rows.load(kind, row)
        except Damage as error:
            raise self._failure(error) from None

    def write(self, changes: Callable[[sqlite3.Connection], object]) -> None:
        """All of the changes, or Unavailable and none."""
        try:
            self._clear_doubt()
            with self._connection as connection:
                connection.execute("BEGIN")
                changes(connection)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise self._failure(error) from None
        self._unsynced = True

    def sync(self) -> bool:
        """Whether there was anything to sync."""
        if not self._unsynced or self._log_fd is None:
            return False
        self._unsynced = False
        try:
            os.fdatasync(self._log_fd)
        except OSError as error:
            self._is_in_doubt = True
            raise self._failure(error) from None
        return True

    def close(self) -> None:
        self._connection.close()
        if self._log_fd is not None:
            os.close(self._log_fd)
            self._log_fd = None

    def _clear_doubt(self) -> None:
        # After a failed sync the kernel takes the log for clean. A checkpoint writes its pages anew.
        if self._is_in_doubt:
            self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._is_in_doubt = False

    def _failure(self, error: BaseException) -> Unavailable:
        """The error for the caller. A damaged file has been replaced by the time it is raised."""
        if not _is_damage(error):
            return Unavailable(f"cannot use the task store {self.path}: {error}. Check the disk and its room")
        self.close()
        try:
            self._start_anew(error)
        except (sqlite3.Error, OSError) as second:
            return Unavailable(f"cannot replace the damaged task store {self.path}: {second}")
        self.on_replaced()
        return Unavailable("the task store was damaged and has been replaced: try again")

    def _open(self) -> sqlite3.Connection:
        if not os.path.exists(self.path):
            self._create()
        elif not os.path.getsize(self.path):
            raise Damage("it is empty")
        connection = _connect(self.path)
        try:
            self._check(connection)
            connection.execute("PRAGMA journal_mode = WAL")
            # SQLite then syncs only around a checkpoint. `sync` does the rest, on the log itself.
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA secure_delete = FAST")
            connection.execute("PRAGMA temp_store = MEMORY")
            connection.execute("PRAGMA cell_size_check = ON")
            connection.execute(f"PRAGMA journal_size_limit = {16 * 2**20}")
            connection.execute("SELECT count(*) FROM totals").fetchall()
            self._log_fd = os.open(f"{self.path}-wal", os.O_RDONLY)
            _sync_path(os.path.dirname(self.path))
        except BaseException:
            connection.close()
            raise
        return connection

    def _check(self, connection: sqlite3.Connection) -> None:
        if connection.execute("PRAGMA application_id").fetchone()[0] != schema.APPLICATION_ID:
            raise Damage("it is not a task store")
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > schema.VERSION:
            raise WarlockdError(
                f"the task store {self.path} has format version {version}, and this warlockd reads "
                f"version {schema.VERSION}: install the newer warlockd that wrote it"
            )

    def _create(self) -> None:
        # Built under another name, so that a half-made store is never taken for a damaged one.
        draft = f"{self.path}.new"
        os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
        with contextlib.closing(_connect(draft)) as connection:
            connection.executescript(f"PRAGMA journal_mode = OFF; {schema.SCHEMA}")
        _sync_path(draft)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{self.path}-wal")  # It belongs to a store that someone deleted.
        os.rename(draft, self.path)

    def _start_anew(self, error: BaseException) -> None:
        aside = move_aside(self.path)
        self._connection = self._open()
        self._report(
            Level.ERROR,
            f"The task store is damaged ({error}). Moved it to {aside} and started a new one, "
            f"with the {self._salvage(aside)} unfinished tasks that could still be read.",
        )

    def _salvage(self, damaged: str) -> int:
        if os.path.getsize(damaged):
            with contextlib.closing(_connect(damaged)) as source, self._connection as target:
                source.execute("PRAGMA writable_schema = ON")  # Lets a file that was cut off be read.
                target.execute("BEGIN")
                rows.salvage(source, target)
            self._unsynced = True
        return int(self._connection.execute("SELECT count(*) FROM tasks").fetchone()[0])


def _connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=0, isolation_level=None)
    # The daemon is the only user, and holding the lock saves four system calls a transaction.
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection


def _sync_path(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
