"""How a task moves from status to status."""

import pytest
from msgspec.structs import replace

from tests.support.stores import PAYLOAD, new_task
from warlockd.config.resolved import RetryPolicy
from warlockd.engine import lifecycle
from warlockd.model import Status
from warlockd.store.records import Kind, Run

POLICY = RetryPolicy(retries=3, delay=10, backoff=2, max_delay=500)
ENDS = [status for status in Status if status.is_over]


def running(**fields):
    return lifecycle.begun(new_task(**fields), 12)


def end(task, status, policy=POLICY, now=20, chance=0, **settings):
    run = replace(lifecycle.current_run(task), status=status)
    return lifecycle.ended(task, replace(PAYLOAD, **settings), run, policy, now, chance)


def test_a_start_counts_a_run_and_waits_for_nothing():
    task = running(execution=2, runs=4, attempts=1)
    assert (task.status, task.start_at, task.waiting_for, task.changed) == ("running", None, None, 12)
    assert lifecycle.current_run(task) == Run(number=5, execution=2, attempt=2, due=10, started=12)


@pytest.mark.parametrize("kind", [kind for kind in Kind if kind not in (Kind.INTERVAL, Kind.HANDLER)])
@pytest.mark.parametrize("status", ENDS)
def test_without_retries_a_task_ends_as_its_run_did(kind, status):
    ending = end(running(kind=kind), status, retries=0)
    assert ending.status == ending.task.status == ending.run.status == status
    assert (ending.task.changed, ending.run.finished, ending.task.start_at) == (20, 20, None)


@pytest.mark.parametrize(
    ("kind", "retry_timeouts", "retried"),
    [
        (Kind.TASK, False, {"error", "interrupted"}),
        (Kind.TASK, True, {"error", "interrupted", "timeout"}),
        (Kind.OCCURRENCE, False, {"error"}),
        (Kind.OCCURRENCE, True, {"error", "timeout"}),
    ],
)
def test_which_endings_use_a_retry(kind, retry_timeouts, retried):
    endings = [end(running(kind=kind), status, retry_timeouts=retry_timeouts) for status in ENDS]
    assert {each.run.status: each.retry_delay for each in endings if not each.status} == dict.fromkeys(
        retried, 10
    )


@pytest.mark.parametrize(("own", "delays"), [(None, [10, 20, 40]), (1, [10]), (0, [])])
def test_retries_back_off_until_they_are_used_up(own, delays):
    task, seen = running(), []
    while (ending := end(task, Status.ERROR, retries=own)).status is None:
        seen.append(ending.retry_delay)
        assert (ending.task.start_at, ending.task.relative) == (20 + ending.retry_delay, True)
        task = lifecycle.begun(ending.task, 15)
    assert seen == delays
    assert (ending.status, ending.task.execution, ending.task.due) == ("error", 1, 10)


@pytest.mark.parametrize(
    ("delay", "attempts", "chance", "wanted"),
    [(10, 2, 0.5, 21), (10, 2, 1, 22), (1, 90, 0, 500), (1, 90, 1, 550), (1, 9000, 1, 550), (0, 9000, 1, 0)],
)
def test_a_delay_gets_up_to_a_tenth_more_and_stops_growing(delay, attempts, chance, wanted):
    ending = end(
        running(attempts=attempts - 1), Status.ERROR, RetryPolicy(10**6, delay, 2, 500), chance=chance
    )
    assert ending.retry_delay == pytest.approx(wanted)


def test_an_interrupted_run_is_repeated_at_once_if_it_asked():
    ending = end(running(), Status.INTERRUPTED, retries=0, rerun_interrupted=True)
    assert (ending.status, ending.task.status, ending.task.start_at) == (None, "pending", 20)


@pytest.mark.parametrize("status", [Status.ERROR, Status.TIMEOUT, Status.INTERRUPTED])
def test_a_handler_gets_five_more_tries_whatever_its_apps_retries(status):
    endings = [end(running(kind=Kind.HANDLER, attempts=before), status) for before in range(6)]
    assert [ending.retry_delay for ending in endings] == [10, 20, 40, 80, 160, None]


@pytest.mark.parametrize("period", [None, 5])
@pytest.mark.parametrize("status", ENDS)
def test_an_overwritten_run_keeps_its_outcome_and_is_the_last(period, status):
    task = lifecycle.overwritten(running(period=period), 13)
    assert (task.status, task.cancelling) == ("running", False)
    ending = end(task, status, rerun_interrupted=True, retry_timeouts=True)
    assert ending.status == ending.task.status == status
    assert lifecycle.has_future(lifecycle.renewed(ending.task, 50, 50))


@pytest.mark.parametrize("period", [None, 5])
def test_a_pending_task_is_cancelled_at_once(period):
    task = lifecycle.cancelled(new_task(period=period), 11)
    assert (task.status, task.changed, task.start_at, task.waiting_for) == ("cancelled", 11, None, None)
    assert not task.cancelling and lifecycle.Ending(task).status == "cancelled"


@pytest.mark.parametrize("period", [None, 5])
@pytest.mark.parametrize("status", ENDS)
def test_a_running_task_is_cancelled_once_its_run_ends_in_any_way(period, status):
    task = lifecycle.cancelled(running(period=period), 13)
    assert (task.status, task.cancelling) == ("running", True)
    ending = end(task, status, rerun_interrupted=True)
    assert ending.status == ending.task.status == "cancelled" and not ending.task.cancelling


@pytest.mark.parametrize("status", [Status.COMPLETE, Status.ERROR, Status.TIMEOUT, Status.INTERRUPTED])
def test_an_interval_keeps_its_rate_whatever_became_of_an_execution(status):
    ending = end(running(period=30), status, retries=0)
    task = ending.task
    assert (ending.status, task.status) == (status, "pending")
    assert (task.due, task.start_at, task.execution, task.attempts) == (40, 40, 2, 0)


@pytest.mark.parametrize(("attempts", "now", "due"), [(0, 39, 10), (0, 40, 40), (0, 135, 130), (1, 135, 10)])
def test_missed_periods_collapse_except_in_a_retry(attempts, now, due):
    assert lifecycle.begun(new_task(period=30, attempts=attempts), now).due == due


def test_a_renewed_task_has_its_retries_again_and_numbers_its_runs_on():
    failed = end(running(attempts=3, runs=3), Status.ERROR).task
    again = lifecycle.begun(lifecycle.renewed(failed, 50, 50), 51)
    assert lifecycle.current_run(again) == Run(number=5, execution=2, attempt=1, due=50, started=51)
    assert end(again, Status.ERROR).retry_delay == 10


@pytest.mark.parametrize(
    ("kind", "changed", "since"), [(Kind.TASK, 1, 10), (Kind.TASK, 99, 99), (Kind.OCCURRENCE, 99, 10)]
)
def test_only_a_schedule_can_be_late_before_its_task_exists(kind, changed, since):
    assert lifecycle.waiting_since(new_task(kind=kind, changed=changed)) == since
