"""Answers to requests about schedules."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import cast

from warlockd import replies
from warlockd.config.resolved import Config, Problem
from warlockd.daemon.access import Access, Caller
from warlockd.daemon.api import requests
from warlockd.daemon.api.connection import Exchange
from warlockd.daemon.api.server import Handlers
from warlockd.daemon.api.views import decision_view, mark_view, schedule_view
from warlockd.daemon.events import Events
from warlockd.engine.engine import Engine
from warlockd.engine.schedules import Schedule
from warlockd.errors import InvalidTask, PermissionDenied, Unavailable
from warlockd.host.clock import Clock
from warlockd.model import Level
from warlockd.protocol import new_ids
from warlockd.schedule.names import pick_schedule
from warlockd.store.records import Task

_PAGE = 50


class ScheduleApi:
    """A caller finds only the schedules that run as them. Root finds all."""

    def __init__(
        self, engine: Engine, events: Events, access: Access, config: Callable[[], Config], clock: Clock
    ) -> None:
        self._queue = engine.queue
        self._intake = engine.intake
        self._scheduler = engine.scheduler
        self._occurrences = engine.scheduler.occurrences
        self._events = events
        self._access = access
        self._config = config
        self._now = clock.wall
        self.handlers: Handlers = {
            requests.Schedules: self._list,
            requests.Schedule: self._explain,
            requests.RunNow: self._run_now,
            requests.Pause: self._pause,
            requests.Resume: self._pause,
        }

    def view(self, schedule: Schedule) -> replies.Schedule:
        missed = schedule.state.missed
        return {
            **schedule_view(schedule, self._occurrences.executions(schedule)),
            "missed": cast(replies.Missed, missed._asdict()) if missed else None,
            "missed_total": schedule.state.missed_total,
        }

    def visible(self, caller: Caller, schedules: Iterable[Schedule]) -> Iterator[Schedule]:
        return (schedule for schedule in schedules if self._may_see(caller, schedule))

    def problems_for(self, caller: Caller) -> list[Problem]:
        """What is wrong in the config, as far as the caller may know it."""
        config = self._config()
        if self._access.is_admin(caller.owner):
            return list(config.problems)
        own = set()
        for app in config.apps.values() if config.problems else ():
            with contextlib.suppress(PermissionDenied):
                if self._access.owner_of(app.user) == caller.owner:
                    own.add(app.name)
        return [problem for problem in config.problems if problem.app in own]

    def run_again(self, caller: Caller, execution: Task) -> replies.TaskId:
        schedule = self._scheduler.of_series(execution.series)
        if not schedule or not self._may_see(caller, schedule):
            raise InvalidTask(f"the schedule that {execution.id} belongs to is no longer configured")
        return self._start(schedule, None)

    def _list(self, exchange: Exchange, request: requests.Schedules) -> replies.Page[replies.Schedule]:
        schedules, end = self._scheduler.schedules.values(), request.after + _PAGE
        page = self.visible(exchange.caller, itertools.islice(schedules, request.after, end))
        return {"items": list(map(self.view, page)), "next": end if end < len(schedules) else None}

    def _explain(self, exchange: Exchange, request: requests.Schedule) -> replies.ScheduleDetail:
        schedule = self._find(exchange.caller, request.name)
        history, entry, state = self._scheduler.tracker.history, schedule.entry, schedule.state
        return {
            **self.view(schedule),
            "decision": decision_view(state.decision) if state.decision else None,
            "catchup": bool(history and schedule.is_tracked and entry.catchup.wanted),
            "record": history.get(entry.key) if history and schedule.is_tracked else None,
            "previous": entry.when.previous(self._now() - entry.offset),
            "mark": mark_view(state.mark) if state.mark else None,
            "known_since": schedule.known_since,
            "reloaded": schedule.known_since != self._scheduler.started_at,
            "done_for_boot": self._occurrences.is_done_for_boot(schedule),
            "problems": [
                str(problem)
                for problem in self.problems_for(exchange.caller)
                if problem.app == entry.app and problem.key in (None, entry.key)
            ],
            "stopping": self._queue.is_stopping,
            "now": self._now(),
        }

    def _run_now(self, exchange: Exchange, request: requests.RunNow) -> replies.TaskId:
        return self._start(self._find(exchange.caller, request.name), request.new_id)

    def _start(self, schedule: Schedule, task_id: str | None) -> replies.TaskId:
        task_id = task_id or new_ids(1)[0]
        if stored := self._intake.stored_before(task_id):
            if stored.series != schedule.key:
                raise InvalidTask("that id is in use: choose ids at random")
        elif self._queue.is_stopping:
            raise Unavailable("the daemon is stopping, and starts nothing more")
        else:
            self._occurrences.run_now(schedule, task_id)
            self._events.touch(self._occurrences.owner_of(schedule))
        return {"id": task_id}

    def _pause(self, exchange: Exchange, request: requests.Pause | requests.Resume) -> replies.Changed:
        schedule = self._find(exchange.caller, request.name)
        paused = isinstance(request, requests.Pause)
        if changed := self._occurrences.set_paused(schedule, paused):
            self._events.touch()
            by = self._access.name_of(exchange.caller.owner)
            self._occurrences.say(schedule, Level.NOTICE, f"{'paused' if paused else 'resumed'} by {by}")
        return {"changed": changed}

    def _find(self, caller: Caller, name: str) -> Schedule:
        near = (each for tag in (name, name.partition("/")[2]) for each in self._scheduler.with_tag(tag))
        candidates = list(self.visible(caller, dict.fromkeys(near)))
        return candidates[pick_schedule([each.entry for each in candidates], name)]

    def _may_see(self, caller: Caller, schedule: Schedule) -> bool:
        return caller.scope is None or caller.scope == self._occurrences.owner_of(schedule)
