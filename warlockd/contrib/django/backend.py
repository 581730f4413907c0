"""The part that runs in the site's process: it enqueues tasks, looks up results and checks settings."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from django.conf import ENVIRONMENT_VARIABLE, settings
from django.core import checks
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils.json import normalize_json

from warlockd import errors
from warlockd.client.blocking import Client
from warlockd.client.results import read_task
from warlockd.contrib.django import results
from warlockd.model import Status, check_queue_name

_CLIENT_OPTIONS = ("socket", "app", "env", "connect_timeout")
_TASK_OPTIONS = ("timeout", "retries", "rerun_interrupted", "rlimits")
_STATUSES = {
    Status.PENDING: TaskResultStatus.READY,
    Status.RUNNING: TaskResultStatus.RUNNING,
    Status.COMPLETE: TaskResultStatus.SUCCESSFUL,
}


class Backend(BaseTaskBackend):  # type: ignore[misc]
    """Stores and runs Django's tasks in warlockd."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    @cached_property
    def client(self) -> Client:
        """The client, for calls that `django.tasks` lacks, such as `cancel_task` and `wait`."""
        options = self._chosen(_CLIENT_OPTIONS)
        if module := _settings_module():
            options["env"] = {ENVIRONMENT_VARIABLE: module, **(options.get("env") or {})}
        return Client(**options)

    def enqueue(self, task: Task, args: Any, kwargs: Any) -> TaskResult:
        self.validate_task(task)
        if task.func.__module__ == "__main__":
            raise InvalidTask(f"{task.name} is in the main script, which no run imports: move it to a module")
        info = results.describe_task(task, self.alias)
        submission = {
            "action": results.ACTION + task.module_path,
            "params": [info, *normalize_json(args)],
            "kwargs": normalize_json(kwargs),
            "priority": info["priority"],
            "queue": task.queue_name,
            **self._chosen(_TASK_OPTIONS),
        }
        if info["run_after"] is None:
            task_id = self.client.exec(**submission)
        else:
            task_id = self.client.schedule(datetime.fromtimestamp(info["run_after"], UTC), **submission)
        result = results.new_result(task, task_id, info, args, kwargs)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        try:
            view = self.client.request("get", id=str(result_id))
        except (errors.UnknownTask, errors.InvalidTask):
            raise TaskResultDoesNotExist(result_id) from None
        # Require the whole id. It may come from a visitor, who could guess a short prefix.
        if view["id"] != result_id or not view["action"].startswith(results.ACTION):
            raise TaskResultDoesNotExist(result_id)
        stored, (info, *args) = read_task(view), view["params"]
        task = results.find_task(stored.action.removeprefix(results.ACTION), info)
        result = results.new_result(task, stored.id, info, args, view["kwargs"])

        # A run that has ended since the view was taken must not be counted.
        ended = stored.attempts - (stored.status is Status.RUNNING)
        runs = self.client.runs(stored.id) if ended else []
        latest = [run for run in runs if run.execution == runs[0].execution and run.attempt <= ended]
        results.add_runs(result, latest)
        status = _STATUSES.get(stored.status, TaskResultStatus.FAILED)
        if stored.status is Status.RUNNING and stored.started:
            results.add_attempt(result, stored.started)
        elif stored.status is Status.CANCELLED and not (runs and runs[0].status is Status.CANCELLED):
            result.errors.append(results.read_error(stored.status, None))
        finished = results.site_time(stored.finished.timestamp() if stored.finished else None)
        results.update(result, status=status, finished_at=finished, _return_value=stored.result)
        return result

    def check(self, **kwargs: object) -> Iterator[checks.CheckMessage]:
        """The checks do not contact the daemon, so that `manage.py` works without one."""
        where, known = f"TASKS[{self.alias!r}]", _CLIENT_OPTIONS + _TASK_OPTIONS
        for name in self.options:
            if name.lower() not in known:
                hint = f"Choose from {', '.join(known)}."
                yield checks.Error(f"{where} has the unknown option {name!r}.", hint, id="warlockd.E001")
        for name in sorted(self.queues):
            try:
                check_queue_name(name)
            except ValueError as error:
                yield checks.Error(f"{where} has the queue {name!r}, but {error}.", id="warlockd.E002")
        if not _settings_module() and not self._chosen(("app",)):
            yield checks.Warning(
                f"{where}: the settings come from no module, so a run cannot load them.",
                f"Set {ENVIRONMENT_VARIABLE}, or name an app whose app.bootstrap configures Django.",
                id="warlockd.W001",
            )

    def _chosen(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name.lower(): value for name, value in self.options.items() if name.lower() in names}


def _settings_module() -> str | None:
    module: str | None = settings.SETTINGS_MODULE  # `override_settings` makes this None.
    return module or os.environ.get(ENVIRONMENT_VARIABLE)
