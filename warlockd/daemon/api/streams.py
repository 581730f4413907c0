"""Requests that stay open: waiting for a task, following its output, and subscribing to events."""

import fnmatch
import re

from warlockd.daemon.api.connection import Exchange
from warlockd.daemon.api.views import task_view
from warlockd.daemon.events import Event
from warlockd.daemon.shared import Shared
from warlockd.errors import Unavailable, WaitTimeout
from warlockd.host.loop import Timer
from warlockd.model import format_duration
from warlockd.store.records import Run, Task

CHANGED = "daemon.changed"

_MAX_BEHIND = 8 * 2**20
_QUIET_SECONDS = 0.25


class Waiter:
    def __init__(self, shared: Shared, exchange: Exchange, task: Task, timeout: float | None = None) -> None:
        self._shared = shared
        self._exchange = exchange
        self._task_id = task.id
        self._timer = Timer(shared.loop, lambda: self._give_up(timeout or 0))
        exchange.keep_open(self._close)
        shared.events.watch(task.id, self)
        if timeout is not None:
            self._timer.set(timeout)

    def printed(self, text: str) -> None:
        """Only a follower cares."""

    def changed(self, task: Task, run: Run | None) -> None:
        if task.status.is_over:
            last = run or next(iter(self._shared.store.runs(task, 1) if task.runs else ()), None)
            self._exchange.finish(task_view(self._shared, task, last))

    def _give_up(self, timeout: float) -> None:
        message = f"the task {self._task_id} is not over after {format_duration(timeout)}"
        self._exchange.fail(WaitTimeout(message, self._task_id))

    def _close(self) -> None:
        self._timer.cancel()
        self._shared.events.unwatch(self._task_id, self)


class Follower(Waiter):
    """One that falls behind misses output. It never slows the run."""

    _missed = 0

    def printed(self, text: str) -> None:
        if self._exchange.connection.backlog > _MAX_BEHIND:
            self._missed += len(text)
        else:
            self._own_up()
            self._exchange.item({"output": text})

    def changed(self, task: Task, run: Run | None) -> None:
        self._own_up()
        super().changed(task, run)

    def _own_up(self) -> None:
        if self._missed:
            self._exchange.item({"output": f"\n[... {self._missed} characters left out ...]\n"})
            self._missed = 0


class Subscriber:
    """One that falls behind is told so and dropped, since missing events unawares would be worse."""

    def __init__(self, shared: Shared, exchange: Exchange, pattern: str) -> None:
        self._exchange = exchange
        self._matches = re.compile(fnmatch.translate(pattern)).match
        exchange.keep_open(lambda: shared.events.unsubscribe(self))
        shared.events.subscribe(self, exchange.caller.uid)
        exchange.item({"subscribed": pattern})

    def __call__(self, event: Event) -> None:
        if not self._exchange.caller.may_see(event.owner) or not self._matches(event.name):
            return
        if self._exchange.connection.backlog > _MAX_BEHIND:
            self._exchange.fail(Unavailable("events came faster than they were read: subscribe again"))
        else:
            self._exchange.item({"name": event.name, "data": event.data, "task_id": event.task_id})


class ChangeNotifier:
    """Hears only that something has changed, and seldom, so that a live view costs little under a flood."""

    def __init__(self, shared: Shared, exchange: Exchange) -> None:
        self._events = shared.events
        self._exchange = exchange
        self._has_news = True
        self._quiet = Timer(shared.loop, self._tell)
        exchange.keep_open(self._close)
        self._events.subscribe(self._hear, exchange.caller.uid)
        self._events.change_listeners[self._notice] = None
        exchange.item({"subscribed": CHANGED})
        self._tell()

    def _hear(self, event: Event) -> None:
        self._notice(event.owner)

    def _notice(self, owner: int | None) -> None:
        if owner is None or self._exchange.caller.may_see(owner):
            self._has_news = True
            self._quiet.ensure(0)

    def _tell(self) -> None:
        if self._has_news and self._exchange.connection.backlog <= _MAX_BEHIND:
            self._has_news = False
            self._exchange.item({"name": CHANGED, "data": None, "task_id": None})
            self._quiet.set(_QUIET_SECONDS)

    def _close(self) -> None:
        self._quiet.cancel()
        self._events.unsubscribe(self._hear)
        del self._events.change_listeners[self._notice]
