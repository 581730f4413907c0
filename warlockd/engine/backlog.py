"""Whose turn it is. The tasks stay in the store: memory holds one time for each lane of them."""

import heapq
import itertools
import math
from collections.abc import Callable

from warlockd.store.records import Lane, Task
from warlockd.store.sqlite.tasks import TaskStore


class Backlog:
    """A lane's time is never later than its first task's. It may be earlier, which `take` puts right."""

    def __init__(self, store: TaskStore) -> None:
        self.heads: dict[Lane, float] = {}
        self._store = store
        self._timeline: list[tuple[float, Lane]] = []
        self._ready: dict[tuple[int, str], list[int]] = {}
        """For each owner and queue, a heap of the (negated) priorities whose time has come."""
        self._is_ready: set[Lane] = set()
        self._turns = itertools.count(1)
        self._last_turn: dict[int, int] = {}

    @property
    def next_time(self) -> float:
        """When a lane that is not ready yet will be."""
        while self._timeline and self._is_outdated(*self._timeline[0]):
            heapq.heappop(self._timeline)
        return self._timeline[0][0] if self._timeline else math.inf

    def load(self) -> None:
        self.heads = dict(self._store.lanes())
        self._ready, self._is_ready = {}, set()
        self._rebuild_timeline()

    def note(self, task: Task) -> None:
        if task.start_at is not None and task.start_at < self.heads.get(task.lane, math.inf):
            self._set_head(task.lane, task.start_at)

    def has_due(self, now: float, has_room: Callable[[str], bool]) -> bool:
        """Whether a task may be waiting that could start now."""
        self._promote(now)
        return any(has_room(queue) for _, queue in self._ready)

    def take(self, now: float, has_room: Callable[[str], bool], running: Callable[[int], int]) -> Task | None:
        """The next to start: the user with the fewest runs, the highest priority, the earliest due."""
        self._promote(now)
        while lanes := [Lane(*key, -heap[0]) for key, heap in self._ready.items() if has_room(key[1])]:
            lane = min(
                lanes,
                key=lambda lane: (
                    running(lane.owner),
                    self._last_turn.get(lane.owner, 0),
                    lane.owner,
                    -lane.priority,
                    self.heads[lane],
                ),
            )
            task = self._store.first_in(lane)
            if task is None or task.start_at is None:
                self._demote(lane)
                del self.heads[lane]
            elif task.start_at > now:
                self._demote(lane)
                self._set_head(lane, task.start_at)
            else:
                known, self.heads[lane] = self.heads[lane], task.start_at
                if known == task.start_at or len(lanes) == 1:
                    self._last_turn[lane.owner] = next(self._turns)
                    return task
        return None

    def _promote(self, now: float) -> None:
        while self.next_time <= now:
            lane = heapq.heappop(self._timeline)[1]
            self._is_ready.add(lane)
            heapq.heappush(self._ready.setdefault((lane.owner, lane.queue), []), -lane.priority)

    def _demote(self, lane: Lane) -> None:
        self._is_ready.remove(lane)
        priorities = self._ready[lane.owner, lane.queue]
        heapq.heappop(priorities)
        if not priorities:
            del self._ready[lane.owner, lane.queue]

    def _set_head(self, lane: Lane, time: float) -> None:
        self.heads[lane] = time
        if lane not in self._is_ready:
            heapq.heappush(self._timeline, (time, lane))
            if len(self._timeline) > 2 * len(self.heads) + 64:
                self._rebuild_timeline()

    def _is_outdated(self, time: float, lane: Lane) -> bool:
        return self.heads.get(lane) != time or lane in self._is_ready

    def _rebuild_timeline(self) -> None:
        self._timeline = sorted(
            (time, lane) for lane, time in self.heads.items() if lane not in self._is_ready
        )
