"""Answers to requests about tasks that have been submitted."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from warlockd import replies
from warlockd.config.resolved import Config
from warlockd.daemon.access import Access, Caller
from warlockd.daemon.api import requests
from warlockd.daemon.api.connection import Exchange
from warlockd.daemon.api.schedules import ScheduleApi
from warlockd.daemon.api.server import LATER, Handlers
from warlockd.daemon.api.streams import CHANGED, ChangeNotifier, Follower, Subscriber, Waiter
from warlockd.daemon.api.views import detail_view, run_view, task_view
from warlockd.daemon.events import Events
from warlockd.daemon.supervisor import Supervisor
from warlockd.engine import lifecycle, reasons, retention
from warlockd.engine.engine import Engine
from warlockd.errors import InvalidTask, UnknownTask
from warlockd.host.loop import Loop
from warlockd.model import Status, format_duration, format_size
from warlockd.store.interface import TaskStore
from warlockd.store.records import Payload, Run, Selection, Task

_SHORTEST_PREFIX = 4
_CANCELLED_PER_REQUEST = 200
_UNFINISHED = (Status.PENDING, Status.RUNNING)


class TaskApi:
    """A caller finds only their own tasks. Root finds all."""

    def __init__(
        self,
        engine: Engine,
        store: TaskStore,
        supervisor: Supervisor,
        schedule_api: ScheduleApi,
        events: Events,
        access: Access,
        config: Callable[[], Config],
        loop: Loop,
    ) -> None:
        self._queue = engine.queue
        self._intake = engine.intake
        self._store = store
        self._supervisor = supervisor
        self._schedule_api = schedule_api
        self._events = events
        self._access = access
        self._config = config
        self._loop = loop
        self.handlers: Handlers = {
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

    def _get(self, exchange: Exchange, request: requests.Get) -> replies.TaskDetail:
        task = self._find(exchange.caller, request.id)
        running = self._queue.running.get(task.id)
        payload = running.payload if running else self._store.payload(task) or Payload({})
        return detail_view(self._view(task), payload)

    def _wait(self, exchange: Exchange, request: requests.Wait) -> object:
        task = self._find(exchange.caller, request.id)
        if task.status.is_over:
            return self._view(task)
        run = self._waiting_run(exchange.caller, request) if request.run else None
        if run and task.period and lifecycle.has_future(task) and request.timeout is None:
            raise InvalidTask(
                f"the task {task.id} is an interval, so the wait would never end: "
                "cancel it first, or give a timeout"
            )
        self._watch(Waiter, exchange, task, run, request.timeout)
        return LATER

    def _follow(self, exchange: Exchange, request: requests.Follow) -> object:
        task = self._find(exchange.caller, request.id)
        view = self._view(task)
        if not task.status.is_over:
            self._watch(Follower, exchange, task, self._waiting_run(exchange.caller, request), None)
        exchange.item({"output": view["output"]})
        return view if task.status.is_over else LATER

    def _waiting_run(self, caller: Caller, request: requests.Awaiting) -> Task | None:
        """A process can outlive its run, or ask another daemon than its own. Then it has nothing to lend."""
        running = self._queue.running.get(request.run or "")
        # A daemon that is not root runs every task as its own user.
        if running and (caller.may_see(running.task.owner) or self._access.is_admin(caller.owner)):
            return running.task
        return None

    def _watch(
        self, kind: type[Waiter], exchange: Exchange, task: Task, run: Task | None, timeout: float | None
    ) -> None:
        if not run:
            kind(self._loop, self._events, exchange, task.id, self._view, timeout)
            return
        lending = self._queue.lending
        end_wait = partial(lending.end_wait, lending.begin_wait(run, task, is_timed=timeout is not None))
        try:
            kind(self._loop, self._events, exchange, task.id, self._view, timeout, end_wait)
        except InvalidTask:  # The connection has too many open requests.
            end_wait()
            raise

    def _runs(self, exchange: Exchange, request: requests.Runs) -> replies.Page[replies.Run]:
        """One at a time, since each may hold a large result."""
        found = self._store.runs(self._find(exchange.caller, request.id), 1, request.after)
        return {"items": [run_view(run) for run in found], "next": found[0].number if found else None}

    def _cancel(self, exchange: Exchange, request: requests.Cancel) -> replies.Cancelled:
        task = self._look_up(exchange.caller, request.id)
        self._queue.cancel([task] if task else [])
        return {"cancelled": task is not None and not task.status.is_over}

    def _cancel_where(self, exchange: Exchange, request: requests.CancelWhere) -> replies.Page[str]:
        statuses = tuple(status for status in request.where.status or _UNFINISHED if not status.is_over)
        if not statuses:
            return {"items": [], "next": None}
        where = replace(self._narrow(exchange.caller, request.where), status=statuses)
        tasks, cursor = self._store.page(where, _CANCELLED_PER_REQUEST, request.after)
        self._queue.cancel(tasks)
        return {"items": [task.id for task in tasks], "next": cursor}

    def _retry(self, exchange: Exchange, request: requests.Retry) -> replies.TaskId:
        task = self._find(exchange.caller, request.id)
        if not task.status.is_over:
            raise InvalidTask(f"the task {task.id} is still {task.status}: wait for it, or cancel it first")
        if task.kind.is_scheduled:
            return self._schedule_api.run_again(exchange.caller, task)
        task_id = self._intake.retry(task)
        self._events.touch(task.owner)
        return {"id": task_id}

    def _tasks(self, exchange: Exchange, request: requests.Tasks) -> replies.Page[replies.Task]:
        where = self._narrow(exchange.caller, request.where)
        tasks, cursor = self._store.page(where, request.limit, request.after)
        return {"items": [self._view(task, brief=True) for task in tasks], "next": cursor}

    def _subscribe(self, exchange: Exchange, request: requests.Subscribe) -> object:
        self._events.check_room(exchange.caller.owner)
        if request.pattern == CHANGED:
            ChangeNotifier(self._loop, self._events, exchange)
        else:
            Subscriber(self._events, exchange, request.pattern)
        return LATER

    def _narrow(self, caller: Caller, where: Selection) -> Selection:
        """Keeps to what the caller may see. `APP/tag` means a schedule, unless a task has that very tag."""
        if where.tag is not None and where.app is None:
            app, _, tag = where.tag.partition("/")
            if tag and app in self._config().apps:
                as_written = replace(where, owner=caller.scope)
                if not any(self._store.page(as_written, 1, None)):
                    where = replace(where, app=app, tag=tag)
        if caller.scope is None and where.owner is not None:  # Root names a user by the uid.
            known = (total.owner for total in self._store.totals())
            return replace(where, owner=self._access.owner_with(where.owner, known))
        return where if caller.scope is None else replace(where, owner=caller.scope)

    def _view(self, task: Task, run: Run | None = None, *, brief: bool = False) -> replies.Task:
        """`run` is its last, where the caller has that at hand."""
        user = self._access.name_of(task.owner)
        if task.status is Status.RUNNING:
            return {
                **task_view(task, None, user),
                "output": "" if brief else self._supervisor.output_of(task.id),
            }
        if task.runs and not run:
            run = next(iter(self._store.runs(task, 1, brief=brief)), None)
        return task_view(task, run, user, task.waiting_for and reasons.waiting_for(task, self._config()))

    def _find(self, caller: Caller, id_or_prefix: str) -> Task:
        if task := self._look_up(caller, id_or_prefix):
            return task
        keep, size = format_duration(self._config().keep), format_size(retention.MAX_HISTORY_SIZE)
        raise UnknownTask(
            f"you have no task {id_or_prefix[:50]!r}. A finished one is kept for {keep} (task.keep), "
            f"or for less once results take {size} or the disk is nearly full"
        )

    def _look_up(self, caller: Caller, id_or_prefix: str) -> Task | None:
        wanted = id_or_prefix.strip().lower()
        if task := self._queue.get(wanted):
            return task if caller.may_see(task.owner) else None
        if len(wanted) < _SHORTEST_PREFIX:
            return None
        matches = self._store.starting_with(wanted, caller.scope)
        if len(matches) > 1:
            raise InvalidTask(
                f"{wanted} could mean {' or '.join(task.id for task in matches)}: give more digits"
            )
        return self._look_up(caller, matches[0].id) if matches else None
