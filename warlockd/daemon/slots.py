"""How many may run at once: the two pools of slots, and the caps on queues."""

from collections import Counter

from warlockd.daemon.shared import Shared
from warlockd.store.records import Kind, Task

HANDLER_QUEUE = "@error_handler:"
"""Followed by an app's name. No queue of a user's can start with an @."""


class Slots:
    def __init__(self, shared: Shared) -> None:
        self.tasks = 0
        self.schedules = 0
        """In use by schedules and error handlers."""
        self.by_queue: Counter[str] = Counter()
        self.by_owner: Counter[int] = Counter()
        self._shared = shared

    def has_room_for_task(self, queue: str) -> bool:
        config = self._shared.config
        if queue.startswith(HANDLER_QUEUE):
            return self.schedules < config.schedule_limit and not self.by_queue[queue]
        return self.tasks < config.limit and self._has_room_in(queue)

    def has_room_for_schedule(self, queue: str) -> bool:
        return self.schedules < self._shared.config.schedule_limit and self._has_room_in(queue)

    def take(self, task: Task) -> None:
        self._count(task, 1)

    def free(self, task: Task) -> None:
        self._count(task, -1)
        if not self.by_queue[task.queue]:
            del self.by_queue[task.queue]

    def _has_room_in(self, queue: str) -> bool:
        cap = self._shared.config.queues.get(queue)
        return cap is None or self.by_queue[queue] < cap

    def _count(self, task: Task, change: int) -> None:
        self.by_queue[task.queue] += change
        if task.kind in (Kind.TASK, Kind.INTERVAL):
            self.tasks += change
            self.by_owner[task.owner] += change
        else:
            self.schedules += change
