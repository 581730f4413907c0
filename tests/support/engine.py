"""A real engine over a real store, with a clock that moves by hand and no processes."""

import contextlib
import dataclasses
import json

from msgspec import Raw
from msgspec.structs import replace

from tests.support.stores import PAYLOAD, new_task
from warlockd.config.load import load_config
from warlockd.engine import lifecycle
from warlockd.engine.engine import Engine
from warlockd.engine.queue import Observer
from warlockd.host.clock import Clock
from warlockd.model import Status
from warlockd.protocol import new_ids
from warlockd.steps import finish
from warlockd.store.changes import Batch
from warlockd.store.sqlite.store import SqliteStore

MIDNIGHT = 1_900_022_400.0
_MAX_TURNS = 200


class HandClock(Clock):
    def __init__(self):
        self.now, self.elapsed = MIDNIGHT, 0.0

    def wall(self):
        return self.now

    def monotonic(self):
        return self.elapsed


def config_in(folder, **settings):
    file = folder / "agent.json"
    paths = {"socket": {"path": str(folder / "socket")}, "app": {"runtime_path": str(folder)}}
    file.write_text(json.dumps(paths | settings))
    config = load_config(str(file))
    assert not config.problems
    return config


class Bench(Observer):
    """It is the engine's owner, and also its log and its user database."""

    own_uid, level = 0, 0

    def __init__(self, folder, **settings):
        self.config = config_in(folder, **settings)
        self.clock = HandClock()
        self.starts = []
        self.lines = []
        self._path = str(folder / "tasks.db")
        self._open()

    def log(self, level, message, fields=None):
        self.lines.append(message)

    def owner_of(self, user):
        return self.own_uid

    def name_of(self, owner):
        return f"user{owner}"

    def started(self, task, payload, late):
        self.starts.append(task.id)

    def draft(self, delay=0, **fields):
        now = self.clock.now
        times = {"submitted": now, "changed": now, "due": now + delay, "start_at": now + delay}
        return new_task(**{**times, "relative": True, "waiting_for": None, **fields})

    def submit(self, task=None, payload=PAYLOAD, overwrite=False, **fields):
        task = task or self.draft(**fields)
        return self.engine.intake.submit(task, payload, overwrite, lambda *_: contextlib.nullcontext())

    def submit_batch(self, task, ids, payload=PAYLOAD):
        finish(self.engine.intake.submit_batch(Batch(task, payload, ids, [Raw(b"[]")] * len(ids))))

    def submit_many(self, count, **fields):
        self.submit_batch(self.draft(**fields), ids := new_ids(count))
        return ids

    def end_run(self, task_id, status=Status.COMPLETE):
        run = lifecycle.current_run(self.queue.running[task_id].task)
        self.queue.finish(task_id, replace(run, status=status))

    def wait(self, seconds):
        self.clock.now += seconds
        self.clock.elapsed += seconds

    def step_clock(self, seconds):
        self.clock.now += seconds
        self.engine.follow_step(seconds)

    def reconfigure(self, **fields):
        self.config = dataclasses.replace(self.config, **fields)
        finish(self.engine.reload())

    def settle(self):
        """Takes turns for as long as the engine asks for one. Returns how many."""
        for turns in range(_MAX_TURNS):
            if self.engine.delay > 0:
                return turns
            self.engine.advance()
            self.engine.tidy()
            self.store.flush()
        raise AssertionError("the engine spins")

    def reopen(self):
        """The runs that are under way are cut off, as by a kill."""
        self.close()
        self._open()

    def close(self):
        self.engine.close()
        self.store.close()

    def _open(self):
        self.store = SqliteStore(self._path, self.log)
        self.engine = Engine(self.store, lambda: self.config, self, self.clock, self)
        self.queue = self.engine.queue
        self.queue.observers.append(self)
        self.engine.start()
