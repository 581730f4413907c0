"""A summary of what waits, for `warlockd status`. It reads only the front of each line."""

from itertools import islice
from typing import NamedTuple

from warlockd.engine import lifecycle
from warlockd.engine.admission import QUEUE_GATE
from warlockd.steps import Steps
from warlockd.store.interface import TaskStore
from warlockd.store.records import SLOT, TIME, Pool, Task

MAX_COUNTED = 1000
"""A backlog is counted up to this many. Beyond that, the age of its oldest task says more."""

_MAX_QUEUES = 50


class Backlog(NamedTuple):
    """What is due, and waits for a slot or for room in its queue."""

    tasks: int
    more: bool
    """Whether counting stopped at `tasks`."""
    schedules: int
    since: float | None
    next_task: Task | None
    """The first submitted task that is not due yet."""


def survey(store: TaskStore, gates: list[str], owner: int | None) -> Steps[Backlog]:
    """Of one user's tasks, or else of all."""
    queues = (gate for gate in gates if gate.startswith(QUEUE_GATE))
    tasks = schedules = 0
    waiting: list[float] = []
    coming: list[Task] = []
    for waiting_for in (TIME, SLOT, *islice(queues, _MAX_QUEUES)):
        for lane in store.lanes(waiting_for):
            if owner not in (None, lane.owner) or not (first := store.earliest(waiting_for, lane)):
                continue
            if waiting_for == TIME:
                coming += [first] if lane.pool is not Pool.SCHEDULES else []
                continue
            waiting.append(lifecycle.waiting_since(first))
            if lane.pool is Pool.SCHEDULES:
                schedules += store.count(waiting_for, lane, MAX_COUNTED)
            else:
                tasks += store.count(waiting_for, lane, MAX_COUNTED - tasks)
            yield
    more = tasks >= MAX_COUNTED or (tasks > 0 and next(queues, None) is not None)
    next_task = min(coming, key=lambda task: task.start_at or 0, default=None)
    return Backlog(tasks, more, schedules, min(waiting, default=None), next_task)
