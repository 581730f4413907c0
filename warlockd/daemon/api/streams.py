"""Requests that stay open: waiting for a task, following its output, and subscribing to events."""

import fnmatch
import re
from collections.abc import Callable

from warlockd import replies
from warlockd.daemon.api.connection import Exchange
from warlockd.daemon.events import Event, Events
from warlockd.errors import Unavailable, WaitTimeout
from warlockd.host.loop import Loop, Timer
from warlockd.model import format_duration
from warlockd.store.records import Run, Task

CHANGED = "daemon.changed"

_MAX_BEHIND = 8 * 2**20
_QUIET_SECONDS = 0.25


class Waiter:
    """Answers with a task's `view` once the task is over."""

    def __init__(
        self,
        loop: Loop,
        events: Events,
        exchange: Exchange,
        task_id: str,
        view: Callable[[Task, Run | None], replies.Task],
        timeout: float | None = None,
        on_close: Callable[[], object] | None = None,
    ) -> None:
        self._on_close = on_close
        self._events = events
        self._view = view
        self._exchange = exchange
        self._task_id = task_id
        self._timer = Timer(loop, lambda: self._time_out(timeout or 0))
        exchange.keep_open(self._close)
        events.watch(task_id, self)
        if timeout is not None:
            self._timer.set(timeout)

    def printed(self, text: str) -> None:
        """Only a follower cares."""

    def changed(self, task: Task, run: Run | None) -> None:
        if task.status.is_over:
            self._exchange.finish(self._view(task, run))

    def _time_out(self, timeout: float) -> None:
        message = f"the task {self._task_id} is not over after {format_duration(timeout)}"
        self._exchange.fail(WaitTimeout(message, self._task_id))

    def _close(self) -> None:
        self._timer.close()
        self._events.unwatch(self._task_id, self)
        if self._on_close:
            self._on_close()


class Follower(Waiter):
    """Passes on a task's output too. A client that falls behind misses some, and never slows the run."""

    _missed = 0

    def printed(self, text: str) -> None:
        if self._exchange.connection.backlog > _MAX_BEHIND:
            self._missed += len(text)
        else:
            self._report_gap()
            self._exchange.item({"output": text})

    def changed(self, task: Task, run: Run | None) -> None:
        self._report_gap()
        super().changed(task, run)

    def _report_gap(self) -> None:
        if self._missed:
            self._exchange.item({"output": f"\n[... {self._missed} characters left out ...]\n"})
            self._missed = 0


class Subscriber:
    """Passes on matching events. A client that falls behind is dropped, so that it misses none unawares."""

    def __init__(self, events: Events, exchange: Exchange, pattern: str) -> None:
        self._exchange = exchange
        self._matches = re.compile(fnmatch.translate(pattern)).match
        exchange.keep_open(lambda: events.unsubscribe(self))
        events.subscribe(self, exchange.caller.owner)
        exchange.item({"subscribed": pattern})

    def __call__(self, event: Event) -> None:
        if not self._exchange.caller.may_see(event.owner) or not self._matches(event.name):
            return
        if self._exchange.connection.backlog > _MAX_BEHIND:
            self._exchange.fail(Unavailable("events came faster than they were read: subscribe again"))
        else:
            item = {"name": event.name, "data": event.data, "task_id": event.task_id}
            self._exchange.item(item if event.types is None else {**item, "types": event.types})


class ChangeNotifier:
    """Says only that something has changed, and seldom, so that a live view costs little under a flood."""

    def __init__(self, loop: Loop, events: Events, exchange: Exchange) -> None:
        self._events = events
        self._exchange = exchange
        self._has_news = True
        self._quiet = Timer(loop, self._notify)
        exchange.keep_open(self._close)
        self._events.subscribe(self._on_event, exchange.caller.owner)
        self._events.change_listeners[self._notice] = None
        exchange.item({"subscribed": CHANGED})
        self._notify()

    def _on_event(self, event: Event) -> None:
        self._notice(event.owner)

    def _notice(self, owner: int | None) -> None:
        if owner is None or self._exchange.caller.may_see(owner):
            self._has_news = True
            self._quiet.ensure(0)

    def _notify(self) -> None:
        if self._has_news and self._exchange.connection.backlog <= _MAX_BEHIND:
            self._has_news = False
            self._exchange.item({"name": CHANGED, "data": None, "task_id": None})
            self._quiet.set(_QUIET_SECONDS)

    def _close(self) -> None:
        self._quiet.close()
        self._events.unsubscribe(self._on_event)
        del self._events.change_listeners[self._notice]
