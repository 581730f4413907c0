"""Which schedule falls due next."""

import heapq
import itertools
import math

from warlockd.engine.schedules import Schedule


class Timeline:
    """A heap of schedules by their next regular start. An outdated entry stays until it is in the way."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Schedule]] = []
        self._tickets = itertools.count()
        self._outdated = 0

    @property
    def next_time(self) -> float:
        while self._heap and self._heap[0][1] != self._heap[0][2].ticket:
            heapq.heappop(self._heap)
            self._outdated -= 1
        return self._heap[0][0] if self._heap else math.inf

    def first(self) -> Schedule:
        """The schedule whose start is `next_time`."""
        return self._heap[0][2]

    def update(self, schedule: Schedule) -> None:
        self.remove(schedule)
        if (start := schedule.next_regular_start) is not None:
            schedule.ticket = next(self._tickets)
            heapq.heappush(self._heap, (start, schedule.ticket, schedule))

    def remove(self, schedule: Schedule) -> None:
        self._outdated += schedule.ticket is not None
        schedule.ticket = None
        if self._outdated > 64 + len(self._heap) // 2:
            self._heap, self._outdated = [entry for entry in self._heap if entry[1] == entry[2].ticket], 0
            heapq.heapify(self._heap)
