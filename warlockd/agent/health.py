"""How the daemon is doing, as one caller may know it. Nothing here walks the tasks."""

import heapq
import itertools
import os
from collections import Counter

from warlockd import __version__
from warlockd.agent.access import Caller
from warlockd.agent.backlog import Backlog
from warlockd.agent.queue import Queue
from warlockd.agent.schedule_desk import ScheduleDesk
from warlockd.agent.scheduler import Scheduler
from warlockd.agent.shared import Shared
from warlockd.agent.views import View, schedule_view
from warlockd.config.resolved import Problem
from warlockd.errors import PermissionDenied
from warlockd.model import Status
from warlockd.store.catalogue import Catalogue
from warlockd.store.records import Selection, Total

MOST_COUNTED = 1000
"""A backlog is counted up to this many. Beyond that, the age of its oldest task says more."""

_MOST_LISTED = 20


class Health:
    def __init__(
        self, shared: Shared, queue: Queue, backlog: Backlog, scheduler: Scheduler, desk: ScheduleDesk
    ) -> None:
        self._shared = shared
        self._queue = queue
        self._backlog = backlog
        self._scheduler = scheduler
        self._supervisor = scheduler.supervisor
        self._desk = desk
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

    def report(self, caller: Caller) -> View:
        shared, config, slots = self._shared, self._shared.config, self._supervisor.slots
        schedules = list(self._desk.visible(caller, self._scheduler.schedules.values()))
        failing = [
            each for each in schedules if each.state.recent and each.state.recent[-1].status.is_failure
        ]
        coming = [(start, each) for each in schedules if (start := each.next_start) and not each.state.paused]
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
            "problems": [str(problem) for problem in config.problems if self._concerns(caller, problem)],
            "troubles": self._troubles(),
            "slots": {
                "tasks": {"used": slots.tasks, "limit": config.limit},
                "schedules": {"used": slots.schedules, "limit": config.schedule_limit},
                "queues": {
                    name: {"used": slots.by_queue[name], "limit": cap} for name, cap in config.queues.items()
                },
            },
            "tasks": {status: counts[status] for status in Status},
            "backlog": self._backlog_of(caller),
            "schedules": {
                "total": len(schedules),
                "paused": sum(each.state.paused for each in schedules),
                "failing": len(failing),
            },
            "failing": [schedule_view(each) for each in failing[:_MOST_LISTED]],
            "upcoming": [
                schedule_view(each) for _, each in heapq.nsmallest(10, coming, key=lambda pair: pair[0])
            ],
            **self._supervisor.tally.summary(caller.scope),
        }

    def _totals(self, owner: int | None, *statuses: Status) -> list[Total]:
        return Catalogue(self._shared.store.database).totals(Selection(owner=owner, status=statuses))

    def _troubles(self) -> list[str]:
        return [trouble for trouble in (self._queue.trouble, self._scheduler.tracker.trouble) if trouble]

    def _concerns(self, caller: Caller, problem: Problem) -> bool:
        access, app = self._shared.access, self._shared.config.apps.get(problem.app)
        try:
            return caller.uid in (0, access.own_uid) or (
                app is not None and access.uid_of(app.user) == caller.uid
            )
        except PermissionDenied:
            return False

    def _backlog_of(self, caller: Caller) -> View:
        """What is due and waiting for a slot."""
        store, now = self._shared.store, self._shared.now()
        lanes = (
            lane for lane, time in self._backlog.heads.items() if time <= now and caller.may_see(lane.owner)
        )
        count, oldest = 0, now
        for lane in itertools.islice(lanes, MOST_COUNTED):
            if (first := store.first_in(lane)) and first.start_at is not None and first.start_at <= now:
                count += store.count_due(lane, now, MOST_COUNTED - count)
                oldest = min(oldest, max(first.start_at, first.changed))
        executions = self._scheduler.executions.values()
        waiting = [each for each in executions if each.is_lined_up and caller.may_see(each.task.owner)]
        oldest = min([oldest, *(each.ready_at for each in waiting)])
        return {
            "tasks": count,
            "more": count >= MOST_COUNTED,
            "schedules": len(waiting),
            "seconds": now - oldest,
        }
