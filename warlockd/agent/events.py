"""Who is listening for what: subscribers to events, and watchers of single tasks."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from warlockd.store.records import Run, Task


class Event(NamedTuple):
    name: str
    data: object
    task_id: str | None
    owner: int


class Watcher(Protocol):
    def printed(self, text: str) -> None: ...

    def changed(self, task: Task, run: Run | None) -> None:
        """A run has ended, or the task has without one."""


class Events:
    def __init__(self) -> None:
        self.subscribers: dict[Callable[[Event], object], None] = {}
        self.onlookers: dict[Callable[[int | None], object], None] = {}
        self._watchers: dict[str, dict[Watcher, None]] = {}

    def publish(self, event: Event) -> None:
        for subscriber in list(self.subscribers):
            subscriber(event)

    def touch(self, owner: int | None = None) -> None:
        """Something of one user's, or of everyone's, has changed in a way that no event tells of."""
        for onlooker in self.onlookers:
            onlooker(owner)

    def watch(self, task_id: str, watcher: Watcher) -> None:
        self._watchers.setdefault(task_id, {})[watcher] = None

    def unwatch(self, task_id: str, watcher: Watcher) -> None:
        del self._watchers[task_id][watcher]
        if not self._watchers[task_id]:
            del self._watchers[task_id]

    def watchers(self, task_id: str) -> list[Watcher]:
        return list(self._watchers.get(task_id, ()))
