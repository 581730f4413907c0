"""Dropping finished tasks: past `task.keep`, and past 1 GiB the largest user's oldest. A little each turn."""

import contextlib
import math
from collections import Counter

from warlockd.agent.shared import Shared
from warlockd.errors import Unavailable
from warlockd.host.loop import Timer, WallTimer
from warlockd.model import Status
from warlockd.store.catalogue import Catalogue, Cursor
from warlockd.store.records import Selection, Total

MAX_FINISHED_SIZE = 2**30

_FINISHED = Selection(status=tuple(status for status in Status if status.is_over))
_MOST_PER_TURN = 100
_BYTES_PER_TURN = 4 * 2**20
_BYTES_BETWEEN_CHECKS = 2**20


class Retention:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._catalogue = Catalogue(shared.store.database)
        self._alarm = WallTimer(shared.loop, self.review)
        self._soon = Timer(shared.loop, self.review)
        self._is_aimed = False
        self._seen = 0

    def notice_growth(self) -> None:
        """Cheap enough for every turn."""
        written = self._shared.store.bytes_finished
        if written > self._seen + (_BYTES_BETWEEN_CHECKS if self._is_aimed else 0):
            self._soon.ensure(0)

    def review(self) -> None:
        self._seen = self._shared.store.bytes_finished
        with contextlib.suppress(Unavailable):  # The next task to finish brings us back.
            self._is_aimed = False
            totals = self._catalogue.totals(_FINISHED)
            if doomed := self._too_many(totals) or self._too_old(totals):
                self._catalogue.drop(doomed)
                self._soon.set(0)

    def _too_many(self, totals: list[Total]) -> list[Cursor]:
        sizes: Counter[int] = Counter()
        for total in totals:
            sizes[total.owner] += total.size
        excess = sizes.total() - MAX_FINISHED_SIZE
        if excess <= 0:
            return []
        [(largest, _)] = sizes.most_common(1)
        oldest = self._catalogue.oldest((total for total in totals if total.owner == largest), _MOST_PER_TURN)
        return self._first_bytes(oldest, min(excess, _BYTES_PER_TURN))

    def _too_old(self, totals: list[Total]) -> list[Cursor]:
        keep, now = self._shared.config.keep, self._shared.now()
        first = self._catalogue.oldest(totals, 1)
        if first and first[0][0] + keep <= now:
            oldest = self._catalogue.oldest(totals, _MOST_PER_TURN)
            return self._first_bytes([place for place in oldest if place[0] + keep <= now], _BYTES_PER_TURN)
        # A little late, so that one wake-up serves many tasks.
        self._alarm.set(first[0][0] + keep * 1.01 if first else math.inf)
        self._is_aimed = bool(first)
        return []

    def _first_bytes(self, places: list[Cursor], size: int) -> list[Cursor]:
        for count, place in enumerate(places, 1):
            if (size := size - self._catalogue.size_of(place)) <= 0:
                return places[:count]
        return places
