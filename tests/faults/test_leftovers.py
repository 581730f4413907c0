"""With no cgroups, the daemon and a fork server are killed together. The next start ends what is left."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.daemon import Daemon
from tests.support.runs import finished
from tests.support.waiting import children_of, until_dead
from warlockd import Command

# The child has no trace of the run in its session, its environment or its descriptors.
DETACHING = """
if [ -e "$1" ]; then grep -s State: /proc/$(cat "$1")/status; exit 0; fi
(env -i setsid sleep 600 <&- >&- 2>&- & echo $! > "$1")
echo detached $(cat "$1"); sleep 600
"""


@pytest.fixture
def other(tmp_path):
    (tmp_path / "other").mkdir()
    daemon = Daemon(tmp_path / "other")
    yield daemon
    daemon.close()


def detach(daemon):
    task_id = daemon.client.exec(Command(DETACHING), [str(daemon.folder / "pid")], rerun_interrupted=True)
    return task_id, int(daemon.wait_for_log(r"\| detached (\d+)")[1])


def kill_together(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    for fork_server in children_of(daemon.pid):
        os.kill(fork_server, signal.SIGKILL)
        until_dead(fork_server)
    daemon.kill()


def is_running(pid):
    with open(f"/proc/{pid}/status") as file:
        return "zombie" not in file.read()


def test_they_are_gone_before_the_rerun_and_only_their_own_daemon_ends_them(running, other):
    task_id, orphan = detach(running)
    kill_together(running)
    _, stranger = detach(other.start())
    assert is_running(orphan)
    running.start()
    task = finished(running, task_id)
    assert task.attempts == 2 and (not task.output or "zombie" in task.output)
    assert "of the last start's processes" in running.log and is_running(stranger)


def test_a_live_daemon_keeps_its_runs_when_another_gets_its_folder(running):
    _, child = detach(running)
    program = (
        f"from warlockd.execution.leftovers import take_over; print(take_over({str(running.runtime)!r}))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b"0\n"
    assert is_running(child)
