"""The part that runs in the runner: it calls the task and sends the signals."""

import contextlib
import inspect
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connections
from django.utils import timezone

import warlockd
from warlockd.client.testing import is_under_test
from warlockd.contrib.django import results, startup
from warlockd.contrib.django.api import (
    Task,
    TaskContext,
    TaskError,
    TaskResult,
    TaskResultStatus,
    normalize_json,
    signals,
)
from warlockd.contrib.django.results import TaskInfo
from warlockd.errors import WarlockdError


class _Path:
    """`run.shop.tasks.send` is a callable that runs the Django task `shop.tasks.send`."""

    def __init__(self, *names: str) -> None:
        self.__names = names

    def __getattr__(self, name: str) -> "_Path":
        if name.startswith("__") and name.endswith("__"):
            raise AttributeError(name)
        return _Path(*self.__names, name)

    def __call__(self, info: TaskInfo, /, *args: Any, **kwargs: Any) -> object:
        startup.set_up()
        task = results.find_task(".".join(self.__names), info)
        return _call(_begin(task, info, args, kwargs), normalize_json)


run = _Path()


def as_action(task: Task) -> Callable[..., object]:
    """For a task that a schedule or a client names as its action, so that Django has not enqueued it."""

    def action(*args: Any, **kwargs: Any) -> object:
        result = _begin(task, results.describe_task(task, task.backend), (), {})
        # The values do not pass through Django, and so they need not be plain JSON.
        results.update(result, args=list(args), kwargs=kwargs)
        return _call(result, lambda value: value)

    return action


def _call(result: TaskResult, normalize: Callable[[Any], object]) -> object:
    if is_under_test():  # A test goes on with its thread's connection, and its transaction.
        return _attempt(result, normalize)
    if inspect.iscoroutinefunction(result.task.func):
        return _call_async(result, normalize)
    return _call_and_disconnect(result, normalize)


async def _call_async(result: TaskResult, normalize: Callable[[Any], object]) -> object:
    """The task runs on the runner's own loop, where SIGTERM cancels it. Signals and queries use a thread."""
    return await sync_to_async(_call_and_disconnect)(result, normalize)


def _call_and_disconnect(result: TaskResult, normalize: Callable[[Any], object]) -> object:
    try:
        return _attempt(result, normalize)
    finally:
        connections.close_all()


def _begin(task: Task, info: TaskInfo, args: Any, kwargs: Any) -> TaskResult:
    this_run = warlockd.current()
    result = results.new_result(task, this_run.task_id, info, args, kwargs)
    if this_run.attempt > 1:
        with contextlib.suppress(WarlockdError), warlockd.Client() as client:
            results.add_runs(result, client.runs(result.id, limit=this_run.attempt - 1))
    # The app's user may be barred from the socket. Pad the attempts, so that their count is still right.
    while result.attempts < this_run.attempt - 1:
        results.add_attempt(result, this_run.due)
    results.add_attempt(result, datetime.now(UTC))
    results.update(result, status=TaskResultStatus.RUNNING)
    return result


def _attempt(result: TaskResult, normalize: Callable[[Any], object]) -> object:
    task = result.task
    sender = type(task.get_backend())
    context = [TaskContext(task_result=result)] if task.takes_context else []
    signals.task_started.send(sender, task_result=result)
    try:
        value = normalize(task.call(*context, *result.args, **result.kwargs))
    except BaseException as error:
        text = "".join(traceback.format_exception(error))
        result.errors.append(TaskError(exception_class_path=results.class_path(error), traceback=text))
        results.update(result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
        # Send the signal inside the handler, so that receivers can see the exception.
        signals.task_finished.send_robust(sender, task_result=result)
        if isinstance(error, SystemExit):
            # Django counts any exit as a failure. With text in place of a status, the runner does too.
            raise SystemExit(text.rstrip()) from None
        raise
    results.update(
        result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now(), _return_value=value
    )
    # A faulty receiver must not cause a rerun.
    signals.task_finished.send_robust(sender, task_result=result)
    return value
