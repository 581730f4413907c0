"""How the daemon is doing, as one caller may know it. Nothing here walks the tasks."""

import heapq
import os
from collections import Counter
from collections.abc import Generator
from operator import itemgetter

from warlockd import __version__
from warlockd.daemon.access import Caller
from warlockd.daemon.api.connection import Exchange
from warlockd.daemon.api.schedules import ScheduleApi
from warlockd.daemon.api.views import View, schedule_view
from warlockd.daemon.metrics import histogram_view
from warlockd.daemon.queue import Queue
from warlockd.daemon.scheduler import Scheduler
from warlockd.daemon.schedules import Schedule
from warlockd.daemon.shared import Shared
from warlockd.engine.backlog import Backlog
from warlockd.model import Status
from warlockd.store.records import Selection, Task, Total
from warlockd.store.sqlite.catalogue import Catalogue

MAX_COUNTED = 1000
"""A backlog is counted up to this many. Beyond that, the age of its oldest task says more."""

_MAX_LANES = 50
_MAX_FAILING = 20
_MAX_UPCOMING = 10
_SCHEDULES_PER_STEP = 250


class Health:
    def __init__(
        self, shared: Shared, queue: Queue, backlog: Backlog, scheduler: Scheduler, schedule_api: ScheduleApi
    ) -> None:
        self._shared = shared
        self._queue = queue
        self._backlog = backlog
        self._scheduler = scheduler
        self._supervisor = scheduler.supervisor
        self._schedule_api = schedule_api
        self._started = shared.now()

    def line(self) -> str:
        """For `systemctl status`, which anyone can read."""
        parts = [
            f"{len(self._supervisor.running)} running",
            f"{sum(total.tasks for total in self._totals(None, Status.PENDING))} pending",
            f"{len(self._scheduler.schedules)} schedules",
        ]
        if self._shared.config.problems:
            parts.append("part of the config is refused: see `warlockd status`")
        return ", ".join(parts + self._troubles())

    def answer(self, exchange: Exchange) -> object:
        return self._report(exchange.caller)

    def _report(self, caller: Caller) -> Generator[None, None, View]:
        schedules = yield from self._survey_schedules(caller)
        shared, config, slots = self._shared, self._shared.config, self._supervisor.slots
        problems = self._schedule_api.problems_for(caller)
        counts: Counter[Status] = Counter()
        for total in self._totals(caller.scope):
            counts[total.status] += total.tasks
        return {
            "version": __version__,
            "pid": os.getpid(),
            "started": self._started,
            "now": shared.now(),
            "stopping": self._supervisor.is_stopping,
            "socket": config.socket_path,
            "config": config.file,
            "environment": config.environment,
            "timezone": config.timezone,
            "problems": [str(problem) for problem in problems],
            "refused": [problem.view() for problem in problems],
            "troubles": self._troubles(),
            "slots": {
                "tasks": {"used": slots.tasks, "limit": config.limit},
                "schedules": {"used": slots.schedules, "limit": config.schedule_limit},
                "queues": {
                    name: {"used": slots.by_queue[name], "limit": cap} for name, cap in config.queues.items()
                },
            },
            "tasks": {status: counts[status] for status in Status},
            **self._survey_backlog(caller),
            **schedules,
            "runs": self._supervisor.metrics.runs(caller.scope),
            "start_delay": self._supervisor.metrics.start_delay(caller.scope),
            "loop_lag": histogram_view([shared.loop.lag]),
        }

    def _survey_schedules(self, caller: Caller) -> Generator[None, None, View]:
        schedules = list(self._scheduler.schedules.values())
        total = paused = 0
        failing: list[Schedule] = []
        coming: list[tuple[float, Schedule]] = []
        for first in range(0, len(schedules), _SCHEDULES_PER_STEP):
            if first:
                yield
            for schedule in self._schedule_api.visible(
                caller, schedules[first : first + _SCHEDULES_PER_STEP]
            ):
                state = schedule.state
                total += 1
                if state.recent and state.recent[-1].status.is_failure:
                    failing.append(schedule)
                if state.paused:
                    paused += 1
                elif start := schedule.next_start:
                    coming.append((start, schedule))
            coming = heapq.nsmallest(_MAX_UPCOMING, coming, key=itemgetter(0))
        return {
            "schedules": {"total": total, "paused": paused, "failing": len(failing)},
            "failing": [schedule_view(schedule) for schedule in failing[:_MAX_FAILING]],
            "upcoming": [schedule_view(schedule) for _, schedule in coming],
        }

    def _survey_backlog(self, caller: Caller) -> View:
        """What is due and waiting for a slot, and the first task of a lane that has nothing due."""
        store, now = self._shared.store, self._shared.now()
        heads = ((time, lane) for lane, time in self._backlog.heads.items() if caller.may_see(lane.owner))
        earliest = heapq.nsmallest(_MAX_LANES + 1, heads)
        count, oldest = 0, now
        coming: list[tuple[float, Task]] = []
        for _, lane in earliest[:_MAX_LANES]:
            first = store.first_in(lane)
            if first and first.start_at is not None and first.start_at > now:
                coming.append((first.start_at, first))
            elif first and first.start_at is not None:
                count += store.count_due(lane, now, MAX_COUNTED - count)
                oldest = min(oldest, max(first.start_at, first.changed))
        executions = self._scheduler.executions.values()
        waiting = [each for each in executions if each.is_lined_up and caller.may_see(each.task.owner)]
        oldest = min([oldest, *(each.ready_at for each in waiting)])
        at, task = min(coming, key=itemgetter(0), default=(None, None))
        return {
            "backlog": {
                "tasks": count,
                "more": count >= MAX_COUNTED or any(time <= now for time, _ in earliest[_MAX_LANES:]),
                "schedules": len(waiting),
                "seconds": now - oldest,
            },
            "next_task": task and {"id": task.id, "name": task.qualified_tag or task.action, "next": at},
        }

    def _totals(self, owner: int | None, *statuses: Status) -> list[Total]:
        return Catalogue(self._shared.store.database).totals(Selection(owner=owner, status=statuses))

    def _troubles(self) -> list[str]:
        return [trouble for trouble in (self._queue.trouble, self._scheduler.tracker.trouble) if trouble]
