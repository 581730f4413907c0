"""What a run takes from its caller, and what from its virtualenv."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.daemon import APP
from tests.support.runs import NOON, bare_virtualenv, finished, write
from tests.support.waiting import PATIENCE, until
from warlockd import Client, Command

EVALUATE = "jobs_runs:evaluate"
STATE = "grep -E '^(Umask|NoNewPrivs)' /proc/self/status | cut -f2"
BOTH = pytest.mark.parametrize("kind", ["function", "command"])


@pytest.fixture
def daemon(daemon):
    """One whose own environment would show in a run."""
    start = daemon.start
    variables = {**os.environ, "DATABASE_URL": "production", "DAEMONS_OWN": "1", "LANG": "en_DK.UTF-8"}
    daemon.start = lambda **settings: start(popen={"env": variables, "umask": 0o022}, **settings)
    return daemon


def shell(daemon, kind, line, client=None):
    """What the line prints, as a command or as a function's child."""
    task = daemon.run(*([Command(line)] if kind == "command" else ["os:system", line]), client=client)
    assert task.status == "complete", task.error
    return task.output


def variables_in(daemon, kind, client=None):
    pairs = shell(daemon, kind, "env -0", client).split("\0")[:-1]
    return dict(pair.split("=", 1) for pair in pairs)


@BOTH
def test_a_run_has_its_callers_variables_as_they_are_at_each_submission(daemon, monkeypatch, kind):
    daemon.start()
    for name in ("DATABASE_URL", "APPLICATION_ENV", "INVOCATION_ID", "WARLOCKD_TASK_ID", "APPLICATION_PATH"):
        monkeypatch.setenv(name, "callers")
    seen = variables_in(daemon, kind)
    assert [name for name, value in sorted(seen.items()) if value == "callers"] == [
        *("APPLICATION_ENV", "DATABASE_URL")
    ]
    assert "DAEMONS_OWN" not in seen
    monkeypatch.delenv("DATABASE_URL")
    monkeypatch.setitem(os.environb, b"ODD", b"\xff\n\xc3\xa9")
    assert shell(daemon, kind, 'printf %s "$DATABASE_URL$ODD" | od -An -tx1') == " ff 0a c3 a9\n"


@BOTH
def test_env_goes_on_top_of_the_callers_variables_or_the_clean_ones(daemon, monkeypatch, kind):
    daemon.start()
    monkeypatch.setenv("A", "callers")
    monkeypatch.setenv("B", "callers")
    for inherit_env, expected in [(True, ["given", "callers"]), (False, ["given", None])]:
        with Client(daemon.socket, env={"A": "given"}, inherit_env=inherit_env) as client:
            seen = variables_in(daemon, kind, client)
        assert [seen.get(name) for name in "AB"] == expected
    assert (seen["LANG"], seen.get("DAEMONS_OWN")) == ("C.UTF-8", None)


def test_a_context_without_an_environment_starts_from_the_daemons(daemon):
    daemon.start()
    context = {"python": sys.executable, "directory": "/"}
    for action, params in [("os:system", ["echo $DAEMONS_OWN"]), ({"command": "echo $DAEMONS_OWN"}, [])]:
        [task_id] = daemon.client.request("submit", action=action, params=params, context=context)["ids"]
        assert finished(daemon, task_id).output == "1\n"


@BOTH
def test_umask_and_no_new_privs_travel_to_a_context_but_not_to_an_app(daemon, kind):
    daemon.add_app("shop", app={"path": str(APP), "umask": "027"})
    daemon.start()
    usual = shell(daemon, kind, STATE).split()[1]
    action = f"Command({STATE!r})" if kind == "command" else f"'os:system', [{STATE + '; echo $MINE'!r}]"
    source = (
        f"from warlockd import *\nfor app in None, 'shop':\n c = Client({daemon.socket!r}, app=app)\n"
        f" print(*c.wait(c.exec({action}), 30).output.split()[:2 if app is None else 3])"
    )
    argv = ["setpriv", "--no-new-privs", sys.executable, "-c", source]
    options = {"umask": 0o077, "env": {**os.environ, "MINE": "x"}, "timeout": PATIENCE}
    assert subprocess.check_output(argv, text=True, **options).splitlines() == ["0077 1", f"0027 {usual}"]


def test_commands_share_a_fork_server_that_none_of_their_variables_reach(shared, monkeypatch, tmp_path):
    seen = []
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("PYTHONHOME", f"/nowhere/{name}")
        seen.append(shell(shared, "command", "echo $PPID $PYTHONHOME; pwd").split())
    assert seen == [[seen[0][0], f"/nowhere/{name}", str(tmp_path / name)] for name in ("one", "two")]


def test_an_apps_variables_reach_its_command_and_no_interpreter(daemon, tmp_path):
    env_file = write(tmp_path / "env", "PYTHONHOME=/nowhere\nB=file")
    app = {"path": str(tmp_path), "env_file": str(env_file), "env": {"PYTHONPLATLIBDIR": "no", "B": "app"}}
    daemon.start(app=app)
    assert shell(daemon, "command", "echo $PYTHONHOME $PYTHONPLATLIBDIR $B") == "/nowhere no app\n"


def test_a_command_has_what_its_apps_bootstrap_sets(daemon):
    daemon.start(app={"path": str(APP), "bootstrap": "jobs_runs:boot"})
    assert shell(daemon, "command", 'test "$BOOTED" = "$WARLOCKD_TASK_ID"') == "booted\n"


def test_a_relative_search_path_means_the_callers_directory(shared, monkeypatch, tmp_path):
    write(tmp_path / "lib/sitecustomize.py", "import sys; sys.customized = True")
    write(tmp_path / "lib/resource.py", "NAME = 'the application'")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", "lib")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    task = shared.run(EVALUATE, "import resource; result = [sys.customized, resource.NAME]")
    assert (task.error, task.result) == (None, [True, "the application"])


def test_a_task_that_a_run_submits_has_that_runs_variables(shared, monkeypatch):
    monkeypatch.setenv("A", "callers")
    source = (
        "os.environ['B'] = 'runs'; result = [os.environ['PATH'], warlockd.Client().exec('jobs:environment')]"
    )
    path, child = shared.run(EVALUATE, source).result
    seen = finished(shared, child).result
    assert [seen[name] for name in ("A", "B", "PATH", "WARLOCKD_TASK_ID")] == ["callers", "runs", path, child]


def uv_environment(folder):
    uv = shutil.which("uv", path=os.path.dirname(sys.executable)) or pytest.skip("needs uv")
    subprocess.run([uv, "venv", "--quiet", "--offline", "--python", sys.executable, folder], check=True)
    return str(folder / "bin/python")


@pytest.mark.parametrize("make", [bare_virtualenv, uv_environment])
def test_a_virtualenvs_programs_come_first(daemon, tmp_path, monkeypatch, make):
    python = make(tmp_path / "venv")
    app = {"path": str(APP), "python": python, "env_file": str(write(tmp_path / "env", "PATH=/usr/bin"))}
    job = {"tag": "job", "when": "@yearly", "command": "echo $PATH"}
    daemon.add_app("shop", app=app, schedule=[job])
    daemon.add_app("cron", schedule=[{**job, "env": {"PATH": "/bin"}}])
    daemon.start()
    expected = f"{tmp_path}/venv/bin:/usr/bin\n"
    assert finished(daemon, daemon.client.run_now("shop/job")).output == expected
    assert finished(daemon, daemon.client.run_now("cron/job")).output == "/bin\n"
    monkeypatch.setenv("PATH", f"/usr/bin:{tmp_path}/venv/bin")
    monkeypatch.setattr(sys, "executable", python)
    for app in ("shop", None):
        with Client(daemon.socket, app=app) as client:
            assert [shell(daemon, kind, "echo $PATH", client) for kind in ("function", "command")] == [
                expected
            ] * 2


def test_registering_an_interval_again_refreshes_what_it_inherits(running, monkeypatch):
    ids = []
    for value in ("first", "second"):
        monkeypatch.setenv("RELEASE", value)
        ids.append(running.client.interval(0.02, Command("echo $RELEASE"), tag="tick", overwrite=True))
        running.wait_for_log(rf"\| {value}$")
    assert ids[0] == ids[1]


def test_an_environment_is_stored_once_never_shown_and_erased_with_its_last_task(daemon, monkeypatch):
    def copies():
        daemon.stop()
        count = sum(file.read_bytes().count(b"hunter2") for file in daemon.runtime.iterdir())
        daemon.start()
        return count

    daemon.start(at=NOON, task={"keep": "1h"})
    monkeypatch.setenv("TOKEN", "hunter2")
    tasks = [daemon.run("jobs:nothing") for _ in range(5)]
    answers = [daemon.client.request(op, id=tasks[0].id) for op in ("get", "runs")]
    assert "hunter2" not in f"{answers}{daemon.client.request('tasks', where={})}{daemon.log}"
    assert copies() == 1
    until(lambda: daemon.advance(3600) or not daemon.client.tasks(), "the tasks to expire")
    assert copies() == 0
