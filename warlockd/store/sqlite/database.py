"""The open task store: committing to it, syncing it, and carrying on when its file or its disk fails."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Sequence
from typing import TypeVar

from warlockd.errors import Unavailable, WarlockdError
from warlockd.model import Level
from warlockd.store.files import move_aside
from warlockd.store.sqlite import rows, task_file, task_log
from warlockd.store.sqlite.rows import Damage, Row
from warlockd.store.sqlite.salvage import salvage

Report = Callable[[Level, str], object]
T = TypeVar("T")

_FAILURES = (sqlite3.Error, OSError, Damage, UnicodeDecodeError)
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_STATEMENT_CODES = (
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_MISMATCH,
    sqlite3.SQLITE_TOOBIG,
)
"""The fault of a statement, unless the file proves to be damaged."""


class Database:
    """A commit survives a kill. After `sync`, which one turn of the loop shares, it survives a power cut.

    Where the file cannot be opened for writing it is only read, and each write tries again.
    """

    def __init__(self, path: str, report: Report) -> None:
        """Raises WarlockdError if the file cannot even be read, or is of a newer format."""
        self.path = os.path.realpath(path)  # SQLite keeps the log beside the real file.
        self.on_replaced: Callable[[], object] = lambda: None
        self._report = report
        self._unsynced = False
        self._is_in_doubt = False
        self._fds: list[int] = []
        """The file and its log, while they are open for writing."""
        self._names: list[str] = []
        self._connection: sqlite3.Connection | None = None
        try:
            self._connect()
        except _FAILURES as error:
            raise WarlockdError(f"cannot open the task store {self.path}: {error}") from None
        has_broken_log = self._report_broken_log()
        try:
            self._open()
            self._is_in_doubt = has_broken_log  # Its dead end must go, or it would be reported again.
        except Unavailable as error:
            report(Level.ERROR, f"Refusing submissions for now: {error}")
        except WarlockdError:
            self.close()
            raise

    def read(self, query: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:
            self._clear_doubt()
            return self._connect().execute(query, parameters).fetchall()
        except _FAILURES as error:
            raise self._failure(error) from None

    def load(self, kind: type[T], row: Row) -> T:
        try:
            return rows.load(kind, row)
        except Damage as error:
            raise self._failure(error) from None

    def write(self, changes: Callable[[sqlite3.Connection], T]) -> T:
        """All of the changes, or an exception and none."""
        if not self._fds:
            self.close()  # The file may have changed since we last looked.
            self._open()
        try:
            self._clear_doubt()
            with self._connect() as connection:
                connection.execute("BEGIN")
                result = changes(connection)
                connection.execute("COMMIT")  # Unlike `commit()`, this is not parsed anew each time.
        except _FAILURES as error:
            raise self._failure(error) from None
        self._unsynced = True
        return result

    def sync(self) -> bool:
        """Whether there was anything to sync."""
        if not self._unsynced or not self._fds:
            return False
        self._unsynced = False
        try:
            os.fdatasync(self._fds[1])
            self._check_presence()
        except _FAILURES as error:
            self._is_in_doubt = True
            raise self._failure(error) from None
        return True

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
        while self._fds:  # Only now, since closing any descriptor of a file drops SQLite's locks on it.
            os.close(self._fds.pop())

    def _report_broken_log(self) -> bool:
        log = f"{self.path}-wal"
        with contextlib.suppress(OSError):
            if task_log.is_broken(log):
                self._report(
                    Level.ERROR,
                    f"The task store's log {log} breaks off early, and the changes after the break are lost. "
                    "If the cause was a power cut, none had been acknowledged. Otherwise check the disk.",
                )
                self._report(Level.ERROR, f"Kept a copy of the log as {task_log.keep_copy(log)}")
                return True
        return False

    def _connect(self) -> sqlite3.Connection:
        if not self._connection:
            self._connection = task_file.open_to_read(self.path)
        return self._connection

    def _open(self) -> None:
        try:
            if os.path.exists(self.path):
                task_file.check(self.path, self._connect())
            else:
                with task_file.draft(self.path):
                    pass
                task_file.install_draft(self.path)
            self._open_to_write()
        except _FAILURES as error:
            failure = self._failure(error)
            if not self._fds:
                raise failure from None

    def _open_to_write(self) -> None:
        self.close()
        try:
            self._connection = task_file.open_to_write(self.path)
            for name in (self.path, f"{self.path}-wal"):
                self._fds.append(os.open(name, os.O_RDONLY))
            self._names = [os.readlink(f"/proc/self/fd/{fd}") for fd in self._fds]
        except _FAILURES:
            self.close()
            raise
        self._unsynced = True  # A daemon that was killed may have left commits that it never synced.

    def _check_presence(self) -> None:
        # SQLite works from its cache, and would go on filling a file that nobody can open again.
        # Not fstat: once its times have been looked at, a file's next write also has to update its inode.
        for fd, name in zip(self._fds, self._names, strict=False):
            if (found := os.readlink(f"/proc/self/fd/{fd}")) != name:
                raise Damage("it was deleted" if found.endswith(" (deleted)") else "it was moved")
        if self._fds and os.pread(self._fds[0], len(task_file.MAGIC), 0) != task_file.MAGIC:
            raise Damage("it was overwritten")

    def _clear_doubt(self) -> None:
        # After a failed sync the kernel takes the log for clean. A checkpoint writes its pages anew.
        if self._is_in_doubt:
            self._check_presence()
            self._connect().execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._is_in_doubt = False

    def _failure(self, error: BaseException) -> BaseException:
        """What to raise. A damaged file has been replaced by then, and a bug is passed on as it is."""
        if isinstance(error, sqlite3.ProgrammingError | sqlite3.InterfaceError):
            return error
        # SQLite's own errors have a code. Python's are about text that is not UTF-8.
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if isinstance(error, OSError) or code not in _DAMAGE_CODES + _STATEMENT_CODES:
            return Unavailable(f"cannot use the task store {self.path}: {error}. Check the disk and its room")
        if code in _STATEMENT_CODES and self._is_sound():
            return error
        try:
            self._replace(error)
        except _FAILURES as second:
            return Unavailable(f"the task store {self.path} is damaged, and cannot be replaced: {second}")
        return Unavailable("the task store was damaged and has been replaced: try again")

    def _is_sound(self) -> bool:
        try:
            verdict = self._connect().execute("PRAGMA integrity_check(1)").fetchall()
            return verdict == [("ok",)] and task_file.has_our_schema(self._connect())
        except _FAILURES:
            return False

    def _replace(self, error: BaseException) -> None:
        # The new file is whole before the old one moves, so a full disk or a kill loses nothing more.
        with task_file.draft(self.path) as target:
            count = salvage(self._connect(), target)
        moved = ""
        with contextlib.suppress(FileNotFoundError):
            # While it is open: SQLite leaves a file that has moved alone, and writes the log into any other.
            moved = f" Moved it to {move_aside(self.path)}."
        task_file.install_draft(self.path)
        self._is_in_doubt = False
        self._report(
            Level.ERROR,
            f"The task store is damaged ({error}).{moved} Starting a new one, "
            f"with the {count} unfinished tasks that could still be read.",
        )
        self.on_replaced()
        self._open_to_write()
