"""What is wrong with the tasks just now, for `warlockd status`.

Each trouble is worked out when it is asked for, so it clears by itself and needs no timer. None has an
action, a tag or a path in it, since `systemctl status` shows them to everyone.
"""

from collections import deque
from collections.abc import Callable, Iterator

from warlockd.config.resolved import Config
from warlockd.engine import gates
from warlockd.engine.alerts import POOL_NAMES
from warlockd.engine.backlog import MAX_COUNTED
from warlockd.engine.dispatcher import Dispatcher
from warlockd.engine.pools import Pools
from warlockd.engine.projects import awaited_project
from warlockd.host.clock import Clock
from warlockd.model import Status, format_duration
from warlockd.store.interface import TaskStore
from warlockd.store.records import SLOT, Kind, Lane, Pool, Selection, Task

BURST = 10
"""So many failed tasks within `BURST_SECONDS` need attention."""
BURST_SECONDS = 600
STUCK_SECONDS = 60
"""A backlog that moves is no trouble. One that has not got a slot for this long is."""
HANDLER_SECONDS = 86400
"""How long a handler counts as failing if it is not called again."""

_MAX_PROJECTS = 20


class Troubles:
    """Remembers recent failures, and looks at the dispatcher for the rest."""

    def __init__(
        self,
        store: TaskStore,
        dispatcher: Dispatcher,
        pools: Pools,
        config: Callable[[], Config],
        clock: Clock,
    ) -> None:
        self._store = store
        self._dispatcher = dispatcher
        self._pools = pools
        self._config = config
        self._clock = clock
        self._failures: dict[int, deque[float]] = {}
        """When each user's latest tasks failed, by the monotonic clock."""
        self._failed_calls: dict[str, Task] = {}
        """For each app whose error handler failed in its last run, that call."""

    def recover(self) -> None:
        """A restart does not mend an error handler."""
        for app in self._config().apps.values():
            calls = Selection(app=app.name, queue=gates.HANDLER_QUEUE + app.name)
            for call in self._store.page(calls, 1, None)[0] if app.error_handler else ():
                if call.status.is_failure or (call.status is Status.PENDING and call.runs):
                    self._failed_calls[app.name] = call

    def handler_ended(self, call: Task, status: Status) -> None:
        """A run of an error handler has ended."""
        if status.is_failure:
            self._failed_calls[call.app] = call
        elif status is Status.COMPLETE:
            self._failed_calls.pop(call.app, None)

    def failed(self, task: Task) -> None:
        """An execution has failed. `status` shows each failing schedule by itself, so those do not count."""
        if task.kind in (Kind.TASK, Kind.INTERVAL):
            self._failures.setdefault(task.owner, deque(maxlen=MAX_COUNTED)).append(self._clock.monotonic())

    def describe(self, owner: int | None) -> list[str]:
        """Those of one user's tasks, or else of all."""
        return [*self._handlers(owner), *self._burst(owner), *self._stuck(owner), *self._foreign(owner)]

    def _handlers(self, owner: int | None) -> Iterator[str]:
        for name, call in self._failed_calls.items():
            app = self._config().apps.get(name)
            is_configured = app and str(app.error_handler) == call.action and app.project == call.project
            is_recent = self._clock.wall() - call.changed < HANDLER_SECONDS
            if is_configured and is_recent and owner in (None, call.owner):
                yield f"The error handler of the app {name} is failing: see `warlockd show {call.id[:8]}`."

    def _burst(self, owner: int | None) -> Iterator[str]:
        since, count = self._clock.monotonic() - BURST_SECONDS, 0
        for user, times in self._failures.items():
            while times and times[0] <= since:
                times.popleft()
            count += len(times) if owner in (None, user) else 0
        if count >= BURST:
            yield (
                f"{_count(count)} tasks have failed in the last {format_duration(BURST_SECONDS)}: "
                "see `warlockd tasks --status failed`."
            )

    def _stuck(self, owner: int | None) -> Iterator[str]:
        pools = self._pools
        for pool in Pool:
            seconds = self._clock.wall() - max(pools.full_since[pool], pools.opened_at[pool])
            if pools.free[pool] <= 0 and seconds >= STUCK_SECONDS:
                lanes = self._dispatcher.lanes_in(pool)
                if self._count_at(SLOT, lanes, owner, most=1):
                    yield (
                        f"The pool of slots for {POOL_NAMES[pool]} has been full for "
                        f"{format_duration(round(seconds))}, and more are waiting."
                    )

    def _foreign(self, owner: int | None) -> Iterator[str]:
        config = self._config()
        closed = [
            gate for gate in self._dispatcher.projects if awaited_project(gates.origin_at(gate), config)
        ]
        count = sum(self._count_at(gate, self._store.lanes(gate), owner) for gate in closed[:_MAX_PROJECTS])
        if count:
            tasks = "1 task waits" if count == 1 else f"{_count(count)} tasks wait"
            yield f"{tasks} for another project's config: see `warlockd tasks --status pending`."

    def _count_at(
        self, waiting_for: str, lanes: list[Lane], owner: int | None, most: int = MAX_COUNTED
    ) -> int:
        count = 0
        for lane in lanes:
            if count < most and owner in (None, lane.owner):
                count += self._store.count(waiting_for, lane, most - count)
        return count


def _count(count: int) -> str:
    return f"At least {MAX_COUNTED:,}" if count >= MAX_COUNTED else str(count)
