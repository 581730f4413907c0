"""The public methods of both clients, written once, as coroutines."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from operator import itemgetter
from typing import Any

from warlockd.client import actions
from warlockd.client.actions import ActionLike
from warlockd.client.fields import Duration, task_filter, to_seconds, to_timestamp
from warlockd.client.operations import Call, RawCall, Wait, read_pages
from warlockd.client.results import Json, Run, Task, read_run, read_task
from warlockd.client.submissions import Draft, Place, draft_batch, draft_one, options
from warlockd.client.transport import Transport
from warlockd.protocol import new_ids


class BaseClient:
    """The state of either client, and the private steps that its methods share."""

    _transport_class: type[Transport]
    _inherit_env = True

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        app: str | None = None,
        env: Mapping[str, str] | None = None,
        inherit_env: bool = True,
        connect_timeout: Duration = 2,
    ) -> None:
        """Tasks run in the configured `app`, or else in the caller's own context, with `env` added.

        The caller's own context includes its environment, unless `inherit_env` is false.
        """
        # A stored closure may hold a pickled client, so these three attributes must keep their names.
        self._link = self._transport_class(socket, to_seconds("connect_timeout", connect_timeout))
        self._app = app
        self._env = dict(env) if env else None
        if not inherit_env:  # An interval whose closure holds a client is known by the bytes of its pickle.
            self._inherit_env = False

    @property
    def _transport(self) -> Transport:
        return self._link

    @property
    def _place(self) -> Place:
        return self._app, self._env, self._inherit_env

    def _draft(
        self,
        action: ActionLike,
        params: Sequence[Any] = (),
        *,
        name: str | None = None,
        preload: Sequence[str] = (),
        source_of: object = None,
        env: Mapping[str, str] | None = None,
        at: datetime | None = None,
        tag: str | None = None,
        overwrite: bool = False,
        **options_of_exec: Any,
    ) -> Draft:
        """Builds a submission for `_send`, without talking to the daemon. This is for integrations.

        `name` labels the task in listings, and its fork server imports the modules in `preload`. If the
        action only calls another function, that is `source_of`: its file decides whose task this is.
        `env` goes on top of the client's.
        """
        fields = options(**options_of_exec)
        if name is not None:
            fields["name"] = name
        if preload:
            fields["preload"] = list(preload)
        if at is not None:
            fields["at"] = to_timestamp("at", at)
        source = None if source_of is None else actions.source_of(source_of)
        place = (self._app, {**(self._env or {}), **env}, self._inherit_env) if env else self._place
        return draft_one(place, fields, action, params, tag, overwrite, source)


class ClientMethods(BaseClient):
    """`AsyncClient` inherits these coroutines, and `Client` wraps each in a blocking method.

    `self` may therefore be a `Client`, so a method may use only what `BaseClient` has.
    """

    async def exec(
        self,
        action: ActionLike,
        params: Sequence[Any] = (),
        tag: str | None = None,
        overwrite: bool = False,
        timeout: Duration | None = None,
        *,
        kwargs: Mapping[str, Any] | None = None,
        retries: int | None = None,
        rerun_interrupted: bool = False,
        priority: int = 0,
        queue: str | None = None,
        rlimits: Mapping[str, int | str] | None = None,
        grace: Duration | None = None,
        retry_timeouts: bool = False,
    ) -> str:
        """Runs the action now, in the background. Returns the task's id once it is on disk."""
        fields = options(
            timeout, kwargs, retries, rerun_interrupted, priority, queue, rlimits, grace, retry_timeouts
        )
        return (await draft_one(self._place, fields, action, params, tag, overwrite).submit(self._link))[0]

    async def exec_delay(
        self,
        delay: Duration,
        action: ActionLike,
        params: Sequence[Any] = (),
        tag: str | None = None,
        overwrite: bool = False,
        timeout: Duration | None = None,
        *,
        kwargs: Mapping[str, Any] | None = None,
        retries: int | None = None,
        rerun_interrupted: bool = False,
        priority: int = 0,
        queue: str | None = None,
        rlimits: Mapping[str, int | str] | None = None,
        grace: Duration | None = None,
        retry_timeouts: bool = False,
    ) -> str:
        """Runs the action once, after `delay`."""
        fields = options(
            timeout, kwargs, retries, rerun_interrupted, priority, queue, rlimits, grace, retry_timeouts
        )
        fields["delay"] = to_seconds("delay", delay)
        return (await draft_one(self._place, fields, action, params, tag, overwrite).submit(self._link))[0]

    async def schedule(
        self,
        when: datetime,
        action: ActionLike,
        params: Sequence[Any] = (),
        tag: str | None = None,
        overwrite: bool = False,
        timeout: Duration | None = None,
        *,
        kwargs: Mapping[str, Any] | None = None,
        retries: int | None = None,
        rerun_interrupted: bool = False,
        priority: int = 0,
        queue: str | None = None,
        rlimits: Mapping[str, int | str] | None = None,
        grace: Duration | None = None,
        retry_timeouts: bool = False,
    ) -> str:
        """Runs the action once, at an aware datetime. A time in the past runs now."""
        fields = options(
            timeout, kwargs, retries, rerun_interrupted, priority, queue, rlimits, grace, retry_timeouts
        )
        fields["at"] = to_timestamp("when", when)
        return (await draft_one(self._place, fields, action, params, tag, overwrite).submit(self._link))[0]

    async def interval(
        self,
        seconds: Duration,
        action: ActionLike,
        params: Sequence[Any] = (),
        tag: str | None = None,
        overwrite: bool = False,
        timeout: Duration | None = None,
        *,
        kwargs: Mapping[str, Any] | None = None,
        retries: int | None = None,
        rerun_interrupted: bool = False,
        priority: int = 0,
        queue: str | None = None,
        rlimits: Mapping[str, int | str] | None = None,
        grace: Duration | None = None,
        retry_timeouts: bool = False,
    ) -> str:
        """Runs the action once a period until cancelled. If an identical one is live, returns its id."""
        fields = options(
            timeout, kwargs, retries, rerun_interrupted, priority, queue, rlimits, grace, retry_timeouts
        )
        fields["every"] = to_seconds("period", seconds)
        return (await draft_one(self._place, fields, action, params, tag, overwrite).submit(self._link))[0]

    async def exec_many(
        self,
        action: ActionLike,
        list_of_params: Iterable[Sequence[Any]],
        *,
        delay: Duration | None = None,
        timeout: Duration | None = None,
        kwargs: Mapping[str, Any] | None = None,
        retries: int | None = None,
        rerun_interrupted: bool = False,
        priority: int = 0,
        queue: str | None = None,
        rlimits: Mapping[str, int | str] | None = None,
        grace: Duration | None = None,
        retry_timeouts: bool = False,
    ) -> list[str]:
        """Submits one task for each list of params: all of them, or none."""
        fields = options(
            timeout, kwargs, retries, rerun_interrupted, priority, queue, rlimits, grace, retry_timeouts
        )
        if delay is not None:
            fields["delay"] = to_seconds("delay", delay)
        return await draft_batch(self._place, fields, action, list_of_params).submit(self._link)

    async def _send(self, draft: Draft) -> str:
        """Submits what `_draft` built, and returns the task's id."""
        return (await draft.submit(self._link))[0]

    async def get(self, task_id: str) -> Task:
        """Returns the task as it stands. Every method accepts a unique prefix of an id."""
        return await Call("get", {"id": task_id}, read_task).run(self._transport)

    async def wait(self, task_id: str, timeout: Duration | None = None) -> Task:
        """Returns the task once it is over. Raises TimeoutError if `timeout` passes first."""
        seconds = None if timeout is None else to_seconds("timeout", timeout)
        return await Wait(task_id, seconds, read_task).run(self._transport)

    async def cancel_task(self, task_id: str) -> bool:
        """Returns False if the task is unknown or over. A run gets SIGTERM, and SIGKILL 5 s later."""
        return bool(await Call("cancel", {"id": task_id}, itemgetter("cancelled")).run(self._transport))

    async def cancel_tasks(
        self,
        *,
        status: str | Iterable[str] | None = None,
        tag: str | None = None,
        app: str | None = None,
        queue: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[str]:
        """Cancels every unfinished task that matches the filters of `tasks`, and returns their ids."""
        if app is None and isinstance(tag, str) and "/" not in tag:  # Each app has tags of its own.
            app = self._app or os.environ.get("WARLOCKD_APP") or None
        where = task_filter(status, tag, app, queue, since, until)
        return await read_pages(self._transport, "cancel_where", {"where": where}, str)

    async def retry(self, task_id: str) -> str:
        """Runs a finished task again, and returns its id. Only an execution of a schedule gets a new id."""
        call: Call[str] = Call("retry", {"id": task_id}, itemgetter("id"), repeatable=False)
        return await call.run(self._transport)

    async def tasks(
        self,
        *,
        limit: int | None = 50,
        status: str | Iterable[str] | None = None,
        tag: str | None = None,
        app: str | None = None,
        queue: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[Task]:
        """Lists tasks, the most recently changed first. `since` and `until` bound the time of that change.

        For a task's result, output and whole error, use `get`.
        """
        where = task_filter(status, tag, app, queue, since, until)
        return await read_pages(self._transport, "tasks", {"where": where}, read_task, limit)

    async def runs(self, task_id: str, *, limit: int | None = None) -> list[Run]:
        """Lists a task's finished runs, newest first: each attempt, and an interval's last 100 executions."""
        return await read_pages(self._transport, "runs", {"id": task_id}, read_run, limit)

    async def schedules(self) -> list[Json]:
        """Lists the configured schedules, each with its next start and recent results."""
        return await read_pages(self._transport, "schedules", {}, dict)

    async def why(self, tag: str) -> Json:
        """Returns one schedule, with its history record and the latest decision about it."""
        return await Call("schedule", {"name": tag}, dict).run(self._transport)

    async def run_now(self, tag: str) -> str:
        """Starts an execution of a schedule, paused or not, and returns its id."""
        [task_id] = new_ids(1)
        call: Call[str] = Call("run_now", {"name": tag, "new_id": task_id}, itemgetter("id"), task_id=task_id)
        return await call.run(self._transport)

    async def pause(self, tag: str) -> bool:
        """Skips a schedule's occurrences until it is resumed. Returns False if it was paused already."""
        return bool(await Call("pause", {"name": tag}, itemgetter("changed")).run(self._transport))

    async def resume(self, tag: str) -> bool:
        """Lets a paused schedule run again. Returns False if it was not paused."""
        return bool(await Call("resume", {"name": tag}, itemgetter("changed")).run(self._transport))

    async def status(self) -> Json:
        """Returns the daemon's health, slots, backlog and counts."""
        return await Call("status", {}, dict).run(self._transport)

    async def request(self, /, op: str, **fields: Any) -> Json:
        """Makes any request of the protocol that has one answer, such as "reload". It is never resent."""
        return await RawCall(op, fields).run(self._transport)

    async def daemon_pid(self) -> int:
        """Returns the daemon's pid as this process sees it: 0 if the daemon is in another container."""
        # Ask the kernel, since the daemon may be hung, or in another pid namespace.
        connection = await self._transport.connect(is_private=True)
        connection.close()
        return connection.daemon_pid
