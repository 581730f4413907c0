"""Answers to requests about schedules. A caller finds only those that run as them; root finds all."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator

from msgspec.structs import asdict, replace

from warlockd.config.resolved import Config, Problem
from warlockd.daemon.access import Caller
from warlockd.daemon.api import requests
from warlockd.daemon.api.connection import Exchange
from warlockd.daemon.api.server import Handlers
from warlockd.daemon.api.views import View, schedule_view
from warlockd.daemon.scheduler import Scheduler
from warlockd.daemon.schedules import Schedule
from warlockd.daemon.shared import Shared
from warlockd.errors import InvalidTask, PermissionDenied, Unavailable
from warlockd.host.loop import Timer
from warlockd.model import Level
from warlockd.protocol import new_ids
from warlockd.schedule.names import pick_schedule
from warlockd.store.records import Task

_PAGE = 50


class ScheduleApi:
    def __init__(self, shared: Shared, scheduler: Scheduler) -> None:
        self._shared = shared
        self._scheduler = scheduler
        self._indexed: Config | None = None
        self._by_tag: dict[str, list[Schedule]] = {}
        self._ready_since = math.inf
        Timer(shared.loop, self._note_ready).set(0)
        self.handlers: Handlers = {
            requests.Schedules: self._list,
            requests.Schedule: self._explain,
            requests.RunNow: self._run_now,
            requests.Pause: self._pause,
            requests.Resume: self._pause,
        }

    def visible(self, caller: Caller, schedules: Iterable[Schedule]) -> Iterator[Schedule]:
        return (schedule for schedule in schedules if _may_see(caller, schedule))

    def problems_for(self, caller: Caller) -> list[Problem]:
        """What is wrong in the config, as far as the caller may know it."""
        access, config = self._shared.access, self._shared.config
        if access.is_admin(caller.uid):
            return list(config.problems)
        own = set()
        for app in config.apps.values() if config.problems else ():
            with contextlib.suppress(PermissionDenied):
                if access.uid_of(app.user) == caller.uid:
                    own.add(app.name)
        return [problem for problem in config.problems if problem.app in own]

    def run_again(self, caller: Caller, execution: Task) -> View:
        schedule = self._scheduler.schedules.get(execution.series or "")
        if not schedule or not _may_see(caller, schedule):
            raise InvalidTask(f"the schedule that {execution.id} belongs to is no longer configured")
        return self._start(schedule, None)

    def _list(self, exchange: Exchange, request: requests.Schedules) -> object:
        schedules, end = self._scheduler.schedules.values(), request.after + _PAGE
        page = self.visible(exchange.caller, itertools.islice(schedules, request.after, end))
        return {
            "items": [schedule_view(each) for each in page],
            "next": end if end < len(schedules) else None,
        }

    def _explain(self, exchange: Exchange, request: requests.Schedule) -> object:
        schedule = self._find(exchange.caller, request.name)
        history, entry = self._scheduler.tracker.history, schedule.entry
        return {
            **schedule_view(schedule),
            "decision": schedule.note and schedule.note._asdict(),
            "catchup": bool(history and schedule.is_tracked and entry.catchup.wanted),
            "record": history.get(entry.key) if history and schedule.is_tracked else None,
            "previous": entry.when.previous(self._shared.now() - entry.offset),
            "mark": schedule.state.mark and asdict(schedule.state.mark),
            "known_since": schedule.known_since,
            "reloaded": schedule.known_since > self._ready_since,
            "problems": [
                str(problem)
                for problem in self.problems_for(exchange.caller)
                if problem.app == entry.app and problem.key in (None, entry.key)
            ],
            "stopping": self._scheduler.supervisor.is_stopping,
            "now": self._shared.now(),
        }

    def _run_now(self, exchange: Exchange, request: requests.RunNow) -> object:
        return self._start(self._find(exchange.caller, request.name), request.new_id)

    def _start(self, schedule: Schedule, task_id: str | None) -> View:
        task_id = task_id or new_ids(1)[0]
        if stored := self._shared.store.get(task_id):
            if stored.series != schedule.state.key:
                raise InvalidTask("that id is in use: choose ids at random")
        elif self._scheduler.supervisor.is_stopping:
            raise Unavailable("the daemon is stopping, and starts nothing more")
        else:
            schedule.run_now(task_id)
        return {"id": task_id}

    def _pause(self, exchange: Exchange, request: requests.Pause | requests.Resume) -> object:
        schedule = self._find(exchange.caller, request.name)
        paused = isinstance(request, requests.Pause)
        if changed := paused != schedule.state.paused:
            self._shared.store.commit(replace(schedule.state, paused=paused))
            schedule.set_paused(paused)
            self._shared.events.touch()
            by = self._shared.access.name_of(exchange.caller.uid)
            schedule.say(Level.NOTICE, f"{'paused' if paused else 'resumed'} by {by}")
        return {"changed": changed}

    def _find(self, caller: Caller, name: str) -> Schedule:
        if self._indexed is not self._shared.config:
            self._indexed, self._by_tag = self._shared.config, {}
            for schedule in self._scheduler.schedules.values():
                self._by_tag.setdefault(schedule.entry.tag or schedule.entry.name, []).append(schedule)
        near = (each for tag in (name, name.partition("/")[2]) for each in self._by_tag.get(tag, ()))
        candidates = list(self.visible(caller, near))
        return candidates[pick_schedule([each.entry for each in candidates], name)]

    def _note_ready(self) -> None:
        self._ready_since = self._shared.now()


def _may_see(caller: Caller, schedule: Schedule) -> bool:
    try:
        return caller.scope is None or caller.may_see(schedule.owner())
    except PermissionDenied:  # Its user has been deleted.
        return False
