"""Tasks and runs to rows of `tasks.db`, and back."""

import sqlite3
from typing import Any, TypeVar

import msgspec
import xxhash
from msgspec.structs import astuple, replace

from warlockd.store.records import Change, Payload, Run, ScheduleState, Submission, Task

Row = tuple[Any, ...]
T = TypeVar("T")

TASK_COLUMNS = ", ".join(Task.__struct_fields__)
RUN_COLUMNS = ", ".join(Run.__struct_fields__)
KEPT_EXECUTIONS = 100

_ROW_OVERHEAD = 200
# OR FAIL spares SQLite a journal for each statement. Any failure rolls the whole transaction back.
_INSERT_TASK = (
    f"INSERT OR FAIL INTO tasks ({TASK_COLUMNS}, size, checksum, work) "
    f"VALUES ({', '.join('?' * (len(Task.__struct_fields__) + 3))})"
)
_UPDATE_TASK = """
    UPDATE OR FAIL tasks SET due = ?, changed = ?, status = ?, start_at = ?, relative = ?, cancelling = ?,
        execution = ?, attempts = ?, runs = ?, started = ?, size = size + ?
    WHERE id = ?
"""
_SEQ = "(SELECT seq FROM tasks WHERE id = ?)"
_INSERT_RUN = (
    f"INSERT OR REPLACE INTO runs (task, size, {RUN_COLUMNS}) "
    f"VALUES ({_SEQ}, {', '.join('?' * (len(Run.__struct_fields__) + 1))})"
)
_encode = msgspec.json.Encoder().encode
_decode_work = msgspec.json.Decoder(Payload).decode


class Damage(Exception):
    """The file holds something that we never wrote."""


def insert(connection: sqlite3.Connection, task: Task, work: Payload) -> None:
    body = _encode(work)
    connection.execute(
        _INSERT_TASK, (*astuple(task), _size(task, body), _checksum(task, task.id, body), body)
    )


def insert_all(connection: sqlite3.Connection, new: Submission) -> None:
    """One row at a time, so that a large batch is never in memory as rows."""
    if len(new.ids) == 1:
        insert(connection, new.task, new.work)
        return
    # Plain values bind fastest.
    common = msgspec.to_builtins(astuple(new.task)[1:])
    bodies = (_encode(replace(new.work, params=params)) for params in new.batch)
    overhead = _size(new.task, b"")
    connection.executemany(
        _INSERT_TASK,
        (
            (id, *common, overhead + len(body), _checksum(new.task, id, body), body)
            for id, body in zip(new.ids, bodies, strict=True)
        ),
    )


def submission_size(new: Submission) -> int:
    each = _size(new.task, _encode(replace(new.work, params=msgspec.Raw(b"0")))) - 1
    return each * len(new.batch) + sum(map(len, new.batch))


def save(connection: sqlite3.Connection, change: Change | ScheduleState) -> None:
    if isinstance(change, ScheduleState):
        connection.execute("INSERT OR REPLACE INTO schedules VALUES (?, ?)", (change.key, _encode(change)))
        return
    task, work, run = change
    growth = size = run_size(run) if run else 0
    if run and run.execution > KEPT_EXECUTIONS:
        dropped = connection.execute(
            f"DELETE FROM runs WHERE task = {_SEQ} AND execution <= ? RETURNING size",
            (task.id, run.execution - KEPT_EXECUTIONS),
        )
        growth -= sum(size for (size,) in dropped)
    state = (
        *(task.due, task.changed, task.status, task.start_at, task.relative, task.cancelling),
        *(task.execution, task.attempts, task.runs, task.started, growth, task.id),
    )
    if not connection.execute(_UPDATE_TASK, state).rowcount:
        if work is None:
            return
        insert(connection, task, work)
        if growth:
            connection.execute(_UPDATE_TASK, state)
    if run:
        storable = replace(run, error=run.error and _storable(run.error), output=_storable(run.output))
        connection.execute(_INSERT_RUN, (task.id, size, *astuple(storable)))


def run_size(run: Run) -> int:
    texts = (
        text if text.isascii() else text.encode(errors="replace") for text in (run.error or "", run.output)
    )
    return sum(map(len, texts)) + len(run.result or b"") + _ROW_OVERHEAD


def load(kind: type[T], row: Row) -> T:
    """Checks every value's type, since SQLite cannot tell that a byte inside a row has flipped."""
    fields = getattr(kind, "__struct_fields__", None)
    try:
        return msgspec.convert(dict(zip(fields, row, strict=False)) if fields else row, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Damage(str(error)) from None


def load_work(task: Task, checksum: object, body: object) -> Payload | None:
    """None if it is not what was stored."""
    if isinstance(body, bytes) and checksum == _checksum(task, task.id, body):
        return _decode_work(body)
    return None


def _checksum(task: Task, task_id: str, body: bytes) -> bytes:
    """Of what runs, as whom and where."""
    return xxhash.xxh3_64_digest(
        body, xxhash.xxh3_64_intdigest(f"{task_id} {task.owner} {task.app}".encode())
    )


def _size(task: Task, body: bytes) -> int:
    return len(body) + len(task.action) + 2 * len(task.tag or "") + _ROW_OVERHEAD


def _storable(text: str) -> str:
    """A file name that is not UTF-8 can find its way into a message."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
