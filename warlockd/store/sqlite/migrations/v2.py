"""Version 2: checksummed records, tasks indexed by what they wait for, and large values in rows of their own.

A task's or a run's `record` is the truth about it. The other columns are copies, for the indexes.
"""

import contextlib
import functools
import sqlite3
from collections.abc import Callable
from typing import Any

import msgspec
import xxhash

from warlockd.store.owners import present_owner

_ADD = """
    INSERT INTO totals VALUES (new.owner, new.status, new.app, 1, new.size, new.changed)
    ON CONFLICT (owner, status, app) DO UPDATE
    SET tasks = tasks + 1, size = size + new.size, latest = new.changed;
"""
_SUBTRACT = """
    UPDATE totals SET tasks = tasks - 1, size = size - old.size
    WHERE owner = old.owner AND status = old.status AND app = old.app;
"""
_ADD_RUN_SIZE = """
    INSERT INTO totals VALUES ({0}.owner, 'runs', '', 0, {1}, 0)
    ON CONFLICT (owner, status, app) DO UPDATE SET size = size + excluded.size;
"""
_IS_PUBLISHED = "NOT EXISTS (SELECT 1 FROM staged WHERE {}.seq BETWEEN first AND last)"

_TABLES = (
    # `rank` is the negated priority, but the clock's epoch while a task waits for its time.
    """CREATE TABLE tasks (
        seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, size INTEGER, record BLOB,
        owner INTEGER, status TEXT, app TEXT, changed REAL, tag TEXT, queue TEXT, series TEXT,
        occurrence REAL, waiting_for TEXT, pool INTEGER, rank INTEGER, wake REAL, environment INTEGER,
        payload BLOB
    )""",
    # A large payload is here and not in its task's row, which every change of the task rewrites.
    "CREATE TABLE payloads (task INTEGER PRIMARY KEY, data BLOB)",
    # `bearer` is the task whose size includes the environment's.
    "CREATE TABLE environments (number INTEGER PRIMARY KEY, digest TEXT UNIQUE, bearer INTEGER, data BLOB)",
    # Some task whose `seq` is in this block of 128 has this environment.
    """CREATE TABLE environment_uses (
        number INTEGER, block INTEGER, PRIMARY KEY (number, block)
    ) WITHOUT ROWID""",
    # `expendable` is 'run' once a later run has ended, and before that 'output' if there is much of it.
    """CREATE TABLE runs (
        task INTEGER, number INTEGER, execution INTEGER, owner INTEGER, finished REAL, expendable TEXT,
        size INTEGER, record BLOB, PRIMARY KEY (task, number)
    ) WITHOUT ROWID""",
    """CREATE TABLE run_parts (
        task INTEGER, number INTEGER, name TEXT, data BLOB, UNIQUE (task, number, name)
    )""",
    # The status 'runs' holds the size of all of a user's runs.
    """CREATE TABLE totals (
        owner INTEGER, status TEXT, app TEXT, tasks INTEGER, size INTEGER, latest REAL,
        PRIMARY KEY (owner, status, app)
    ) WITHOUT ROWID""",
    # Ranges of `seq` that belong to batches which are not yet whole.
    "CREATE TABLE staged (first INTEGER PRIMARY KEY, last INTEGER)",
    "CREATE TABLE clocks (id INTEGER PRIMARY KEY, record BLOB)",
    # Upkeep that is still to be done.
    "CREATE TABLE chores (name TEXT PRIMARY KEY, detail) WITHOUT ROWID",
    "CREATE UNIQUE INDEX occurrences ON tasks (series, occurrence) WHERE occurrence IS NOT NULL",
    f"CREATE TRIGGER task_added AFTER INSERT ON tasks WHEN {_IS_PUBLISHED.format('new')} BEGIN {_ADD} END",
    f"""CREATE TRIGGER task_changed AFTER UPDATE ON tasks
        WHEN (old.status, old.owner, old.app, old.size) IS NOT (new.status, new.owner, new.app, new.size)
        AND {_IS_PUBLISHED.format("new")}
        BEGIN {_ADD} {_SUBTRACT} END""",
    f"""CREATE TRIGGER task_dropped AFTER DELETE ON tasks WHEN {_IS_PUBLISHED.format("old")}
        BEGIN {_SUBTRACT} END""",
    f"""CREATE TRIGGER run_added AFTER INSERT ON runs WHEN new.size
        BEGIN {_ADD_RUN_SIZE.format("new", "new.size")} END""",
    f"""CREATE TRIGGER run_changed AFTER UPDATE OF size ON runs
        BEGIN {_ADD_RUN_SIZE.format("new", "new.size - old.size")} END""",
    f"""CREATE TRIGGER run_dropped AFTER DELETE ON runs BEGIN
        {_ADD_RUN_SIZE.format("old", "-old.size")}
        DELETE FROM run_parts WHERE task = old.task AND number = old.number;
    END""",
)
_INDEXES = (
    "CREATE INDEX waiting ON tasks (waiting_for, pool, owner, rank, wake) WHERE waiting_for IS NOT NULL",
    "CREATE INDEX by_change ON tasks (owner, status, app, changed)",
    "CREATE INDEX by_tag ON tasks (tag, owner, status, app, changed) WHERE tag IS NOT NULL",
    "CREATE INDEX by_queue ON tasks (queue, owner, status, app, changed) WHERE queue IS NOT NULL",
    """CREATE INDEX live_series ON tasks (series, pool)
        WHERE series IS NOT NULL AND status IN ('pending', 'running')""",
    "CREATE INDEX expendable_runs ON runs (owner, expendable, finished) WHERE expendable IS NOT NULL",
)

_POOLS = {"task": 2, "interval": 2, "handler": 1}
_LARGE_PAYLOAD = 1400
_LARGE_INTERVAL = 2**17
_encode = msgspec.json.encode


def migrate(connection: sqlite3.Connection) -> None:
    for trigger in ("task_added", "task_changed", "task_dropped"):
        connection.execute(f"DROP TRIGGER IF EXISTS {trigger}")
    connection.execute("DROP TABLE IF EXISTS totals")
    connection.execute("ALTER TABLE tasks RENAME TO old_tasks")
    connection.execute("ALTER TABLE runs RENAME TO old_runs")
    for statement in _TABLES:
        connection.execute(statement)
    # A byte of an output that is no longer UTF-8 must not stop the migration.
    connection.text_factory = lambda text: text.decode(errors="replace")
    rows = connection.execute("SELECT * FROM old_tasks")
    names = [column[0] for column in rows.description]
    owner_of = functools.cache(present_owner)
    for old in (dict(zip(names, row, strict=True)) for row in rows):
        # A value of the wrong type is damage from before. It must not keep the other tasks from moving.
        with contextlib.suppress(TypeError, AttributeError):
            _move_task(connection, old, owner_of)
            _move_runs(connection, old)
    connection.text_factory = str
    # Only the daemon's config can say which projects these tasks belong to.
    connection.execute("INSERT INTO chores SELECT 'adopt', seq FROM tasks ORDER BY seq DESC LIMIT 1")
    connection.execute("DROP TABLE old_tasks")
    connection.execute("DROP TABLE old_runs")
    for statement in _INDEXES:
        connection.execute(statement)


def _move_task(connection: sqlite3.Connection, old: dict[str, Any], owner_of: Callable[[int], int]) -> None:
    seq, checksum, body, _ = old.pop("seq"), old.pop("checksum"), old.pop("work"), old.pop("size")
    pool, is_pending = _POOLS.get(old["kind"], 0), old["status"] == "pending"
    is_whole = (
        isinstance(body, bytes) and checksum == _seal(f"{old['id']} {old['owner']} {old['app']}", body)[:8]
    )
    if is_whole and old["period"] and len(body) > _LARGE_INTERVAL:
        old["series"] = _fingerprint(old, body) or old["series"]
    old["owner"] = owner_of(old["owner"])  # Version 1 had the uid alone.
    if is_pending and old["start_at"] is None:  # A schedule's retry or `run-now`, which only memory timed.
        old["start_at"], old["relative"] = old["changed"], True
    occurrence = old["due"] if old["kind"] in ("occurrence", "catchup") else None
    query = "SELECT 1 FROM tasks WHERE series = ? AND occurrence = ?"
    if occurrence is not None and connection.execute(query, (old["series"], occurrence)).fetchone():
        occurrence = None  # It is the rerun of an occurrence that was interrupted.
    old["relative"], old["cancelling"] = bool(old["relative"]), bool(old["cancelling"])

    # The engine finds out for itself which tasks are due, and what else they wait for.
    waiting_for = "time" if is_pending else None
    record = _seal("task", _encode([1, [*old.values(), waiting_for, occurrence]]))
    payload = _seal(old["id"], body) if is_whole else None
    size = len(body if is_whole else b"") + len(str(old["action"])) + 3 * len(str(old["tag"] or "")) + 300
    connection.execute(
        f"INSERT INTO tasks VALUES ({', '.join('?' * 18)})",
        (
            *(seq, old["id"], size, record, old["owner"], old["status"], old["app"], old["changed"]),
            *(old["tag"], old["queue"] or None, old["series"], occurrence),
            *(waiting_for, pool, int(old["relative"]), old["start_at"], None),
            payload if len(payload or b"") <= _LARGE_PAYLOAD else None,
        ),
    )
    if len(payload or b"") > _LARGE_PAYLOAD:
        connection.execute("INSERT INTO payloads VALUES (?, ?)", (seq, payload))
    old["seq"] = seq


def _move_runs(connection: sqlite3.Connection, task: dict[str, Any]) -> None:
    if not task["runs"]:
        return
    query = "SELECT * FROM old_runs WHERE task = ? ORDER BY number DESC"
    for place, (seq, *fields, _, error, output, result) in enumerate(
        connection.execute(query, [task["seq"]])
    ):
        number, execution, finished = fields[0], fields[1], fields[5]
        parts = {"error": (error or "").encode(), "output": (output or "").encode(), "result": result or b""}
        size = 300 + sum(map(len, parts.values()))
        parts = {name: data for name, data in parts.items() if len(data) > 300}
        expendable = "run" if place else "output" if "output" in parts else None
        fields.append(error and error[-300:])
        fields += ["" if "output" in parts else output or "", None if "result" in parts else result]
        record = _seal(f"{task['id']} {number}", _encode([list(parts), fields]))
        row = seq, number, execution, task["owner"], finished, expendable, size, record
        connection.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        connection.executemany(
            "INSERT INTO run_parts VALUES (?, ?, ?, ?)",
            [
                (seq, number, name, _seal(f"{task['id']} {number} {name}", data))
                for name, data in parts.items()
            ],
        )


def _fingerprint(task: dict[str, Any], body: bytes) -> str | None:
    """A large interval is now known by the text of its payload, which would take too long to parse."""
    payload = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    payload.pop("submitter", None)
    if len(text := _encode(payload)) <= _LARGE_INTERVAL:
        return None
    parts = [task[name] for name in ("owner", "app", "tag", "period", "queue", "priority")]
    return "interval:" + xxhash.xxh128_hexdigest(_encode([*parts, msgspec.Raw(text)]))


def _seal(label: str, data: bytes) -> bytes:
    return xxhash.xxh3_64_digest(data, xxhash.xxh3_64_intdigest(label.encode())) + data
