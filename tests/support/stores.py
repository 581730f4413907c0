"""Filling and inspecting task stores, and daemons whose limits are lowered."""

import contextlib
import json
import re
import socket
import sqlite3
import sys

from msgspec import Raw

from tests.support.waiting import PATIENCE
from warlockd.model import Status
from warlockd.protocol import new_ids, use_address
from warlockd.store.records import Change, Kind, Payload, Run, Submission, Task
from warlockd.store.sqlite.tasks import TaskStore


class Store(TaskStore):
    def __init__(self, path):
        self.reports = []
        super().__init__(str(path), lambda level, message: self.reports.append(message))

    def add(self, count=1, params=b"[]", **fields):
        """Pending tasks, unless `fields` say otherwise. Returns their ids."""
        ids = new_ids(count)
        common = {"kind": Kind.TASK, "owner": 0, "app": "", "action": "jobs:nothing", "start_at": 10.0}
        task = Task(**{"id": ids[0], "submitted": 1.0, "due": 10.0, "changed": 1.0, **common, **fields})
        self.submit(
            Submission(task, Payload({"name": "jobs:nothing"}, Raw(params)), ids, [Raw(params)] * count)
        )
        return ids

    def finish(self, task_id, at=20.0, status=Status.COMPLETE, **fields):
        task = self.get(task_id)
        task.status, task.start_at, task.changed, task.runs = status, None, at, task.runs + 1
        run = Run(task.runs, task.execution, 1, task.due, at, at, status, **fields)
        self.record(Change(task, None, run))


def query(path, statement):
    """For a store that no daemon has open."""
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def assert_sound(path):
    assert query(path, "PRAGMA integrity_check") == [("ok",)]
    counted = "SELECT owner, status, app, queue, count(*), sum(size) FROM tasks GROUP BY 1, 2, 3, 4"
    assert sorted(query(path, "SELECT * FROM totals")) == sorted(query(path, counted))
    assert not query(path, "SELECT 1 FROM runs WHERE task NOT IN (SELECT seq FROM tasks)")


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
