"""A summary of what waits, for `warlockd status`. It reads only the front of each line."""

from itertools import chain, islice
from typing import NamedTuple

from warlockd.engine import gates, lifecycle
from warlockd.engine.dispatcher import Dispatcher
from warlockd.steps import Steps
from warlockd.store.interface import TaskStore
from warlockd.store.records import TIME, Pool, Task

MAX_COUNTED = 1000
"""A backlog is counted up to this many. Beyond that, the age of its oldest task says more."""

_MAX_QUEUES = 50
_LINES_PER_STEP = 10


class Backlog(NamedTuple):
    """What is due, and waits for a slot or for room in its queue."""

    tasks: int
    more: bool
    """Whether counting stopped at `tasks`."""
    schedules: int
    since: float | None
    next_task: Task | None
    """The first submitted task that is not due yet."""


def survey(store: TaskStore, dispatcher: Dispatcher, owner: int | None) -> Steps[Backlog]:
    """Of one user's tasks, or else of all."""
    queues = (gate for gate in list(dispatcher.gates) if gate.startswith(gates.QUEUE))
    parked = ((gate, lane) for gate in islice(queues, _MAX_QUEUES) for lane in store.lanes(gate))
    tasks = schedules = 0
    waiting: list[float] = []
    coming: list[Task] = []
    for number, (waiting_for, lane) in enumerate(chain(dispatcher.lines(), parked), 1):
        if not number % _LINES_PER_STEP:
            yield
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
    more = tasks >= MAX_COUNTED or (tasks > 0 and next(queues, None) is not None)
    next_task = min(coming, key=lambda task: task.start_at or 0, default=None)
    return Backlog(tasks, more, schedules, min(waiting, default=None), next_task)
