"""How the daemon is doing, as one caller may know it. Nothing here walks the tasks."""

import heapq
import os
from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

from warlockd import __version__, replies
from warlockd.config.resolved import Config
from warlockd.daemon.access import Caller
from warlockd.daemon.api.schedules import ScheduleApi
from warlockd.daemon.metrics import Metrics, histogram_view
from warlockd.engine import backlog, gates
from warlockd.engine.engine import Engine
from warlockd.engine.schedules import Schedule
from warlockd.host.log import Log
from warlockd.host.loop import Loop
from warlockd.model import Status
from warlockd.steps import Steps, pieces
from warlockd.store.interface import TaskStore
from warlockd.store.records import Pool

_STATUSES: list[str] = list(Status)
_MAX_LISTED = 20
_MAX_UPCOMING = 10
_SCHEDULES_PER_STEP = 250


class _ScheduleSurvey(NamedTuple):
    """What `status` shows of the schedules that one caller may see."""

    counts: replies.ScheduleCounts
    failing: list[Schedule]
    missed: list[Schedule]
    upcoming: list[Schedule]


class Health:
    """Works out the answer to `status`, and the line that systemd shows."""

    def __init__(
        self,
        engine: Engine,
        store: TaskStore,
        metrics: Metrics,
        schedule_api: ScheduleApi,
        config: Callable[[], Config],
        loop: Loop,
        log: Log,
    ) -> None:
        self._engine = engine
        self._store = store
        self._metrics = metrics
        self._schedule_api = schedule_api
        self._config = config
        self._loop = loop
        self._log = log
        self._started = loop.clock.wall()

    def line(self) -> str:
        """For `systemctl status`, which anyone can read."""
        parts = [
            f"{len(self._engine.queue.running)} running",
            f"{self._count_tasks(None)[Status.PENDING]} pending",
            f"{len(self._engine.scheduler.schedules)} schedules",
        ]
        if self._config().problems:
            parts.append("part of the config is refused: see `warlockd status`")
        return ", ".join(parts + self._engine.store_errors() + self._other_troubles(None))

    def report(self, caller: Caller) -> Steps[replies.DaemonStatus]:
        queue = self._engine.queue
        schedules = yield from self._survey_schedules(caller)
        waiting = yield from backlog.survey(self._store, queue.dispatcher, caller.scope)
        config, slots, now, coming = self._config(), queue.slots, self._loop.clock.wall(), waiting.next_task
        problems, of_stores = self._schedule_api.problems_for(caller), self._engine.store_errors()
        return {
            "version": __version__,
            "pid": os.getpid(),
            "started": self._started,
            "now": now,
            "stopping": queue.is_stopping,
            "socket": config.socket_path,
            "config": config.file,
            "environment": config.environment,
            "timezone": config.timezone,
            "problems": [str(problem) for problem in problems],
            "refused": [problem.view() for problem in problems],
            "troubles": of_stores + self._other_troubles(caller.scope),
            "store_troubles": len(of_stores),
            "slots": {
                "tasks": {"used": slots.used_in(Pool.TASKS), "limit": config.limit},
                "schedules": {"used": slots.used_in(Pool.SCHEDULES), "limit": config.schedule_limit},
                "handlers": {"used": slots.used_in(Pool.HANDLERS), "limit": slots.limit_of(Pool.HANDLERS)},
                "queues": {
                    name: {"used": slots.holders_of(gates.QUEUE + name), "limit": cap}
                    for name, cap in config.queues.items()
                },
            },
            "tasks": self._count_tasks(caller.scope),
            "backlog": {
                "tasks": waiting.tasks,
                "more": waiting.more,
                "schedules": waiting.schedules,
                "seconds": 0 if waiting.since is None else max(0, now - waiting.since),
            },
            "next_task": None
            if coming is None
            else {
                "id": coming.id,
                "name": coming.qualified_tag or coming.action,
                "next": coming.start_at or now,
            },
            "schedules": schedules.counts,
            "failing": list(map(self._schedule_api.view, schedules.failing)),
            "missed": list(map(self._schedule_api.view, schedules.missed)),
            "upcoming": list(map(self._schedule_api.view, schedules.upcoming)),
            "runs": self._metrics.runs(caller.scope),
            "start_delay": self._metrics.start_delay(caller.scope),
            "loop_lag": histogram_view([self._loop.lag]),
        }

    def _other_troubles(self, owner: int | None) -> list[str]:
        of_log = self._log.error
        return self._engine.task_errors(owner) + ([of_log] if of_log else [])

    def _survey_schedules(self, caller: Caller) -> Steps[_ScheduleSurvey]:
        total = paused = 0
        failing: list[Schedule] = []
        overdue: list[Schedule] = []
        recovered: list[Schedule] = []
        coming: list[tuple[float, Schedule]] = []
        for piece in pieces(list(self._engine.scheduler.schedules.values()), _SCHEDULES_PER_STEP):
            for schedule in self._schedule_api.visible(caller, piece):
                state = schedule.state
                total += 1
                if state.recent and state.recent[-1].status.is_failure:
                    failing.append(schedule)
                if state.missed:
                    (overdue if schedule.is_overdue else recovered).append(schedule)
                if state.paused:
                    paused += 1
                elif start := schedule.next_start:
                    coming.append((start, schedule))
            coming = heapq.nsmallest(_MAX_UPCOMING, coming, key=itemgetter(0))
            if len(piece) == _SCHEDULES_PER_STEP:
                yield
        missed = overdue + recovered
        counts = replies.ScheduleCounts(total=total, paused=paused, failing=len(failing))
        if missed:
            counts["missed"], counts["overdue"] = len(missed), len(overdue)
        upcoming = [schedule for _, schedule in coming]
        return _ScheduleSurvey(counts, failing[:_MAX_LISTED], missed[:_MAX_LISTED], upcoming)

    def _count_tasks(self, owner: int | None) -> dict[str, int]:
        counts = dict.fromkeys(_STATUSES, 0)
        for total in self._store.totals(owner):
            counts[total.status] += total.tasks
        return counts
