"""Copying what can still be read from a damaged task store into a new one."""

import contextlib
import sqlite3
from collections import deque
from collections.abc import Iterator

from warlockd.model import Status
from warlockd.store.records import Change, Run, Task
from warlockd.store.sqlite import rows
from warlockd.store.sqlite.rows import RUN_COLUMNS, TASK_COLUMNS, Damage, Row

_FINISHED_KEPT = 10_000
"""Enough for those that are being waited for or sent again. The daemon stands still while it copies."""
_ROWS_TRIED_SINGLY = 1000
_MAX_TURNS_BACK = 100
_LAST_ROW = 2**40
_UNREADABLE = (sqlite3.Error, UnicodeDecodeError, MemoryError)


def salvage(source: sqlite3.Connection, target: sqlite3.Connection) -> int:
    """Copies the pauses, the unfinished tasks and the latest finished ones. Returns how many unfinished."""
    _read(source, "PRAGMA writable_schema = ON")  # Lets a file that was cut off be read.
    for key, state in _read(source, "SELECT key, state FROM schedules"):
        target.execute("INSERT OR IGNORE INTO schedules VALUES (?, ?)", (key, state))
    unfinished, finished = 0, deque[int](maxlen=_FINISHED_KEPT)
    for seq in _row_numbers(source):
        for (status,) in _read(source, "SELECT status FROM tasks WHERE seq = ?", seq):
            if status in (Status.PENDING, Status.RUNNING):
                unfinished += _copy(source, target, seq)
            else:
                finished.append(seq)
    for seq in finished:
        _copy(source, target, seq)
    return unfinished


def _row_numbers(source: sqlite3.Connection) -> Iterator[int]:
    """Walks the table, and feels its way past each damaged stretch in growing steps."""
    last = misses = turns_back = 0
    while last < _LAST_ROW:
        with contextlib.suppress(*_UNREADABLE):
            previous = last
            for (seq,) in source.execute("SELECT seq FROM tasks NOT INDEXED WHERE seq > ?", [last]):
                if seq <= previous and (turns_back := turns_back + 1) > _MAX_TURNS_BACK:
                    break  # Pages that point at each other can be walked for ever.
                yield (previous := seq)
                if seq > last:
                    last, misses = seq, 0
            else:
                return
        misses += 1
        last += int(1.02 ** max(0, misses - _ROWS_TRIED_SINGLY))
        yield last


def _copy(source: sqlite3.Connection, target: sqlite3.Connection, seq: int) -> bool:
    """A task, with its latest run."""
    for row in _read(source, f"SELECT {TASK_COLUMNS}, checksum, work FROM tasks WHERE seq = ?", seq):
        with contextlib.suppress(Damage, sqlite3.IntegrityError):
            task = rows.load(Task, row)
            if work := rows.load_work(task, *row[-2:]):
                rows.insert(target, task, work)
                if task.runs and (run := _latest_run(source, seq)):
                    rows.save(target, Change(task, run=run))
                return True
    return False


def _latest_run(source: sqlite3.Connection, seq: int) -> Run | None:
    for row in _read(
        source, f"SELECT {RUN_COLUMNS} FROM runs WHERE task = ? ORDER BY number DESC LIMIT 1", seq
    ):
        with contextlib.suppress(Damage):
            return rows.load(Run, row)
    return None


def _read(source: sqlite3.Connection, query: str, *parameters: object) -> list[Row]:
    """The rows up to the first that cannot be read."""
    found: list[Row] = []
    with contextlib.suppress(*_UNREADABLE):
        found.extend(source.execute(query, parameters))
    return found
