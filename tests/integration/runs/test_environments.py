"""Where a task runs: contexts, apps and their environments."""

import os
import shutil
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.daemon import APP
from tests.support.runs import NOON, bare_virtualenv, finished, write
from tests.support.waiting import children_of, is_alive, until
from warlockd import Client, InvalidTask
from warlockd.runner.environment import CannotStart, read_env_file

EVALUATE = "jobs_runs:evaluate"


def test_with_no_config_a_task_runs_in_the_callers_context(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "result = [sys.executable, sys.path, os.getcwd(), os.getenv('WARLOCKD_APP')]"
    assert shared.run(EVALUATE, source).result == [sys.executable, sys.path, str(tmp_path), None]


def test_an_app_runs_in_a_virtualenv_with_nothing_installed(daemon, tmp_path):
    python = bare_virtualenv(tmp_path / "venv")
    daemon.add_app("shop", app={"path": str(APP), "python": python, "bootstrap": "jobs_runs:boot"})
    daemon.start(app={"path": str(tmp_path)})
    assert daemon.run("os:getcwd").result == str(tmp_path)
    with Client(daemon.socket, app="shop") as shop:
        task = daemon.run(EVALUATE, "result = [sys.executable, os.environ['BOOTED']]", client=shop)
        assert (task.result, task.output) == ([python, task.id], "booted\n")
        assert daemon.run(lambda: 1 + 1, client=shop).result == 2
        assert "No module named 'msgspec'" in daemon.run(EVALUATE, "import msgspec", client=shop).error
        source = "c = warlockd.Client(); result = c.wait(c.exec(lambda: sys.executable), 30).result"
        assert daemon.run(EVALUATE, source, client=shop).result == python


def test_the_environment_is_built_in_layers(daemon, tmp_path):
    env_file = write(tmp_path / "env", "B=file\nC=file\nD=file\nAPPLICATION_ENV=file")
    inherited = {**os.environ, **dict.fromkeys("ABCD", "daemon"), "INVOCATION_ID": "systemd's"}
    app = {"path": str(APP), "env_file": str(env_file), "env": {"C": "app", "D": "app"}}
    daemon.start(app=app, popen={"env": inherited})
    with Client(daemon.socket, env={"D": "client", "WARLOCKD_TASK_ID": "client"}) as client:
        task = daemon.run("jobs:environment", client=client)
    seen = task.result
    assert [seen[name] for name in "ABCD"] == ["daemon", "file", "app", "client"]
    assert (seen["APPLICATION_ENV"], seen["APPLICATION_PATH"]) == ("development", str(APP))
    assert (seen["WARLOCKD_TASK_ID"], seen["WARLOCKD_SOCKET"]) == (task.id, daemon.socket)
    assert float(seen["WARLOCKD_DUE"]) == pytest.approx(task.due.timestamp(), abs=1e-5)
    assert "INVOCATION_ID" not in seen

    assert daemon.run("os:getenv", "B").result == "file"
    write(env_file, "B=edit")
    assert daemon.run("os:getenv", "B").result == "edit"
    env_file.unlink()
    assert f"cannot read app.env_file {env_file}" in daemon.run("jobs:nothing").error
    write(env_file, "B=back")
    assert daemon.run("os:getenv", "B").result == "back"


@pytest.mark.parametrize(
    ("saved", "variables"),
    [
        ("\ufeffA=1\r\n\r\nB=é\r\n", {"A": "1", "B": "é"}),
        ("# note\n ; note\n  export A = 1  \nexport=2", {"A": "1", "export": "2"}),
        ("A=x#y\nB=x # note\nC=#fff\nD= # note\nE=", {"A": "x#y", "B": "x", "C": "#fff", "D": "", "E": ""}),
        ("A=\"x # y\" # note\nB=' $x\\n '", {"A": "x # y", "B": " $x\\n "}),
        ('A="say \\"hi\\""\nB=it\'s\nC=a=b==', {"A": 'say "hi"', "B": "it's", "C": "a=b=="}),
        ('KEY="first\r\n# second\r\n"\r\nB=1', {"KEY": "first\n# second\n", "B": "1"}),
    ],
)
def test_an_env_file_as_people_save_it(tmp_path, saved, variables):
    (tmp_path / "env").write_bytes(saved.encode())
    assert read_env_file(tmp_path / "env") == variables


@pytest.mark.parametrize("line", ["secret", "A B=secret", 'A="secret', "A='secret' more", "A=secret\0"])
def test_a_bad_line_is_named_without_its_value(tmp_path, line):
    with pytest.raises(CannotStart, match="line 2: write KEY=value") as raised:
        read_env_file(write(tmp_path / "env", f"GOOD=1\n{line}\nLAST=1"))
    assert "secret" not in str(raised.value)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(value=st.text("a \t\n#=\\\"'$é"))
def test_any_value_can_be_quoted(tmp_path_factory, value):
    file = tmp_path_factory.getbasetemp() / "quoted.env"
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    file.write_bytes(f'A="{escaped}"\nB=1'.encode())
    assert read_env_file(file) == {"A": value, "B": "1"}


def test_a_failing_bootstrap_fails_the_run(daemon):
    daemon.start(app={"path": str(APP), "bootstrap": "jobs:fail"})
    task = daemon.run("jobs:say")
    assert (task.status, task.output) == ("error", "") and "ValueError: boom" in task.error


@pytest.mark.parametrize("part", ["directory", "python", "library"])
def test_a_vanished_context_is_an_error_that_names_the_path(shared, tmp_path, monkeypatch, part):
    write(tmp_path / "library/work.py", "def do(): pass")
    (tmp_path / "directory").mkdir()
    monkeypatch.chdir(tmp_path / "directory")
    monkeypatch.syspath_prepend(tmp_path / "library")
    monkeypatch.setattr(sys, "executable", bare_virtualenv(tmp_path / "python"))
    task = shared.run("work:do")
    assert task.status == "complete"
    monkeypatch.undo()
    shutil.rmtree(tmp_path / part)
    task = finished(shared, shared.client.retry(task.id))
    assert task.status == "error" and str(tmp_path / part) in task.error


def test_an_idle_fork_server_retires_and_another_comes_when_needed(daemon):
    daemon.start(at=NOON)
    fork_server = daemon.run("jobs_runs:lineage").result["fork_server"]
    until(lambda: children_of(fork_server), "a spare")
    daemon.advance(500)
    assert daemon.run("jobs_runs:lineage").result["fork_server"] == fork_server
    until(lambda: daemon.advance(601) or not children_of(daemon.pid), "the fork server to go")
    assert not is_alive(fork_server)
    assert daemon.run("jobs:add", 1, 2).result == 3


def test_only_so_many_fork_servers_stay_idle(running):
    for number in range(18):
        with Client(running.socket, env={"NUMBER": str(number)}) as client:
            assert running.run("os:getenv", "NUMBER", client=client).result == str(number)
    until(lambda: len(children_of(running.pid)) == 16)


def test_a_variable_that_no_program_can_start_with_is_refused_at_once(shared, monkeypatch):
    most = 32 * os.sysconf("SC_PAGESIZE") - len("BLOB=\0")
    monkeypatch.setenv("BLOB", "x" * most)
    assert shared.run("os:getenv", "BLOB").result == "x" * most
    monkeypatch.setenv("BLOB", "x" * (most + 1))
    with pytest.raises(InvalidTask, match="the variable BLOB is over"):
        shared.client.exec("os:getenv", ["BLOB"])


def test_an_environment_that_the_daemon_has_forgotten_is_sent_again(running, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    assert [running.run("os:getenv", "COLOUR").result for _ in range(2)] == ["red"] * 2
    running.stop()
    assert running.start().run("os:getenv", "COLOUR").result == "red"
    monkeypatch.setenv("COLOUR", "blue")
    assert running.run("os:getenv", "COLOUR").result == "blue"
    with pytest.raises(InvalidTask, match="key is not known"):
        running.client.request("submit", action="os:getcwd", inherited={"umask": 0, "key": "new"})
