"""Converts between the daemon's records and Django's tasks, results and errors."""

import re
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, TypedDict

from django.conf import settings
from django.utils import timezone
from django.utils.module_loading import import_string

from warlockd.client.results import Run
from warlockd.contrib.django.api import Task, TaskError, TaskResult, TaskResultStatus
from warlockd.model import Status

ACTION = "warlockd.contrib.django:run."
"""The prefix of each action. The task's dotted path follows, and is also its name in logs and listings."""

_HEADING = re.compile(r"^(?:  \+ Exception Group )?Traceback \(most recent call last\):\n(.*)", re.MULTILINE)
_EXCEPTION = re.compile(r"^(?:  \| )?(\w[\w.<>]*)(?::|$)", re.MULTILINE)
_CLASS_NOTE = re.compile(r"^[ |]*Exception class: (\S+)", re.MULTILINE)
"""Version 0.1 added this line to each traceback."""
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


def is_task_info(value: object) -> bool:
    return isinstance(value, dict) and value.keys() >= TaskInfo.__required_keys__


def find_task(path: str, info: TaskInfo) -> Task:
    found = import_string(path)
    # The path leads to the bare function if the task was made as `name = task(function)`.
    return _as_enqueued(found if isinstance(found, Task) else None, getattr(found, "func", found), info)


def removed_task(path: str, info: TaskInfo, reason: Exception) -> Task:
    """Stands in for a task that can no longer be imported, so that its results can still be read."""
    message = f"the task {path} no longer exists: {reason}"

    def removed(*args: object, **kwargs: object) -> None:
        raise ImportError(message)

    removed.__module__, _, removed.__qualname__ = path.rpartition(".")
    removed.__name__ = removed.__qualname__
    return _as_enqueued(None, removed, info)


def _as_enqueued(declared: Task | None, function: object, info: TaskInfo) -> Task:
    """Skips Django's validation: the task was valid when it was enqueued, whatever the settings say now."""
    task = object.__new__(type(declared) if declared else Task)
    if declared:
        update(task, **{field.name: getattr(declared, field.name) for field in fields(declared)})
    update(
        task,
        func=function,
        backend=info["backend"],
        priority=info["priority"],
        queue_name=info["queue_name"],
        takes_context=info["takes_context"],
        run_after=site_time(info["run_after"]),
    )
    return task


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


def update(record: Task | TaskResult, **values: object) -> None:
    """Sets fields. The classes are frozen, and Django expects backends to bypass that."""
    for name, value in values.items():
        object.__setattr__(record, name, value)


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


def read_error(status: Status, text: str | None) -> TaskError:
    text = text or f"the task was {status}"
    path = _raised_class(text) if status is Status.ERROR else None
    path = path or _ERROR_CLASSES.get(status, "builtins.ChildProcessError")
    return TaskError(exception_class_path=path, traceback=text)


def _raised_class(text: str) -> str | None:
    """Reads the class of the exception that ended a run from its traceback, which is all that is stored.

    The text also has the tracebacks of that exception's causes, and any that a message quotes. Its own
    is the one that begins where the runner calls the worker.
    """
    if notes := _CLASS_NOTE.findall(text):
        return str(notes[-1])
    headings = list(_HEADING.finditer(text))
    own = [heading for heading in headings if 'django/worker.py", ' in heading[1]]
    if not headings or not (match := _EXCEPTION.search(text, (own[0] if own else headings[-1]).end())):
        return None
    return match[1] if "." in match[1] else f"builtins.{match[1]}"


def site_time(timestamp: float | None) -> datetime | None:
    """Returns an aware or a naive datetime, as the site's USE_TZ says."""
    if timestamp is None:
        return None
    time = datetime.fromtimestamp(timestamp, UTC)
    return time if settings.USE_TZ else timezone.make_naive(time, timezone.get_default_timezone())


def _timestamp(time: datetime) -> float:
    aware = timezone.make_aware(time, timezone.get_default_timezone()) if timezone.is_naive(time) else time
    return aware.timestamp()
