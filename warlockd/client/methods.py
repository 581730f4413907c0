"""Every call that a client can make, as a description with no I/O in it. Both clients are built on this."""

import io
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from operator import itemgetter
from typing import Any, TypedDict, Unpack

from warlockd.client.actions import ActionLike, encode_action
from warlockd.client.operations import Call, DaemonPid, Feed, Operation, Pages, Transport, Wait
from warlockd.client.results import Event, Json, Run, Task, read_event, read_run, read_task
from warlockd.errors import InvalidTask
from warlockd.model import parse_duration
from warlockd.protocol import new_ids

Duration = float | timedelta

_MAX_REMEMBERED = 2**20


class Options(TypedDict, total=False):
    kwargs: Mapping[str, Any] | None
    retries: int | None
    rerun_interrupted: bool
    priority: int
    queue: str | None
    rlimits: Mapping[str, int | str] | None


class Filters(TypedDict, total=False):
    """`since` and `until` bound the time of a task's last change."""

    status: str | Iterable[str] | None
    tag: str | None
    app: str | None
    queue: str | None
    since: datetime | None
    until: datetime | None


class BaseClient:
    _transport_class: type[Transport]

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        app: str | None = None,
        env: Mapping[str, str] | None = None,
        connect_timeout: Duration = 2,
    ) -> None:
        """Tasks run in the configured `app`, or else in the caller's own context, with `env` added."""
        self._link = self._transport_class(socket, _seconds("connect_timeout", connect_timeout))
        self._app = app
        self._env = dict(env) if env else None


def exec(
    client: BaseClient,
    action: ActionLike,
    params: Sequence[Any] = (),
    tag: str | None = None,
    overwrite: bool = False,
    timeout: Duration | None = None,
    **options: Unpack[Options],
) -> Call[str]:
    """Runs the action now, in the background. Returns the task's id once it is on disk."""
    return _submit(client, {}, action, params, tag, overwrite, timeout, options)


def exec_delay(
    client: BaseClient,
    delay: Duration,
    action: ActionLike,
    params: Sequence[Any] = (),
    tag: str | None = None,
    overwrite: bool = False,
    timeout: Duration | None = None,
    **options: Unpack[Options],
) -> Call[str]:
    """Runs the action once, after `delay`."""
    return _submit(
        client, {"delay": _seconds("delay", delay)}, action, params, tag, overwrite, timeout, options
    )


def schedule(
    client: BaseClient,
    when: datetime,
    action: ActionLike,
    params: Sequence[Any] = (),
    tag: str | None = None,
    overwrite: bool = False,
    timeout: Duration | None = None,
    **options: Unpack[Options],
) -> Call[str]:
    """Runs the action once, at an aware datetime. A time in the past runs now."""
    return _submit(client, {"at": _timestamp("when", when)}, action, params, tag, overwrite, timeout, options)


def interval(
    client: BaseClient,
    seconds: Duration,
    action: ActionLike,
    params: Sequence[Any] = (),
    tag: str | None = None,
    overwrite: bool = False,
    timeout: Duration | None = None,
    **options: Unpack[Options],
) -> Call[str]:
    """Runs the action once a period until it is cancelled. An identical live interval's id is returned."""
    return _submit(
        client, {"every": _seconds("period", seconds)}, action, params, tag, overwrite, timeout, options
    )


def exec_many(
    client: BaseClient,
    action: ActionLike,
    list_of_params: Iterable[Sequence[Any]],
    *,
    delay: Duration | None = None,
    timeout: Duration | None = None,
    **options: Unpack[Options],
) -> Call[list[str]]:
    """Submits one task for each list of params: all of them, or none."""
    if not isinstance(list_of_params, Iterable):
        raise InvalidTask("list_of_params holds a list of arguments for each task: write [[1], [2]]")
    batch = [_check_params(params) for params in list_of_params]
    ids = new_ids(len(batch))
    fields = _submission(client, timeout, options) | {"action": encode_action(action)}
    fields |= {"batch": batch, "ids": ids, "delay": None if delay is None else _seconds("delay", delay)}
    return Call("submit", fields, itemgetter("ids"), task_id=ids[0] if ids else None)


def get(client: BaseClient, task_id: str) -> Call[Task]:
    """The task as it stands. An id may be shortened to a unique prefix, here as everywhere."""
    return Call("get", {"id": task_id}, read_task)


def wait(client: BaseClient, task_id: str, timeout: Duration | None = None) -> Wait[Task]:
    """The task once it is over. Raises TimeoutError if it is not by then."""
    if timeout is None and hasattr(sys, "warlockd_run"):
        raise InvalidTask(
            "inside a run, wait needs a timeout: parents that fill every slot would wait for ever"
        )
    seconds = None if timeout is None else _seconds("timeout", timeout)
    return Wait(task_id, seconds, read_task)


def cancel_task(client: BaseClient, task_id: str) -> Call[bool]:
    """True, or False where the task is unknown or over. A run gets SIGTERM, and SIGKILL 5 s later."""
    return Call("cancel", {"id": task_id}, itemgetter("cancelled"))


def cancel_tasks(client: BaseClient, **filters: Unpack[Filters]) -> Pages[str]:
    """Cancels every unfinished task that matches, and returns their ids."""
    return Pages("cancel_where", {"where": _selection(filters)}, str)


def retry(client: BaseClient, task_id: str) -> Call[str]:
    """Runs a finished task again. It keeps its id, unless it is a schedule's: the id is returned."""
    return Call("retry", {"id": task_id}, itemgetter("id"), repeatable=False)


def tasks(client: BaseClient, *, limit: int | None = 50, **filters: Unpack[Filters]) -> Pages[Task]:
    """The most recently changed first. For a task's result, output and whole error, use `get`."""
    return Pages("tasks", {"where": _selection(filters)}, read_task, limit)


def runs(client: BaseClient, task_id: str, *, limit: int | None = None) -> Pages[Run]:
    """A task's finished runs, newest first: each attempt, and an interval's last 100 executions."""
    return Pages("runs", {"id": task_id}, read_run, limit)


def schedules(client: BaseClient) -> Pages[Json]:
    """The configured schedules, each with its next start and recent results."""
    return Pages("schedules", {}, dict)


def why(client: BaseClient, tag: str) -> Call[Json]:
    """One schedule, with its history record and the latest decision about it."""
    return Call("schedule", {"name": tag}, dict)


def run_now(client: BaseClient, tag: str) -> Call[str]:
    """Starts an execution of a schedule, paused or not, and returns its id."""
    [task_id] = new_ids(1)
    return Call("run_now", {"name": tag, "new_id": task_id}, itemgetter("id"), task_id=task_id)


def pause(client: BaseClient, tag: str) -> Call[bool]:
    """Skips a schedule's occurrences until it is resumed. False if it was paused already."""
    return Call("pause", {"name": tag}, itemgetter("changed"))


def resume(client: BaseClient, tag: str) -> Call[bool]:
    """False if it was not paused."""
    return Call("resume", {"name": tag}, itemgetter("changed"))


def status(client: BaseClient) -> Call[Json]:
    """The daemon's health, slots, backlog and counts."""
    return Call("status", {}, dict)


def request(client: BaseClient, /, op: str, **fields: Any) -> Call[Json]:
    """Any request of the protocol that has one answer, such as "reload". It is not sent twice."""
    return Call(op, fields, dict, repeatable=False)


def daemon_pid(client: BaseClient) -> Operation[int]:
    """As this process numbers it: 0 if the daemon is in a container that it cannot see into."""
    return DaemonPid()


def subscribe(pattern: str) -> Feed[Event]:
    return Feed("subscribe", {"pattern": pattern}, lambda item, first: None if first else read_event(item))


def follow(task_id: str) -> Feed[str]:
    seen = io.StringIO()

    def read(item: Json, is_first: bool) -> str | None:
        text: str = item["output"]
        if is_first:  # After a reconnection the daemon starts again, from the beginning of the latest run.
            text = "" if seen.getvalue().endswith(text) else text.removeprefix(seen.getvalue())
        if seen.tell() < _MAX_REMEMBERED:
            seen.write(text)
        return text or None

    return Feed("follow", {"id": task_id}, read)


def _submit(
    client: BaseClient,
    timing: Json,
    action: ActionLike,
    params: Sequence[Any],
    tag: str | None,
    overwrite: bool,
    timeout: Duration | None,
    options: Options,
) -> Call[str]:
    ids = new_ids(1)
    fields = _submission(client, timeout, options) | timing
    fields["action"] = encode_action(action, stable="every" in timing)
    fields |= {"params": _check_params(params), "ids": ids, "tag": tag, "overwrite": bool(overwrite) or None}
    return Call("submit", fields, lambda answer: answer["ids"][0], task_id=ids[0])


def _submission(client: BaseClient, timeout: Duration | None, options: Options) -> Json:
    app = client._app or os.environ.get("WARLOCKD_APP")
    fields: Json = {"app": app} if app else {"context": _own_context()}
    if client._env:
        fields["env"] = client._env
    if timeout is not None:
        fields["timeout"] = _seconds("timeout", timeout)
    if options:
        _check_keywords(options, Options)
        fields |= {
            name: dict(value) if isinstance(value, Mapping) else value for name, value in options.items()
        }
    return fields


def _own_context() -> Json:
    try:
        directory = os.getcwd()
    except FileNotFoundError:
        raise InvalidTask("the working directory has been deleted: change to one that exists") from None
    return {"python": sys.executable, "directory": directory, "path": [*map(str, sys.path)]}


def _check_params(params: Sequence[Any] | None) -> Sequence[Any]:
    if params is not None and not isinstance(params, list | tuple):
        raise InvalidTask(f"params is a list of arguments, not a {type(params).__name__}: write [value]")
    return params or ()


def _check_keywords(given: Mapping[str, object], known: type) -> None:
    for name in given:
        if name not in known.__annotations__:
            raise TypeError(
                f"unexpected keyword argument {name!r}: choose from {', '.join(known.__annotations__)}"
            )


def _selection(filters: Filters) -> Json:
    _check_keywords(filters, Filters)
    where: Json = {name: value for name, value in filters.items() if value is not None}
    if "status" in where:
        where["status"] = [where["status"]] if isinstance(where["status"], str) else list(where["status"])
    return where | {name: _timestamp(name, where[name]) for name in ("since", "until") if name in where}


def _seconds(name: str, value: Duration) -> float:
    try:
        return parse_duration(value.total_seconds() if isinstance(value, timedelta) else value)
    except ValueError as error:
        raise InvalidTask(f"{name} {value!r:.50}: {error}") from None


def _timestamp(name: str, time: datetime) -> float:
    if not isinstance(time, datetime):
        raise InvalidTask(f"{name} must be a datetime, not a {type(time).__name__}")
    if time.utcoffset() is None:
        raise InvalidTask(
            f"{name} {time.isoformat()} has no time zone: pass an aware datetime, such as now(UTC)"
        )
    return time.timestamp()
