"""What the site does with its tasks. `test_django.py` runs each of these in the site's own process."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from django.core import checks
from django.db import transaction
from django.tasks import default_task_backend as backend
from django.tasks.exceptions import TaskResultDoesNotExist, TaskResultMismatch
from django.test import override_settings
from django.utils import timezone
from library import tasks
from library.models import Book, Signal


def configured(queues=("default",), **options):
    entry = {"BACKEND": "warlockd.contrib.django.Backend", "QUEUES": queues, "OPTIONS": options}
    return override_settings(TASKS={"default": entry})


def finish(result):
    backend.client.wait(result.id, 30)
    result.refresh()
    return result


def signals(result):
    return sorted(Signal.objects.filter(task_id=result.id).values_list("text", flat=True))


def a_task_uses_the_orm():
    result = tasks.add_book.enqueue("Emma", copies=2)
    assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
    assert finish(result).return_value == ["Emma", 2], result.errors
    assert Book.objects.filter(title="Emma").count() == 2
    found = tasks.add_book.get_result(result.id)
    assert (found.task, found.args, found.kwargs) == (tasks.add_book, ["Emma"], {"copies": 2})
    assert (found.status, found.attempts, found.errors, found.backend) == ("SUCCESSFUL", 1, [], "default")
    assert found.enqueued_at <= found.started_at == found.last_attempted_at <= found.finished_at
    assert signals(result) == ["Backend READY", "Backend RUNNING", "Backend SUCCESSFUL"]
    stored = backend.client.get(result.id)
    assert stored.action.endswith("library.tasks.add_book") and stored.output == "closed\n"


def on_commit_sees_the_transactions_rows():
    results = []
    with transaction.atomic():
        Book.objects.create(title="Persuasion")
        transaction.on_commit(lambda: results.append(tasks.add_book.enqueue("Persuasion")))
    assert finish(results[0]).return_value == ["Persuasion", 2]


def async_tasks_and_async_callers():
    async def view():
        result = await tasks.add_book_async.aenqueue("Sanditon")
        backend.client.wait(result.id, 30)
        return await tasks.add_book_async.aget_result(result.id)

    assert asyncio.run(view()).return_value == "Sanditon"


def run_after_priority_and_queues():
    for use_tz in (True, False):
        with configured(queues=["default", "mail"]), override_settings(USE_TZ=use_tz):
            later = timezone.now() + timedelta(hours=1)
            task = tasks.add_book.using(run_after=later, priority=-5, queue_name="mail")
            result = task.enqueue("Later")
            stored = backend.client.get(result.id)
            assert (stored.priority, stored.queue) == (-5, "mail")
            assert timedelta(minutes=59) < stored.due - datetime.now(UTC) <= timedelta(hours=1)
            found = backend.get_result(result.id)
            assert (found.task, found.status, found.finished_at) == (task, "READY", None)
            assert found.enqueued_at < later
            backend.client.cancel_task(result.id)
            assert finish(result).status == "FAILED" and result.attempts == 0
            assert [error.exception_class.__name__ for error in result.errors] == ["CancelledError"]


def context_and_retries():
    with configured(retries=1):
        result = finish(tasks.second_time_lucky.enqueue())
    assert result.return_value == [result.id, "RUNNING", 7, "library.tasks.Overdue"]
    assert (result.attempts, [error.exception_class for error in result.errors]) == (2, [tasks.Overdue])
    assert result.started_at < result.last_attempted_at
    assert "in second_time_lucky" in result.errors[0].traceback
    assert "Backend FAILED" in signals(result)


def each_failure_has_its_class():
    for how, path in {
        "group": "builtins.ExceptionGroup",
        "orm": "library.models.Book.DoesNotExist",
        "exit": "builtins.SystemExit",
        "kill": "builtins.ChildProcessError",
        "nan": "builtins.ValueError",
        "object": "builtins.TypeError",
    }.items():
        result = finish(tasks.fail.enqueue(how))
        assert (result.status, [error.exception_class_path for error in result.errors]) == ("FAILED", [path])
    with configured(TIMEOUT=0.01):
        assert finish(tasks.fail.enqueue("hang")).errors[0].exception_class is TimeoutError


def a_running_task():
    result = tasks.fail.enqueue("hang")
    with backend.client.follow(result.id) as output:
        output.next(30)
    result.refresh()
    assert (result.status, result.attempts, result.finished_at) == ("RUNNING", 1, None)
    backend.client.cancel_task(result.id)
    assert (finish(result).status, result.attempts, len(result.errors)) == ("FAILED", 1, 1)


def results_that_do_not_exist():
    result = tasks.add_book.using(run_after=timezone.now() + timedelta(hours=1)).enqueue("Later")
    foreign = backend.client.exec_delay(3600, "os:getpid")
    for wrong in ("0" * 20, "", None, result.id[:12], foreign):
        with pytest.raises(TaskResultDoesNotExist):
            backend.get_result(wrong)
    with pytest.raises(TaskResultMismatch):
        tasks.fail.get_result(result.id)
    with pytest.raises(TypeError):
        tasks.add_book.enqueue(object())


def system_checks():
    assert checks.run_checks() == []
    with configured(queues=["default", "two words"], retrys=1):
        assert [message.id for message in checks.run_checks()] == ["warlockd.E001", "warlockd.E002"]


def apps_with_and_without_preload():
    for app in ("plain", "preloading"):
        with configured(app=app):
            assert finish(tasks.add_book.enqueue(app)).return_value == [app, 1]
            assert finish(tasks.add_book_async.enqueue(app)).return_value == app
            assert finish(tasks.preloaded.enqueue()).return_value is (app == "preloading")
