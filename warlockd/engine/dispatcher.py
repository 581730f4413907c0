"""Moving pending tasks towards a slot. The tasks stay in the store, and memory holds only where to look.

    time --promote--> slot --choose--> started
                      |  ^
                 park v  | release
                      gate

Whenever a gate may have room, the first task that is parked there in each lane is released into the line for
slots. So the cost of a start depends neither on how many tasks are parked, nor on how many gates there are.
"""

import math
from collections import Counter, deque

from msgspec.structs import replace

from warlockd.engine import admission
from warlockd.engine.admission import QUEUE_GATE, Slots
from warlockd.model import Status
from warlockd.store.changes import Update
from warlockd.store.interface import TaskStore
from warlockd.store.records import SLOT, TIME, Lane, Pool, Task

_MAX_PROMOTED = 200
_MAX_TURNS_BEHIND = 25
"""For how many turns submitted tasks leave slots free while a more urgent one may still be unpromoted."""
_MAX_RELEASED = 16
_MAX_READ = 16
_MAX_LANES_READ = 8
_MAX_LANES_PROMOTED = 100
_CROWD = 100
"""How many tasks of one queue may be in line for a slot. Later ones wait at its gate."""
_MAX_QUEUES_COUNTED = 10_000


class Dispatcher:
    """Knows the lanes and the gates that may have tasks. It may know of too many, but never of too few."""

    def __init__(self, store: TaskStore, slots: Slots) -> None:
        self.gates: set[str] = set()
        self._store = store
        self._slots = slots
        self._ready: set[Lane] = set()
        self._wake: dict[Lane, float] = {}
        """For each lane, a time that is no later than that of its first delayed task."""
        self._dirty: dict[str, None] = {}
        """The gates that may have both room and a parked task."""
        self._released: dict[tuple[str, Lane], Task] = {}
        """The task that was last released from each gate, while it is still in line for a slot."""
        self._in_line: Counter[str] = Counter()
        """Roughly how many tasks of each queue are in line for a slot."""
        self._is_parking = False
        """Whether the last choice parked tasks. More are then likely to follow, so it reads further ahead."""
        self._turns_behind = 0
        """How many calls of `promote` in a row have left tasks that were due."""

    @property
    def next_time(self) -> float:
        """When there is next something to do."""
        if self._dirty or (self._ready and any(map(self._has_room, self._ready))):
            return -math.inf
        if self._store.error:
            return min((time for lane, time in self._wake.items() if self._may_start(lane)), default=math.inf)
        return min(self._wake.values()) if self._wake else math.inf

    def lines(self) -> list[tuple[str, Lane]]:
        """The lanes that may have tasks which wait for their time, or for a slot."""
        return [*((TIME, lane) for lane in self._wake), *((SLOT, lane) for lane in self._ready)]

    def load(self) -> None:
        self.gates = set(self._store.gates())
        self._ready = set(self._store.lanes(SLOT))
        self.check_gates()
        self.check_times()

    def check_gates(self) -> None:
        """For when the caps may have changed."""
        self._dirty = dict.fromkeys(self.gates)

    def check_times(self) -> None:
        """For when the clock has been stepped."""
        self._wake = dict.fromkeys(self._store.lanes(TIME), -math.inf)
        self._released.clear()  # Their times can no longer be compared with those of parked tasks.

    def placed(self, task: Task, now: float, count: int = 1) -> Task:
        """The task with what it waits for filled in, ready to be stored. It may stand for a batch."""
        if task.status is not Status.PENDING:
            return task
        return replace(task, waiting_for=self._waiting_for(task, now, count))

    def notice(self, task: Task, old: Task | None = None, count: int = 1) -> None:
        """Must be told of each task that has been stored."""
        if old and old.waiting_for == SLOT:
            self._leave_line(old)
        if task.status is not Status.RUNNING:
            self._mark_dirty(self._slots.update_gates(task))
        if task.waiting_for == TIME and task.start_at is not None:
            self._wake[task.lane] = min(task.start_at, self._wake.get(task.lane, math.inf))
        elif task.waiting_for == SLOT:
            self._ready.add(task.lane)
            self._count_in_line(task, count)
        elif task.waiting_for:
            self.gates.add(task.waiting_for)
            self._mark_dirty([task.waiting_for])

    def has_place_for(self, task: Task, now: float) -> bool:
        """Whether a new task is due, and finds a free slot, and its gates open with none parked there."""
        return (
            not admission.obstacle(task, self._slots, now)
            and self._slots.free_in(task.pool) > 0
            and not self._store.error
            and (not self.gates or self.gates.isdisjoint(admission.gates_of(task)))
        )

    def promote(self, now: float) -> None:
        """Moves some of the tasks whose time has come."""
        due = [lane for lane, time in self._wake.items() if time <= now and self._may_start(lane)]
        lanes = sorted(due, key=lambda lane: (lane.pool, self._wake[lane]))[:_MAX_LANES_PROMOTED]
        for lane in lanes:
            for task in self._store.due(lane, now, max(2, _MAX_PROMOTED // len(lanes))):
                self._move(task, self._waiting_for(task, now))
            if (first := self._store.earliest(TIME, lane)) and first.start_at is not None:
                self._wake[lane] = first.start_at
            else:
                del self._wake[lane]
        is_behind = any(self._wake.get(lane, math.inf) <= now for lane in due)
        self._turns_behind = self._turns_behind + 1 if is_behind else 0

    def choose(self, now: float) -> list[Task]:
        """Gives slots to the next few tasks. The caller starts them, or hands them back."""
        self._release()
        if self._dirty:  # The most urgent task may be at a gate that has not been looked at yet.
            return []
        lines, unread = {}, set()
        for lane, count in self._lanes_to_read().items():
            lines[lane] = deque(self._store.first(SLOT, lane, count))
            if len(lines[lane]) == count:
                unread.add(lane)
        starts, parked = admission.choose(lines, unread, self.gates, self._slots, now)
        self._ready -= {lane for lane, line in lines.items() if not line and lane not in unread}
        self._is_parking = bool(parked)
        for task, obstacle in parked:
            self._move(task, obstacle)
        return starts

    def hand_back(self, task: Task) -> None:
        """For a task that was chosen, and does not start after all."""
        self._slots.free(task)
        self.notice(task, count=0)

    def _lanes_to_read(self) -> dict[Lane, int]:
        """The lanes that the next start may come from, and how many tasks to read from each."""
        counts = {
            lane: _MAX_READ if self._is_parking else min(self._slots.free_in(lane.pool), _MAX_READ)
            for lane in filter(self._has_room, self._ready)
        }
        submitted = [lane for lane in counts if lane.pool is Pool.TASKS]
        others = {lane: count for lane, count in counts.items() if lane.pool is not Pool.TASKS}
        if 0 < self._turns_behind <= _MAX_TURNS_BEHIND:
            return others
        if len(submitted) > _MAX_LANES_READ:  # With many users, only the one whose turn it is gets read.
            return {**others, min(submitted, key=self._slots.turn_of): 1}
        return counts

    def _release(self) -> None:
        for _ in range(min(len(self._dirty), _MAX_RELEASED)):
            gate, _ = self._dirty.popitem()
            if self._slots.is_open(gate):
                lanes = self._store.lanes(gate)
                for lane in lanes:
                    ahead = self._released.get((gate, lane))
                    # A gate with no cap will not close on them, so it releases several at once.
                    for task in self._store.first(gate, lane, 1 if self._slots.capacity(gate) else _MAX_READ):
                        if not ahead or _place_in_line(task) < _place_in_line(ahead):
                            self._released[gate, lane] = task
                            self._move(task, SLOT)
                if not lanes:
                    self.gates.discard(gate)

    def _waiting_for(self, task: Task, now: float, count: int = 1) -> str:
        is_crowded = bool(task.queue) and (
            QUEUE_GATE + task.queue in self.gates or self._in_line[task.queue] + count > _CROWD
        )
        return admission.waiting_for(task, self._slots, now, is_crowded=is_crowded)

    def _leave_line(self, task: Task) -> None:
        self._count_in_line(task, -1)
        for gate in admission.gates_of(task):
            # The tasks that are parked there need another in the line, unless one is still ahead of them.
            if self._released.get((gate, task.lane), task).id == task.id:
                self._released.pop((gate, task.lane), None)
                self._mark_dirty([gate])

    def _count_in_line(self, task: Task, change: int) -> None:
        if task.queue:
            self._in_line[task.queue] += change
            if self._in_line[task.queue] <= 0:
                del self._in_line[task.queue]
            elif len(self._in_line) > _MAX_QUEUES_COUNTED:
                self._in_line.clear()  # A crowded queue soon shows itself again.

    def _move(self, task: Task, waiting_for: str) -> None:
        moved = replace(task, waiting_for=waiting_for)
        self._store.record(Update(task, moved))
        self.notice(moved, task)

    def _mark_dirty(self, gates: list[str]) -> None:
        for gate in gates:
            if gate in self.gates and self._slots.is_open(gate):
                self._dirty[gate] = None

    def _has_room(self, lane: Lane) -> bool:
        return self._slots.free_in(lane.pool) > 0 and self._may_start(lane)

    def _may_start(self, lane: Lane) -> bool:
        # A task that was acknowledged must not start unrecorded, but schedules go on with a full disk.
        return lane.pool is Pool.SCHEDULES or not self._store.error


def _place_in_line(task: Task) -> tuple[int, float]:
    return -task.priority, task.start_at or 0
