"""Slots, timeouts, retries, intervals and cancelling, on a clock that the tests move."""

import signal

import pytest

from tests.support.daemon import Daemon
from tests.support.runs import NOON, finished, hanging
from tests.support.waiting import is_alive, until


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("timed"))
    yield daemon.start(at=NOON, process={"limit": 2, "timeout": 1000}, task={"retry": 100, "backoff": 3})
    daemon.close()


def runs_of(daemon, task_id, count):
    """Oldest first, once there are that many."""
    return until(lambda: len(runs := list(daemon.client.runs(task_id))) == count and runs)[::-1]


def test_the_limit_holds_and_priority_goes_first(timed):
    first, second = hanging(timed)[0], hanging(timed)[0]
    low, high = (timed.client.exec("jobs:nothing", priority=priority) for priority in (0, 5))
    timed.settle()
    assert timed.client.get(low).status == timed.client.get(high).status == "pending"
    timed.client.cancel_task(first)
    assert finished(timed, high).finished <= finished(timed, low).started
    timed.client.cancel_task(second)
    finished(timed, second)


@pytest.mark.parametrize(
    ("timeout", "seconds", "error"),
    [
        (None, 1000, "killed after 16m 40s: process.timeout"),
        (200, 200, "killed after 3m 20s: the task's timeout"),
    ],
)
def test_a_timeout_names_its_setting_and_is_not_retried(timed, timeout, seconds, error):
    task_id, pid = hanging(timed, timeout=timeout, retries=3)
    timed.advance(seconds - 60)
    assert timed.client.get(task_id).status == "running"
    timed.advance(60)
    task = finished(timed, task_id)
    assert (task.status, task.error, task.attempts, task.exit_code) == ("timeout", error, 1, -signal.SIGKILL)
    assert task.output == f"hanging as {pid}\n"


def test_no_timeout_and_a_step_of_the_clock_kill_nothing(timed):
    limited, _ = hanging(timed)
    timed.step_clock(5000)
    assert timed.client.get(limited).status == "running"
    timed.client.cancel_task(limited)
    assert finished(timed, limited).status == "cancelled"
    unlimited, _ = hanging(timed, timeout=0)
    timed.advance(5000)
    timed.client.cancel_task(unlimited)
    assert finished(timed, unlimited).status == "cancelled"


def test_retries_back_off_and_then_give_up(timed):
    task_id = timed.client.exec("jobs:fail", retries=2)
    for count, delay in [(1, 100), (2, 300)]:
        last = runs_of(timed, task_id, count)[-1]
        task = timed.client.get(task_id)
        assert task.status == "pending"
        assert (task.next_run - last.finished).total_seconds() == pytest.approx(
            delay * 1.05, abs=delay * 0.0501
        )
        timed.advance(delay * 1.1)
    task = finished(timed, task_id)
    assert (task.status, task.attempts) == ("error", 3)


def test_a_retry_may_succeed(timed):
    task_id = timed.client.exec("jobs:fail_until", [2], retries=5)
    runs_of(timed, task_id, 1)
    timed.advance(110)
    task = finished(timed, task_id)
    assert (task.status, task.result, task.error) == ("complete", 2, None)


def test_a_task_that_awaits_a_retry_can_be_cancelled(timed):
    task_id = timed.client.exec("jobs_runs:end_as", [-signal.SIGKILL], retries=1)
    runs_of(timed, task_id, 1)
    assert timed.client.cancel_task(task_id)
    timed.advance(100)
    assert (timed.client.get(task_id).status, timed.client.get(task_id).attempts) == ("cancelled", 1)
    assert not timed.client.cancel_task(task_id)


def test_cancelling_lets_a_run_tidy_up(timed):
    task_id, _ = hanging(timed, "jobs_runs:tidy_up_on_term", retries=1)
    assert timed.client.cancel_task(task_id)
    task = finished(timed, task_id)
    assert task.status == "cancelled" and task.output.endswith("tidied up\n")


def test_cancelling_kills_a_stubborn_run_after_the_grace(timed):
    task_id, pid = hanging(timed, "jobs:hang_stubbornly")
    asked = timed.now()
    timed.client.cancel_task(task_id)
    timed.advance(4)
    task = finished(timed, task_id)
    assert (task.status, task.exit_code) == ("cancelled", -signal.SIGKILL)
    assert task.finished.timestamp() >= asked + 5 and not is_alive(pid)


def test_an_interval_keeps_its_rate_and_collapses_what_it_missed(timed):
    task_id = timed.client.interval(1000, "jobs:fail")
    first = timed.client.get(task_id).due
    assert (first - timed.client.get(task_id).submitted).total_seconds() == pytest.approx(1000)
    for count, seconds in enumerate([1200, 1000, 5000], 1):
        timed.advance(seconds)
        runs = runs_of(timed, task_id, count)
    assert [round((run.due - first).total_seconds(), 3) for run in runs] == [0, 1000, 6000]
    timed.client.cancel_task(task_id)
    assert finished(timed, task_id).status == "cancelled"


def test_an_interval_never_overlaps_itself(timed, tmp_path):
    task_id = timed.client.interval(100, "jobs:wait_for_file", [str(tmp_path / "go")])
    timed.advance(100)
    timed.wait_for_log(f"{task_id} .* waiting as")
    timed.advance(300)
    (tmp_path / "go").touch()
    first, second = runs_of(timed, task_id, 2)
    assert first.finished <= second.started
    assert (second.due - first.due).total_seconds() == pytest.approx(300)
    timed.client.cancel_task(task_id)


def test_an_interval_keeps_its_last_hundred_executions(timed):
    task_id = timed.client.interval(0.001, "os:getpid")
    timed.wait_for_log(rf"{task_id}\) complete", 110)
    timed.client.cancel_task(task_id)
    finished(timed, task_id)
    executions = [run.execution for run in timed.client.runs(task_id)]
    assert executions == list(range(executions[0], executions[0] - 100, -1))
