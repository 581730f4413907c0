"""Runs that wait for tasks, with one slot for all of them."""

import shlex
import sys

import pytest

from tests.support.daemon import APP, Daemon
from tests.support.runs import finished
from tests.support.waiting import until
from warlockd import Command


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("narrow"))
    parent = {"tag": "parent", "when": "@yearly", "action": "jobs_waiting:count_down", "args": 2}
    process = {"limit": 1, "schedule_limit": 1, "queues": {"one": 1}}
    yield daemon.start(app={"path": str(APP)}, process=process, schedule=[parent])
    daemon.close()


@pytest.mark.parametrize("queue", [None, "one"])
def test_more_parents_than_slots_all_get_their_childrens_results(narrow, queue):
    ids = narrow.client.exec_many("jobs_waiting:count_down", [[2, queue]] * 3, queue=queue)
    assert [finished(narrow, task_id).result for task_id in ids] == [2, 2, 2]


def test_a_run_may_wait_for_many_at_once(narrow):
    assert narrow.run("jobs_waiting:fan_out", 10).result == list(range(1, 11))


def test_a_schedules_run_lends_its_slot_to_a_task(narrow):
    blocker = narrow.client.exec("jobs:hang")
    parent = finished(narrow, narrow.client.run_now("parent"))
    narrow.client.cancel_task(blocker)
    assert (parent.error, parent.result) == (None, 2)


@pytest.mark.parametrize("line", ["{0} wait $({0} exec jobs:say)", "{0} exec --wait jobs:say"])
def test_a_command_lends_its_slot(narrow, line):
    task = narrow.run(Command(line.format(shlex.join([sys.executable, "-m", "warlockd"]))))
    assert task.status == "complete", task.output


def test_a_run_cannot_wait_for_itself_or_its_follower(narrow):
    assert "InvalidTask: a run cannot wait for its own task" in narrow.run("jobs_waiting:wait_for").error
    assert "follows this run" in narrow.run("jobs_waiting:succeed_itself", 1, True, tag="own").error


def test_a_run_cannot_wait_for_an_interval_without_a_timeout(narrow):
    interval = narrow.client.interval(3600, "jobs:nothing")
    assert "is an interval" in narrow.run("jobs_waiting:wait_for", interval).error


def test_the_wait_that_closes_a_circle_is_refused(narrow, tmp_path):
    first = narrow.client.exec("jobs_waiting:wait_for_named", [str(tmp_path / "name")])
    second = narrow.client.exec("jobs_waiting:wait_for", [first])
    (tmp_path / "name").symlink_to(second)
    assert finished(narrow, first).result == "error"
    assert "cannot end before this run does" in finished(narrow, second).error


def test_a_child_outlives_its_cancelled_parent_in_the_same_slot(narrow, tmp_path):
    parent = narrow.client.exec("jobs_waiting:wait_for_named", [str(tmp_path / "name")])
    other, child = narrow.client.exec("jobs:nothing"), narrow.client.exec("jobs:hang")
    (tmp_path / "name").symlink_to(child)
    until(lambda: narrow.client.get(child).status == "running")
    narrow.client.cancel_task(parent)
    finished(narrow, parent)
    narrow.settle()
    assert narrow.client.get(other).waiting_for == "a free slot"
    narrow.client.cancel_task(child)
    assert finished(narrow, other).status == "complete"


def test_a_stopping_daemon_still_starts_what_a_run_waits_for(daemon, tmp_path):
    client = daemon.start(app={"path": str(APP)}, task={"retry": 0.01}).client
    parent = client.exec("jobs_waiting:wait_for_named", [str(tmp_path / "name")])
    daemon.process.terminate()
    daemon.wait_for_log("Stopping")
    other, child = client.exec("jobs:nothing"), client.exec("jobs:fail_until", [2], retries=1)
    (tmp_path / "name").symlink_to(child)
    assert daemon.wait() == 0 and other not in daemon.log
    assert daemon.start().client.get(parent).result == "complete"


def test_once_runs_are_interrupted_not_even_an_awaited_task_starts(daemon):
    client = daemon.start(app={"path": str(APP)}, process={"exit_wait": 0}).client
    client.exec("jobs_waiting:wait_while_unwinding")
    daemon.wait_for_log("Hanging")
    assert daemon.stop() == 0 and "The child is pending" in daemon.log
