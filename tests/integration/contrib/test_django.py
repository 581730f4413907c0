"""A real Django project, in tests/support/django_site, whose only word of warlockd is the TASKS setting."""

import http.client
import re
import socket
import subprocess
import sys

import pytest

from tests.support.daemon import SUPPORT, Daemon
from tests.support.runs import write
from tests.support.sites import Site
from tests.support.waiting import PATIENCE

SOURCE = (SUPPORT / "django_site/scenarios.py").read_text()
SCENARIOS = re.findall(r"^def (\w+)\(\):", SOURCE, re.MULTILINE)
ORIGIN = {"settings": "mysite.settings", "shell": None, "entry point": "manage.py", "file": "first"}
ORIGIN["serving"] = False
ELSEWHERE = """
from mysite.settings import *
ORIGIN = ORIGIN | {"settings": __name__}
TASKS = {"default": TASKS["default"] | {"OPTIONS": {"app": os.environ.get("IN_APP")}}}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("django"))
    site = Site(daemon)
    write(site.folder / "mysite/staging.py", ELSEWHERE)
    app = {"path": str(site.folder)}
    schedule = {"tag": "count", "when": "@yearly", "action": "library.tasks:count_books", "args": ["May"]}
    daemon.add_app("plain", app=app, schedule=[schedule])
    daemon.add_app("preloading", app=app | {"preload": ["mysite.wsgi"]})
    daemon.add_app("bootstrapping", app=app | {"bootstrap": "django:setup"})
    daemon.start(task={"retry": 0})
    yield site
    daemon.close()
    assert "Refused" not in daemon.log


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_site(site, scenario):
    site.manage("shell", "--command", f"import scenarios; scenarios.{scenario}()")


def test_a_failure_shows_the_tasks_name_and_message(site):
    task = site.enqueue("fail.enqueue('declined')")
    assert task.error.startswith("Traceback (most recent call last):\n")
    assert task.error.endswith('raise RuntimeError("card declined")\nRuntimeError: card declined')
    listing = site.daemon.cli("tasks", "--status", "error", env=site.env | {"COLUMNS": "160"}).stdout
    assert re.search(r" library\.tasks\.fail .*RuntimeError: card declined", listing), listing
    site.daemon.wait_for_log(r"library\.tasks\.fail.*RuntimeError: card declined")


def test_the_run_has_the_callers_variables_settings_and_import_path(site, tmp_path):
    write(tmp_path / "elsewhere.py", ELSEWHERE)
    options = ["--settings", "elsewhere", "--pythonpath", tmp_path]
    task = site.enqueue("origin.enqueue()", *options, FROM_SHELL="scratch")
    assert task.result == ORIGIN | {"settings": "elsewhere", "shell": "scratch"}, task.error


def test_a_configured_app_has_the_callers_settings_and_entry_point_but_not_its_variables(site):
    task = site.enqueue(
        "origin.enqueue()", "--settings", "mysite.staging", IN_APP="plain", FROM_SHELL="scratch"
    )
    assert (task.app, task.result) == ("plain", ORIGIN | {"settings": "mysite.staging"}), task.error


def test_settings_that_come_from_no_module(site):
    script = """
import django, mysite.settings
from django.conf import settings
values = {name: value for name, value in vars(mysite.settings).items() if name.isupper()}
settings.configure(**values | {"ORIGIN": {"settings": "configure"}})
django.setup()
from library import tasks
print(tasks.origin.enqueue().id, tasks.preloaded.enqueue().id)
"""
    origin, preloaded = (
        site.daemon.client.wait(each, PATIENCE) for each in site.python("-c", script).split()
    )
    assert (origin.result, preloaded.result) == ({"settings": "configure", "serving": False}, True), (
        origin.error
    )


@pytest.mark.parametrize("app", ["", "plain"])
def test_a_request_through_gunicorn(site, app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        argv = [sys.executable, "-m", "gunicorn", "--no-control-socket", f"--bind=fd://{fd}", "mysite.wsgi"]
        env = site.env | {"DJANGO_SETTINGS_MODULE": "mysite.staging", "IN_APP": app}
        server = subprocess.Popen(argv, cwd=site.folder, env=env, pass_fds=[fd])

    def result_of(path):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        connection.request("GET", path)
        with connection.getresponse() as response:
            return site.daemon.client.wait(response.read().decode(), PATIENCE).result

    try:
        assert result_of(f"/add/Served{app}") == [f"Served{app}", 2]
        assert result_of("/origin") == ORIGIN | {"settings": "mysite.staging", "entry point": "wsgi.py"}
    finally:
        server.terminate()
        server.wait(PATIENCE)


def test_a_task_is_a_schedules_action_with_no_bootstrap(site):
    client = site.daemon.client
    task = client.wait(client.run_now("count"), PATIENCE)
    assert task.result == {"task": task.id, "books": len(site.titles()), "since": ["May"]}, task.error
    done = site.daemon.cli("exec", "--wait", "library.tasks:add_book", "Typed", cwd=site.folder)
    assert "Typed" in site.titles(), done.stdout + done.stderr


def test_changes_to_code_and_to_files_that_settings_read_reach_the_next_run(daemon):
    site = Site(daemon)
    daemon.start()
    assert site.enqueue("origin.enqueue()").result == ORIGIN
    write(site.folder / "motto.txt", "second")
    assert site.enqueue("origin.enqueue()").result["file"] == "second"
    with (site.folder / "library/tasks.py").open("a") as file:
        file.write("@task\ndef origin(): return 'edited'\n")
    assert site.enqueue("origin.enqueue()").result == "edited"


def test_urls_that_cannot_be_preloaded_leave_the_site_preloaded(daemon):
    site = Site(daemon)
    with (site.folder / "mysite/urls.py").open("a") as file:
        file.write("import socket; kept = socket.socketpair()\n")
    daemon.start()
    assert site.enqueue("preloaded.enqueue()").result is True
    daemon.wait_for_log("tasks and URLs are not preloaded: one of them keeps a socket open")


def test_an_entry_point_with_green_threads_leaves_the_site_preloaded(daemon):
    site = Site(daemon)
    manage = site.folder / "manage.py"
    manage.write_text("from gevent import monkey; monkey.patch_all()\n" + manage.read_text())
    daemon.start()
    assert site.enqueue("preloaded.enqueue()").result is True


def test_a_run_repeats_no_work_of_the_entry_point_and_keeps_the_callers_path(daemon):
    site = Site(daemon)
    manage, log = site.folder / "manage.py", site.folder / "work.log"
    first = f"import sys; sys.path.append('/apps'); open({str(log)!r}, 'a').write('worked')\n"
    manage.write_text(first + manage.read_text())
    with (site.folder / "library/tasks.py").open("a") as file:
        file.write("@task\ndef count_entries(): return sys.path.count('/apps')\n")
    daemon.start()
    assert (site.enqueue("count_entries.enqueue()").result, log.read_text()) == (1, "worked")


def test_a_client_that_connects_during_the_set_up_leaves_the_site_preloaded(daemon):
    site = Site(daemon)
    with (site.folder / "library/models.py").open("a") as file:
        file.write("import warlockd; client = warlockd.Client().connect()\n")
    daemon.start()
    assert site.enqueue("preloaded.enqueue()").result is True


def test_a_task_in_the_module_that_configures_django(site):
    source = """
        import django
        from django.conf import settings
        settings.configure(TASKS={"default": {"BACKEND": "warlockd.contrib.django.Backend"}}, KEY="hush-hush")
        django.setup()
        from mysite.tasks_api import task
        @task
        def measure(): return len(settings.KEY)
    """
    write(site.folder / "single.py", source)
    task_id = site.python("-c", "import single; print(single.measure.enqueue().id)").strip()
    task = site.daemon.client.wait(task_id, PATIENCE)
    assert task.result == 9, task.error


def test_a_task_as_version_0_1_stored_it(site):
    """That version named a task by its action, preloaded nothing, and noted the class in the traceback."""
    script = """
from mysite.tasks_api import backend
from warlockd.contrib.django.results import read_error
from warlockd import Client, Status
info = dict(backend="default", priority=0, queue_name="default", takes_context=False)
info |= dict(run_after=None, enqueued_at=1)
client = Client(app="plain", env={"DJANGO_SETTINGS_MODULE": "mysite.settings"})
task = client.wait(client.exec("warlockd.contrib.django:run.library.tasks.add_book", [info, "Old"]), 30)
result = backend.get_result(task.id)
assert (result.task.name, result.return_value) == ("add_book", ["Old", 1]), task.error
text = "Traceback (most recent call last):\\nRuntimeError: exit\\nException class: builtins.SystemExit"
assert read_error(Status.ERROR, text).exception_class is SystemExit
"""
    site.manage("shell", "--command", script)
