"""Records to rows of `tasks.db`, and back."""

import sqlite3
from typing import Any

import msgspec

from warlockd.store import clocks
from warlockd.store.changes import Change, ClockStep, Conflict, ForgetSchedule, Insert, Update
from warlockd.store.clocks import FIXED, Clocks
from warlockd.store.records import TIME, Payload, ScheduleState, Task, size_of
from warlockd.store.sqlite import indexes, runs
from warlockd.store.sqlite.checksums import decode_sealed, insert_sealed, seal, unseal
from warlockd.store.sqlite.failures import Damage
from warlockd.store.sqlite.moves import Moves

Row = tuple[Any, ...]

_COPIED = "owner status app changed tag queue series occurrence waiting_for pool rank wake".split()  # noqa: SIM905
# OR FAIL spares SQLite a journal for each statement. Any failure rolls the whole transaction back.
INSERT_TASK = (
    f"INSERT OR FAIL INTO tasks (seq, id, size, record, payload, {', '.join(_COPIED)}) "
    f"VALUES (?, ?, ?, ?, ?, {', '.join('?' * len(_COPIED))})"
)
UPDATE_TASK = f"UPDATE OR FAIL tasks SET record = ?, {' = ?, '.join(_COPIED)} = ? WHERE seq = ?"

LARGE_PAYLOAD = 1400
"""A smaller one is kept in its task's row, which then still fits on one page."""

encode = msgspec.json.Encoder().encode
decode_task = msgspec.json.Decoder(tuple[int, Task]).decode
_decode_payload = msgspec.json.Decoder(Payload).decode


def conflict_or_damage(error: sqlite3.IntegrityError) -> Exception:
    """Why a task's row was refused. Only damage can make the next row number one that is in use."""
    if error.sqlite_errorcode == sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY:
        return Damage("its rows are out of order")
    return Conflict("another task has that id, or holds that occurrence")


class Tables:
    """A connection, with what is cached from it. After a rollback it is replaced by a new one."""

    def __init__(self, connection: sqlite3.Connection, moves: Moves) -> None:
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

    def apply(self, change: Change) -> None:
        """Raises Conflict before it has written anything."""
        match change:
            case Update():
                self._update(change)
            case Insert():
                self._insert(change)
            case ScheduleState():
                self.execute("INSERT OR REPLACE INTO schedules VALUES (?, ?)", (change.key, encode(change)))
            case ForgetSchedule():
                self.execute("DELETE FROM schedules WHERE key = ?", change)
            case ClockStep():
                self._step(change)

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
        if (data := unseal("task", record)) is None:
            raise Damage("a task's record fails its checksum")
        epoch, task = decode_task(data)
        if epoch != self.clocks.current and not task.status.is_over:
            return clocks.shifted(task, self.clocks.offset(epoch))
        return task

    def payload(self, task_id: str) -> Payload | None:
        large = "SELECT data FROM payloads WHERE task = seq"
        query = f"SELECT seq, coalesce(payload, ({large})) FROM tasks WHERE id = ?"
        row = self.execute(query, (task_id,)).fetchone()
        if not row or self.is_staged(row[0]):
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
        task, seq, body = change.task, self.next_seq, encode(change.payload)
        inline = seal(task.id, body) if len(body) < LARGE_PAYLOAD else None
        row = seq, task.id, size_of(task, body), self.record_of(task), inline, *self.columns_of(task)
        self._write_task(INSERT_TASK, row)
        self.next_seq += 1
        if not inline:
            insert_sealed(self.connection, "payloads", (seq,), task.id, body)
        if change.run:
            runs.save(self.connection, seq, task, change.run)

    def _update(self, change: Update) -> None:
        old, task, run, payload, _ = change
        found = self.find(task.id)
        if not found and payload:
            self._insert(Insert(task, payload, run))
            return
        if not found or found[2].state != old.state:
            raise Conflict(f"the task {task.id} has changed")
        seq, changed, _ = found
        self._write_task(UPDATE_TASK, (self.record_of(task), *self.columns_of(task), seq))
        if changed != task.changed:
            self.moves.note(seq, changed, task.changed)
        if payload and not task.runs:
            body = encode(payload)
            insert_sealed(self.connection, "payloads", (seq,), task.id, body)
            self.execute(
                "UPDATE tasks SET size = ?, payload = NULL WHERE seq = ?", (size_of(task, body), seq)
            )
        if run:
            runs.save(self.connection, seq, task, run)

    def _write_task(self, query: str, row: Row) -> None:
        try:
            self.execute(query, row)
        except sqlite3.IntegrityError as error:
            raise conflict_or_damage(error) from None

    def _step(self, step: ClockStep) -> None:
        delayed = indexes.heads(self.connection, (), indexes.WAITING, (TIME,), 3)
        self.clocks = self.clocks.stepped(step.seconds, {epoch for _, _, epoch, *_ in delayed})
        self.execute("INSERT OR REPLACE INTO clocks VALUES (1, ?)", (seal("clocks", encode(self.clocks)),))
        self.execute("UPDATE totals SET latest = min(latest, ?)", (step.now,))
