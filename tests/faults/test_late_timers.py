"""A timer that fires late must not punish a run, or a fork server, that did its part in time."""

import os
import select
import signal
from pathlib import Path

import pytest

from tests.support.executor import Rig, in_own_process
from tests.support.runs import NOON, finished, hanging
from tests.support.waiting import PATIENCE, children_of, until, until_dead
from warlockd.execution.fork_server import GRACE
from warlockd.model import Status

LARGE = 8_000_000
"""A result that does not fit in the channel, so that its runner cannot exit until the daemon reads."""


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    until(lambda: state_of(pid) == "T", "the process to stop")


def is_sending_report(pid):
    """A runner locks its channel while it writes, and sleeps when the channel is full."""
    return f" WRITE {pid} " in Path("/proc/locks").read_text() and state_of(pid) == "S"


def finish(gate, pid, size):
    Path(gate).touch()
    if size == LARGE:
        until(lambda: is_sending_report(pid), "the result to fill the channel")
    else:
        until_dead(pid)


@pytest.mark.parametrize("size", [5, LARGE])
def test_a_run_that_ends_while_the_daemon_is_stopped_is_complete(daemon, tmp_path, size):
    daemon.start(at=NOON)
    gate = str(tmp_path / "gate")
    task_id, pid = hanging(daemon, "jobs_runs:end_at", gate, "return", size, timeout=100)
    [fork_server] = children_of(daemon.pid)
    freeze(fork_server)  # With no report of the exit to read, the daemon has to look for itself.
    freeze(daemon.pid)
    finish(gate, pid, size)
    daemon._shift(200, 200)
    os.kill(daemon.pid, signal.SIGCONT)
    task = finished(daemon, task_id)
    assert (task.status, task.error, len(task.result)) == ("complete", None, size)


def end_during_a_long_turn(gate, ending, size, cause):
    rig = Rig()
    observer = rig.start("jobs_runs:end_at", gate, ending, size)
    pid = rig.pid_of(observer)

    def meanwhile():
        finish(gate, pid, size)
        if cause == "stop":
            observer.run.stop(Status.INTERRUPTED, "the daemon was stopped")

    rig.hold_up(meanwhile, 200 if cause == "timeout" else 0)
    outcome = rig.outcome_of(observer)
    if ending == "raise":
        assert outcome.status == "error" and outcome.error.endswith("ValueError: xxxxx"), outcome
    else:
        assert outcome.status == "complete", outcome.error
        assert outcome.result == (b'"%s"' % (b"x" * size) if ending == "return" else None)


@pytest.mark.parametrize("cause", ["timeout", "stop"])
@pytest.mark.parametrize(("ending", "size"), [("return", 5), ("return", LARGE), ("raise", 5), ("exit", 0)])
def test_a_run_that_ends_during_a_long_turn_keeps_its_outcome(tmp_path, ending, size, cause):
    in_own_process(end_during_a_long_turn, str(tmp_path / "gate"), ending, size, cause)


def answer_during_a_long_turn(gate, answer):
    rig = Rig()
    bystander, stopped = rig.start("jobs_runs:end_at", gate, "return", 1), rig.start("jobs:hang_stubbornly")
    rig.pid_of(bystander)
    rig.pid_of(stopped)
    [fork_server] = children_of(os.getpid())
    rig.turn_until(lambda: len(stopped.run.fork_server._spares) == 1)  # No other report is now on its way.
    channel = stopped.run.fork_server._channel

    def until_answered():
        assert select.select([channel], [], [], PATIENCE)[0]

    stopped.run.stop(Status.CANCELLED, "", grace=0)
    rig.loop.unwatch(channel.fileno())  # Whatever the fork server says stays unread until a timer looks.
    rig.turn_until(lambda: stopped.run.state == "killed")
    rig.hold_up(until_answered, 2 * GRACE)
    if answer == "swept" and not stopped.outcome:
        rig.hold_up(until_answered, 2 * GRACE)
    rig.loop.watch(channel.fileno(), bystander.run.fork_server.read_reports)
    assert rig.outcome_of(stopped).status == "cancelled"
    Path(gate).touch()
    assert rig.outcome_of(bystander).status == "complete", bystander.outcome
    assert children_of(os.getpid()) == [fork_server]


@pytest.mark.parametrize("answer", ["exited", "swept"])
def test_a_fork_server_whose_answer_is_unread_is_not_killed(tmp_path, answer):
    in_own_process(answer_during_a_long_turn, str(tmp_path / "gate"), answer)


def test_a_run_that_only_claims_to_have_finished_is_still_killed(daemon):
    daemon.start(at=NOON)
    source = """warlockd.current()._send(b'{"op":"returned","result":1}\\n'); import jobs; jobs.hang()"""
    task_id, _ = hanging(daemon, "jobs_runs:evaluate", source, timeout=100)
    daemon.advance(100)
    daemon.advance(GRACE)
    task = finished(daemon, task_id)
    assert (task.status, task.exit_code) == ("timeout", -signal.SIGKILL)
