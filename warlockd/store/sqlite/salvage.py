"""Copying what can still be read from a damaged task store, of any format version, into a new one."""

import contextlib
import sqlite3
from collections import deque
from collections.abc import Iterator

import msgspec

from warlockd.model import Status
from warlockd.store.records import Kind, Task
from warlockd.store.sqlite import file, migrations, runs
from warlockd.store.sqlite.checksums import unseal
from warlockd.store.sqlite.environments import BLOCK
from warlockd.store.sqlite.failures import Damage
from warlockd.store.sqlite.moves import Moves
from warlockd.store.sqlite.tables import UPDATE_TASK, Row, Tables

ASIDE_ADVICE = (
    "The old file has tasks' arguments, results and environments: delete it once you need it no more."
)

_FINISHED_KEPT = 10_000
"""Enough for the tasks that are being waited for or sent again. The daemon stands still while it copies."""
_ROWS_TRIED_SINGLY = 1000
_MAX_TURNS_BACK = 100
_LAST_ROW = 2**40
_UNREADABLE = (sqlite3.Error, UnicodeDecodeError, MemoryError)


def replace_file(path: str, source: sqlite3.Connection, *, is_whole: bool, all_finished: bool) -> str:
    """Puts a new store at `path`, with what `source` still has. Returns what the log should say of it."""
    # The new file is whole before the old one moves, so a full disk or a kill loses nothing more.
    with file.draft(path) as target:
        if not (is_whole and _copy_pages(source, target)):
            copy_rows(source, target, all_finished=all_finished)
        query = "SELECT total(tasks) FROM totals WHERE status IN ('pending', 'running')"
        count = int(target.execute(query).fetchone()[0])
    # The old file moves before it is closed. Otherwise SQLite would write the log into it.
    aside = file.install_draft(path)
    started = f"Starting a new one, with the {count} unfinished tasks that could still be read."
    return f"Moved it to {aside}. {started} {ASIDE_ADVICE}" if aside else started


def _copy_pages(source: sqlite3.Connection, target: sqlite3.Connection) -> bool:
    """Copies all of a store that has only lost its name, quickly. Returns whether that worked."""
    try:
        source.backup(target)
    except sqlite3.Error:
        return False
    return True


def copy_rows(source: sqlite3.Connection, target: sqlite3.Connection, *, all_finished: bool = False) -> None:
    """Copies the schedules, the unfinished tasks and the latest finished ones.

    The rows go as they are into tables of the source's own version, which is then migrated and repaired.
    """
    # A byte that is not UTF-8 must not cost the rest of its row.
    source.text_factory = lambda text: text.decode(errors="replace")
    _read(source, "PRAGMA writable_schema = ON")  # This lets a file that was cut off be read.
    target.execute("PRAGMA secure_delete = ON")  # Migrating and repairing both delete rows.
    migrations.migrate(target, _guess_version(source))
    names = [name for (name,) in target.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    of_tasks = [
        name for name in names if target.execute(f"PRAGMA table_info({name})").fetchall()[0][1] == "task"
    ]
    with target:
        target.execute("BEGIN")
        for name in set(names) - {"tasks", "totals", "environments", "environment_uses", *of_tasks}:
            _copy(target, name, _read(source, f"SELECT * FROM {name}"))
        for seq in _row_numbers(source) if all_finished else _rows_to_keep(source):
            if _copy(target, "tasks", _read(source, "SELECT * FROM tasks WHERE seq = ?", seq)):
                for name in of_tasks:
                    _copy(target, name, _read(source, f"SELECT * FROM {name} WHERE task = ?", seq))
        for (number,) in _read(target, "SELECT DISTINCT environment FROM tasks"):
            _copy(
                target, "environments", _read(source, "SELECT * FROM environments WHERE number = ?", number)
            )
    migrations.migrate(target)
    with target:
        target.execute("BEGIN")
        tables = _repair(target)
        _recount(target, _read(source, "SELECT max(latest + 0) FROM totals"))
        # A bearer may have been left behind, and repairing may have taken an environment's last task.
        stored = "SELECT number, 0 FROM environments"
        used = f"SELECT environment, seq / {BLOCK} FROM tasks WHERE typeof(environment) = 'integer'"
        tables.environments.settle(_read(target, f"{used} UNION {stored}"))


def _guess_version(source: sqlite3.Connection) -> int:
    """The header may be what is damaged, so the number of the tasks' columns counts for more."""
    stated = _read(source, "PRAGMA user_version")
    versions = sorted(range(len(migrations.STEPS), 0, -1), key=lambda version: [(version,)] != stated)
    for version in versions:
        with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as model:
            migrations.migrate(model, version)
            if len(_read(model, "PRAGMA table_info(tasks)")) == len(
                _read(source, "PRAGMA table_info(tasks)")
            ):
                return version
    return versions[0]


def _rows_to_keep(source: sqlite3.Connection) -> Iterator[int]:
    finished = deque[int](maxlen=_FINISHED_KEPT)
    over = [(status,) for status in Status if status.is_over]
    for seq in _row_numbers(source):
        if any(row in over for row in _read(source, "SELECT status FROM tasks WHERE seq = ?", seq)):
            finished.append(seq)
        else:
            yield seq
    yield from finished


def _row_numbers(source: sqlite3.Connection) -> Iterator[int]:
    """Walks the table of tasks, and gets past each damaged stretch by trying ever larger steps."""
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


def _copy(target: sqlite3.Connection, table: str, rows: list[Row]) -> bool:
    """Returns whether any row fitted. A failure of the target's disk is passed on."""
    has_copied = False
    for row in rows:
        try:
            target.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
            has_copied = True
        except sqlite3.Error as error:
            if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise
    return has_copied


def _repair(target: sqlite3.Connection) -> Tables:
    """Makes each task's columns agree with its record. One whose record is damaged becomes an `error`."""
    if any(unseal("clocks", record) is None for (record,) in target.execute("SELECT record FROM clocks")):
        target.execute("DELETE FROM clocks")
    target.execute("DELETE FROM staged WHERE typeof(last) != 'integer' OR last < first")
    tables = Tables(target, Moves(), lambda: None)
    for (seq,) in target.execute("SELECT seq FROM tasks").fetchall():
        if tables.is_staged(seq):
            continue
        query = "SELECT record, id, owner, app, changed FROM tasks WHERE seq = ?"
        record, *columns = target.execute(query, (seq,)).fetchone()
        try:
            task = tables.load(record)
        except (Damage, msgspec.ValidationError):
            target.execute("DELETE FROM runs WHERE task = ?", (seq,))
            target.execute("DELETE FROM payloads WHERE task = ?", (seq,))
            if not (failed := _as_failed(columns)):
                target.execute("DELETE FROM tasks WHERE seq = ?", (seq,))
                continue
            task = failed
            runs.save(target, seq, task, runs.placeholder(task, f"the record of this task {runs.DAMAGED}", 1))
        with contextlib.suppress(sqlite3.IntegrityError):
            target.execute("UPDATE tasks SET id = ? WHERE seq = ?", (task.id, seq))
            target.execute(UPDATE_TASK, (tables.record_of(task), *tables.columns_of(task), seq))
    return tables


def _recount(target: sqlite3.Connection, latest_change: list[Row]) -> None:
    """Counts the totals anew, since the triggers have added up damaged values too."""
    for table in ("tasks", "runs"):
        # A size that is wrong but plausible only makes a limit inexact.
        target.execute(
            f"UPDATE {table} SET size = 0 WHERE typeof(size) != 'integer' OR size NOT BETWEEN 0 AND 1 << 32"
        )
    owner = "(SELECT owner FROM tasks WHERE seq = task)"
    target.execute(f"UPDATE runs SET owner = {owner} WHERE owner IS NOT {owner}")
    target.execute("DELETE FROM totals")
    target.execute(
        "INSERT INTO totals SELECT owner, status, app, count(*), sum(size), max(changed) FROM tasks "
        "WHERE NOT EXISTS (SELECT 1 FROM staged WHERE seq BETWEEN first AND last) GROUP BY 1, 2, 3"
    )
    target.execute("INSERT INTO totals SELECT owner, 'runs', '', 0, sum(size), 0 FROM runs GROUP BY 1")
    # A task may have ended by a clock that has since been set back. That step must not be followed twice.
    target.executemany("UPDATE totals SET latest = ?1 WHERE latest > ?1", latest_change)


def _as_failed(columns: list[object]) -> Task | None:
    try:
        task_id, owner, app, at = msgspec.convert(columns, tuple[str, int, str, float])
    except msgspec.ValidationError:
        return None
    return Task(
        task_id, Kind.TASK, owner, app, "(damaged)", at, at, at, status=Status.ERROR, attempts=1, runs=1
    )


def _read(source: sqlite3.Connection, query: str, *parameters: object) -> list[Row]:
    """The rows up to the first that cannot be read."""
    found: list[Row] = []
    with contextlib.suppress(*_UNREADABLE):
        found.extend(source.execute(query, parameters))
    return found
