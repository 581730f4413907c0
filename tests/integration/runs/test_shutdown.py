import contextlib
import signal

import pytest

from tests.support.runs import NOON, finished, hanging
from tests.support.waiting import descendants_of, is_alive
from warlockd import Unavailable


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_runs_may_finish_and_submissions_are_still_stored(running, tmp_path, number):
    task_id, _ = hanging(running, "jobs:wait_for_file", str(tmp_path / "go"))
    processes = descendants_of(running.pid)
    running.process.send_signal(number)
    running.wait_for_log("Stopping")
    later = running.client.exec("jobs:add", [1, 2])
    (tmp_path / "go").touch()
    assert running.wait() == 0
    assert later not in running.log and not any(map(is_alive, processes))
    running.start()
    assert (running.client.get(task_id).status, finished(running, later).result) == ("complete", 3)


def test_after_the_wait_come_sigterm_and_then_sigkill(daemon):
    daemon.start(at=NOON, process={"exit_wait": 600})
    meek, _ = hanging(daemon)
    stubborn, _ = hanging(daemon, "jobs:hang_stubbornly")
    daemon.process.terminate()
    daemon.wait_for_log("Stopping")
    daemon.advance(500)
    assert daemon.client.get(meek).status == "running"
    daemon.advance(100)
    assert finished(daemon, meek).exit_code == -signal.SIGTERM
    with contextlib.suppress(Unavailable):  # It may exit before it has answered.
        daemon.advance(4)
    assert daemon.wait() == 0
    daemon.start()
    tasks = map(daemon.client.get, [meek, stubborn])
    assert [(task.status, task.exit_code) for task in tasks] == [("interrupted", -15), ("interrupted", -9)]


def test_a_second_signal_skips_the_wait_and_a_rerun_is_only_for_those_who_ask(daemon, tmp_path):
    daemon.start(process={"exit_wait": 600})
    once, _ = hanging(daemon)
    again, _ = hanging(daemon, "jobs:wait_for_file", str(tmp_path / "go"), rerun_interrupted=True)
    daemon.process.terminate()
    daemon.wait_for_log("Stopping")
    assert daemon.stop() == 0
    (tmp_path / "go").touch()
    daemon.start()
    tasks = [finished(daemon, task_id) for task_id in (once, again)]
    assert [(task.status, task.attempts) for task in tasks] == [("interrupted", 1), ("complete", 2)]
