"""Who is listening for what: subscribers to events, and watchers of single tasks."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Protocol

from warlockd.errors import InvalidTask
from warlockd.store.records import Run, Task

MAX_SUBSCRIPTIONS = 1024
"""For one user. Every event is offered to each."""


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
        self.subscribers: dict[Callable[[Event], object], int] = {}
        self._subscriptions: Counter[int] = Counter()
        self.change_listeners: dict[Callable[[int | None], object], None] = {}
        self._watchers: dict[str, dict[Watcher, None]] = {}

    def check_room(self, uid: int) -> None:
        if self._subscriptions[uid] >= MAX_SUBSCRIPTIONS:
            raise InvalidTask(f"a user may have {MAX_SUBSCRIPTIONS:,} subscriptions: close some")

    def subscribe(self, subscriber: Callable[[Event], object], uid: int) -> None:
        self.subscribers[subscriber] = uid
        self._subscriptions[uid] += 1

    def unsubscribe(self, subscriber: Callable[[Event], object]) -> None:
        self._subscriptions[self.subscribers.pop(subscriber)] -= 1

    def publish(self, event: Event) -> None:
        for subscriber in list(self.subscribers):
            subscriber(event)

    def touch(self, owner: int | None = None) -> None:
        """Something of one user's, or of everyone's, has changed in a way that no event tells of."""
        for listener in self.change_listeners:
            listener(owner)

    def watch(self, task_id: str, watcher: Watcher) -> None:
        self._watchers.setdefault(task_id, {})[watcher] = None

    def unwatch(self, task_id: str, watcher: Watcher) -> None:
        del self._watchers[task_id][watcher]
        if not self._watchers[task_id]:
            del self._watchers[task_id]

    def watchers(self, task_id: str) -> list[Watcher]:
        return list(self._watchers.get(task_id, ()))
