"""Runs that hang, crash, multiply or flood, and a host that has nothing left to give."""

import os
import random
import resource
import signal
import subprocess
import sys

import pytest

from tests.support.daemon import APP
from tests.support.runs import NOON, app_of_nobody, finished, hanging, resident_memory, write
from tests.support.waiting import PATIENCE, children_of, descendants_of, is_alive, until, until_dead
from warlockd import Client, Command


def family_of(daemon, task_id):
    return [int(pid) for pid in daemon.wait_for_log(rf"{task_id} .* family (.*)")[1].split()]


@pytest.mark.parametrize("then", ["hang", "stop the fork server"])
def test_a_timeout_takes_every_descendant(daemon, then):
    daemon.start(at=NOON, process={"limit": 1})
    task_id, pid = hanging(daemon, "jobs_runs:family", then, timeout=100)
    family = family_of(daemon, task_id)
    daemon.advance(100)
    assert finished(daemon, task_id).status == "timeout"
    assert len(family) == 3 and not any(map(is_alive, [pid, *family]))
    assert daemon.run("jobs:add", 1, 2).result == 3


def test_what_a_run_leaves_is_ended_but_not_what_another_still_has(shared):
    other, _ = hanging(shared, "jobs_runs:family", "hang")
    task = shared.run("jobs_runs:family", "return")
    assert task.status == "complete" and not any(map(is_alive, family_of(shared, task.id)))
    shared.wait_for_log(rf"{task.id}\) left 3 processes running")
    assert all(map(is_alive, family_of(shared, other)))
    shared.client.cancel_task(other)
    finished(shared, other)
    assert not any(map(is_alive, family_of(shared, other)))


def test_a_commands_background_job_does_not_hold_it_open(shared):
    task = shared.run(Command("setsid sleep 600 & echo $!"))
    assert task.status == "complete" and not is_alive(int(task.output))


@pytest.mark.parametrize("place", ["C", "import", "bootstrap", "preload"])
def test_a_timeout_fires_wherever_the_run_is_stuck(daemon, tmp_path, place):
    write(tmp_path / "stuck.py", "import jobs_runs; jobs_runs.spin_in_c()")
    app = {"bootstrap": {"bootstrap": "stuck:boot"}, "preload": {"preload": ["stuck"]}}.get(place, {})
    daemon.start(at=NOON, app={"path": str(tmp_path), "env": {"PYTHONPATH": str(APP)}, **app})
    task_id = daemon.client.exec("jobs_runs:spin_in_c" if place == "C" else "stuck:do", timeout=100)
    pid = int(daemon.wait_for_log(r"hanging as (\d+)")[1])
    daemon.advance(100)
    assert finished(daemon, task_id).status == "timeout"
    until_dead(pid)


def test_500_mixed_endings_leave_no_zombie_and_no_wrong_code(daemon):
    daemon.start(at=NOON, process={"limit": 40}, log={"level": "notice"})
    chance = random.Random(500)
    endings = [
        chance.choice([0, chance.randrange(256), -signal.SIGKILL, -signal.SIGUSR1]) for _ in range(480)
    ]
    hung = daemon.client.exec_many("jobs_runs:end_as", [[None]] * 20, timeout=0.3)
    ids = daemon.client.exec_many("jobs_runs:end_as", [[how] for how in endings])
    assert [finished(daemon, task_id).exit_code for task_id in ids] == endings
    assert {finished(daemon, task_id).status for task_id in hung} == {"timeout"}
    until(lambda: len(descendants_of(daemon.pid)) <= 2, "only a fork server and its spare")


def test_a_segfault_is_named_and_the_next_task_runs(shared):
    task = shared.run("ctypes:string_at", 0, rlimits={"core": 0})
    assert (task.status, task.error, task.exit_code) == ("error", "killed by SIGSEGV", -signal.SIGSEGV)
    assert shared.run("jobs:add", 1, 2).result == 3


@pytest.mark.parametrize("victim", ["spare", "fork server"])
def test_killing_an_idle_process_costs_no_task(running, victim):
    for _ in range(5):
        fork_server = running.run("jobs_runs:lineage").result["fork_server"]
        spare = until(lambda: children_of(fork_server))[0]  # noqa: B023
        os.kill(spare if victim == "spare" else fork_server, signal.SIGKILL)
        until_dead(spare)
        assert running.run("jobs:add", 1, 2).result == 3


def test_killing_a_fork_server_fails_its_runs_and_leaves_nothing(running):
    task_id, pid = hanging(running, "jobs_runs:family", "hang")
    [fork_server] = children_of(running.pid)
    os.kill(fork_server, signal.SIGKILL)
    assert finished(running, task_id).error == "its fork server was killed by SIGKILL"
    until(lambda: not any(map(is_alive, [pid, *family_of(running, task_id)])))
    assert running.run("jobs:add", 1, 2).result == 3


@pytest.mark.parametrize("then", ["hang", "stop the fork server"])
def test_no_run_outlives_a_killed_daemon(running, then):
    task_id, _ = hanging(running, "jobs_runs:family", then)
    processes = descendants_of(running.pid)
    running.kill()
    running.start()
    for pid in processes:
        until_dead(pid)
    task = running.client.get(task_id)
    assert (task.status, task.attempts) == ("interrupted", 1)


@pytest.mark.parametrize("piece", ["bytearray(2**20)", "[0] * 20"])
def test_a_run_that_allocates_without_end_fails_alone(shared, piece):
    other, _ = hanging(shared)
    task = shared.run("jobs_runs:evaluate", f"a = []\nwhile True: a.append({piece})", rlimits={"as": "64M"})
    assert task.status == "error" and "rlimits.as = 64M" in task.error
    assert shared.client.cancel_task(other)


def test_a_flood_completes_and_timeouts_fire_while_nobody_reads_the_log(daemon):
    argv = [sys.executable, "-m", "warlockd", "run", "--config", daemon.config_file]
    with subprocess.Popen(argv, cwd=APP, stderr=subprocess.PIPE) as process:
        try:
            with Client(daemon.socket, connect_timeout=PATIENCE) as client:
                daemon.run("jobs:nothing", client=client)
                before = resident_memory(process.pid)
                task = daemon.run("jobs_runs:flood", 50, client=client)
                assert task.status == "complete" and len(task.output) <= 2**20
                assert daemon.run(Command(["yes"]), timeout=0.2, client=client).status == "timeout"
                assert resident_memory(process.pid, "VmHWM") < before + 30 * 2**20
            assert any(b"Dropped" in line for line in process.stderr)
        finally:
            process.kill()


def test_a_log_whose_reader_has_gone_stops_nothing(daemon):
    argv = [sys.executable, "-m", "warlockd", "run", "--config", daemon.config_file]
    with subprocess.Popen(argv, cwd=APP, stderr=subprocess.PIPE) as process:
        process.stderr.close()
        try:
            with Client(daemon.socket, connect_timeout=PATIENCE) as client:
                assert daemon.run("jobs_runs:flood", 1, client=client).status == "complete"
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize("room", [0, 3, 5, 6])
def test_running_out_of_descriptors_is_said_and_passes(running, room):
    running.client.connect()
    limits = resource.prlimit(running.pid, resource.RLIMIT_NOFILE)
    used = {int(name) for name in os.listdir(f"/proc/{running.pid}/fd")}
    ceiling = [fd for fd in range(200) if fd not in used][room]
    resource.prlimit(running.pid, resource.RLIMIT_NOFILE, (ceiling, limits[1]))
    task_id = running.client.exec(Command(["echo", "ran"]))
    running.wait_for_log(rf"Cannot start a process .*Too many open files|{task_id}\) complete")
    resource.prlimit(running.pid, resource.RLIMIT_NOFILE, limits)
    task = finished(running, task_id)
    assert (task.output, task.attempts) == ("ran\n", 1)


def test_running_out_of_processes_is_said_and_passes(daemon):
    app, as_user = app_of_nobody() if os.geteuid() == 0 else ({"path": "/"}, {})  # Root is exempt.

    def limit_processes(soft):
        subprocess.run(["prlimit", f"--pid={fork_server}", f"--nproc={soft}:"], check=True, **as_user)

    client = Client(daemon.start(app=app).socket, app="main")
    fork_server = daemon.run("os:getppid", client=client).result
    until(lambda: children_of(fork_server), "a spare")
    limit_processes(0)
    daemon.run("os:getpid", client=client)
    kept, cancelled = (client.exec("builtins:print", [text]) for text in ("kept", "cancelled"))
    client.close()
    daemon.wait_for_log("Cannot start a process for app main: Resource temporarily unavailable")
    daemon.client.cancel_task(cancelled)
    task = finished(daemon, cancelled)
    assert (task.status, task.output) == ("cancelled", "")
    limit_processes(resource.getrlimit(resource.RLIMIT_NPROC)[0])
    assert finished(daemon, kept).output == "kept\n"
