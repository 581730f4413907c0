"""What the site does with its tasks. `test_django.py` runs each of these in the site's own process."""

import asyncio
import contextlib
import importlib
import os
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from asgiref.sync import async_to_sync
from django.conf import settings
from django.core import checks
from django.db import transaction
from django.test import override_settings
from django.utils import timezone
from library import tasks
from library.models import Book, Signal
from mysite.tasks_api import backend, exceptions

from warlockd import Client, Unavailable


def configured(queues=("default",), **options):
    entry = {"BACKEND": "warlockd.contrib.django.Backend", "QUEUES": queues, "OPTIONS": options}
    return override_settings(TASKS={"default": entry})


def finish(result):
    backend.client.wait(result.id, 30)
    result.refresh()
    return result


def signals(result):
    return sorted(Signal.objects.filter(task_id=result.id).values_list("text", flat=True))


def is_submitted(result):
    return result.id in [task.id for task in backend.client.tasks(limit=None)]


@contextlib.contextmanager
def rolled_back(using="default"):
    with contextlib.suppress(ZeroDivisionError), transaction.atomic(using):
        yield
        raise ZeroDivisionError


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
    assert stored.action == "library.tasks.add_book" and stored.output == "closed\n"


def on_commit_sees_the_transactions_rows():
    results = []
    with transaction.atomic():
        Book.objects.create(title="Persuasion")
        transaction.on_commit(lambda: results.append(tasks.add_book.enqueue("Persuasion")))
    assert finish(results[0]).return_value == ["Persuasion", 2]


def enqueue_in_atomic_waits_for_the_commit():
    with transaction.atomic():
        titles = ["Lady Susan"]
        result = tasks.add_book.enqueue(*titles)
        Book.objects.create(title="Lady Susan")
        with rolled_back():
            undone = tasks.add_book.enqueue("Undone")
        with transaction.atomic():
            nested = async_to_sync(tasks.add_book.aenqueue)("Nested")
        result.refresh()
        assert (result.status, result.args, signals(result)) == ("READY", titles, [])
        assert not is_submitted(result) and not is_submitted(nested)
    assert finish(result).return_value == ["Lady Susan", 2]
    assert finish(nested).return_value == ["Nested", 1]
    assert backend.client.get(result.id).submitted < backend.client.get(nested.id).submitted
    assert signals(result) == ["Backend READY", "Backend RUNNING", "Backend SUCCESSFUL"]
    with rolled_back():
        lost = tasks.add_book.enqueue("Undone")
    for result in (undone, lost):
        assert not is_submitted(result) and not signals(result)
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            result.refresh()


def every_open_transaction_must_commit():
    with transaction.atomic("other"):
        with transaction.atomic():
            result = tasks.origin.enqueue()
        assert not is_submitted(result)
    assert is_submitted(result)
    for outer, inner in [(rolled_back, transaction.atomic), (transaction.atomic, rolled_back)]:
        with outer("other"), inner():
            result = tasks.origin.enqueue()
        assert not is_submitted(result)


def a_commit_with_autocommit_off():
    transaction.set_autocommit(False, "other")
    for end in (transaction.rollback, transaction.commit):
        with transaction.atomic("other"):
            result = tasks.origin.enqueue()
        assert not is_submitted(result)
        end("other")
        assert is_submitted(result) is (end is transaction.commit)


def a_callback_that_raises_loses_no_task():
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        result = tasks.origin.enqueue()
    assert is_submitted(result)


def a_daemon_that_goes_away():
    link, real = Path(settings.BASE_DIR, "link.sock"), os.environ["WARLOCKD_SOCKET"]

    def go_away():
        link.unlink()
        backend.client.close()

    with configured(socket=link, connect_timeout=0):
        with pytest.raises(Unavailable), transaction.atomic():
            Book.objects.create(title="Unanswered")
            tasks.origin.enqueue()
        assert not Book.objects.filter(title="Unanswered").exists()

        link.symlink_to(real)
        with transaction.atomic():
            result = tasks.origin.enqueue()
            go_away()
            threading.Timer(0.2, link.symlink_to, [real]).start()
        assert is_submitted(result)

        sys.modules["warlockd.contrib.django.backend"]._RESTART_SECONDS = 0
        with pytest.raises(Unavailable, match=r"has committed.*library.tasks.origin"), transaction.atomic():
            Book.objects.create(title="Committed")
            tasks.origin.enqueue()
            go_away()
        assert Book.objects.filter(title="Committed").exists()


def a_task_enqueues_another():
    sequel = finish(tasks.add_sequel.enqueue("Dune")).return_value
    assert finish(backend.get_result(sequel)).return_value == ["Dune II", 1]


def the_site_is_set_up_once_and_shares_no_connection():
    assert finish(tasks.preloaded.enqueue()).return_value is True
    seen = finish(tasks.first_query.enqueue()).return_value
    assert seen == [False, []], seen


def the_result_of_a_task_that_was_removed():
    file = Path(settings.BASE_DIR, "library/temporary.py")
    file.write_text("from mysite.tasks_api import task\n@task\ndef double(number): return 2 * number\n")
    importlib.invalidate_caches()
    with configured(queues=["default", "old"]):
        result = finish(
            importlib.import_module("library.temporary").double.using(queue_name="old").enqueue(4)
        )
    assert backend.get_result(result.id).task.queue_name == "old"
    file.unlink()
    del sys.modules["library.temporary"]
    found = backend.get_result(result.id)
    assert (found.return_value, found.args, found.task.module_path) == (8, [4], "library.temporary.double")


def a_task_is_an_action_for_any_client():
    with Client() as client:
        now = timezone.now()
        task = client.wait(client.exec(tasks.count_books, [now]), 30)
        assert task.result == {"task": task.id, "books": Book.objects.count(), "since": now}, task.error
        assert client.wait(client.exec(tasks.add_plainly, ["Plain"]), 30).result == "Plain"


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
        "caused": "library.tasks.Overdue",
        "huge": "warlockd.errors.ResultUnavailable",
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


def cancelling_unwinds_an_async_task():
    result = tasks.hang_async.enqueue()
    with backend.client.follow(result.id) as output:
        output.next(30)
    backend.client.cancel_task(result.id)
    assert finish(result).status == "FAILED" and Book.objects.filter(title="Tidied up").exists()


def results_that_do_not_exist():
    result = tasks.add_book.using(run_after=timezone.now() + timedelta(hours=1)).enqueue("Later")
    foreign = backend.client.exec_delay(3600, "os:getpid")
    for wrong in ("0" * 20, "", None, result.id[:12], foreign):
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            backend.get_result(wrong)
    with pytest.raises(exceptions.TaskResultMismatch):
        tasks.fail.get_result(result.id)
    with pytest.raises(TypeError):
        tasks.add_book.enqueue(object())


def system_checks():
    assert checks.run_checks() == []
    with configured(queues=["default", "two words"], retrys=1):
        assert [message.id for message in checks.run_checks()] == ["warlockd.E001", "warlockd.E002"]


def configured_apps():
    for app in ("plain", "preloading", "bootstrapping"):
        with configured(app=app):
            assert finish(tasks.add_book.enqueue(app)).return_value == [app, 1]
            assert finish(tasks.add_book_async.enqueue(app)).return_value == app
            assert finish(tasks.preloaded.enqueue()).return_value is (app != "bootstrapping")
