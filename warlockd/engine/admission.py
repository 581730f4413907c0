"""Which pending task may start. These rules read no store and no clock.

A task needs its time to have come, a slot in its pool (`pools.py`), and room in each of its gates
(`gates.py`). One that finds a gate closed is *parked* there, out of the line for slots, so that it holds up
no other.
"""

from collections import deque
from collections.abc import Callable, Collection, Container
from typing import NamedTuple

from warlockd.config.resolved import Config
from warlockd.engine import gates
from warlockd.engine.pools import Pools
from warlockd.engine.projects import awaited_project
from warlockd.model import Status
from warlockd.store.records import SLOT, TIME, Lane, Pool, Task


class Slots:
    """Who holds the slots and the gates, and so how much room each has left."""

    def __init__(self, config: Callable[[], Config]) -> None:
        self.pools = Pools(config())
        self.holders: dict[str, set[str]] = {}
        """The ids of the tasks that have a place in each gate."""
        self._config = config
        self._last_turn: dict[Lane, int] = {}
        self._turns = 0
        self.corrections: dict[str, int] = {}
        """How far the places that are taken in a gate differ from its holders, since some are shared."""

    def used_in(self, pool: Pool) -> int:
        return self.pools.limits[pool] - self.pools.free[pool]

    def limit_of(self, pool: Pool) -> int:
        return self.pools.limits[pool]

    def holders_of(self, gate: str) -> int:
        """How many of its places are taken."""
        return len(self.holders.get(gate, ())) + self.corrections.get(gate, 0)

    def capacity(self, gate: str) -> int | None:
        if gate.startswith(gates.QUEUE):
            name = gate.removeprefix(gates.QUEUE)
            return 1 if name.startswith(gates.HANDLER_QUEUE) else self._config().queues.get(name)
        if gate.startswith(gates.SHARE):
            return max(1, self._config().schedule_limit // 2)
        if gate.startswith(gates.PROJECT):
            return 0 if awaited_project(gates.origin_at(gate), self._config()) else None
        return 1

    def is_open(self, gate: str) -> bool:
        capacity = self.capacity(gate)
        return capacity is None or self.holders_of(gate) < capacity

    def is_foreign(self, task: Task) -> bool:
        """Whether the config is another project's than the task's."""
        return awaited_project(task, self._config()) is not None

    def closed_gates(self, task: Task) -> list[str]:
        """The gates whose holders keep this task from starting now."""
        is_exempt = task.may_overlap or task.runs > 0
        return [
            gate
            for gate in gates.held_by(task)
            if not self.is_open(gate) and not (is_exempt and gate.startswith(gates.SCHEDULE))
        ]

    def take(self, task: Task, now: float) -> None:
        lane = task.lane
        self.pools.charge(lane, 1, now)
        self._last_turn[lane] = self._turns = self._turns + 1
        for gate in gates.held_by(task) if task.queue or task.tag or task.series else ():
            self.holders.setdefault(gate, set()).add(task.id)

    def correct(self, gate: str, count: int) -> None:
        """Has that many more of a gate's places count as taken."""
        self.corrections[gate] = self.corrections.get(gate, 0) + count
        if not self.corrections[gate]:
            del self.corrections[gate]

    def update_gates(self, task: Task) -> list[str]:
        """Has a task that is not running hold only what it should. Returns the gates that have opened."""
        opened = []
        for gate in gates.held_by(task):
            is_retrying = task.runs and task.status is Status.PENDING
            if is_retrying and gate.startswith(gates.SCHEDULE) and not self.is_foreign(task):
                self.holders.setdefault(gate, set()).add(task.id)
            elif task.id in self.holders.get(gate, ()):
                was_open = self.is_open(gate)
                self.holders[gate].remove(task.id)
                if not self.holders[gate]:
                    del self.holders[gate]
                if not was_open:
                    opened.append(gate)
        return opened

    def keep_only(self, task_ids: Container[str]) -> None:
        """Has every other task let go of its gates."""
        held = {gate: {each for each in ids if each in task_ids} for gate, ids in self.holders.items()}
        self.holders = {gate: ids for gate, ids in held.items() if ids}

    def order_of(self, task: Task) -> tuple[float, ...]:
        """Of the first tasks of several lanes, the least by this key starts next."""
        return self.turn_of(task.lane) if task.pool is Pool.TASKS else (task.pool, task.start_at or 0)

    def turn_of(self, lane: Lane) -> tuple[float, ...]:
        """The user with the fewest runs goes first, and of those the one whose last start is longest ago."""
        return lane.pool, self.pools.held[lane], self._last_turn.get(lane, 0), lane.owner


def waiting_for(task: Task, slots: Slots, now: float, *, is_crowded: bool = False) -> str:
    """Where a task goes when it becomes pending, and again when its time has come."""
    # A task that has run may still be among the holders of its own gates.
    if reason := obstacle(task, slots, now, is_holder=task.runs > 0):
        return reason
    # A queue's backlog stays out of the line for slots, or closing its gate would mean parking each task.
    # That goes for a crowded queue with no cap too, since a reload may give it one.
    if task.queue and (is_crowded or slots.capacity(gates.QUEUE + task.queue) is not None):
        return gates.QUEUE + task.queue
    return SLOT


def obstacle(task: Task, slots: Slots, now: float, *, is_holder: bool = False) -> str | None:
    """What keeps a task from taking a free slot. Its time can be ahead again if the clock was set back."""
    if task.start_at is not None and task.start_at > now:
        return TIME
    if (task.project or task.main_project) and slots.is_foreign(task):
        return gates.of_project(task)
    if is_holder or not (slots.holders or slots.corrections):
        return None
    return next(iter(slots.closed_gates(task)), None)


class Choice(NamedTuple):
    """The tasks that start, in order, and those that are parked, each with its obstacle."""

    starts: list[Task]
    parked: list[tuple[Task, str]]


def choose(
    lines: dict[Lane, deque[Task]],
    unread: Container[Lane],
    contended: Collection[str],
    slots: Slots,
    now: float,
) -> Choice:
    """Takes tasks from the front of each lane's line, and gives them slots.

    It stops where the next choice could depend on a task that it has not been shown: one further back in an
    `unread` lane, or one that is parked at a `contended` gate.
    """
    choice, room_at = Choice([], []), slots.pools.room_at
    while lanes := [lane for lane, line in lines.items() if line and room_at(lane) <= now]:
        lane = lanes[0] if len(lanes) == 1 else min(lanes, key=lambda lane: slots.order_of(lines[lane][0]))
        task = lines[lane].popleft()
        if reason := obstacle(task, slots, now):
            choice.parked.append((task, reason))
        else:
            slots.take(task, now)
            choice.starts.append(task)
        if not lines[lane] and lane in unread:
            break
        if contended and any(gate in contended and slots.is_open(gate) for gate in gates.passed_by(task)):
            break
    return choice
