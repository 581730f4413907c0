"""A Django project's own tests, run beside a daemon that must never hear of them."""

import pytest

from tests.support.daemon import Daemon
from tests.support.runs import write
from tests.support.sites import Site

WITH_FIXTURES = """
import pytest
from library import tasks
from library.models import Book
from mysite.tasks_api import backend
from warlockd import Client, Unavailable

@pytest.mark.parametrize("turn", [1, 2])
def test_each_test_starts_with_no_tasks(db, turn):
    result = tasks.add_book.enqueue("Pytest")
    assert len(backend.results) == 1
    assert backend.run(result).return_value == ["Pytest", 1]
    with pytest.raises(Unavailable, match="no request reaches a daemon"):
        Client().subscribe()

def test_a_daemon_on_purpose_gets_plain_tasks_but_not_the_database(db, warlockd_client):
    assert warlockd_client.wait(Client().exec("os:getppid"), 30).result
    tasks.add_book.enqueue("Recorded")
    assert len(warlockd_client.tasks()) == len(backend.results) == 1
    refused = warlockd_client.wait(Client().exec(tasks.add_book, ["Real"]), 30)
    assert "real database" in refused.error
"""
IN_PRODUCTION = """
import os, subprocess, sys, django
os.environ["DJANGO_SETTINGS_MODULE"] = "mysite.settings"
django.setup()
from library import tasks
import django.test.runner, pytest, pytest_django.plugin
{before}
subprocess.run([sys.executable, "-c", "import warlockd; warlockd.Client().exec_delay(3600, 'os:getpid')"])
tasks.origin.enqueue()
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("tested"))
    site = Site(daemon)
    daemon.start()
    yield site
    daemon.close()


@pytest.mark.parametrize("options", [[], ["--parallel=2"]])
def test_djangos_runner(site, options):
    assert "Ran 12 tests" in site.manage("test", "library", *options)
    assert (site.daemon.client.tasks(), site.titles()) == ([], [])


def test_pytest_django(site):
    write(site.folder / "test_with_fixtures.py", WITH_FIXTURES)
    options = [
        "--ds=mysite.settings",
        "-p",
        "no:hypothesispytest",
        f"--basetemp={site.daemon.folder}/temporary",
    ]
    assert "15 passed" in site.python("-m", "pytest", *options, "library/tests.py", "test_with_fixtures.py")
    assert (site.daemon.client.tasks(), site.titles()) == ([], [])


@pytest.mark.parametrize(
    ("before", "count"),
    [
        ("django.test.utils.setup_test_environment()", 2),
        ("django.core.management.call_command('test', 'library', verbosity=0)", 2),
        (
            "django.test.utils.setup_test_environment(); django.test.utils.setup_databases(0, False); "
            "tasks.origin.enqueue()",
            0,
        ),
    ],
)
def test_a_program_that_uses_the_tools_for_testing_is_diverted_only_with_a_test_database(
    daemon, before, count
):
    site = Site(daemon)
    daemon.start()
    site.python("-c", IN_PRODUCTION.format(before=before))
    assert len(daemon.client.tasks()) == count
