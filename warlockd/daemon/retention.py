"""Dropping finished tasks: past `task.keep`, and past 1 GiB the largest user's oldest. A little each turn."""

import math
from collections import Counter

from warlockd.daemon.shared import Shared
from warlockd.errors import Unavailable
from warlockd.host.loop import Timer, WallTimer
from warlockd.model import Status
from warlockd.store.records import Selection, Total
from warlockd.store.sqlite.catalogue import Catalogue

MAX_FINISHED_SIZE = 2**30

_FINISHED = Selection(status=tuple(status for status in Status if status.is_over))
_MAX_PER_TURN = 100
_BYTES_PER_TURN = 4 * 2**20
_BYTES_BETWEEN_CHECKS = 2**20
_LEAST_PAUSE = 0.1
_RETRY_SECONDS = 10


class Retention:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._catalogue = Catalogue(shared.store.database)
        self._alarm = WallTimer(shared.loop, self.review)
        self._soon = Timer(shared.loop, self.review)
        self._is_aimed = False
        self._seen = 0
        shared.loop.step_listeners.append(lambda _: self._soon.set(0))

    def notice_growth(self) -> None:
        """Cheap enough for every turn."""
        written = self._shared.store.bytes_finished
        if written > self._seen + (_BYTES_BETWEEN_CHECKS if self._is_aimed else 0):
            self._soon.ensure(0)

    def review(self) -> None:
        self._seen = self._shared.store.bytes_finished
        self._is_aimed = False
        try:
            totals = self._catalogue.totals(_FINISHED)
            if self._drop_excess(totals) or self._drop_expired(totals):
                self._soon.set(0)
        except Unavailable:
            self._soon.set(_RETRY_SECONDS)

    def _drop_excess(self, totals: list[Total]) -> bool:
        sizes: Counter[int] = Counter()
        for total in totals:
            sizes[total.owner] += total.size
        excess = sizes.total() - MAX_FINISHED_SIZE
        if excess <= 0:
            return False
        [(largest, _)] = sizes.most_common(1)
        oldest = self._catalogue.oldest((total for total in totals if total.owner == largest), _MAX_PER_TURN)
        self._catalogue.drop(oldest, min(excess, _BYTES_PER_TURN))
        return bool(oldest)

    def _drop_expired(self, totals: list[Total]) -> bool:
        keep, now = self._shared.config.keep, self._shared.now()
        first = self._catalogue.oldest(totals, 1)
        if first and first[0][0] + keep <= now:
            oldest = self._catalogue.oldest(totals, _MAX_PER_TURN)
            self._catalogue.drop([place for place in oldest if place[0] + keep <= now], _BYTES_PER_TURN)
            return True
        # A little late, so that one wake-up serves many tasks. One that ended by a clock that was ahead
        # must not hold up those that end from now on.
        self._alarm.set(min(first[0][0], now) + keep * 1.01 + _LEAST_PAUSE if first else math.inf)
        self._is_aimed = bool(first)
        return False
