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

from warlockd.engine import admission, gates
from warlockd.engine.admission import Slots
from warlockd.engine.alerts import Alerts
from warlockd.engine.waits import Waits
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

    def __init__(self, store: TaskStore, slots: Slots, alerts: Alerts) -> None:
        self.next_time = -math.inf
        """No later than when there is next something to do. Changes bring it forward, and `review` back."""
        self.gates: set[str] = set()
        self.projects: set[str] = set()
        """Those of `gates` that are a project's."""
        self.waits = Waits(lambda queue: slots.capacity(gates.QUEUE + queue) is not None)
        self.may_lend = False
        """Whether a waiting run may have got something to lend, or someone to lend it to."""
        self._store = store
        self._slots = slots
        self._pools = slots.pools
        self._alerts = alerts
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
    def next_loan_time(self) -> float:
        """Like `next_time`, for a daemon that starts only the tasks that runs are waiting for."""
        if not self.waits.by_run:
            return math.inf
        return -math.inf if self.may_lend else min(self._wake.values(), default=math.inf)

    def review(self) -> None:
        """Works out `next_time` exactly."""
        lanes = [*self._ready, *self._wake]
        if self._store.error:
            lanes = list(filter(self._may_start, lanes))
        time = -math.inf if self._dirty or (self.may_lend and not self._store.error) else math.inf
        for lane in lanes:
            time = min(
                time, self._wake.get(lane, time), self._time_for(lane) if lane in self._ready else time
            )
        self.next_time = time

    def lines(self) -> list[tuple[str, Lane]]:
        """The lanes that may have tasks which wait for their time, or for a slot."""
        return [*((TIME, lane) for lane in self._wake), *((SLOT, lane) for lane in self._ready)]

    def lanes_in(self, pool: Pool) -> list[Lane]:
        """Those that may have tasks which wait for one of its slots."""
        return [lane for lane in self._ready if lane.pool is pool]

    def load(self) -> None:
        self.gates = set(self._store.gates())
        self.projects = {gate for gate in self.gates if gate.startswith(gates.PROJECT)}
        self._ready = set(self._store.lanes(SLOT))
        self.check_gates()
        self.check_times()
        self.review()

    def check_gates(self) -> None:
        """For when the config may have changed."""
        self._dirty = dict.fromkeys(self.gates)
        self.check_waits()
        for gate in self.projects:
            self._alerts.review_project(gate)

    def check_waits(self) -> None:
        self.may_lend, self.next_time = bool(self.waits.by_run), -math.inf

    def check_room(self, gate: str | None = None) -> None:
        """For when a slot may have come free, or a place in this gate."""
        if gate:
            self._mark_dirty([gate])
        if self._ready or self.waits.by_run:
            self.may_lend, self.next_time = bool(self.waits.by_run), -math.inf

    def check_times(self) -> None:
        """For when the clock has been stepped."""
        self._wake = dict.fromkeys(self._store.lanes(TIME), -math.inf)
        self._released.clear()  # Their times can no longer be compared with those of parked tasks.
        self.next_time = -math.inf

    def placed(self, task: Task, now: float, count: int = 1) -> Task:
        """The task with what it waits for filled in, ready to be stored. It may stand for a batch."""
        if task.status is not Status.PENDING:
            return task
        return replace(task, waiting_for=self._waiting_for(task, now, count))

    def notice(self, task: Task, old: Task | None = None, count: int = 1) -> None:
        """Must be told of each task that has been stored."""
        if old and old.waiting_for == SLOT and (self.gates or self._released or old.queue):
            self._leave_line(old)
        if self.waits.by_run:
            self.waits.notice(task)
        if task.status is Status.RUNNING:
            return
        if self._slots.holders or task.kind.is_scheduled:
            self._mark_dirty(self._slots.update_gates(task))
        if self.waits.by_run and (task.runs or task.id in self.waits.by_task):
            self.check_waits()
        if not task.waiting_for:
            return
        lane = task.lane
        if task.waiting_for == TIME and task.start_at is not None:
            self._wake[lane] = min(task.start_at, self._wake.get(lane, math.inf))
            self.next_time = min(self.next_time, task.start_at)
        elif task.waiting_for == SLOT:
            self._ready.add(lane)
            self._count_in_line(task, count)
            self.next_time = min(self.next_time, self._time_for(lane))
        else:
            self._note_parked(task.waiting_for)

    def has_place_for(self, task: Task) -> bool:
        """Whether a new task finds a free slot, and its gates open with none parked there."""
        return (
            self._pools.free[task.kind.pool] > 0
            and not ((task.queue or task.tag or task.series) and self._slots.closed_gates(task))
            and not self._store.error
            and (not self.gates or self.gates.isdisjoint(gates.passed_by(task)))
        )

    def promote(self, now: float) -> None:
        """Moves some of the tasks whose time has come."""
        if not self._wake:
            self._turns_behind = 0
            return
        due = [lane for lane, time in self._wake.items() if time <= now and self._may_start(lane)]
        lanes = sorted(due, key=lambda lane: (lane.pool, self._wake[lane]))[:_MAX_LANES_PROMOTED]
        for lane in lanes:
            for task in self._store.due(lane, now, max(2, _MAX_PROMOTED // len(lanes))):
                self.move(task, self._waiting_for(task, now))
            if (first := self._store.earliest(TIME, lane)) and first.start_at is not None:
                self._wake[lane] = first.start_at
            else:
                del self._wake[lane]
        is_behind = any(self._wake.get(lane, math.inf) <= now for lane in due)
        self._turns_behind = self._turns_behind + 1 if is_behind else 0

    def warn_of_full_pools(self, now: float) -> None:
        for lane in list(self._ready):
            if self._pools.free[lane.pool] <= 0 and self._alerts.next_for(lane.pool) <= now:
                if self._store.first(SLOT, lane, 1):
                    self._alerts.pool_is_full(lane.pool, now)
                else:
                    self._ready.remove(lane)

    def choose(self, now: float) -> list[Task] | None:
        """Gives slots to the next few tasks. The caller starts them, or hands them back.

        Returns None if there is no point in asking again in this turn.
        """
        if self._dirty:
            self._release()
            if self._dirty:  # The most urgent task may be at a gate that has not been looked at yet.
                return []
        if not (counts := self._ready and self._lanes_to_read(now)):
            return None
        lines, unread = {}, set()
        for lane, count in counts.items():
            lines[lane] = deque(self._store.first(SLOT, lane, count))
            if len(lines[lane]) == count:
                unread.add(lane)
        starts, parked = admission.choose(lines, unread, self.gates, self._slots, now)
        for lane, line in lines.items():
            if not line and lane not in unread:
                self._ready.remove(lane)
        self._is_parking = bool(parked)
        for task, obstacle in parked:
            self.move(task, obstacle)
        return starts

    def move(self, task: Task, waiting_for: str) -> None:
        moved = replace(task, waiting_for=waiting_for)
        self._store.record(Update(task, moved))
        self.notice(moved, task)

    def _lanes_to_read(self, now: float) -> dict[Lane, int]:
        """The lanes that the next start may come from, and how many tasks to read from each."""
        counts = {}
        for lane in filter(self._may_start, self._ready) if self._store.error else self._ready:
            if (free := self._pools.free[lane.pool]) > 0 or self._pools.room_at(lane) <= now:
                counts[lane] = _MAX_READ if self._is_parking else min(max(1, free), _MAX_READ)
        if len(counts) <= _MAX_LANES_READ and not self._turns_behind:
            return counts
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
                            self.move(task, SLOT)
                if not lanes:
                    self.gates.discard(gate)
                    self.projects.discard(gate)

    def _waiting_for(self, task: Task, now: float, count: int = 1) -> str:
        is_crowded = bool(task.queue) and (
            gates.QUEUE + task.queue in self.gates or self._in_line[task.queue] + count > _CROWD
        )
        return admission.waiting_for(task, self._slots, now, is_crowded=is_crowded)

    def _leave_line(self, task: Task) -> None:
        self._count_in_line(task, -1)
        for gate in gates.passed_by(task):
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

    def _note_parked(self, gate: str) -> None:
        self.gates.add(gate)
        self._mark_dirty([gate])
        if gate not in self.projects and gate.startswith(gates.PROJECT):
            self.projects.add(gate)
            self._alerts.review_project(gate)

    def _mark_dirty(self, names: list[str]) -> None:
        for gate in names:
            if gate in self.gates and self._slots.is_open(gate):
                self._dirty[gate] = None
                self.next_time = -math.inf

    def _time_for(self, lane: Lane) -> float:
        """When a lane that waits for a slot gets one, or its full pool a warning."""
        if self._pools.free[lane.pool] > 0:
            return -math.inf
        return min(self._pools.room_at(lane), self._alerts.next_for(lane.pool))

    def _may_start(self, lane: Lane) -> bool:
        # A task that was acknowledged must not start unrecorded, but schedules go on with a full disk.
        return lane.pool is Pool.SCHEDULES or not self._store.error


def _place_in_line(task: Task) -> tuple[int, float]:
    return -task.priority, task.start_at or 0
