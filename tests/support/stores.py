"""Filling and inspecting task stores, and daemons whose limits are lowered."""

import contextlib
import hashlib
import json
import re
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

from msgspec import Raw
from msgspec.structs import replace

from tests.support.waiting import PATIENCE
from warlockd.engine import lifecycle
from warlockd.model import Status
from warlockd.protocol import new_ids, use_address
from warlockd.steps import finish
from warlockd.store.changes import Batch, Insert, Update
from warlockd.store.interface import TaskStore
from warlockd.store.records import SLOT, Inherited, Kind, Payload, Selection, Task
from warlockd.store.sqlite.store import SqliteStore

PAYLOAD = Payload({"module": "jobs", "attributes": ["nothing"]}, Raw(b"[]"))


def new_task(**fields):
    """Ready to start, unless `fields` say otherwise."""
    common = {"id": new_ids(1)[0], "kind": Kind.TASK, "owner": 0, "app": "", "action": "jobs:nothing"}
    times = {"submitted": 1.0, "due": 10.0, "changed": 1.0, "start_at": 10.0, "waiting_for": SLOT}
    return Task(**{**common, **times, **fields})


def new_batch(count, params=b"[]", **fields):
    return Batch(new_task(**fields), PAYLOAD, new_ids(count), [Raw(params)] * count)


def inheriting(environment, params=b"[]"):
    """A payload that names the environment."""
    digest = hashlib.sha256(environment).hexdigest()[:32]
    return replace(PAYLOAD, params=Raw(params), inherited=Inherited(digest, 0o22, False))


def add_inheriting(store, environment, **fields):
    store.commit(Insert(task := new_task(**fields), inheriting(environment), environment=environment))
    return task


def environment_of(store, task):
    return store.environment(store.payload(task).inherited.environment)


def all_bytes(folder):
    """Of the task store's files. Another process reads them, since closing one here would drop its locks."""
    return subprocess.run(["cat", *folder.glob("tasks.db*")], capture_output=True).stdout


def add(store, count=1, params=b"[]", **fields):
    """Returns the ids."""
    batch = new_batch(count, params, **fields)
    finish(store.insert_batch(batch))
    return batch.ids


def run_to_end(store, task_id, at=20.0, status=Status.COMPLETE, **outcome):
    """Records the start and the end of one more run, whatever state the task is in."""
    old = store.get(task_id)
    running = lifecycle.begun(old, at)
    run = lifecycle.current_run(running)
    ended = replace(run, finished=at, status=status, **outcome)
    store.record(Update(old, running), Update(running, replace(running, status=status), ended))


class Store(SqliteStore):
    def __init__(self, path):
        self.reports = []
        super().__init__(str(path), lambda level, message: self.reports.append(message))

    add = add
    finish = run_to_end


IMPLEMENTATIONS = {"sqlite": lambda folder, report: SqliteStore(str(folder / "tasks.db"), report)}
"""How to open each kind of task store. The same folder must give the same store again."""


class Reopenable:
    """A task store that shows nothing but the interface, and can be closed and opened again."""

    def __init__(self, open_store):
        self._open = open_store
        self._store = open_store()

    def __getattr__(self, name):
        assert hasattr(TaskStore, name), f"{name} is not in the interface"
        return getattr(self._store, name)

    def reopen(self):
        self._store.close()
        self._store = self._open()


def listed(store, count=1000, between=lambda page: None, **selection):
    """The ids on all pages of a listing. `between` is given each page that is not the last."""
    ids, cursor = [], None
    while True:
        tasks, cursor = store.page(Selection(**selection), count, cursor)
        assert len(tasks) <= count
        ids += [task.id for task in tasks]
        if not cursor:
            return ids
        between(tasks)


def query(path, statement):
    """For a store that no daemon has open."""
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def assert_sound(path):
    assert query(path, "PRAGMA integrity_check") == [("ok",)]
    counted = (
        "SELECT owner, status, app, count(*), sum(size) FROM tasks "
        "WHERE NOT EXISTS (SELECT 1 FROM staged WHERE seq BETWEEN first AND last) GROUP BY 1, 2, 3 "
        "UNION SELECT owner, 'runs', '', 0, sum(size) FROM runs WHERE size GROUP BY 1"
    )
    totals = "SELECT owner, status, app, tasks, size FROM totals WHERE tasks OR size"
    assert sorted(query(path, totals)) == sorted(query(path, counted))
    for table in ("runs", "payloads"):
        assert not query(path, f"SELECT 1 FROM {table} WHERE task NOT IN (SELECT seq FROM tasks)")
    uses = "SELECT DISTINCT environment, seq / 128 FROM tasks WHERE environment IS NOT NULL ORDER BY 1, 2"
    assert query(path, "SELECT * FROM environment_uses") == query(path, uses)
    unneeded = "NOT EXISTS (SELECT 1 FROM tasks WHERE environment = number)"
    assert not query(path, f"SELECT 1 FROM environments WHERE {unneeded}")
    assert not query(
        path, "SELECT 1 FROM run_parts WHERE (task, number) NOT IN (SELECT task, number FROM runs)"
    )


def version_1_store(path, copies=0):
    """The store of `tasks-v1.sql`, with so many more finished tasks."""
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript((Path(__file__).parents[1] / "data" / "tasks-v1.sql").read_text())
        connection.execute("PRAGMA journal_mode = WAL")
        task = connection.execute("SELECT * FROM tasks WHERE status = 'complete'").fetchone()
        run = connection.execute("SELECT * FROM runs").fetchone()
        with connection:
            for seq in range(4, 4 + copies):
                for table, row in (("tasks", (seq, f"{seq:020x}", *task[2:])), ("runs", (seq, *run[1:]))):
                    connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def replace_bytes(path, old, new):
    content = path.read_bytes()
    assert old in content and len(old) == len(new)
    path.write_bytes(content.replace(old, new))


def rename_a_column(path):
    """Damage that any start notices, and that harms no row."""
    replace_bytes(path, b"first INTEGER", b"fixst INTEGER")


def program_with(**constants):
    """For `Daemon.start`: `daemon__events__MAX_SUBSCRIPTIONS=5` sets that constant of that module."""
    lines = ["import importlib, runpy"]
    for path, value in constants.items():
        module, name = re.sub(r"(?<!_)__", ".", path).rsplit(".", 1)
        lines += [
            f"module = importlib.import_module('warlockd.{module}')",
            f"module.{name}; module.{name} = {value!r}",
        ]
    return [sys.executable, "-c", "\n".join([*lines, "runpy.run_module('warlockd', run_name='__main__')"])]


class Wire:
    """A client that can say anything to a test's daemon."""

    def __init__(self, daemon):
        self.socket = socket.socket(socket.AF_UNIX)
        use_address(self.socket.connect, daemon.socket)
        self.socket.settimeout(PATIENCE)
        self._lines = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self.socket.close()

    def send(self, line=None, **request):
        self.socket.sendall((json.dumps({"v": 1, **request}).encode() if line is None else line) + b"\n")

    def answer(self):
        line = self._lines.readline()
        return json.loads(line) if line else None

    def ask(self, line=None, **request):
        self.send(line, **request)
        return self.answer()
