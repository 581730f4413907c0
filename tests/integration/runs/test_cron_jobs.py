"""What a schedule needs in order to do what a cron job did: `stdin`, `success_codes` and `leave_running`."""

import contextlib
import os
import signal

import pytest

from tests.support.runs import finished
from tests.support.waiting import children_of, descendants_of, is_alive, until, until_dead

# The server prints whenever it is asked to, and then notes that it has survived that.
SERVER = """
setsid sh -c 'while read name; do echo heard; echo heard >&2; touch $name; done <> ask' &
echo server $!
"""


def start(daemon, **schedules):
    entries = [{"when": "0 0 1 1 *", "tag": tag, **settings} for tag, settings in schedules.items()]
    return daemon.start(at="2030-02-01T12:00:00", schedule=entries, app={"path": str(daemon.folder)})


def test_input_reaches_commands_and_functions_but_not_ps(daemon):
    (daemon.folder / "reader.py").write_text("def read(): return input()")
    text = "s3cret é\n" * 20_000
    start(
        daemon,
        command={"command": "cat /proc/$$/cmdline /proc/$$/environ | grep -c s3c[r]et; wc -c", "stdin": text},
        function={"action": "reader:read", "stdin": text},
    )
    assert finished(daemon, daemon.client.run_now("command")).output.split() == ["0", str(len(text.encode()))]
    assert finished(daemon, daemon.client.run_now("function")).result == "s3cret é"


def test_success_codes_cover_exits_but_not_exceptions(daemon):
    (daemon.folder / "endings.py").write_text("def leave(): raise SystemExit(1)\ndef fail(): 1 / 0")
    cases = {
        "listed": ({"command": "exit 1"}, "complete"),
        "unlisted": ({"command": "exit 2"}, "error"),
        "exits": ({"action": "endings:leave"}, "complete"),
        "raises": ({"action": "endings:fail"}, "error"),
        "missing": ({"command": ["no-such-program"]}, "error"),
    }
    start(daemon, **{tag: {**settings, "success_codes": [0, 1]} for tag, (settings, _) in cases.items()})
    tasks = {tag: finished(daemon, daemon.client.run_now(tag)) for tag in cases}
    assert {tag: task.status for tag, task in tasks.items()} == {tag: case[1] for tag, case in cases.items()}
    assert (tasks["listed"].exit_code, tasks["listed"].error) == (1, None)


@pytest.fixture
def server_of(daemon):
    """Gives the pid of the server that a run started, and kills those servers in the end."""
    os.mkfifo(daemon.folder / "ask")
    pids = []

    def find(task_id):
        pids.append(int(daemon.wait_for_log(rf"{task_id} .* server (\d+)")[1]))
        return pids[-1]

    yield find
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def answers(daemon, name):
    def ask():
        with contextlib.suppress(OSError):  # The server has not opened its end yet.
            fd = os.open(daemon.folder / "ask", os.O_WRONLY | os.O_NONBLOCK)
            os.write(fd, f"{name}\n".encode())
            os.close(fd)
            return True

    until(ask)
    return until((daemon.folder / name).exists)


def test_what_is_left_running_outlives_everything(daemon, server_of):
    start(
        daemon,
        serve={"command": SERVER + "exit 3", "leave_running": True},
        litter={"command": "sleep 600 &"},
    )
    task = finished(daemon, daemon.client.run_now("serve"))
    server = server_of(task.id)
    assert (task.status, task.exit_code, task.output) == ("error", 3, f"server {server}\n")
    assert answers(daemon, "after-the-run")

    daemon.wait_for_log(rf"{daemon.client.run_now('litter')}\) left 1 process running")
    [fork_server] = children_of(daemon.pid)
    daemon.advance(601)
    until(lambda: not is_alive(fork_server))
    assert answers(daemon, "after-a-sweep-and-a-retirement")

    [keeper] = children_of(daemon.pid)
    finished(daemon, daemon.client.run_now("litter"))
    [fork_server] = set(children_of(daemon.pid)) - {keeper}
    os.kill(fork_server, signal.SIGKILL)
    until(lambda: not is_alive(fork_server))
    assert daemon.stop() == 0
    daemon.start()
    assert answers(daemon, "after-a-restart")
    os.kill(server, signal.SIGKILL)
    until_dead(keeper)


@pytest.mark.parametrize("victims", ["daemon", "fork server", "both"])
def test_a_crash_spares_what_was_left_but_not_a_run_under_way(daemon, server_of, victims):
    start(
        daemon,
        serve={"command": SERVER, "leave_running": True},
        hang={"command": "setsid sleep 600 & echo server $!; wait", "leave_running": True},
    )
    server_of(finished(daemon, daemon.client.run_now("serve")).id)
    unfinished = server_of(daemon.client.run_now("hang"))
    [fork_server] = children_of(daemon.pid)
    if victims == "both":
        daemon.process.send_signal(signal.SIGSTOP)
    if victims != "daemon":
        os.kill(fork_server, signal.SIGKILL)
    if victims != "fork server":
        daemon.kill()
        daemon.start()
    until_dead(unfinished)
    assert answers(daemon, "afterwards")


@pytest.mark.parametrize(("ending", "code"), [("cancelled", -15), ("timeout", -9), ("grace", -15)])
def test_a_timeout_or_a_cancellation_still_kills_all(daemon, server_of, ending, code):
    limits = {"timeout": 100, "grace": 50 if ending == "grace" else 0}
    start(daemon, serve={"command": SERVER + "sleep 600", "leave_running": True, **limits})
    server = server_of(task_id := daemon.client.run_now("serve"))
    assert answers(daemon, "before")
    if ending == "cancelled":
        daemon.client.cancel_task(task_id)
    else:
        daemon.advance(100 - limits["grace"])
    task = finished(daemon, task_id)
    assert (task.status, task.exit_code) == (ending.replace("grace", "timeout"), code)
    assert not is_alive(server)


def test_a_function_that_leaves_nothing_ends_as_any_run_does(daemon):
    start(daemon, where={"action": "os:getcwd", "leave_running": True})
    task = finished(daemon, daemon.client.run_now("where"))
    assert (task.result, task.exit_code) == (str(daemon.folder), 0)
    until(lambda: len(descendants_of(daemon.pid)) == 2, "only a fork server and its spare")
