"""The rows of runs.

A run's error, its output, its result and the result's types can each be megabytes, so each such *part* that
is not small has a row of its own. That way a listing reads none of them, and an output can be dropped without
rewriting the result.
"""

import sqlite3
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from warlockd.model import Status
from warlockd.store.interface import KEPT_EXECUTIONS, OUTPUT_DROPPED
from warlockd.store.records import ROW_OVERHEAD, Run, Task
from warlockd.store.sqlite.checksums import decode_sealed, insert_sealed, seal, unseal

DAMAGED = "is damaged in the task store"

_SMALL = 300
"""A part of up to this many bytes is in the run's record. So is the end of a longer error."""
_SECONDS_BETWEEN_ERASURES = 3600
_NO_PARTS: dict[str, bytes] = {}
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(tuple[list[str], Run]).decode


def save(connection: sqlite3.Connection, seq: int, task: Task, run: Run) -> bool:
    """Stores a run that has ended. `seq` is the row of its task.

    Returns whether it is time to erase the old runs that have gone.
    """
    label, parts, finished = f"{task.id} {run.number}", _NO_PARTS, run.finished or run.started
    size = len(run.output) + len(run.result or b"") + len(run.result_types or b"")
    if size > _SMALL or run.error or not run.output.isascii():
        run, parts, size = _split(run)
    record, expendable = seal(label, _encode(([*parts], run))), "output" if "output" in parts else None
    connection.execute(
        "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (seq, run.number, run.execution, task.owner, finished, expendable, size + ROW_OVERHEAD, record),
    )
    for name in parts:
        insert_sealed(connection, "run_parts", (seq, run.number, name), f"{label} {name}", parts[name])
    if run.number == 1:
        return False
    query = "UPDATE runs SET expendable = 'run' WHERE task = ? AND number = ?"
    connection.execute(query, (seq, run.number - 1))
    if run.execution <= KEPT_EXECUTIONS:
        return False
    query = "DELETE FROM runs WHERE task = ? AND execution <= ?"
    connection.execute(query, (seq, run.execution - KEPT_EXECUTIONS))
    # Erasing reads the whole store, and must not go on for ever because an interval drops a run each second.
    query = "SELECT 1 FROM runs WHERE task = ? AND number = ? AND finished BETWEEN ? AND ?"
    hour = finished - finished % _SECONDS_BETWEEN_ERASURES
    return not connection.execute(query, (seq, run.number - 1, hour, finished)).fetchone()


def _split(run: Run) -> tuple[Run, dict[str, bytes], int]:
    """The run as its record has it, the parts that are too large for that, and the size of all its parts."""
    error, output = _utf8(run.error or ""), _utf8(run.output)
    result, types = run.result or b"", run.result_types or b""
    parts = {"error": error, "output": output, "result": result, "result_types": types}
    run = replace(
        run,
        error=run.error and error[-4 * _SMALL :].decode(errors="ignore")[-_SMALL:],
        output=output.decode() if len(output) <= _SMALL else "",
        result=run.result if len(result) <= _SMALL else None,
        result_types=run.result_types if len(types) <= _SMALL else None,
    )
    large = {name: data for name, data in parts.items() if len(data) > _SMALL}
    return run, large, sum(map(len, parts.values()))


def load(
    connection: sqlite3.Connection, seq: int, task: Task, count: int, before: int | None, brief: bool
) -> tuple[list[Run], bool]:
    """Ended runs, newest first, and whether any is damaged. Such a run's error says what it lacks.

    `task` must be as it is stored now.
    """
    latest = task.runs - (task.status is Status.RUNNING)
    newest = latest if before is None else min(latest, before - 1)
    query = (
        "SELECT number, record FROM runs WHERE task = ? AND number BETWEEN 1 AND ? ORDER BY 1 DESC LIMIT ?"
    )
    rows = connection.execute(query, (seq, newest, count)).fetchall()
    if 0 < latest == newest and (not rows or rows[0][0] != latest):
        # The latest run is never dropped. An earlier one must not pass for it.
        rows = [(latest, None), *rows][:count]
    found: list[Run] = []
    is_damaged = False
    for number, record in rows:
        names, run = decode_sealed(_decode, f"{task.id} {number}", record) or ([], None)
        if not run:
            # The number may be what is damaged, and a reader goes on from it, so it must only go down.
            number = min(number, newest) if isinstance(number, int) else newest
            run, is_damaged = placeholder(task, f"the record of this run {DAMAGED}", number), True
        elif brief:
            run.output, run.result, run.result_types = "", None, None
        elif names:
            is_damaged |= not _add_parts(connection, seq, task, run, names)
        found.append(run)
        newest = run.number - 1
    return found, is_damaged


def placeholder(task: Task, error: str, number: int) -> Run:
    """Stands for a run of which nothing is known but that it has been damaged."""
    status = task.status if task.status.is_over else Status.ERROR
    started = task.started or task.changed
    return Run(number, task.execution, task.attempts, task.due, started, task.changed, status, error=error)


def drop_output(
    connection: sqlite3.Connection, seq: int, number: int, spend: Callable[[int], object]
) -> None:
    """`spend` is first told the output's size. A row stays, to tell a dropped output from a lost one."""
    where = "WHERE task = ? AND number = ?"
    query = f"SELECT total(length(data)) FROM run_parts {where} AND name = 'output'"
    size = int(connection.execute(query, (seq, number)).fetchone()[0])
    spend(size)
    connection.execute(f"UPDATE run_parts SET data = 'dropped' {where} AND name = 'output'", (seq, number))
    connection.execute(f"UPDATE runs SET expendable = NULL, size = size - ? {where}", (size, seq, number))


def _add_parts(connection: sqlite3.Connection, seq: int, task: Task, run: Run, names: list[str]) -> bool:
    """Returns whether all were whole."""
    query = "SELECT name, data FROM run_parts WHERE task = ? AND number = ?"
    stored = dict(connection.execute(query, (seq, run.number)))
    damaged: dict[str, None] = {}
    for name in names:
        if name == "output" and stored.get(name) == "dropped":
            run.output = OUTPUT_DROPPED
        elif (data := unseal(f"{task.id} {run.number} {name}", stored.get(name))) is None:
            damaged[name.removesuffix("_types")] = None
        else:
            setattr(run, name, bytes(data) if name.startswith("result") else str(data, "utf-8"))
    if "result" in damaged:  # Without its types, a result would be read as another value.
        run.result = run.result_types = None
    for name in damaged:
        run.error = "\n".join(filter(None, (run.error, f"the {name} of this run {DAMAGED}")))
    return not damaged


def _utf8(text: str) -> bytes:
    # A file name that is not UTF-8 can find its way into a message.
    return text.encode(errors="backslashreplace")
