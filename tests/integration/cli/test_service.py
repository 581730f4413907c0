"""run, stop, restart and check, with no service manager."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.daemon import APP, Daemon
from tests.support.waiting import PATIENCE, children_of, until, until_dead
from warlockd import Client

WARLOCKD = [sys.executable, "-m", "warlockd"]


@pytest.fixture
def detach(daemon):
    """Runs `run --daemon`, and afterwards ends the daemon if there is one."""
    yield lambda *more, **options: daemon.cli(
        "run", "--config", daemon.config_file, "--daemon", *more, **options
    )
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        pid = int((daemon.runtime / "warlockd.lock").read_text())
        os.kill(pid, signal.SIGKILL)
        until_dead(pid)


def ping(daemon):
    return daemon.client.request("ping")


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def test_a_detached_daemon_is_ready_and_holds_nothing_of_its_launcher(daemon, detach):
    with (daemon.folder / "launchers").open("w") as file:
        done = detach(pass_fds=[file.fileno()], umask=0o027)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    pid = int((daemon.runtime / "warlockd.pid").read_text())
    held = {int(fd.name): os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()}
    assert [held[0], held[1], held[2]] == [os.devnull] * 3
    assert file.name not in held.values()
    assert os.getsid(pid) not in (pid, os.getsid(0))
    assert ping(daemon)["pid"] == pid
    assert "Umask:\t0027" in Path(f"/proc/{pid}/status").read_text()

    assert daemon.cli("stop").stdout == "Stopped.\n"
    assert "Stopped" in (daemon.runtime / "warlockd.log").read_text()
    assert not (daemon.runtime / "warlockd.pid").exists() and not os.path.exists(daemon.socket)
    again = daemon.cli("stop")
    assert (again.returncode, "no daemon is listening" in again.stderr) == (1, True)


def test_a_detached_daemon_restarts_and_a_stale_pid_file_is_no_obstacle(daemon, detach):
    pidfile = daemon.folder / "my.pid"
    pidfile.write_text(f"{os.getpid()}\n")
    assert detach("--pidfile", pidfile).returncode == 0
    first = ping(daemon)["pid"]
    assert daemon.cli("restart").stdout == "Restarted.\n"
    assert int(pidfile.read_text()) == ping(daemon)["pid"] != first


def test_it_starts_with_its_standard_streams_closed(daemon, detach):
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *WARLOCKD]
    subprocess.run([*closing, "run", "--config", daemon.config_file, "--daemon"], check=True, cwd=APP)
    assert daemon.run("jobs:say").output == "hello\n"


def test_sighup_reopens_the_log(daemon, detach):
    log = daemon.folder / "agent.log"
    daemon.configure(log={"file": "agent.log"})
    detach()
    log.rename(daemon.folder / "agent.log.1")
    os.kill(ping(daemon)["pid"], signal.SIGHUP)
    until(lambda: log.exists() and "Reloaded" in log.read_text())
    assert log.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("mode", [[], ["--daemon"]])
@pytest.mark.parametrize(
    ("settings", "more", "status", "cause"),
    [
        ({"process": {"limt": 1}}, [], 78, "process.limt: unknown setting"),
        ({"log": {"file": "missing/agent.log"}}, [], 1, "log.file: there is no folder"),
        ({"socket": {"path": "agent.json"}}, [], 1, "agent.json is in use for a config file"),
        ({"socket": {"path": "notes"}, "log": {"file": "agent.log"}}, [], 1, "cannot listen on"),
        ({}, ["--pidfile", "agent.json"], 1, "agent.json is not a pid file"),
    ],
)
def test_a_failed_start_says_why_on_standard_error(daemon, mode, settings, more, status, cause):
    daemon.configure(**settings)
    config = daemon.config_file.read_text()
    (daemon.folder / "notes").write_text("mine")
    done = daemon.cli("run", "--config", "agent.json", *mode, *more, cwd=daemon.folder)
    assert (done.returncode, cause in done.stderr) == (status, True), done.stderr
    assert daemon.config_file.read_text() == config
    assert (daemon.folder / "notes").read_text() == "mine"


def test_a_second_daemon_refuses_and_disturbs_nothing(daemon):
    pidfile = daemon.folder / "my.pid"
    daemon.start(program=["sh", "-c", f'exec "$@" --pidfile {pidfile}', "sh", *WARLOCKD])
    task = daemon.client.exec("jobs:hang")
    daemon.wait_for_log("hanging as")
    (daemon.folder / "second").mkdir()
    second = Daemon(daemon.folder / "second")
    for settings, more in [
        ({"app": {"runtime_path": str(daemon.runtime)}}, ["--daemon"]),
        ({"socket": {"path": daemon.socket}}, []),
        ({}, ["--pidfile", pidfile]),
    ]:
        second.configure(**settings)
        done = second.cli("run", "--config", second.config_file, *more)
        assert (done.returncode, f"another warlockd (pid {daemon.pid})" in done.stderr) == (1, True)
    (daemon.runtime / "warlockd.lock").unlink()
    second.configure(app={"runtime_path": str(daemon.runtime)})
    assert "is already running" in second.cli("run", "--config", second.config_file).stderr
    daemon.client.close()
    assert (daemon.client.get(task).status, int(pidfile.read_text())) == ("running", daemon.pid)


def test_another_programs_socket_is_left_alone(daemon):
    with socket.socket(socket.AF_UNIX) as other, contextlib.chdir(daemon.folder):
        other.bind("warlockd.sock")
        other.listen()
        inode = os.stat(daemon.socket).st_ino
        done = daemon.cli("run", "--config", daemon.config_file)
    assert (done.returncode, "already listening" in done.stderr) == (1, True)
    assert os.stat(daemon.socket).st_ino == inode


def test_a_restart_lets_runs_finish_and_keeps_what_is_pending(running):
    gate, before = running.folder / "gate", ping(running)
    in_flight = running.client.exec("jobs:wait_for_file", [str(gate)])
    running.wait_for_log("waiting as")
    with subprocess.Popen([*WARLOCKD, "restart", "--socket", running.socket]) as restart:
        running.wait_for_log("Stopping: waiting up to 30s for 1 running")
        meanwhile = running.client.exec("jobs:add", [1, 2])
        gate.touch()
    after = ping(running)
    assert (restart.returncode, after["pid"]) == (0, before["pid"])
    assert after["instance"] != before["instance"]
    assert running.client.get(in_flight).status == "complete"
    assert running.client.wait(meanwhile, PATIENCE).result == 3
    assert running.stop() == 0


def test_a_restart_that_would_fail_is_refused_first(running):
    before = ping(running)
    for settings in ({"lgo": 1}, {"log": {"file": "missing/agent.log"}}):
        running.configure(**settings)
        assert (running.cli("restart").returncode, ping(running)) == (78, before)
    running.configure(schedule=[{"when": "never", "command": "true"}], socket={"path": "moved.sock"})
    done = running.cli("restart")
    assert (done.returncode, "schedule[0].when" in done.stderr) == (0, True)
    running.wait_for_log("is ready on .*moved.sock")


def test_a_restart_follows_the_link_that_it_was_started_in(daemon):
    current = daemon.folder / "current"
    for release in ("v1", "v2"):
        (daemon.folder / release).mkdir()
        (daemon.folder / release / "release.py").write_text(f"def name(): return {release!r}")
    current.symlink_to("v1")
    daemon.start(popen={"cwd": current, "env": {**os.environ, "PWD": str(current)}})
    current.unlink()
    current.symlink_to("v2")
    assert daemon.cli("restart").returncode == 0
    assert daemon.run("release:name", client=Client(daemon.socket, app="main")).result == "v2"


def test_a_stop_overrules_a_restart(running):
    running.client.exec("jobs:hang")
    running.wait_for_log("hanging as")
    running.client.request("restart")
    running.client.request("stop")
    assert "is stopping" in running.cli("restart").stderr
    assert running.stop() == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_during_start_up_is_handled_once_it_can_be(daemon, number):
    argv = [*WARLOCKD, "run", "--config", daemon.config_file]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
        until(lambda: int(status_of(process.pid)["SigBlk"], 16) or os.path.exists(daemon.socket))
        process.send_signal(number)
        if number == signal.SIGHUP:
            assert any("Reloaded" in line for line in process.stderr)
            process.terminate()
        assert process.stderr.read().endswith("Stopped\n")
    assert process.returncode == 0
    assert not os.path.exists(daemon.socket)


@pytest.mark.root
def test_as_pid_1_it_reaps_orphans_and_stops_cleanly(daemon):
    daemon.start(program=["unshare", "--pid", "--kill-child", "--mount-proc", *WARLOCKD])
    [init] = children_of(daemon.pid)
    assert ping(daemon)["pid"] == 1
    subprocess.run(["nsenter", "--pid", "--target", str(init), "sh", "-c", "sleep 1000 &"], check=True)
    [orphan] = children_of(init)
    os.kill(orphan, signal.SIGKILL)
    until(lambda: not children_of(init))

    daemon.client.exec("jobs:hang")
    daemon.wait_for_log("hanging as")
    os.kill(init, signal.SIGTERM)
    daemon.wait_for_log("Stopping: waiting up to 3s for 1 running")
    os.kill(init, signal.SIGTERM)
    assert daemon.wait() == 0


def test_check_names_the_file_and_path_of_every_problem(daemon):
    def daily(**what):
        return {"when": "@daily", **what}

    daemon.configure(
        log={"file": "missing/agent.log"},
        task={"error_handler": "jobs:absent"},
        schedule=[
            {"when": "never", "command": "true"},
            daily(action="jobs:note", args=str(daemon.folder / "called")),
            daily(action="absent:job"),
            daily(command=["no-such-program"]),
        ],
        development={"schedule": [daily(action="jobs:Till.absent")]},
    )
    daemon.add_app("shop", app={"python": "/no/python"}, schedule=[daily(command="true")])
    done = daemon.cli("check", "--config", daemon.config_file, "--json")
    assert done.returncode == 78
    problems = json.loads(done.stdout)["problems"]
    assert [problem.removeprefix(f"{daemon.folder}/").split(": ")[:2] for problem in problems] == [
        ["agent.json", "schedule[0].when"],
        ["agent.json", "log.file"],
        ["agent.json", "task.error_handler"],
        ["agent.json", "schedule[2].action"],
        ["agent.json", "schedule[3].command"],
        ["agent.json", "development.schedule[0].action"],
        ["conf.d/shop.json", "app"],
    ]
    assert not (daemon.folder / "called").exists() and not daemon.runtime.exists()


def test_checks_exit_statuses(daemon):
    daemon.configure(schedule=[{"when": "@daily", "action": "jobs:nothing"}])
    good = daemon.cli("check", "--config", daemon.config_file)
    assert (good.returncode, good.stdout) == (0, f"{daemon.config_file} is good: 1 schedule in 1 app.\n")
    assert daemon.cli("check", "--config", daemon.folder / "absent.toml").returncode == 78
    assert daemon.cli("check", "--confg").returncode == 2
