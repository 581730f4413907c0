"""The site's own tests. `test_django_tests.py` runs them with Django's runner and with pytest-django."""

import asyncio
import contextlib
import subprocess
import sys
import urllib.request
from datetime import timedelta
from unittest import mock

from django.conf import settings
from django.db import transaction
from django.test import LiveServerTestCase, SimpleTestCase, TestCase, TransactionTestCase
from django.utils import timezone
from mysite.tasks_api import backend

import warlockd
from library import tasks
from library.models import Book

warlockd.Client().exec("library.tasks:add_plainly", ["At import"])


def titles():
    return sorted(Book.objects.values_list("title", flat=True))


class Checks:
    def test_a_task_is_recorded_and_then_run(self):
        result = tasks.add_sequel.enqueue("Dune")
        assert [(each.task, each.args, each.status) for each in backend.results] == [
            (tasks.add_sequel, ["Dune"], "READY")
        ]
        assert titles() == []
        backend.run_all()
        assert titles() == ["Dune II"]
        result.refresh()
        assert backend.get_result(result.return_value).return_value == ["Dune II", 1]

    def test_atomic(self):
        with transaction.atomic():
            kept = tasks.add_book.enqueue("Kept")
            with contextlib.suppress(ZeroDivisionError), transaction.atomic():
                tasks.add_book.enqueue("Undone")
                raise ZeroDivisionError
            assert backend.results == []
        assert [result.id for result in backend.results] == [kept.id]

    def test_a_view(self):
        self.client.raise_request_exception = False
        with self.assertLogs("django.request"):
            self.client.get("/add/fail")
        self.client.get("/add/Viewed")
        backend.run_all()
        assert titles() == ["Viewed", "Viewed"]


class InATransaction(Checks, TestCase):
    def test_order_and_run_after(self):
        later = tasks.add_book.using(run_after=timezone.now() + timedelta(days=1)).enqueue("Later")
        tasks.add_book.enqueue("Low")
        tasks.add_book_async.using(priority=5).enqueue("High")
        backend.run_all()
        assert list(Book.objects.order_by("pk").values_list("title", flat=True)) == ["High", "Low"]
        assert backend.run(later).return_value == ["Later", 1]

    def test_failures_mocks_and_retries(self):
        tasks.add_book.enqueue("Mocked")
        with mock.patch.object(tasks, "Book", None), self.assertRaises(AttributeError):
            backend.run_all()
        failed = backend.run(tasks.fail.enqueue("caused"), raise_errors=False)
        assert (failed.status, failed.errors[0].exception_class) == ("FAILED", tasks.Overdue)
        with self.settings(TASKS={"default": settings.TASKS["default"] | {"OPTIONS": {"retries": 1}}}):
            assert backend.run(tasks.second_time_lucky.enqueue()).attempts == 2

    def test_on_commit(self):
        with self.captureOnCommitCallbacks(execute=True) as callbacks, transaction.atomic():
            transaction.on_commit(lambda: tasks.add_book.enqueue("Second"))
            tasks.add_book.enqueue("First")
        assert len(callbacks) == 1
        assert [result.args for result in backend.results] == [["First"], ["Second"]]

    def test_plain_clients(self):
        client = warlockd.Client()
        waited = client.exec(tasks.add_plainly, ["Waited"])
        assert client.wait(waited).result == "Waited"
        asyncio.run(warlockd.AsyncClient().exec(tasks.add_book, ["Asynchronous"]))
        assert backend.client.cancel_task(backend.client.exec(tasks.add_plainly, ["Cancelled"]))
        client.exec(warlockd.Command("true"), tag="command")
        backend.run_all()
        assert titles() == ["Asynchronous", "Waited"]
        assert [task.tag for task in client.tasks(status="pending")] == ["command"]
        with self.assertRaisesMessage(warlockd.Unavailable, "under Django's tests"):
            client.pause("nightly")


class Committing(Checks, TransactionTestCase):
    pass


class WithoutADatabase(SimpleTestCase):
    def test_a_subprocess(self):
        code = "import warlockd; warlockd.Client().exec('os:getpid')"
        subprocess.run([sys.executable, "-c", code], check=True)


class Live(LiveServerTestCase):
    def test_a_request(self):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{self.live_server_url}/add/Live"
        ) as response:
            assert [result.id for result in backend.results] == [response.read().decode()]
        backend.run_all()
        assert titles() == ["Live", "Live"]
