"""Which pending task may start. These rules read no store and no clock.

A task needs its time to have come, a slot in its pool, and room in each of its *gates*. A gate limits how
many tasks of one kind run at once:

    queue:NAME        a queue, up to its cap in `process.queues`
    tag:OWNER:TAG     a tag, so that a task waits for the run that it overwrote
    schedule:KEY      a schedule, so that an execution waits for the last one, through all of its retries

A task that finds a gate closed is *parked* there, out of the line for slots, so that it holds up no other.
"""

from collections import Counter, deque
from collections.abc import Callable, Container
from typing import NamedTuple

from warlockd.config.resolved import Config
from warlockd.model import Status
from warlockd.store.records import SLOT, TIME, Lane, Pool, Task

QUEUE_GATE = "queue:"
HANDLER_QUEUE = "@error_handler:"
"""Followed by an app's name. No queue of a user's can start with an @."""

_SCHEDULE_GATE = "schedule:"


def gates_of(task: Task) -> list[str]:
    gates = [QUEUE_GATE + task.queue] if task.queue else []
    if task.kind.is_scheduled:
        gates.append(f"{_SCHEDULE_GATE}{task.series}")
    elif task.tag:
        gates.append(f"tag:{task.owner}:{task.tag}")
    return gates


class Slots:
    """Who holds the slots and the gates, and so how much room each has left."""

    def __init__(self, config: Callable[[], Config]) -> None:
        self._config = config
        self._used: Counter[Pool] = Counter()
        self._by_lane: Counter[Lane] = Counter()
        self._last_turn: dict[Lane, int] = {}
        self._turns = 0
        self._holders: dict[str, set[str]] = {}

    def used_in(self, pool: Pool) -> int:
        """Schedules and error handlers share their slots."""
        if pool is Pool.TASKS:
            return self._used[pool]
        return self._used[Pool.SCHEDULES] + self._used[Pool.HANDLERS]

    def free_in(self, pool: Pool) -> int:
        config = self._config()
        return (config.limit if pool is Pool.TASKS else config.schedule_limit) - self.used_in(pool)

    def holders_of(self, gate: str) -> int:
        return len(self._holders.get(gate, ()))

    def capacity(self, gate: str) -> int | None:
        if gate.startswith(QUEUE_GATE) and not gate.startswith(QUEUE_GATE + HANDLER_QUEUE):
            return self._config().queues.get(gate.removeprefix(QUEUE_GATE))
        return 1

    def is_open(self, gate: str) -> bool:
        capacity = self.capacity(gate)
        return capacity is None or self.holders_of(gate) < capacity

    def closed_gate(self, task: Task) -> str | None:
        """A gate that keeps this task from starting now."""
        is_exempt = task.may_overlap or task.runs > 0
        for gate in gates_of(task):
            if not self.is_open(gate) and not (is_exempt and gate.startswith(_SCHEDULE_GATE)):
                return gate
        return None

    def take(self, task: Task) -> None:
        self._used[task.pool] += 1
        self._by_lane[task.lane] += 1
        self._last_turn[task.lane] = self._turns = self._turns + 1
        for gate in gates_of(task):
            self._holders.setdefault(gate, set()).add(task.id)

    def free(self, task: Task) -> None:
        self._used[task.pool] -= 1
        self._by_lane[task.lane] -= 1

    def update_gates(self, task: Task) -> list[str]:
        """Has a task that is not running hold only what it should. Returns the gates that have opened."""
        opened = []
        for gate in gates_of(task):
            if gate.startswith(_SCHEDULE_GATE) and task.runs and task.status is Status.PENDING:
                self._holders.setdefault(gate, set()).add(task.id)
            elif task.id in self._holders.get(gate, ()):
                was_open = self.is_open(gate)
                self._holders[gate].remove(task.id)
                if not self._holders[gate]:
                    del self._holders[gate]
                if not was_open:
                    opened.append(gate)
        return opened

    def keep_only(self, task_ids: Container[str]) -> None:
        """Has every other task let go of its gates."""
        held = {gate: {each for each in ids if each in task_ids} for gate, ids in self._holders.items()}
        self._holders = {gate: ids for gate, ids in held.items() if ids}

    def order_of(self, task: Task) -> tuple[float, ...]:
        """Of the first tasks of several lanes, the least by this key starts next."""
        return self.turn_of(task.lane) if task.pool is Pool.TASKS else (task.pool, task.start_at or 0)

    def turn_of(self, lane: Lane) -> tuple[float, ...]:
        """The user with the fewest runs goes first, and of those the one whose last start is longest ago."""
        return lane.pool, self._by_lane[lane], self._last_turn.get(lane, 0), lane.owner


def waiting_for(task: Task, slots: Slots, now: float, *, is_crowded: bool = False) -> str:
    """Where a task goes when it becomes pending, and again when its time has come."""
    if task.start_at is not None and task.start_at > now:
        return TIME
    # A queue's backlog stays out of the line for slots, or closing its gate would mean parking each task.
    # That goes for a crowded queue with no cap too, since a reload may give it one.
    if task.queue and (is_crowded or slots.capacity(QUEUE_GATE + task.queue) is not None):
        return QUEUE_GATE + task.queue
    return SLOT


def obstacle(task: Task, slots: Slots, now: float) -> str | None:
    """What keeps a task from taking a free slot. Its time can be ahead again if the clock was set back."""
    return TIME if task.start_at is not None and task.start_at > now else slots.closed_gate(task)


class Choice(NamedTuple):
    """The tasks that start, in order, and those that are parked, each with its obstacle."""

    starts: list[Task]
    parked: list[tuple[Task, str]]


def choose(
    lines: dict[Lane, deque[Task]],
    unread: Container[Lane],
    contended: Container[str],
    slots: Slots,
    now: float,
) -> Choice:
    """Takes tasks from the front of each lane's line, and gives them slots.

    It stops where the next choice could depend on a task that it has not been shown: one further back in an
    `unread` lane, or one that is parked at a `contended` gate.
    """
    choice = Choice([], [])
    while firsts := [line[0] for lane, line in lines.items() if line and slots.free_in(lane.pool) > 0]:
        lane = min(firsts, key=slots.order_of).lane
        task = lines[lane].popleft()
        if reason := obstacle(task, slots, now):
            choice.parked.append((task, reason))
        else:
            slots.take(task)
            choice.starts.append(task)
        if not lines[lane] and lane in unread:
            break
        if any(gate in contended and slots.is_open(gate) for gate in gates_of(task)):
            break
    return choice
