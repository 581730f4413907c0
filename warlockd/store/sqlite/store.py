"""The task store's interface, over `tasks.db`. The interface says what each method does."""

import contextlib
import glob
import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Concatenate, ParamSpec, TypeVar

import msgspec

from warlockd.errors import Unavailable
from warlockd.model import Level
from warlockd.steps import Steps
from warlockd.store.changes import Batch, Change, Insert
from warlockd.store.interface import Cursor, Place, Space, TaskStore
from warlockd.store.records import (
    ROW_OVERHEAD,
    Lane,
    Payload,
    Pool,
    Run,
    ScheduleState,
    Selection,
    Task,
    Total,
)
from warlockd.store.sqlite import batches, chores, listing, pending, runs, salvage, trimming
from warlockd.store.sqlite.database import Database, Report
from warlockd.store.sqlite.erasure import Eraser, erasing
from warlockd.store.sqlite.tables import Row, Tables
from warlockd.store.sqlite.write_buffer import weight_of_change

P = ParamSpec("P")
T = TypeVar("T")

_UNFINISHED = "status IN ('pending', 'running')"
_PUBLISHED = "NOT EXISTS (SELECT 1 FROM staged WHERE seq BETWEEN first AND last)"
_FREE_PAGES = "PRAGMA freelist_count"
_MAX_IDS_SEARCHED = 10_000
_SECONDS_PER_PIECE = 0.005
_decode_state = msgspec.json.Decoder(ScheduleState).decode


class SqliteStore(TaskStore):
    """The store of one host. Only one process may have it open."""

    def __init__(
        self, path: str, report: Report, on_upgrade: Callable[[int], object] = lambda _: None
    ) -> None:
        """`on_upgrade` is told the version of a file that is about to be migrated."""
        for aside in sorted(glob.glob(f"{glob.escape(os.path.realpath(path))}.corrupt-*[0-9]")):
            report(Level.NOTICE, f"An earlier task store is still at {aside}. {salvage.ASIDE_ADVICE}")
        self.database = Database(path, report, on_upgrade)
        self._read = self.database.read
        self._report = report
        self._has_room_until = 0
        """Up to this value of `bytes_written`, new tasks leave the disk's reserve alone."""
        self._is_refusing = False
        self._staging: list[batches.Staging] = []

    # These are read several times in each turn, and this way costs no Python call.
    error = property(attrgetter("database.error"))
    generation = property(attrgetter("database.generation"))
    owes_erasure = property(attrgetter("database.owes_erasure"))

    def commit(self, *changes: Change) -> None:
        def write(tables: Tables) -> None:
            for change in changes:
                tables.apply(change)

        size = sum(map(weight_of_change, changes))
        if self.bytes_written + size > self._has_room_until and Insert in map(type, changes):
            self._spare_reserve(size)
        if self.error and self.database.buffer.may_be_overtaken_by(changes):
            self.database.free_room(write)
        else:
            self.database.write(write, size)
        self.bytes_written += size

    def record(self, *changes: Change) -> None:
        self.bytes_written += self.database.record(changes)

    def insert_batch(self, batch: Batch) -> Steps[None]:
        while self._discard_abandoned():  # This may be a batch that a kill cut off, sent again.
            yield
        staging = self._read(partial(batches.Staging, batch))
        generation = self.generation

        def write(tables: Tables) -> None:
            # This is checked in the transaction, since beginning that may itself replace the file.
            if places.start and generation != self.generation:
                raise Unavailable("the task store has been replaced: try again")
            staging.write(tables, places, bodies)

        self._staging.append(staging)
        try:
            for places, bodies in staging.pieces():
                if places.start:
                    yield
                size = sum(map(len, bodies)) + ROW_OVERHEAD * len(bodies)
                self._spare_reserve(size)
                self.database.write(write, size)
                self.bytes_written += size
                generation = self.generation
        finally:
            self._staging.remove(staging)

    def adopt(self, projects: Mapping[str, tuple[str, str]]) -> None:
        with contextlib.suppress(Unavailable):  # The next start tries again.
            if self._read(chores.is_due, chores.ADOPT):
                self.database.write(partial(chores.adopt, projects=projects))

    def flush(self) -> bool:
        return self.database.flush()

    def confirm(self) -> None:
        self.database.confirm()

    def close(self) -> None:
        if self.owes_erasure:
            self.erase()
        self.database.close()

    def get(self, task_id: str) -> Task | None:
        found = self._read(Tables.find, task_id)
        return found[2] if found else None

    def starting_with(self, prefix: str, owner: int | None) -> list[Task]:
        # The ids of a batch share a prefix, and the search must not read through one that it may not see.
        near = f"SELECT seq FROM tasks WHERE id >= ?1 AND id < ?1 || 'g' LIMIT {_MAX_IDS_SEARCHED}"
        visible = f"(?2 IS NULL OR owner = ?2) AND {_PUBLISHED}"
        clauses = f"JOIN ({near}) USING (seq) WHERE {visible} LIMIT 5"
        return self._read(Tables.select, clauses, prefix, owner)

    def payload(self, task: Task) -> Payload | None:
        return self._read(Tables.payload, task.id)

    def environment(self, digest: str) -> bytes | None:
        return self._read(lambda tables: tables.environments.read(digest))

    def runs(self, task: Task, count: int, before: int | None = None, *, brief: bool = False) -> list[Run]:
        def read(tables: Tables) -> tuple[list[Run], bool]:
            if not (found := tables.find(task.id)):
                return [], False
            seq, _, stored = found
            return runs.load(tables.connection, seq, stored, count, before, brief)

        found, is_damaged = self._read(read)
        if is_damaged:
            self._report(Level.ERROR, f"A run of the task {task.id} {runs.DAMAGED}: check the disk")
        return found

    def unfinished_with_tag(self, tag: str, owner: int) -> list[Task]:
        clauses = f"INDEXED BY by_tag WHERE tag = ? AND owner = ? AND {_UNFINISHED}"
        return self._read(Tables.select, clauses, tag, owner)

    def unfinished_in_series(self, series: str, newest: int | None = None) -> list[Task]:
        clauses = (
            f"INDEXED BY live_series WHERE series = ? AND {_UNFINISHED} ORDER BY pool DESC, seq DESC LIMIT ?"
        )
        return self._read(Tables.select, clauses, series, newest or -1)[::-1]

    def has_occurrence(self, series: str, due: float) -> bool:
        return bool(self._rows("SELECT 1 FROM tasks WHERE series = ? AND occurrence = ?", series, due))

    def gates(self) -> list[str]:
        return self._read(pending.gates)

    def lanes(self, waiting_for: str) -> list[Lane]:
        return self._read(pending.lanes, waiting_for)

    def first(self, waiting_for: str, lane: Lane, count: int) -> list[Task]:
        return self._read(pending.first, waiting_for, lane, count)

    def earliest(self, waiting_for: str, lane: Lane) -> Task | None:
        return self._read(pending.earliest, waiting_for, lane)

    def count(self, waiting_for: str, lane: Lane, most: int) -> int:
        return self._read(pending.count, waiting_for, lane, most)

    def due(self, lane: Lane, now: float, count: int) -> list[Task]:
        return self._read(pending.due, lane, now, count)

    def totals(self, owner: int | None = None) -> list[Total]:
        return self._read(listing.totals, owner)

    def page(
        self, selection: Selection, count: int, after: Cursor | None
    ) -> tuple[list[Task], Cursor | None]:
        return self._read(listing.page, selection, count, after)

    def latest_change(self) -> float:
        return float(self._rows("SELECT max(latest + 0) FROM totals")[0][0] or 0)

    def schedule_states(self, keys: Sequence[str] | None = None) -> dict[str, ScheduleState]:
        query, states = "SELECT key, state FROM schedules", {}
        rows = (
            self._rows(query)
            if keys is None
            else [row for key in keys for row in self._rows(f"{query} WHERE key = ?", key)]
        )
        for key, body in rows:
            with contextlib.suppress(msgspec.DecodeError, TypeError, UnicodeDecodeError):
                states[key] = _decode_state(body)
        return states

    def scheduled_series(self) -> list[str]:
        query = (
            "SELECT DISTINCT series FROM tasks INDEXED BY live_series "
            f"WHERE series IS NOT NULL AND {_UNFINISHED} AND pool = ? AND {_PUBLISHED}"
        )
        return [series for (series,) in self._rows(query, Pool.SCHEDULES)]

    def space(self) -> Space:
        self.database.check_presence()
        return self.database.space()

    def history_sizes(self) -> dict[int, int]:
        return self.database.read_committed(trimming.history_sizes)

    def oldest_end(self, after: Place | None = None) -> float | None:
        return self.database.read_committed(partial(trimming.oldest_end, after=after))

    def drop_earlier_runs(self, owner: int, size: float) -> bool:
        return self._delete(trimming.drop_earlier_runs, owner, size)

    def drop_outputs(self, owner: int, size: float) -> bool:
        return self._delete(trimming.drop_outputs, owner, size)

    def drop_finished(self, owner: int | None, until: float, size: float) -> bool:
        return self._delete(trimming.drop_finished, owner, until, size)

    def drop_expired(
        self, until: float, after: Place | None, is_kept: Callable[[Task], bool]
    ) -> Place | None:
        return self._delete(trimming.drop_expired, until, after, is_kept)

    def tidy(self) -> bool:
        if self.database.file and self.database.file.finish_checkpoint():
            return True
        return self._discard_abandoned() or self._release_pages()

    def erase(self) -> None:
        if not self.error:
            with contextlib.suppress(Unavailable):
                self.database.erase()

    def _delete(
        self, drop: Callable[Concatenate[Tables, Eraser, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def write(tables: Tables) -> T:
            with erasing(tables, room) as eraser:
                return drop(tables, eraser, *args, **kwargs)

        space = self.database.space()
        room = 0 if self.error else space.free - space.internal
        return self.database.free_room(write)

    def _spare_reserve(self, size: int) -> None:
        """Refuses new tasks that would take the reserve. A large one is on the disk twice for a while."""
        if self.bytes_written + size <= self._has_room_until:
            return
        free, reserve, _ = self.space()
        if reserve and free - 2 * size < reserve:
            message = f"the task store {self.database.path} has no room for new tasks. Check the disk"
            if not self._is_refusing:
                self._report(Level.ERROR, f"Refusing submissions: {message}")
            self._is_refusing, self._has_room_until = True, 0
            raise Unavailable(message)
        # Near the limit, small tasks fit where large ones do not, and that must not flood the log.
        if self._is_refusing and free - 2 * size >= 2 * reserve:
            self._is_refusing = False
            self._report(Level.NOTICE, "The task store has room for new tasks again")
        self._has_room_until = self.bytes_written + min((free - reserve) // 2, reserve // 16)

    def _discard_abandoned(self) -> bool:
        live = [staging.rows for staging in self._staging]
        for rows in self.database.read_committed(lambda tables: tables.staged):
            if rows not in live:
                return self._delete(batches.discard_piece, rows)
        return False

    def _release_pages(self) -> bool:
        def write(tables: Tables) -> bool:
            # Each page can take a search of the whole free list, so only time can bound a piece.
            until = time.perf_counter() + _SECONDS_PER_PIECE
            for _ in range(count):
                tables.execute("PRAGMA incremental_vacuum(1)").fetchall()
                if time.perf_counter() > until:
                    break
            if chores.is_due(tables, chores.RELEASE_PAGES) and not tables.execute(_FREE_PAGES).fetchone()[0]:
                chores.remove(tables, chores.RELEASE_PAGES)
                tables.note_deletion()
            return True

        def wanted(tables: Tables) -> int:
            open_file, is_due = self.database.file, chores.is_due(tables, chores.RELEASE_PAGES)
            return open_file.pages_to_release(keep_none=is_due) if open_file else 0

        count = self.database.read_committed(wanted)
        return count > 0 and self.database.free_room(write)

    def _rows(self, query: str, *parameters: object) -> list[Row]:
        return self._read(lambda tables: tables.execute(query, parameters).fetchall())
