"""Warnings in the log about tasks that cannot start: in a pool that stays full, or of another project."""

import math
from collections.abc import Callable

from warlockd.config.resolved import Config
from warlockd.engine import gates
from warlockd.engine.pools import STARVED_SECONDS, Pools
from warlockd.engine.projects import Origin, awaited_project
from warlockd.engine.users import Users
from warlockd.host.log import Log, fields_for
from warlockd.model import Level, format_duration
from warlockd.store.records import Pool

POOL_NAMES = {
    Pool.TASKS: "tasks (process.limit)",
    Pool.SCHEDULES: "schedules (process.schedule_limit)",
    Pool.HANDLERS: "error handlers (process.schedule_limit)",
}

_SECONDS_BETWEEN_WARNINGS = 600
_MAX_USERS_NAMED = 3


class Alerts:
    """Words the warnings, and keeps them from filling the log."""

    def __init__(self, pools: Pools, config: Callable[[], Config], users: Users, log: Log) -> None:
        self._pools = pools
        self._config = config
        self._users = users
        self._log = log
        self._quiet_until = dict.fromkeys(Pool, -math.inf)
        self._told: set[Origin] = set()
        """The other projects that the log has spoken of."""

    def next_for(self, pool: Pool) -> float:
        """When a full pool is due a warning, if tasks are still waiting for it then."""
        return max(self._pools.full_since[pool] + STARVED_SECONDS, self._quiet_until[pool])

    def pool_is_full(self, pool: Pool, now: float) -> None:
        self._quiet_until[pool] = now + _SECONDS_BETWEEN_WARNINGS
        held = [
            (count, lane.owner) for lane, count in self._pools.held.items() if count and lane.pool is pool
        ]
        most = sorted(held, reverse=True)[:_MAX_USERS_NAMED]
        holders = ", ".join(f"{self._users.name_of(owner)} holds {count}" for count, owner in most)
        self._log.log(
            Level.WARN,
            f"The pool of slots for {POOL_NAMES[pool]} has been full for "
            f"{format_duration(round(now - self._pools.full_since[pool]))}, and more are waiting: {holders}",
        )

    def review_project(self, gate: str) -> None:
        """Tasks are parked at this project's gate."""
        origin = gates.origin_at(gate)
        if not (project := awaited_project(origin, self._config())):
            self._told.discard(origin)
        elif origin not in self._told:
            self._told.add(origin)
            self._log.log(
                Level.WARN,
                f"Tasks of the app {origin.app} wait, because they were stored for the project {project} "
                "and this config is another project's: go back to that app.path, or cancel them. "
                "If the project has moved, make that path a link to its new folder",
                fields_for(None, origin.app),
            )

    def follow_step(self, seconds: float) -> None:
        self._quiet_until = {pool: time + seconds for pool, time in self._quiet_until.items()}
