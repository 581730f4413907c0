"""Who is listening for what: subscribers to events, and watchers of single tasks."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Protocol

from msgspec import Raw

from warlockd.errors import InvalidTask
from warlockd.steps import Steps
from warlockd.store.records import Run, Task

MAX_SUBSCRIPTIONS = 1024
"""For one user. They are limited because every event is offered to each of them."""


class Event(NamedTuple):
    """Something that a run has triggered, or a change of a task's status."""

    name: str
    data: object
    task_id: str | None
    owner: int
    types: Raw | None = None
    """The types of `data`, if it is not all plain JSON."""


class Watcher(Protocol):
    """Someone who waits for one task, or follows its output."""

    def printed(self, text: str) -> None: ...

    def changed(self, task: Task, run: Run | None) -> None:
        """A run has ended, or the task has without one."""


class Events:
    """Passes each event to the subscribers, and news of a task to its watchers."""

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
        """Tells live views of a change that has no event. `owner` is whose it is, or None for everyone's."""
        for listener in self.change_listeners:
            listener(owner)

    def publish_output(self, task_id: str, text: str) -> None:
        for watcher in self.watchers(task_id):
            watcher.printed(text)

    def publish_change(self, task: Task, run: Run | None) -> Steps[None]:
        """In steps, since any number of requests may be waiting for one task."""
        for watcher in self.watchers(task.id):
            if watcher in self._watchers.get(task.id, ()):
                watcher.changed(task, run)
                yield

    def watch(self, task_id: str, watcher: Watcher) -> None:
        self._watchers.setdefault(task_id, {})[watcher] = None

    def unwatch(self, task_id: str, watcher: Watcher) -> None:
        del self._watchers[task_id][watcher]
        if not self._watchers[task_id]:
            del self._watchers[task_id]

    def is_watched(self, task_id: str) -> bool:
        return task_id in self._watchers

    def watchers(self, task_id: str) -> list[Watcher]:
        return list(self._watchers.get(task_id, ()))
