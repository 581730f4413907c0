"""The task store: what was submitted, and what became of it. It offers whole operations, not rows."""

import contextlib
import math
import sqlite3
from collections import deque
from collections.abc import Iterator, Sequence

import msgspec

from warlockd.errors import InvalidTask, Unavailable
from warlockd.model import Level
from warlockd.store.records import Change, Kind, Lane, Payload, Run, ScheduleState, Submission, Task
from warlockd.store.sqlite import rows
from warlockd.store.sqlite.database import Database, Report
from warlockd.store.sqlite.rows import RUN_COLUMNS, TASK_COLUMNS, Damage

MAX_UNFINISHED = 1_000_000
MAX_UNFINISHED_SIZE = 2**30

_UNFINISHED = "status IN ('pending', 'running')"
_MAX_BUFFERED = 32 * 2**20
_CHANGE_WEIGHT = 1000

Changes = Sequence[Change | ScheduleState]


class TaskStore:
    """Any method may raise Unavailable, except `record`."""

    def __init__(self, path: str, report: Report) -> None:
        self.database = Database(path, report)
        self.bytes_finished = 0
        """Roughly how much has been added to the finished tasks since the store was opened."""
        self._report = report
        self._write_buffer: deque[Changes] = deque()
        self._buffered_size = 0
        self._allowances: dict[int, float] = {}
        """Bytes that a user who is far from the limits may add before being counted again."""
        self._unsaved: dict[str, Change] = {}

    def submit(self, new: Submission, replaced: Task | None = None) -> None:
        """Stores one user's new tasks, and the end of the one that they replace, or nothing."""
        self.flush()
        self.check_room(new.task.owner, len(new.ids) - bool(replaced), rows.submission_size(new))

        def write(connection: sqlite3.Connection) -> None:
            if replaced:
                self._save(connection, [Change(replaced)])
            try:
                rows.insert_all(connection, new)
            except sqlite3.IntegrityError:
                raise InvalidTask("that id is in use: choose ids at random") from None

        self.database.write(write)

    def check_room(self, owner: int, more: int, growth: int) -> None:
        """Raises InvalidTask unless the user may have that many more unfinished tasks, and bytes."""
        self._allowances[owner] = self._allowances.get(owner, 0) - max(more, growth)
        if self._allowances[owner] > 0:
            return
        [(count, size)] = self.database.read(
            f"SELECT total(tasks), total(size) FROM totals WHERE owner = ? AND {_UNFINISHED}", [owner]
        )
        check_count(count + more)
        if size + growth > MAX_UNFINISHED_SIZE:
            limit = f"{MAX_UNFINISHED_SIZE / 2**30:g} GiB"
            raise InvalidTask(f"a user's unfinished tasks may take up {limit}: cancel some, or wait")
        if count + more < MAX_UNFINISHED / 2 and size + growth < MAX_UNFINISHED_SIZE / 2:
            self._allowances[owner] = min(MAX_UNFINISHED / 2, MAX_UNFINISHED_SIZE / 1000)

    def claim(self, task: Task) -> Payload | None:
        """Stores the start of a task that was pending. Returns its work, or None if that is damaged."""

        def write(connection: sqlite3.Connection) -> Payload | None:
            query = "SELECT checksum, work FROM tasks WHERE id = ? AND +status = 'pending'"
            if not (found := connection.execute(query, [task.id]).fetchone()):
                raise Damage("its indexes disagree")  # It would be first in its lane for ever.
            rows.save(connection, Change(task))
            return rows.load_work(task, *found)

        self.flush()
        return self.database.write(write)

    def commit(self, *changes: Change | ScheduleState) -> None:
        """Stores a decision, such as a start or a cancellation, that must not take effect otherwise."""
        self.flush()
        self._write(changes)

    def record(self, *changes: Change | ScheduleState) -> None:
        """Stores what has happened. If the disk refuses, it is kept in memory until `flush` succeeds."""
        if not self._write_buffer:
            try:
                return self._write(changes)
            except Unavailable as error:
                self._report(Level.ERROR, f"Keeping results in memory and refusing submissions: {error}")
        tasks = [change for change in changes if isinstance(change, Change)]
        is_news = any(not task.kind.is_scheduled or task.id in self._unsaved for task, _, _ in tasks[:1])
        if is_news or self._buffered_size < _MAX_BUFFERED:  # Schedules go on for ever, and memory does not.
            self._write_buffer.append(changes)
            self._buffered_size += _CHANGE_WEIGHT + sum(map(_weight, tasks))
            self._unsaved.update({change.task.id: change for change in tasks})
        return None

    def flush(self) -> None:
        """Writes what `record` could not."""
        if self._write_buffer:
            while self._write_buffer:
                changes = (
                    self._write_buffer.popleft()
                )  # One that fails through a bug must not block the rest.
                try:
                    self._write(changes)
                except Unavailable:
                    self._write_buffer.appendleft(changes)
                    raise
            self._unsaved.clear()
            self._buffered_size = 0
            self._report(Level.NOTICE, "The task store can be written again")

    def get(self, task_id: str) -> Task | None:
        if unsaved := self._unsaved.get(task_id):
            return msgspec.structs.replace(unsaved.task)
        return self._first("WHERE id = ?", [task_id])

    def as_recorded(self, task: Task) -> Task:
        """A task from a listing may lag behind what `record` was told."""
        return self._unsaved[task.id].task if task.id in self._unsaved else task

    def starting_with(self, prefix: str, owner: int | None) -> list[Task]:
        """Up to five, which is enough to show that a prefix is not unique."""
        ids = self.database.read(
            "SELECT id FROM tasks WHERE id >= ?1 AND id < ?1 || 'g' AND (?2 IS NULL OR +owner = ?2) LIMIT 5",
            [prefix, owner],
        )
        return [task for (task_id,) in ids if (task := self.get(task_id))]

    def work(self, task: Task) -> Payload | None:
        """None if it has been damaged."""
        if (unsaved := self._unsaved.get(task.id)) and unsaved.work:
            return unsaved.work
        found = self.database.read("SELECT checksum, work FROM tasks WHERE id = ?", [task.id])
        return rows.load_work(task, *found[0]) if found else None

    def runs(self, task: Task, count: int, before: int | None = None, *, brief: bool = False) -> list[Run]:
        """Its latest runs, newest first. A brief one has the end of its error, and no output or result."""
        unsaved = self._unsaved.get(task.id)
        if unsaved and unsaved.run and before is None:
            return [unsaved.run]
        columns = (
            RUN_COLUMNS.replace("error, output, result", "substr(error, -300)") if brief else RUN_COLUMNS
        )
        found = self.database.read(
            f"SELECT {columns} FROM runs WHERE task = (SELECT seq FROM tasks WHERE id = ?) AND number < ? "
            "ORDER BY number DESC LIMIT ?",
            [task.id, task.runs + 1 if before is None else before, count],
        )
        return [self.database.load(Run, row) for row in found]

    def holder_of(self, tag: str, owner: int) -> Task | None:
        self.flush()
        return self._first(
            f"INDEXED BY by_tag WHERE tag = ? AND owner = ? AND {_UNFINISHED} "
            "AND kind IN (?, ?) AND NOT cancelling",
            [tag, owner, Kind.TASK, Kind.INTERVAL],
        )

    def live_interval(self, fingerprint: str, owner: int) -> Task | None:
        self.flush()
        return self._first(
            f"INDEXED BY live_intervals WHERE series = ? AND period IS NOT NULL AND {_UNFINISHED} "
            "AND owner = ? AND NOT cancelling",
            [fingerprint, owner],
        )

    def has_occurrence(self, key: str, due: float) -> bool:
        return bool(
            self.database.read("SELECT 1 FROM tasks WHERE series = ? AND due = ? LIMIT 1", [key, due])
        )

    def first_in(self, lane: Lane) -> Task | None:
        self.flush()
        return self._first(
            "WHERE (owner, queue, priority) = (?, ?, ?) AND start_at IS NOT NULL ORDER BY start_at", lane
        )

    def lanes(self) -> Iterator[tuple[Lane, float]]:
        """Each lane, and when its first task may start. It hops from lane to lane, however long they are."""
        head = (
            "INDEXED BY by_lane WHERE start_at IS NOT NULL AND {} ORDER BY owner, queue, priority, start_at"
        )
        task = self._first(head.format("1"), ())
        while task and task.start_at is not None:
            yield task.lane, task.start_at
            task = (
                self._first(head.format("owner = ? AND queue = ? AND priority > ?"), task.lane)
                or self._first(head.format("owner = ? AND queue > ?"), task.lane[:2])
                or self._first(head.format("owner > ?"), task.lane[:1])
            )

    def count_due(self, lane: Lane, now: float, most: int) -> int:
        query = "SELECT 1 FROM tasks WHERE (owner, queue, priority) = (?, ?, ?) AND start_at <= ? LIMIT ?"
        return int(self.database.read(f"SELECT count(*) FROM ({query})", [*lane, now, most])[0][0])

    def orphaned_tasks(self) -> list[Task]:
        """What the last daemon was running, or was about to run for a schedule, when it died."""
        query = (
            f"SELECT {TASK_COLUMNS} FROM tasks INDEXED BY in_hand WHERE {_UNFINISHED} AND start_at IS NULL"
        )
        return [self.database.load(Task, row) for row in self.database.read(query)]

    def shift_pending(self, seconds: float, changed_by: float = -math.inf, those_seconds: float = 0) -> None:
        """Moves what is waiting for a delay to pass, to follow a clock that was set back.

        The tasks that last changed by a given time move `those_seconds` instead.
        """
        step = "iif(changed <= ?2, ?3, ?1)"
        waiting = f"""
            UPDATE OR FAIL tasks NOT INDEXED
            SET changed = changed + {step}, due = due + {step} * relative,
                start_at = start_at + {step} * relative
            WHERE start_at IS NOT NULL
        """
        # Or after a kill they would look like a step that nobody had followed yet.
        in_hand = f"""
            UPDATE OR FAIL tasks INDEXED BY in_hand
            SET changed = changed + {step}, started = started + {step},
                due = due + {step} * (period IS NOT NULL)
            WHERE {_UNFINISHED} AND start_at IS NULL
        """
        values = seconds, changed_by, those_seconds
        self.flush()
        self.database.write(
            lambda connection: [connection.execute(query, values) for query in (waiting, in_hand)]
        )

    def schedule_states(self) -> dict[str, ScheduleState]:
        decode, states = msgspec.json.Decoder(ScheduleState).decode, {}
        query = "SELECT key, state FROM schedules"
        try:
            found = self.database.read(query)
        except Unavailable:  # It is asked only once, and a damaged file has been replaced by now.
            found = self.database.read(query)
        for key, body in found:
            with contextlib.suppress(msgspec.DecodeError, TypeError, UnicodeDecodeError):
                states[key] = decode(body)
        return states

    def forget_schedules(self, keys: Sequence[str]) -> None:
        if keys:
            query = "DELETE FROM schedules WHERE key = ?"
            self.database.write(lambda connection: connection.executemany(query, [(key,) for key in keys]))

    def close(self) -> None:
        try:
            self.flush()
            self.database.sync()
        except Unavailable as error:
            self._report(Level.ERROR, f"The last results are lost, and will show as interrupted: {error}")
        self.database.close()

    def _write(self, changes: Changes) -> None:
        self.database.write(lambda connection: self._save(connection, changes))

    def _save(self, connection: sqlite3.Connection, changes: Changes) -> None:
        for change in changes:
            rows.save(connection, change)
            if isinstance(change, Change) and change.task.status.is_over:
                self.bytes_finished += _weight(change)

    def _first(self, clauses: str, parameters: Sequence[object]) -> Task | None:
        found = self.database.read(f"SELECT {TASK_COLUMNS} FROM tasks {clauses} LIMIT 1", parameters)
        return self.database.load(Task, found[0]) if found else None


def check_count(count: int) -> None:
    if count > MAX_UNFINISHED:
        raise InvalidTask(f"a user may have {MAX_UNFINISHED:,} unfinished tasks: cancel some, or wait")


def _weight(change: Change) -> int:
    arguments = len(change.work.params) + len(change.work.kwargs) if change.work else 0
    return _CHANGE_WEIGHT + arguments + (rows.run_size(change.run) if change.run else 0)
