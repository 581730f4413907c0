"""Tasks and runs to rows of `tasks.db`, and back."""

import contextlib
import sqlite3
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
import xxhash
from msgspec.structs import astuple

from warlockd.store.records import Change, Run, ScheduleState, Task, Work

Row = tuple[Any, ...]
T = TypeVar("T", Task, Run)

TASK_COLUMNS = ", ".join(Task.__struct_fields__)
RUN_COLUMNS = ", ".join(Run.__struct_fields__)
KEPT_EXECUTIONS = 100

_ROW_OVERHEAD = 200
_INSERT_TASK = (
    f"INSERT INTO tasks ({TASK_COLUMNS}, size, checksum, work) "
    f"VALUES ({', '.join('?' * (len(Task.__struct_fields__) + 3))})"
)
_UPDATE_TASK = """
    UPDATE tasks SET due = ?, changed = ?, status = ?, start_at = ?, relative = ?, cancelling = ?,
        execution = ?, attempts = ?, runs = ?, started = ?, size = size + ?
    WHERE id = ?
"""
_SEQ = "(SELECT seq FROM tasks WHERE id = ?)"
_INSERT_RUN = (
    f"INSERT OR REPLACE INTO runs (task, size, {RUN_COLUMNS}) "
    f"VALUES ({_SEQ}, {', '.join('?' * (len(Run.__struct_fields__) + 1))})"
)
_encode = msgspec.json.Encoder().encode
_decode_work = msgspec.json.Decoder(Work).decode


class Damage(Exception):
    """The file holds something that we never wrote."""


def new_row(task: Task, work: Work) -> Row:
    body = _encode(work)
    return *astuple(task), len(body) + _ROW_OVERHEAD, _checksum(task, body), body


def size_of(row: Row) -> int:
    return int(row[-3])


def insert(connection: sqlite3.Connection, rows: Iterable[Row]) -> None:
    connection.executemany(_INSERT_TASK, rows)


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
        insert(connection, [new_row(task, work)])
        if growth:
            connection.execute(_UPDATE_TASK, state)
    if run:
        connection.execute(_INSERT_RUN, (task.id, size, *astuple(run)))


def run_size(run: Run) -> int:
    texts = (text if text.isascii() else text.encode() for text in (run.error or "", run.output))
    return sum(map(len, texts)) + len(run.result or b"") + _ROW_OVERHEAD


def load(kind: type[T], row: Row) -> T:
    """Checks every value's type, since SQLite cannot tell that a byte inside a row has flipped."""
    try:
        return msgspec.convert(dict(zip(kind.__struct_fields__, row, strict=False)), kind, strict=False)
    except msgspec.ValidationError as error:
        raise Damage(str(error)) from None


def salvage(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    """Copies the unfinished tasks and the pauses that can be read, from each end up to the damage."""
    unfinished = f"""
        SELECT {TASK_COLUMNS}, checksum, work FROM tasks NOT INDEXED WHERE status IN ('pending', 'running')
    """
    for order in ("seq", "seq DESC"):
        with contextlib.suppress(sqlite3.Error, UnicodeDecodeError):
            for row in source.execute(f"{unfinished} ORDER BY {order}"):
                with contextlib.suppress(Damage, sqlite3.IntegrityError):
                    task = load(Task, row)
                    if work := load_work(task, *row[-2:]):
                        insert(target, [new_row(task, work)])
    with contextlib.suppress(sqlite3.Error, UnicodeDecodeError):
        target.executemany("INSERT INTO schedules VALUES (?, ?)", source.execute("SELECT * FROM schedules"))


def load_work(task: Task, checksum: object, body: object) -> Work | None:
    """None if it is not what was stored."""
    return _decode_work(body) if isinstance(body, bytes) and checksum == _checksum(task, body) else None


def _checksum(task: Task, body: bytes) -> bytes:
    return xxhash.xxh3_64_digest(body, seed=task.owner % 2**64)
