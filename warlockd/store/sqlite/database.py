"""The open task store: one transaction a turn, and carrying on when its disk or its file fails.

Recorded changes are applied in an open transaction, and kept in a write buffer until that commits. If it
cannot, the buffer is replayed into a new transaction, which stays open. So reads see every change whether
or not the disk takes it, and need no second way to look for it.

A file that cannot be opened for writing at all, or is damaged and cannot be replaced yet, is stood in for by
a copy in memory. The buffer is replayed there instead, and into the file once that is back.
"""

import contextlib
import math
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec, TypeVar

from warlockd.errors import Unavailable, WarlockdError
from warlockd.model import Level
from warlockd.store.changes import Change, Conflict
from warlockd.store.interface import Space
from warlockd.store.sqlite import failures, file, migrations, salvage
from warlockd.store.sqlite.failures import FAILURES, Vanished
from warlockd.store.sqlite.moves import Moves
from warlockd.store.sqlite.tables import Tables
from warlockd.store.sqlite.write_buffer import WriteBuffer

Report = Callable[[Level, str], object]
P = ParamSpec("P")
T = TypeVar("T")

_RETRY_SECONDS = 0.9
_SLOW_ATTEMPT = 0.02
_PAUSE_PER_SECOND_SPENT = 20


class Database:
    """Gives access to the tables. Every method turns a failure of the disk or the file into Unavailable."""

    def __init__(self, path: str, report: Report, on_upgrade: Callable[[int], object]) -> None:
        """Raises WarlockdError if the file cannot even be read, or is of a newer format."""
        file.require_sqlite(file.OLDEST_SQLITE, "warlockd")
        self.path = os.path.realpath(path)  # SQLite keeps the log beside the real file.
        self.error: str | None = None
        self.generation = 0
        self.owes_erasure = os.path.exists(f"{self.path}-wal")  # The last daemon did not close the store.
        self.file: file.OpenFile | None = None
        self._report = report
        self._on_upgrade = on_upgrade
        self._copy: sqlite3.Connection | None = None
        self._damage: BaseException | None = None
        self._moves = Moves()
        self.buffer = WriteBuffer()
        self._tables: Tables | None = None
        self._replayed = 0
        self._is_unsynced = self._is_in_doubt = self._is_upgrading = False
        self._retry_at = self._refuse_until = 0.0
        try:
            file.open_to_read(self.path).close()
        except FAILURES as error:
            raise WarlockdError(f"cannot open the task store {self.path}: {error}") from None
        try:
            self._open()
        except FAILURES as error:
            self._recover(error)

    def read(self, query: Callable[Concatenate[Tables, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Tries again after a failure, since the file is replaced or stood in for by then."""
        tries = 0
        while True:
            try:
                return query(self._current_tables(), *args, **kwargs)
            except FAILURES as error:
                failure, tries = self._recover(error), tries + 1
                if failure is error or tries == 3:
                    raise failure from None
            if tries == 2 and self.error and not self._damage:
                self._close_connections()  # The disk cannot even be read, so the copy in memory takes over.

    def read_committed(self, query: Callable[[Tables], T]) -> T:
        """For a reader that can do without the write buffer, which may be slow to replay."""
        try:
            return query(self._current_tables(with_buffer=False))
        except FAILURES:
            return self.read(query)

    def record(self, changes: Sequence[Change]) -> int:
        """Returns roughly the size of the changes."""
        size = sum(map(self.buffer.add, changes))
        if self.error and self.buffer.is_full:
            count = self.buffer.shrink()
            self._roll_back()
            self._report(
                Level.WARN, f"Forgot {count} tasks of schedules, which the task store has no room for"
            )
        try:  # noqa: SIM105 - `suppress` costs three calls, for each run.
            self.read(lambda tables: None)
        except Unavailable:
            pass
        return size

    def write(self, changes: Callable[[Tables], T], size: int = 0) -> T:
        """Commits the changes, and the write buffer before them. If it raises, none of them was made."""
        if self.error and time.monotonic() < self._refuse_until:
            raise Unavailable(self.error)
        was_writable = not self.error
        began = math.inf if was_writable else time.process_time()
        try:
            result = self._commit(changes, size + self.buffer.size, with_buffer=True)
        except Unavailable:
            # Each attempt writes the whole buffer and replays it, so a slow one must not be repeated soon.
            spent, now = time.process_time() - began, time.monotonic()
            self._refuse_until = now + _PAUSE_PER_SECOND_SPENT * spent if spent > _SLOW_ATTEMPT else 0
            if was_writable:  # A client that keeps being refused must not put off the next try.
                self._retry_at = now + _RETRY_SECONDS
            raise
        self.buffer.clear()
        self._replayed = 0
        if self.error:
            self.error = self._tables = None
            self._report(Level.NOTICE, "The task store can be written again")
        return result

    def free_room(self, changes: Callable[[Tables], T]) -> T:
        """Like `write`, but it goes ahead of a write buffer that the disk has refused."""
        if not self.error or not self.file:
            return self.write(changes)
        self._roll_back()
        return self._commit(changes, 0, with_buffer=False)

    def space(self) -> Space:
        """What the disk has refused counts as taken, once for the log and once for the file."""
        space = self.read_committed(lambda _: self.file.space() if self.file else Space(0, 0))
        return space._replace(free=max(0, space.free - 2 * self.buffer.size)) if self.error else space

    def flush(self) -> bool:
        if self.buffer.changes and not self.error:
            self._write_buffer()
        # This is also the second try of a write that has met damage, and has replaced the file.
        if time.monotonic() >= self._retry_at if self.error else self.buffer.changes:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._write_buffer()
        if not self._is_unsynced:
            return False
        self._is_unsynced = False
        try:
            if not self.file:
                raise OSError("it had to be closed before the last changes were synced")
            self.file.sync()
        except FAILURES as error:
            self._is_in_doubt = True
            raise self._recover(error) from None
        return True

    def confirm(self) -> None:
        if self._damage or self._is_in_doubt:
            self.write(Tables.touch)

    def erase(self) -> None:
        self.write(lambda tables: None)  # A checkpoint needs the recorded changes to be committed.
        try:
            open_file = self._writable_file()
            is_done = open_file.sweep()
            self.write(Tables.touch)
            if self.file is open_file:
                self._is_in_doubt = True
                open_file.erase_log()
                self.owes_erasure, self._is_in_doubt = not is_done, False
        except FAILURES as error:
            raise self._recover(error) from None

    def check_presence(self) -> None:
        """Rebuilds a file that has been deleted or moved since the last sync."""
        try:
            if self.file and not self._damage:
                self.file.check_presence()
        except FAILURES as error:
            self._recover(error)

    def close(self) -> None:
        self.check_presence()
        self._flush_at_once()
        if (error := self.error) and self.buffer.drop_large_parts():
            self._roll_back()
            self._report(Level.ERROR, f"The large results and outputs of the last runs are lost: {error}")
            self._flush_at_once()
        if self.buffer.changes:
            self._report(
                Level.ERROR, f"The last results are lost, and will show as interrupted: {self.error}"
            )
        elif self._damage:
            self._report(Level.ERROR, f"The tasks in the store are lost: {self.error}")
        self._close_connections()

    def _note_deletion(self) -> None:
        self.owes_erasure = True
        if self.file:
            self.file.unswept = math.inf

    def _flush_at_once(self) -> None:
        self._retry_at = self._refuse_until = 0
        with contextlib.suppress(Unavailable):
            self.flush()

    def _write_buffer(self) -> None:
        with contextlib.suppress(Unavailable):  # `error` says why, and nothing has been lost.
            self.write(Tables.touch if self.error else lambda tables: None)

    def _commit(self, changes: Callable[[Tables], T], size: int, *, with_buffer: bool) -> T:
        for is_last_try in (False, True):
            try:
                open_file = self._writable_file()
                tables = self._current_tables(with_buffer)
                if not tables.connection.in_transaction:
                    tables.execute("BEGIN")
                result = changes(tables)
                open_file.commit(size)
                self._moves.commit()
                self._is_unsynced = True
                break
            except FAILURES as error:
                if is_last_try or not self._empty_log(error):
                    raise self._recover(error) from None
            except BaseException:
                self._roll_back()
                raise
        return result

    def _empty_log(self, error: BaseException) -> bool:
        """On a full disk, the log's own room may be enough to go on with."""
        if self.file and not self._copy and failures.is_disk_full(error):
            self._roll_back()
            with contextlib.suppress(sqlite3.Error):
                self.file.checkpoint()
                return True
        return False

    def _writable_file(self) -> file.OpenFile:
        if self._damage:
            self._replace()
        if not self.file:
            self._open()
        assert self.file
        if self._is_in_doubt:
            # After a failed sync the kernel takes the log for clean. A checkpoint writes its pages anew.
            self._roll_back()
            self.file.check_presence()
            self.file.checkpoint(truncate=True)
            self._is_in_doubt = False
        return self.file

    def _current_tables(self, with_buffer: bool = True) -> Tables:
        if not (tables := self._tables):
            tables = self._tables = Tables(self._connection(), self._moves, self._note_deletion)
            # With no spilling, an open transaction needs no disk, and so can hold what a full disk refuses.
            tables.execute(f"PRAGMA cache_spill = {'OFF' if self.error else 'ON'}")
        while with_buffer and self._replayed < len(self.buffer.changes):
            if not tables.connection.in_transaction:
                tables.execute("BEGIN")
            try:
                tables.apply(self.buffer.changes[self._replayed])
            except Conflict:
                pass
            except Exception as error:
                if not isinstance(error, FAILURES) or failures.blames_statement(error):
                    del self.buffer.changes[self._replayed]  # A bug must not block every later change.
                    self._roll_back()
                raise
            self._replayed += 1
        return tables

    def _connection(self) -> sqlite3.Connection:
        if self.file and not self._damage:
            return self.file.connection
        if not self._copy:
            with self._source() as source:
                salvage.copy_rows(source, copy := file.connect(":memory:"))
            self._copy = copy
            self.generation += 1
        return self._copy

    def _roll_back(self) -> None:
        self._tables, self._replayed = None, 0
        self._moves.roll_back()
        for connection in (self._copy, self.file and self.file.connection):
            if connection:
                with contextlib.suppress(sqlite3.Error):
                    connection.rollback()

    def _open(self) -> None:
        if (version := file.find_or_make(self.path)) < len(migrations.STEPS) and not self.error:
            self._is_upgrading = True
            self._on_upgrade(version)
        open_file = file.OpenFile(self.path)
        self._close_connections()
        self.file, self._is_upgrading = open_file, False
        self.generation += 1
        self._is_unsynced = True  # A daemon that was killed may have left commits that it never synced.

    def _close_connections(self) -> None:
        self._roll_back()
        for each in (self._copy, self.file):
            if each:
                each.close()
        self._copy = self.file = None

    def _recover(self, error: BaseException) -> BaseException:
        """Returns what to raise. A damaged file has been replaced by then, and a bug is passed on."""
        self._roll_back()
        if not self._damage and failures.is_our_mistake(error, self.file.connection if self.file else None):
            return error
        if not self._damage and failures.is_damage(error):
            self._damage = error
            try:
                self._replace()
                self._open()
            except FAILURES as second:
                error = second
            else:
                return Unavailable("the task store was damaged and has been replaced: try again")
        if self._damage:
            message = f"the task store {self.path} is damaged, and cannot be replaced: {error}"
        else:
            message = f"cannot use the task store {self.path}: {error}. Check the disk and its room"
        if not self.error:
            self._report(Level.ERROR, f"Keeping results in memory and refusing submissions: {message}")
        self.error = message
        return Unavailable(message)

    def _replace(self) -> None:
        with self._source() as source:
            # An upgrade copies every task anyway, and nobody is being served yet.
            outcome = salvage.replace_file(
                self.path,
                source,
                is_whole=isinstance(self._damage, Vanished),
                all_finished=self._is_upgrading,
            )
        self._report(Level.ERROR, f"The task store is damaged ({self._damage}). {outcome}")
        self._close_connections()
        self._damage, self._is_in_doubt = None, False

    def _source(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        if self.file:  # If the file has been deleted, only the open connection still has it.
            return contextlib.nullcontext(self.file.connection)
        return contextlib.closing(file.open_to_read(self.path))
