"""Converts between the daemon's records and Django's tasks, results and errors."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypedDict

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus, task_backends
from django.tasks.base import TaskError
from django.utils import timezone
from django.utils.module_loading import import_string

from warlockd.client.results import Run
from warlockd.model import Status

ACTION = "warlockd.contrib.django:run."
"""The prefix of each action. The task's dotted path follows, so that logs and listings name the task."""

_NOTE = "Exception class: "
_ERROR_CLASSES = {
    Status.TIMEOUT: "builtins.TimeoutError",
    Status.CANCELLED: "concurrent.futures.CancelledError",
    Status.INTERRUPTED: "builtins.InterruptedError",
}


class TaskInfo(TypedDict):
    """What Django knows of an enqueued task besides its path and arguments. It is the first param."""

    backend: str
    priority: int
    queue_name: str
    takes_context: bool
    run_after: float | None
    enqueued_at: float


def describe_task(task: Task, backend: str) -> TaskInfo:
    return TaskInfo(
        backend=backend,
        priority=int(task.priority),
        queue_name=task.queue_name,
        takes_context=task.takes_context,
        run_after=None if task.run_after is None else _timestamp(task.run_after),
        enqueued_at=datetime.now(UTC).timestamp(),
    )


def find_task(path: str, info: TaskInfo) -> Task:
    found = import_string(path)
    details = {
        "backend": info["backend"],
        "priority": info["priority"],
        "queue_name": info["queue_name"],
        "takes_context": info["takes_context"],
        "run_after": site_time(info["run_after"]),
    }
    if isinstance(found, Task):
        return replace(found, **details)
    # The path leads to the bare function if the task was made as `name = task(function)`.
    return task_backends[info["backend"]].task_class(func=found, **details)


def new_result(task: Task, task_id: str, info: TaskInfo, args: Any, kwargs: Any) -> TaskResult:
    return TaskResult(
        task=task,
        id=task_id,
        status=TaskResultStatus.READY,
        enqueued_at=site_time(info["enqueued_at"]),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=args,
        kwargs=kwargs,
        backend=info["backend"],
        errors=[],
        worker_ids=[],
    )


def update(result: TaskResult, **values: object) -> None:
    """Sets fields of a result. The class is frozen, and Django expects backends to bypass that."""
    for name, value in values.items():
        object.__setattr__(result, name, value)


def add_attempt(result: TaskResult, started: datetime) -> None:
    """Each attempt has a process of its own, which is what Django calls a worker."""
    result.worker_ids.append(f"{result.id}.{result.attempts + 1}")
    time = site_time(started.timestamp())
    update(result, started_at=result.started_at or time, last_attempted_at=time)


def add_runs(result: TaskResult, newest_first: list[Run]) -> None:
    for run in reversed(newest_first):
        add_attempt(result, run.started)
        if run.status is not Status.COMPLETE:
            result.errors.append(read_error(run.status, run.error))


def class_path(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__qualname__}"


def label(error: BaseException, path: str) -> None:
    """Notes the error's class for `read_error`. The daemon stores only text, and a traceback is ambiguous."""
    error.add_note(_NOTE + path)


def read_error(status: Status, text: str | None) -> TaskError:
    text = text or f"the task was {status}"
    paths = re.findall(rf"^[ |]*{_NOTE}(\S+)", text, re.MULTILINE) if status is Status.ERROR else []
    path = paths[-1] if paths else _ERROR_CLASSES.get(status, "builtins.ChildProcessError")
    return TaskError(exception_class_path=path, traceback=text)


def site_time(timestamp: float | None) -> datetime | None:
    """Returns an aware or a naive datetime, as the site's USE_TZ says."""
    if timestamp is None:
        return None
    time = datetime.fromtimestamp(timestamp, UTC)
    return time if settings.USE_TZ else timezone.make_naive(time, timezone.get_default_timezone())


def _timestamp(time: datetime) -> float:
    aware = timezone.make_aware(time, timezone.get_default_timezone()) if timezone.is_naive(time) else time
    return aware.timestamp()
