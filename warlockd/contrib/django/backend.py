"""The part that runs in the site's process: it enqueues tasks, looks up results and checks settings."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from warlockd import errors, values
from warlockd.client.blocking import Client
from warlockd.client.results import read_task
from warlockd.client.submissions import Draft
from warlockd.client.testing import is_under_test
from warlockd.contrib.django import results, startup, transactions
from warlockd.contrib.django.api import (
    BaseTaskBackend,
    InvalidTask,
    Task,
    TaskError,
    TaskResult,
    TaskResultDoesNotExist,
    TaskResultStatus,
    normalize_json,
    signals,
    task_backends,
)
from warlockd.contrib.django.results import ACTION
from warlockd.model import Status, check_queue_name
from warlockd.runner.django_site import TASK_MODULES

_CLIENT_OPTIONS = ("socket", "app", "env", "inherit_env", "connect_timeout")
_TASK_OPTIONS = ("timeout", "grace", "retries", "retry_timeouts", "rerun_interrupted", "rlimits")
_PRELOAD = ("warlockd.contrib.django.site",)
_RESTART_SECONDS = 10
"""How long a committed task waits for a daemon that has gone away since it was enqueued."""
_STATUSES = {
    Status.PENDING: TaskResultStatus.READY,
    Status.RUNNING: TaskResultStatus.RUNNING,
    Status.COMPLETE: TaskResultStatus.SUCCESSFUL,
}

_task_modules: set[str] = set()
"""Every task names all of them, so that a site's tasks can share one fork server that has them imported."""
_uncommitted: "WeakValueDictionary[str, partial[None]]" = WeakValueDictionary()
"""The call that will submit each task at its commit, by id. Its last argument is the task's result."""


class Backend(BaseTaskBackend):  # type: ignore[misc]
    """Stores and runs Django's tasks in warlockd. Django makes one for each alias in each thread."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self._gave_up = 0.0, errors.Unavailable("")
        """When and why a committed task last could not be submitted."""
        is_under_test()  # This marks the environment, for the processes that a test starts.

    @property
    def client(self) -> Client:
        """The client, for calls that Django lacks, such as `cancel_task` and `wait`."""
        # Even a daemon that a test has started on purpose would use the real database.
        return Client(os.devnull, connect_timeout=0) if is_under_test() else self._client

    @cached_property
    def _client(self) -> Client:
        options = self._chosen(_CLIENT_OPTIONS)
        options["env"] = {**self._describe_site(), **(options.get("env") or {})}
        return Client(**options)

    def validate_task(self, task: Task) -> None:
        """Django calls this as each task is defined."""
        super().validate_task(task)
        if (module := task.func.__module__).rpartition(".")[2] not in ("tasks", "__main__"):
            _task_modules.add(module)

    def enqueue(self, task: Task, args: Any, kwargs: Any) -> TaskResult:
        self.validate_task(task)
        if task.func.__module__ == "__main__":
            raise InvalidTask(f"{task.name} is in the main script, which no run imports: move it to a module")
        info, client = results.describe_task(task, self.alias), self.client
        draft = client._draft(
            ACTION + task.module_path,
            [info, *normalize_json(args)],
            name=task.module_path,
            preload=_PRELOAD,
            source_of=task.func,
            env={TASK_MODULES: " ".join(sorted(_task_modules))} if _task_modules else None,
            at=None if info["run_after"] is None else datetime.fromtimestamp(info["run_after"], UTC),
            kwargs=normalize_json(kwargs),
            priority=info["priority"],
            queue=task.queue_name,
            **self._chosen(_TASK_OPTIONS),
        )
        result = results.new_result(task, draft.id, info, args, kwargs)
        if databases := transactions.open_transactions():
            client.connect()  # If this raises, the transaction can still be rolled back.
            submit = partial(self._submit_committed, draft, time.monotonic(), result)
            transactions.Deferred(f"{task.module_path} ({draft.id})", submit, databases)
            _uncommitted[draft.id] = submit
        else:
            client._send(draft)
            signals.task_enqueued.send(type(self), task_result=result)
        return result

    def _submit_committed(self, draft: Draft, enqueued: float, result: TaskResult) -> None:
        deadline = time.monotonic() + _RESTART_SECONDS
        try:
            while True:
                if enqueued < self._gave_up[0]:  # The tasks of one transaction do not each wait in turn.
                    raise errors.Unavailable(str(self._gave_up[1]))
                try:
                    self.client._send(draft)
                    break
                except errors.Unavailable as error:
                    if time.monotonic() > deadline:
                        self._gave_up = time.monotonic(), errors.Unavailable(str(error))
                        raise
                    time.sleep(0.1)
        finally:
            del _uncommitted[draft.id]
        signals.task_enqueued.send(type(self), task_result=result)

    def get_result(self, result_id: str) -> TaskResult:
        if submit := _uncommitted.get(str(result_id)):
            return replace(submit.args[-1], errors=[], worker_ids=[])
        try:
            view = self.client.request("get", id=str(result_id))
        except (errors.UnknownTask, errors.InvalidTask):
            raise TaskResultDoesNotExist(result_id) from None
        params = values.restore(view["params"], view.get("params_types"))
        # Require the whole id. It may come from a visitor, who could guess a short prefix.
        if view["id"] != result_id or not params or not results.is_task_info(params[0]):
            raise TaskResultDoesNotExist(result_id)
        stored, (info, *args) = read_task(view), params
        path = stored.action.removeprefix(ACTION)
        info = info | {"backend": self.alias} if info["backend"] not in task_backends.settings else info
        try:
            task = results.find_task(path, info)
        except ImportError as error:
            task = results.removed_task(path, info, error)
        kwargs = values.restore(view["kwargs"], view.get("kwargs_types"))
        result = results.new_result(task, stored.id, info, args, kwargs)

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
        try:
            results.update(result, _return_value=stored.result)
        except errors.ResultUnavailable as error:
            status = (
                TaskResultStatus.FAILED
            )  # Django's own backends count a result that is lost as a failure.
            result.errors.append(
                TaskError(exception_class_path=results.class_path(error), traceback=str(error))
            )
        finished = results.site_time(stored.finished.timestamp() if stored.finished else None)
        results.update(result, status=status, finished_at=finished)
        return result

    @property
    def results(self) -> list[TaskResult]:
        """Under test: the tasks that this test has enqueued with this backend, as they stand now."""
        return [
            self.get_result(task.task_id)
            for task in list(_recorder().recorded.values())
            if any(
                results.is_task_info(info) and info["backend"] == self.alias
                for info in task.request["params"][:1]
            )
        ]

    def run_all(self, *, raise_errors: bool = True) -> None:
        """Under test: runs every task that is due, and any that those enqueue, against the test database."""
        _recorder().run_all(raise_errors=raise_errors)

    def run(self, result: TaskResult, *, raise_errors: bool = True) -> TaskResult:
        """Under test: runs one task now, whatever its `run_after`, and returns its result refreshed."""
        _recorder().run(result.id, raise_errors=raise_errors)
        result.refresh()
        return result

    def clear(self) -> None:
        """Under test: forgets every task. This happens by itself before each test."""
        _recorder().recorded.clear()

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
        try:
            self._describe_site()
        except ImproperlyConfigured as error:
            yield checks.Warning(f"{where}: {error}.", id="warlockd.W001")

    def _describe_site(self) -> dict[str, str]:
        try:
            return startup.describe_site()
        except ValueError as error:
            if self._chosen(("app",)):
                return {}  # The app's bootstrap may configure Django.
            raise ImproperlyConfigured(
                f"{error}: put the settings in a module, or name an app whose app.bootstrap configures Django"
            ) from None

    def _chosen(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name.lower(): value for name, value in self.options.items() if name.lower() in names}


def _recorder() -> ModuleType:
    if not is_under_test():
        raise RuntimeError("tasks are recorded only under Django's test runner or pytest-django")
    from warlockd.contrib import recorder

    return recorder
