"""The part that runs in the runner: it sets Django up, calls the task and sends the signals."""

import contextlib
import json
import traceback
from datetime import UTC, datetime
from typing import Any

import django
from django.apps import apps
from django.db import connections
from django.tasks import TaskContext, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

import warlockd
from warlockd.contrib.django import results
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
        try:
            if not apps.ready:  # `app.preload` or `app.bootstrap` may have set Django up already.
                django.setup()
            return _attempt(_begin(".".join(self.__names), info, args, kwargs))
        except SystemExit as leave:
            error = RuntimeError(f"the task called exit({leave.code!r}), which Django counts as a failure")
            results.label(error, results.class_path(leave))
            raise error from leave
        except BaseException as error:
            results.label(error, results.class_path(error))
            raise
        finally:
            if apps.ready:
                connections.close_all()


run = _Path()


def _begin(path: str, info: TaskInfo, args: Any, kwargs: Any) -> TaskResult:
    this_run = warlockd.current()
    task = results.find_task(path, info)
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


def _attempt(result: TaskResult) -> object:
    task = result.task
    sender = type(task.get_backend())
    context = [TaskContext(task_result=result)] if task.takes_context else []
    task_started.send(sender, task_result=result)
    try:
        value = normalize_json(task.call(*context, *result.args, **result.kwargs))
        json.dumps(value, allow_nan=False)  # Django accepts NaN, which the daemon cannot store.
    except BaseException as error:
        text = "".join(traceback.format_exception(error))
        result.errors.append(TaskError(exception_class_path=results.class_path(error), traceback=text))
        results.update(result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
        # Send the signal inside the handler, so that receivers can see the exception.
        task_finished.send_robust(sender, task_result=result)
        raise
    results.update(
        result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now(), _return_value=value
    )
    task_finished.send_robust(sender, task_result=result)  # A faulty receiver must not cause a rerun.
    return value
