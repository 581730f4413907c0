"""Answers to requests about tasks. A caller finds only their own; root finds all."""

from msgspec.structs import replace

from warlockd.daemon.access import Caller
from warlockd.daemon.api import requests, submissions
from warlockd.daemon.api.connection import Exchange
from warlockd.daemon.api.schedules import ScheduleApi
from warlockd.daemon.api.server import LATER, Handlers
from warlockd.daemon.api.streams import CHANGED, ChangeNotifier, Follower, Subscriber, Waiter
from warlockd.daemon.api.views import View, run_view, task_view
from warlockd.daemon.queue import Queue
from warlockd.daemon.scheduler import Scheduler
from warlockd.daemon.shared import Shared
from warlockd.errors import InvalidTask, UnknownTask, WarlockdError
from warlockd.model import Status, format_duration
from warlockd.store.records import Kind, Payload, Selection, Task
from warlockd.store.sqlite.catalogue import Catalogue

_SHORTEST_PREFIX = 4
_CANCELLED_PER_REQUEST = 100
_UNFINISHED = (Status.PENDING, Status.RUNNING)


class TaskApi:
    def __init__(self, shared: Shared, queue: Queue, scheduler: Scheduler, schedules: ScheduleApi) -> None:
        self._shared = shared
        self._store = shared.store
        self._catalogue = Catalogue(shared.store.database)
        self._queue = queue
        self._scheduler = scheduler
        self._schedules = schedules
        self._running = scheduler.supervisor.running
        self.handlers: Handlers = {
            requests.Submit: self._submit,
            requests.Get: self._get,
            requests.Wait: self._wait,
            requests.Follow: self._follow,
            requests.Runs: self._runs,
            requests.Cancel: self._cancel,
            requests.CancelWhere: self._cancel_where,
            requests.Retry: self._retry,
            requests.Tasks: self._tasks,
            requests.Subscribe: self._subscribe,
        }

    def _submit(self, exchange: Exchange, request: requests.Submit) -> object:
        try:
            if not (new := submissions.draft(self._shared, exchange.caller, request)):
                return {"ids": []}
            ids = self._queue.submit(new, request.overwrite)
        except WarlockdError:
            # An id can be stored only once, so a resend ends up here, and costs the others no look-up.
            stored = self._store.get(request.ids[0]) if request.ids else None
            if not stored or not exchange.caller.may_see(stored.owner):
                raise
            return {"ids": request.ids}
        self._shared.events.touch(new.task.owner)
        return {"ids": ids}

    def _get(self, exchange: Exchange, request: requests.Get) -> object:
        task = self._find(exchange.caller, request.id)
        live = self._running.get(task.id) or self._scheduler.executions.get(task.id)
        work = live.work if live else self._store.work(task) or Payload({})
        return {**self._view(task), "params": work.params, "kwargs": work.kwargs}

    def _wait(self, exchange: Exchange, request: requests.Wait) -> object:
        task = self._find(exchange.caller, request.id)
        if task.status.is_over:
            return self._view(task)
        Waiter(self._shared, exchange, task, request.timeout)
        return LATER

    def _follow(self, exchange: Exchange, request: requests.Follow) -> object:
        task = self._find(exchange.caller, request.id)
        view = self._view(task)
        if not task.status.is_over:
            Follower(self._shared, exchange, task)
        exchange.item({"output": view["output"]})
        return view if task.status.is_over else LATER

    def _runs(self, exchange: Exchange, request: requests.Runs) -> object:
        """One at a time, since each may hold a large result."""
        found = self._store.runs(self._find(exchange.caller, request.id), 1, request.after)
        return {"items": [run_view(run) for run in found], "next": found[0].number if found else None}

    def _cancel(self, exchange: Exchange, request: requests.Cancel) -> object:
        task = self._look_up(exchange.caller, request.id)
        is_live = task is not None and not task.status.is_over
        if task and is_live:
            self._cancel_all([task])
        return {"cancelled": is_live}

    def _cancel_where(self, exchange: Exchange, request: requests.CancelWhere) -> object:
        statuses = tuple(status for status in request.where.status or _UNFINISHED if not status.is_over)
        where = replace(self._narrow(exchange.caller, request.where), status=statuses)
        tasks, cursor = (
            self._catalogue.page(where, _CANCELLED_PER_REQUEST, request.after) if statuses else ([], None)
        )
        self._cancel_all(tasks)
        return {"items": [task.id for task in tasks], "next": cursor}

    def _retry(self, exchange: Exchange, request: requests.Retry) -> object:
        task = self._find(exchange.caller, request.id)
        if not task.status.is_over:
            raise InvalidTask(f"the task {task.id} is still {task.status}: wait for it, or cancel it first")
        if task.kind.is_scheduled:
            return self._schedules.run_again(exchange.caller, task)
        if (
            task.kind is Kind.INTERVAL
            and task.series
            and (twin := self._store.live_interval(task.series, task.owner))
        ):
            return {"id": twin.id}
        self._queue.retry(task)
        self._shared.events.touch(task.owner)
        return {"id": task.id}

    def _tasks(self, exchange: Exchange, request: requests.Tasks) -> object:
        where = self._narrow(exchange.caller, request.where)
        tasks, cursor = self._catalogue.page(where, request.limit, request.after)
        return {"items": [self._view(task, brief=True) for task in tasks], "next": cursor}

    def _subscribe(self, exchange: Exchange, request: requests.Subscribe) -> object:
        self._shared.events.check_room(exchange.caller.uid)
        if request.pattern == CHANGED:
            ChangeNotifier(self._shared, exchange)
        else:
            Subscriber(self._shared, exchange, request.pattern)
        return LATER

    def _cancel_all(self, tasks: list[Task]) -> None:
        stored = []
        for task in tasks:
            execution = self._scheduler.executions.get(task.id)
            if execution and task.id not in self._running:
                execution.schedule.cancel(execution)
            else:
                stored.append(task)
        self._queue.cancel(stored)

    def _narrow(self, caller: Caller, where: Selection) -> Selection:
        if where.tag is not None and where.app is None:
            app, _, tag = where.tag.partition("/")
            if tag and app in self._shared.config.apps:
                as_written = replace(where, owner=caller.scope)
                if not self._catalogue.page(as_written, 1, None)[0]:
                    where = replace(where, app=app, tag=tag)
        return where if caller.scope is None else replace(where, owner=caller.scope)

    def _view(self, task: Task, *, brief: bool = False) -> View:
        if running := self._running.get(task.id):
            return task_view(self._shared, task, None, None if brief else running.output.text)
        runs = self._store.runs(task, 1, brief=brief) if task.runs else []
        return task_view(self._shared, task, runs[0] if runs else None)

    def _find(self, caller: Caller, id_or_prefix: str) -> Task:
        if task := self._look_up(caller, id_or_prefix):
            return task
        keep = format_duration(self._shared.config.keep)
        raise UnknownTask(
            f"you have no task {id_or_prefix[:50]!r}. A finished one is kept for {keep} (task.keep)"
        )

    def _look_up(self, caller: Caller, id_or_prefix: str) -> Task | None:
        wanted = id_or_prefix.strip().lower()
        live = self._running.get(wanted) or self._scheduler.executions.get(wanted)
        task = live.task if live else self._store.get(wanted)
        if task:
            return task if caller.may_see(task.owner) else None
        if len(wanted) < _SHORTEST_PREFIX:
            return None
        matches = self._store.starting_with(wanted, caller.scope)
        if len(matches) > 1:
            raise InvalidTask(
                f"{wanted} could mean {' or '.join(task.id for task in matches)}: give more digits"
            )
        return self._look_up(caller, matches[0].id) if matches else None
