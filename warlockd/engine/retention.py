"""Dropping history: what has outlived `task.keep`, and what there is no room for. A little in each turn."""

import contextlib
import math
from collections.abc import Callable

from warlockd.config.resolved import Config
from warlockd.engine.lifecycle import Ending
from warlockd.engine.projects import awaited_project
from warlockd.engine.queue import Observer
from warlockd.errors import Unavailable
from warlockd.host.clock import Clock
from warlockd.host.log import Log
from warlockd.model import Level, format_size
from warlockd.store.interface import Place, Space, TaskStore
from warlockd.store.records import Payload, Task

MAX_HISTORY_SIZE = 2**30
"""For all runs and all finished tasks together."""

_RESERVES_KEPT_FREE = 4
_BYTES_BETWEEN_CHECKS = 2**20
_LEAST_PAUSE = 0.1
_RETRY_SECONDS = 10
_SECONDS_BETWEEN_ERASURES = 2
_SECONDS_BETWEEN_WARNINGS = 3600


def excess(history: int, space: Space) -> int:
    """How many bytes of history must go.

    History gives way well before the disk is full. A little always stays, so that a disk which something
    else has filled does not cost every result.
    """
    wanted = _RESERVES_KEPT_FREE * space.reserve - space.free
    return max(history - MAX_HISTORY_SIZE, min(wanted, history - space.reserve) if space.reserve else 0)


class Retention(Observer):
    """Where room is short, the user with the most history loses old runs, then outputs, and then tasks."""

    def __init__(self, store: TaskStore, config: Callable[[], Config], clock: Clock, log: Log) -> None:
        self.next_time = -math.inf
        self._store = store
        self._config = config
        self._clock = clock
        self._log = log
        self._check_at_bytes = 0
        self._has_seen_error = False
        self._quiet_until = -math.inf
        self._erased_at = -math.inf
        self._kept: Place | None = None
        """Every finished task up to here is another project's, which this config's `task.keep` must spare."""

    def review_soon(self) -> None:
        self.next_time = -math.inf

    def review_all(self) -> None:
        """For when the config or the clock has changed, and what was kept may have to go."""
        self._kept = None
        self.review_soon()

    def ended(self, ending: Ending, payload: Payload | None) -> None:
        if ending.run and self.next_time < math.inf:
            return  # Something older expires first, and this task is found then.
        if ending.task.status.is_over:
            # Cancelling a pending task writes next to nothing, and yet turns its whole payload into history.
            end = ending.task.changed
            self.next_time = min(self.next_time, self._expiry(end) if ending.run else end + _LEAST_PAUSE)

    def trim(self) -> None:
        """Does one piece of work, if there is any. Cheap enough for every turn."""
        store, now = self._store, self._clock.wall()
        if now >= self.next_time:
            self._drop_some(now)
        # A turn that has written much has taken long enough, so this waits for the next.
        elif store.bytes_written >= self._check_at_bytes or (store.error and not self._has_seen_error):
            self.review_soon()
        self._has_seen_error = bool(store.error)
        if store.owes_erasure:
            self._erase(now)

    def _erase(self, now: float) -> None:
        if not self._erased_at <= now < self._erased_at + _SECONDS_BETWEEN_ERASURES:
            self._erased_at = now
            self._store.erase()
        if self._store.owes_erasure:
            self.next_time = min(self.next_time, self._erased_at + _SECONDS_BETWEEN_ERASURES)

    def _drop_some(self, now: float) -> None:
        store = self._store
        self.next_time = now + _RETRY_SECONDS
        self._check_at_bytes = store.bytes_written + _BYTES_BETWEEN_CHECKS
        with contextlib.suppress(Unavailable):
            oldest, until = store.oldest_end(self._kept), now - self._config().keep
            if self._make_room():
                self.review_soon()
            elif oldest is not None and oldest <= until:
                self._kept = store.drop_expired(until, self._kept, self._is_foreign)
                self.review_soon()
            elif store.tidy():
                self.review_soon()
            elif not store.error:
                # A task that ended by a clock that was ahead must not hold up those that end from now on.
                self.next_time = math.inf if oldest is None else self._expiry(min(oldest, now))

    def _is_foreign(self, task: Task) -> bool:
        return awaited_project(task, self._config()) is not None

    def _expiry(self, end: float) -> float:
        """A little late, so that one wake-up serves many tasks."""
        return end + self._config().keep * 1.01 + _LEAST_PAUSE

    def _make_room(self) -> bool:
        store, sizes, space = self._store, self._store.history_sizes(), self._store.space()
        history = sum(sizes.values())
        for owner in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if (size := excess(history, space)) <= 0:
                break
            if (
                store.drop_earlier_runs(owner, size)
                or store.drop_outputs(owner, size)
                or store.drop_finished(owner, math.inf, size)
            ):
                self._warn(is_at_limit=history > MAX_HISTORY_SIZE)
                return True
            # What is left is the latest results of this user's intervals. Nobody else should pay for those.
            history -= sizes[owner]
        return False

    def _warn(self, *, is_at_limit: bool) -> None:
        if self._clock.monotonic() >= self._quiet_until:
            self._quiet_until = self._clock.monotonic() + _SECONDS_BETWEEN_WARNINGS
            cause = (
                f"they take over {format_size(MAX_HISTORY_SIZE)}"
                if is_at_limit
                else "the disk is nearly full"
            )
            self._log.log(
                Level.WARN, f"Dropping old runs, outputs and results before task.keep, because {cause}"
            )
