"""Records to rows of `tasks.db`, and back."""

import sqlite3
from collections.abc import Callable
from typing import Any

import msgspec

from warlockd.model import Status
from warlockd.store import clocks
from warlockd.store.changes import Change, ClockStep, Conflict, ForgetSchedule, Insert, Update
from warlockd.store.clocks import FIXED, Clocks
from warlockd.store.records import TIME, Payload, ScheduleState, Task, size_of
from warlockd.store.sqlite import indexes, migrations, runs
from warlockd.store.sqlite.checksums import decode_sealed, insert_sealed, seal, unseal
from warlockd.store.sqlite.environments import BLOCK, Environments
from warlockd.store.sqlite.failures import Damage
from warlockd.store.sqlite.moves import Moves

Row = tuple[Any, ...]

_COPIED = "owner status app changed tag queue series occurrence waiting_for pool rank wake".split()  # noqa: SIM905
# OR FAIL spares SQLite a journal for each statement. Any failure rolls the whole transaction back.
INSERT_TASK = (
    f"INSERT OR FAIL INTO tasks (seq, id, size, record, payload, environment, {', '.join(_COPIED)}) "
    f"VALUES (?, ?, ?, ?, ?, ?, {', '.join('?' * len(_COPIED))})"
)
UPDATE_TASK = f"UPDATE OR FAIL tasks SET record = ?, {' = ?, '.join(_COPIED)} = ? WHERE seq = ?"
_SELECT_PAYLOAD = (
    "SELECT seq, coalesce(payload, (SELECT data FROM payloads WHERE task = seq)) FROM tasks WHERE id = ?"
)

LARGE_PAYLOAD = 1400
"""A smaller one is kept in its task's row, which then still fits on one page."""
_MAX_EXPECTED = 5000

encode = msgspec.json.Encoder().encode
_decode_task = msgspec.json.Decoder(tuple[int, Task]).decode
_decode_payload = msgspec.json.Decoder(Payload).decode


def read_record(record: object) -> tuple[int, Task]:
    """A task, after the epoch of the clock that its times were read from."""
    if (data := unseal("task", record)) is None:
        raise Damage("a task's record fails its checksum")
    return _decode_task(data)


def conflict_or_damage(error: sqlite3.IntegrityError) -> Exception:
    """Why a task's row was refused. Only damage can make the next row number one that is in use."""
    if error.sqlite_errorcode == sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY:
        return Damage("its rows are out of order")
    return Conflict("another task has that id, or holds that occurrence")


class Tables:
    """A connection, with what is cached from it. After a rollback it is replaced by a new one."""

    def __init__(
        self, connection: sqlite3.Connection, moves: Moves, note_deletion: Callable[[], object]
    ) -> None:
        self.note_deletion = note_deletion
        self.connection = connection
        self.execute = connection.execute
        self.moves = moves
        stored = self.execute("SELECT record FROM clocks").fetchone()
        data = unseal("clocks", stored[0]) if stored else b"{}"
        if data is None:
            raise Damage("its record of the clock fails its checksum")
        self.clocks = msgspec.json.decode(data, type=Clocks)
        self.staged = [range(first, last + 1) for first, last in self.execute("SELECT * FROM staged")]
        """The rows of batches that are not yet whole. Reads pass over them."""
        last = self.execute("SELECT max(seq) FROM tasks").fetchone()[0] or 0
        self.next_seq: int = max([last + 1, *(rows.stop for rows in self.staged)])
        self.environments = Environments(connection, self.is_staged)
        self._expected: dict[str, tuple[int, float, Task]] = {}
        """What `find` would say of the tasks that are running or about to start, and so will soon change."""

    def apply(self, change: Change) -> None:
        """Raises Conflict before it has written anything."""
        if isinstance(change, Update):
            self._update(change)
        elif isinstance(change, Insert):
            self._insert(change)
        elif isinstance(change, ScheduleState):
            self.execute("INSERT OR REPLACE INTO schedules VALUES (?, ?)", (change.key, encode(change)))
        elif isinstance(change, ForgetSchedule):
            self.execute("DELETE FROM schedules WHERE key = ?", change)
        else:
            self._step(change)

    def touch(self) -> None:
        """Writes one page, and changes nothing."""
        self.execute(f"PRAGMA user_version = {len(migrations.STEPS)}")

    def expect_change(self, seq: int, changed: float, task: Task) -> None:
        """Spares the task's next update a look-up."""
        if len(self._expected) >= _MAX_EXPECTED:
            self._expected.clear()
        self._expected[task.id] = seq, changed, task

    def is_staged(self, seq: int) -> bool:
        return any(seq in rows for rows in self.staged) if self.staged else False

    def find(self, task_id: str) -> tuple[int, float, Task] | None:
        """A task's row, its time of change in the indexes, and the task."""
        row = self.execute("SELECT seq, changed, record FROM tasks WHERE id = ?", (task_id,)).fetchone()
        if not row or self.is_staged(row[0]):
            return None
        task = self.load(row[2])
        if task.id != task_id:
            raise Damage("its indexes disagree")
        return row[0], row[1], task

    def task_at(self, seq: int) -> Task | None:
        row = self.execute("SELECT record FROM tasks WHERE seq = ?", (seq,)).fetchone()
        return self.load(row[0]) if row and not self.is_staged(seq) else None

    def select(self, clauses: str, *parameters: object) -> list[Task]:
        rows = self.execute(f"SELECT seq, record FROM tasks {clauses}", parameters).fetchall()
        return [self.load(record) for seq, record in rows if not self.is_staged(seq)]

    def load(self, record: object) -> Task:
        epoch, task = read_record(record)
        if epoch != self.clocks.current and not task.status.is_over:
            return clocks.shifted(task, self.clocks.offset(epoch))
        return task

    def payload(self, task_id: str) -> Payload | None:
        row = self.execute(_SELECT_PAYLOAD, (task_id,)).fetchone()
        if not row or (self.staged and self.is_staged(row[0])):
            return None
        return decode_sealed(_decode_payload, task_id, row[1])

    def record_of(self, task: Task) -> bytes:
        return seal("task", encode((self.clocks.current, task)))

    def columns_of(self, task: Task) -> Row:
        """The copies of its fields that the indexes sort by."""
        if task.start_at is None:
            rank, wake = None, None
        elif task.waiting_for == TIME:
            rank, wake = self.clocks.current if task.relative else FIXED, task.start_at
        else:
            # Tasks from after a step back must still line up behind those from before it.
            rank, wake = -task.priority, task.start_at + self.clocks.set_back
        # Plain strings and numbers bind much faster than enums.
        place = task.owner, str(task.status), task.app, task.changed, task.tag, task.queue or None
        return *place, task.series, task.occurrence, task.waiting_for, int(task.pool), rank, wake

    def _insert(self, change: Insert) -> None:
        task, payload, run, environment = change
        seq, body = self.next_seq, encode(payload)
        inline = seal(task.id, body) if len(body) < LARGE_PAYLOAD else None
        digest = payload.inherited.environment if payload.inherited else None
        number = self.environments.ready.get((digest, seq // BLOCK)) if digest else None
        row = seq, task.id, size_of(task, body), self.record_of(task), inline, number, *self.columns_of(task)
        try:
            self.execute(INSERT_TASK, row)
        except sqlite3.IntegrityError as error:
            raise conflict_or_damage(error) from None
        self.next_seq += 1
        if not inline:
            insert_sealed(self.connection, "payloads", (seq,), task.id, body)
        if digest and not number:
            self._give_environment(seq, digest, environment)
        if run:
            runs.save(self.connection, seq, task, run)
            if task.status is Status.RUNNING:
                self.expect_change(seq, task.changed, task)

    def _update(self, change: Update) -> None:
        old, task, run, payload, environment = change
        found = self._expected.pop(task.id, None) or self.find(task.id)
        if not found and payload:
            self._insert(Insert(task, payload, run, environment))
            return
        if not found or (found[2] is not old and found[2].state != old.state):
            raise Conflict(f"the task {task.id} has changed")
        seq, changed, _ = found
        try:
            self.execute(UPDATE_TASK, (self.record_of(task), *self.columns_of(task), seq))
        except sqlite3.IntegrityError as error:
            raise conflict_or_damage(error) from None
        if changed != task.changed:
            self.moves.note(seq, changed, task.changed)
        if payload and not (run and task.runs):
            self._replace_payload(seq, task, payload, environment)
        if run and runs.save(self.connection, seq, task, run):
            self.note_deletion()
        if task.status is Status.RUNNING:
            self.expect_change(seq, task.changed, task)

    def _replace_payload(self, seq: int, task: Task, payload: Payload, environment: bytes | None) -> None:
        (former,) = self.execute("SELECT environment FROM tasks WHERE seq = ?", (seq,)).fetchone()
        if former:
            self.environments.discharge(former)
        body = encode(payload)
        insert_sealed(self.connection, "payloads", (seq,), task.id, body)
        query = "UPDATE tasks SET size = ?, payload = NULL, environment = NULL WHERE seq = ?"
        self.execute(query, (size_of(task, body), seq))
        if payload.inherited and payload.inherited.environment:
            self._give_environment(seq, payload.inherited.environment, environment)
        self.environments.settle([(former, seq // BLOCK)])
        self.note_deletion()

    def _give_environment(self, seq: int, digest: str, data: bytes | None) -> None:
        if number := self.environments.store(digest, data):
            self.execute("UPDATE tasks SET environment = ? WHERE seq = ?", (number, seq))
            self.environments.settle([(number, seq // BLOCK)])
            if data is not None:
                self.environments.remember(digest, seq // BLOCK, number)

    def _step(self, step: ClockStep) -> None:
        delayed = indexes.heads(self.connection, (), indexes.WAITING, (TIME,), 3)
        self.clocks = self.clocks.stepped(step.seconds, {epoch for _, _, epoch, *_ in delayed})
        self.execute("INSERT OR REPLACE INTO clocks VALUES (1, ?)", (seal("clocks", encode(self.clocks)),))
        self.execute("UPDATE totals SET latest = min(latest, ?)", (step.now,))
