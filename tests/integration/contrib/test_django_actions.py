"""A site's functions and tasks as plain actions, which Django has not enqueued."""

import pytest

from tests.support.daemon import Daemon
from tests.support.runs import write
from tests.support.sites import Site
from tests.support.waiting import PATIENCE

LATE = """
def count():
    from library import tasks
    return [tasks.Book.objects.count(), tasks.is_preloaded()]
"""
CHOOSES = """
import os
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.other")
from library.tasks import origin
"""
CHORES = """
import os
from library.tasks import task
IMPORTED_BY = os.getpid()
@task
def is_preloaded(): return IMPORTED_BY != os.getpid()
"""
SUBMIT = """
import late, warlockd
from library.models import Book
client = warlockd.Client(app={app!r})
print("gave", client.wait(client.exec({action}), 30).result)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("actions"))
    site = Site(daemon)
    write(site.folder / "late.py", LATE)
    write(site.folder / "chooses.py", CHOOSES)
    write(site.folder / "mysite/other.py", "from mysite.settings import *\nORIGIN = {'settings': __name__}")
    write(site.folder / "unrelated.py", "import sys\ndef has_django(): return 'django' in sys.modules")
    actions = ["library.tasks:preloaded", "chooses:origin", "unrelated:has_django"]
    schedules = [{"tag": each.partition(":")[2], "when": "@yearly", "action": each} for each in actions]
    daemon.add_app("plain", app={"path": str(site.folder)}, schedule=schedules)
    daemon.start()
    yield site
    daemon.close()


def run_now(site, tag):
    task = site.daemon.client.wait(site.daemon.client.run_now(tag), PATIENCE)
    assert task.status == "complete", task.error
    return task.result


def test_a_schedules_site_is_preloaded_from_its_second_run_until_the_code_changes(site):
    assert [run_now(site, "preloaded") for _ in range(3)] == [False, True, True]
    assert run_now(site, "has_django") is False
    write(site.folder / "motto.txt", "second")
    assert [run_now(site, "preloaded") for _ in range(2)] == [False, True]


def test_a_task_in_a_module_of_any_name_is_preloaded(site):
    write(site.folder / "chores.py", CHORES)
    script = (
        "import chores as c; print(c.is_preloaded.get_backend().client.wait(c.is_preloaded.enqueue().id))"
    )
    assert "result=True" in site.manage("shell", "--command", script)


def test_a_module_that_chooses_its_settings_keeps_them(site):
    assert [run_now(site, "origin")["settings"] for _ in range(2)] == ["mysite.other"] * 2


@pytest.mark.parametrize(
    ("action", "app", "result"),
    [
        ("late.count", None, "[0, True]"),
        ("'late:count'", None, "[0, True]"),
        ("lambda model=Book: model.objects.count()", "plain", "0"),
        ("'unrelated:has_django'", "plain", "False"),
    ],
)
def test_a_plain_function_from_the_sites_process(site, action, app, result):
    assert f"gave {result}\n" in site.manage("shell", "--command", SUBMIT.format(action=action, app=app))
