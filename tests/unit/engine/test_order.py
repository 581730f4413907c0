"""The engine against a plain sort, through a random mix of everything that bears on whose turn it is."""

import contextlib
import math
import random
from collections import Counter
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from tests.support.engine import Bench
from tests.support.stores import PAYLOAD, assert_sound
from warlockd import DuplicateTag
from warlockd.model import Status
from warlockd.protocol import new_ids
from warlockd.store.records import Kind, Pool

RETRY_DELAY = 4


@dataclass
class Expected:
    """An unfinished task, as the manual describes it."""

    id: str
    owner: int
    queue: str
    tag: str | None
    priority: int
    period: float | None
    retries: int
    reruns: bool
    age: int
    due: float
    start_at: float
    attempts: int = 0
    is_running: bool = False
    is_last: bool = False
    """Whether it has been cancelled or overwritten while it runs."""
    has_seen_step: bool = False
    """Times from either side of a step of the clock have no one order."""


class Checked(Bench):
    """Makes random moves, and checks each start against the tasks that it has kept in a dict."""

    def __init__(self, folder, seed):
        self.dice = random.Random(seed)
        self.users = 20 if seed % 3 == 0 else 3
        self.tasks, self.last_turn, self.submitted = {}, Counter(), 0
        process, task = {"limit": 3, "queues": {"a": 1, "b": 2}}, {"retry": RETRY_DELAY, "backoff": 1}
        super().__init__(folder, process=process, task=task)

    def running(self):
        return [task for task in self.tasks.values() if task.is_running]

    def could_start(self):
        running = self.running()
        in_queue, tags = Counter(task.queue for task in running), {(t.owner, t.tag) for t in running if t.tag}
        return [
            task
            for task in self.tasks.values()
            if not task.is_running
            and len(running) < self.config.limit
            and task.start_at <= self.clock.now
            and in_queue[task.queue] < self.config.queues.get(task.queue, math.inf)
            and (task.owner, task.tag) not in tags
        ]

    def started(self, task, payload, late):
        super().started(task, payload, late)
        chosen, ready, busy = (
            self.tasks[task.id],
            self.could_start(),
            Counter(t.owner for t in self.running()),
        )
        assert chosen in ready

        def rank(each):
            return busy[each.owner], self.last_turn[each.owner], each.owner, -each.priority

        assert rank(chosen) == min(map(rank, ready))
        if not chosen.has_seen_step:
            peers = [each for each in ready if rank(each) == rank(chosen) and not each.has_seen_step]
            assert chosen == min(peers, key=lambda each: (each.start_at, each.age))
        if chosen.period and not chosen.attempts:
            chosen.due += (self.clock.now - chosen.due) // chosen.period * chosen.period
        chosen.is_running, chosen.has_seen_step = True, False
        chosen.attempts += 1
        self.last_turn[chosen.owner] = len(self.starts)

    def check_at_rest(self):
        self.settle()
        assert not self.could_start()
        assert self.queue.running.keys() == {task.id for task in self.running()}
        assert self.queue.slots.used_in(Pool.TASKS) == len(self.running())
        times = [task.start_at - self.clock.now for task in self.tasks.values() if not task.is_running]
        if len(self.running()) < self.config.limit and not any(t.has_seen_step for t in self.tasks.values()):
            assert self.engine.delay <= min((time for time in times if time > 0), default=math.inf)

    def invent(self, **fields):
        dice = self.dice
        delay = fields.get("period") or dice.choice([0, 0, dice.randint(-20, 20)])
        task = self.draft(
            delay,
            owner=dice.randrange(self.users),
            queue=dice.choice(["", "a", "b", "c"]),
            priority=dice.randint(-1, 1),
            relative=delay <= 0 or "period" in fields or dice.random() < 0.5,
            **fields,
        )
        return task, replace(PAYLOAD, retries=dice.randrange(3), rerun_interrupted=dice.random() < 0.5)

    def expect(self, task_id, task, payload):
        self.submitted += 1
        settings = task.owner, task.queue, task.tag, task.priority, task.period
        rest = payload.retries, payload.rerun_interrupted, self.submitted, task.due, task.due
        self.tasks[task_id] = Expected(task_id, *settings, *rest)

    def expect_cancel(self, task):
        task.is_last = True
        if not task.is_running:
            del self.tasks[task.id]

    def expect_end(self, task, status):
        task.is_running = False
        if task.is_last:
            del self.tasks[task.id]
        elif status is Status.INTERRUPTED and task.reruns:
            task.start_at = self.clock.now
        elif status.is_failure and task.attempts <= task.retries:
            task.start_at = self.clock.now + RETRY_DELAY
        elif task.period:
            task.attempts = 0
            task.start_at = task.due = task.due + task.period
        else:
            del self.tasks[task.id]

    def add_task(self, **fields):
        task, payload = self.invent(tag=self.dice.choice([None, None, "x", "y"]), **fields)
        overwrite = self.dice.random() < 0.7
        same_tag = (each for each in self.tasks.values() if (each.owner, each.tag) == (task.owner, task.tag))
        holder = task.tag and next((each for each in same_tag if not each.is_last), None)
        if holder and not overwrite:
            with pytest.raises(DuplicateTag):
                self.submit(task, payload)
            return
        if holder:
            self.expect_cancel(holder)
        self.expect(task.id, task, payload)
        self.submit(task, payload, overwrite)

    def add_interval(self):
        self.add_task(kind=Kind.INTERVAL, period=self.dice.randint(5, 30), series=new_ids(1)[0])

    def add_batch(self):
        (task, payload), ids = self.invent(), new_ids(self.dice.choice([2, 3, 20]))
        self.submit_batch(task, ids, payload)
        for task_id in ids:
            self.expect(task_id, task, payload)

    def cancel_some(self):
        tasks = self.dice.sample(list(self.tasks.values()), min(len(self.tasks), 1 + len(self.tasks) // 5))
        self.queue.cancel([self.queue.get(task.id) for task in tasks])
        for task in tasks:
            self.expect_cancel(task)

    def end_a_run(self):
        if running := self.running():
            task, status = self.dice.choice(running), self.dice.choice([Status.COMPLETE, Status.ERROR])
            self.end_run(task.id, status)
            self.expect_end(task, status)

    def let_time_pass(self):
        self.wait(self.dice.randint(1, 8))

    def change_caps(self):
        caps = {name: self.dice.randint(1, 3) for name in "abc" if self.dice.random() < 0.7}
        self.reconfigure(queues=caps, limit=self.dice.randint(1, 6))

    def set_the_clock(self):
        self.step_clock(self.dice.choice([-30, -5, 5, 30]))
        # How a step moves each task's times has tests of its own, in tests/faults/test_delays.py.
        for task in self.tasks.values():
            stored = self.queue.get(task.id)
            task.due, task.start_at, task.has_seen_step = stored.due, stored.start_at, not task.is_running

    def restart(self):
        for task in self.running():
            self.expect_end(task, Status.INTERRUPTED)
        self.last_turn.clear()
        self.reopen()


WEIGHTS = {
    Checked.add_task: 24,
    Checked.add_interval: 3,
    Checked.add_batch: 3,
    Checked.cancel_some: 6,
    Checked.end_a_run: 44,
    Checked.let_time_pass: 12,
    Checked.change_caps: 5,
    Checked.set_the_clock: 1,
    Checked.restart: 1,
}


@pytest.mark.parametrize("seed", range(12))
def test_starts_agree_with_a_plain_sort(tmp_path, seed, monkeypatch):
    monkeypatch.setattr("warlockd.engine.lifecycle.MAX_JITTER", 0)
    monkeypatch.setattr("warlockd.engine.pools.STARVED_SECONDS", math.inf)  # See test_starvation.py.
    if seed % 2:
        monkeypatch.setattr("warlockd.engine.dispatcher._CROWD", 1)
    with contextlib.closing(Checked(tmp_path, seed)) as bench:
        for move in bench.dice.choices(list(WEIGHTS), list(WEIGHTS.values()), k=500):
            move(bench)
            if bench.dice.random() < 0.7:  # Several moves can share one turn.
                bench.check_at_rest()
        assert len(bench.starts) > 50
        unfinished = [total.tasks for total in bench.store.totals() if not total.status.is_over]
        assert sum(unfinished) == len(bench.tasks)
    assert_sound(tmp_path / "tasks.db")
