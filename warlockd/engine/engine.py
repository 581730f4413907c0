"""The engine's parts, put together, and the order of their work in a turn."""

import math
from collections.abc import Callable

from warlockd.config.resolved import Config
from warlockd.engine.intake import Intake
from warlockd.engine.projects import main_project_for
from warlockd.engine.queue import Queue
from warlockd.engine.retention import Retention
from warlockd.engine.scheduler import Scheduler
from warlockd.engine.users import Users
from warlockd.errors import Unavailable
from warlockd.host.clock import Clock
from warlockd.host.log import Log
from warlockd.steps import Steps
from warlockd.store.interface import TaskStore

_RETRY_SECONDS = 1.0


class Engine:
    """In each turn its owner calls `advance`, flushes the store, calls `tidy`, and sleeps at most `delay`."""

    def __init__(
        self, store: TaskStore, config: Callable[[], Config], users: Users, clock: Clock, log: Log
    ) -> None:
        """`config` gives the config that is in force, which a reload replaces."""
        self.queue = Queue(store, config, users, clock, log)
        self.scheduler = Scheduler(store, self.queue, config, users, clock, log)
        self.retention = Retention(store, config, clock, log)
        self.intake = Intake(store, self.queue, self.retention, config, clock)
        self.queue.observers += [self.scheduler, self.retention]
        self.tidy = self.retention.trim
        """Does a piece of the work that nobody waits for."""
        self._store = store
        self._config = config
        self._clock = clock
        self._has_failed = False

    @property
    def delay(self) -> float:
        """Seconds until it has something to do, if nothing happens meanwhile."""
        if self._has_failed:
            return _RETRY_SECONDS
        return min(
            min(self.queue.next_time, self.retention.next_time) - self._clock.wall(),
            self.scheduler.delay,
            self.scheduler.tracker.retry_at - self._clock.monotonic(),
            _RETRY_SECONDS if self._store.error else math.inf,
        )

    def task_errors(self, owner: int | None = None) -> list[str]:
        """What needs attention among one user's tasks, or else among all."""
        try:
            return self.queue.troubles.describe(owner)
        except Unavailable:  # `store_errors` says why the store cannot be read.
            return []

    def store_errors(self) -> list[str]:
        space = self._store.space()
        # New tasks are refused while a whole reserve is still free, so the warning must come sooner.
        is_short = space.free < 2 * space.reserve or space.free - space.internal < space.reserve
        shortage = "The disk of the task store is nearly full." if is_short else None
        return list(filter(None, (self._store.error or shortage, self.scheduler.tracker.error)))

    def start(self) -> None:
        config = self._config()
        self._store.adopt(
            {name: (app.project, main_project_for(name, config)) for name, app in config.apps.items()}
        )
        self.scheduler.start(self.queue.recover())

    def advance(self) -> None:
        self._has_failed = True  # After any exception it pauses, so that a bug cannot make it spin.
        try:
            self.scheduler.fire()
            if (time := self.queue.next_time) < math.inf and time <= (now := self._clock.wall()):
                self.queue.dispatch(now)
            self._has_failed = False
        except Unavailable:  # The store cannot even be read, and has said so.
            pass
        finally:
            self.scheduler.tracker.flush()

    def reload(self) -> Steps[str]:
        """Takes up a new config. Returns which schedules changed."""
        self.queue.follow_config()
        self.retention.review_all()
        return self.scheduler.reload()

    def follow_step(self, seconds: float) -> None:
        """The wall clock has jumped. This must come before anything is stored by the new time."""
        self.scheduler.follow_step(seconds)
        self.retention.review_all()
        self.queue.follow_step(seconds)

    def stop(self) -> None:
        """Starts nothing more. From now on an occurrence is missed, and left to catch-up."""
        self.queue.is_stopping = True

    def close(self) -> None:
        self.scheduler.close()
