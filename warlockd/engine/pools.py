"""The slots of each pool: who holds them, and when a user who is shut out gets one more."""

import math
from collections import defaultdict

from warlockd.config.resolved import Config
from warlockd.store.records import Lane, Pool

STARVED_SECONDS = 10
"""How long others may hold every slot of a pool before a user with nothing running there gets one more."""

_HANDOVER_SECONDS = 0.1
"""A pool that is full again this soon has only passed a slot from one run to the next."""


class Pools:
    """Counts slots. Its times are those of the wall clock, and come from the caller."""

    def __init__(self, config: Config) -> None:
        self.limits = _limits(config)
        self.free = dict(self.limits)
        """Negative while a pool has more runs than slots."""
        self.held: defaultdict[Lane, int] = defaultdict(int)
        self.full_since = dict.fromkeys(Pool, math.inf)
        """It means nothing for a pool that has a free slot."""
        self.opened_at = dict.fromkeys(Pool, -math.inf)
        """When each pool last stopped being full."""
        self._left_at: dict[Lane, float] = {}
        """When each lane last gave up a slot that was not an extra one."""

    def charge(self, lane: Lane, count: int, now: float) -> None:
        """The lane takes that many slots, or gives them up if the count is negative."""
        pool = lane.pool
        before = self.free[pool]
        free = self.free[pool] = before - count
        self.held[lane] += count
        if free > 0:
            self._left_at[lane] = now
            if before <= 0:
                self.opened_at[pool] = now
        elif before > 0 and not 0 <= now - self.opened_at[pool] <= _HANDOVER_SECONDS:
            self.full_since[pool] = now

    def room_at(self, lane: Lane) -> float:
        """When the lane can next take a slot, if no run starts or ends meanwhile."""
        if self.free[lane.pool] > 0:
            return -math.inf
        if self.held[lane]:
            return math.inf
        return max(self.full_since[lane.pool], self._left_at.get(lane, -math.inf)) + STARVED_SECONDS

    def follow_config(self, config: Config, now: float) -> None:
        for pool, limit in _limits(config).items():
            if self.free[pool] > 0:
                self.full_since[pool] = now
            self.free[pool] += limit - self.limits[pool]
            self.limits[pool] = limit

    def follow_step(self, seconds: float) -> None:
        self.full_since = {pool: time + seconds for pool, time in self.full_since.items()}
        self.opened_at = {pool: time + seconds for pool, time in self.opened_at.items()}
        self._left_at = {lane: time + seconds for lane, time in self._left_at.items()}


def _limits(config: Config) -> dict[Pool, int]:
    return {pool: config.limit if pool is Pool.TASKS else config.schedule_limit for pool in Pool}
