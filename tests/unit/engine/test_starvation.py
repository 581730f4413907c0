"""The extra slot, a schedule's half, and what is said of a pool that stays full."""

import math

import pytest

from warlockd.model import Status
from warlockd.store.records import Kind


def after(bench, seconds):
    bench.wait(seconds)
    bench.settle()
    return set(bench.queue.running)


def warnings(bench):
    return [line for line in bench.lines if "has been full" in line]


@pytest.mark.parametrize("kind", [Kind.TASK, Kind.MANUAL, Kind.HANDLER])
def test_a_user_who_is_shut_out_for_ten_seconds_gets_one_more_slot(make, kind):
    bench = make(process={"limit": 2, "schedule_limit": 2})
    hog = [bench.submit(kind=kind, owner=1, series=name) for name in "abc"]
    after(bench, 4)
    first, second = (bench.submit(kind=kind, owner=2, series=name) for name in "de")
    assert (after(bench, 0), bench.engine.delay) == (set(hog[:2]), 6)
    assert after(bench, 6) == after(bench, 100) == {*hog[:2], first}
    bench.end_run(first)
    assert after(bench, 0) == {*hog[:2], second}
    bench.end_run(hog[0])
    assert after(bench, 0) == {hog[1], second}


def test_users_who_take_turns_stay_within_the_limit(make):
    bench = make(process={"limit": 1})
    for owner in (1, 2):
        bench.submit_many(10, owner=owner)
    bench.settle()
    for _ in range(10):
        [task_id] = after(bench, 6)
        bench.end_run(task_id)
        bench.settle()


def test_a_backlog_of_one_users_schedules_does_not_shut_out_anothers(make):
    bench = make(process={"schedule_limit": 1})
    for number in range(20):
        bench.submit(kind=Kind.MANUAL, owner=1, series=str(number))
    late = bench.submit(kind=Kind.MANUAL, owner=2, series="late", delay=1)
    for _ in range(2):
        bench.end_run(*after(bench, 4))
        bench.settle()
    assert late in after(bench, 2)


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_clock_changes_nothing_about_the_ten_seconds(make, step):
    bench = make(process={"limit": 1})
    bench.submit(owner=1)
    other = bench.submit(owner=2)
    bench.step_clock(step)
    assert other not in after(bench, 9) and other in after(bench, 1)


def test_the_ten_seconds_begin_when_a_reload_fills_the_pool(make):
    bench = make(process={"limit": 2})
    bench.submit(owner=1)
    after(bench, 100)
    bench.reconfigure(limit=1)
    other = bench.submit(owner=2)
    assert other not in after(bench, 9) and other in after(bench, 1)


def test_a_schedule_that_hangs_leaves_half_of_the_slots_and_all_of_the_handlers(make):
    jobs = [{"tag": tag, "when": "* * * * *", "action": "a:b", "overlap": "allow"} for tag in "ab"]
    bench = make(process={"schedule_limit": 4}, task={"error_handler": "a:handler"}, schedule=jobs)
    for _ in range(6):
        after(bench, 60)
    bench.end_run(bench.submit(), Status.ERROR)
    bench.settle()
    names = [each.task.tag or each.task.kind for each in bench.queue.running.values()]
    assert sorted(names) == ["a", "a", "b", "b", "handler"]


def test_a_full_pool_is_logged_seldom_and_only_while_tasks_wait(make):
    bench = make(process={"limit": 1})
    blocker = bench.submit(owner=1)
    after(bench, 30)
    assert (warnings(bench), bench.engine.delay) == ([], math.inf)
    waiting = bench.submit(owner=1)
    for _ in range(70):
        after(bench, 10)
    assert len(warnings(bench)) == 2 and warnings(bench)[0].endswith("more are waiting: user1 holds 1")
    assert "(process.limit) has been full" in bench.engine.task_errors(1)[0] and not bench.engine.task_errors(
        2
    )
    bench.queue.cancel([bench.queue.get(waiting)])
    assert after(bench, 600) == {blocker}
    assert (len(warnings(bench)), bench.engine.task_errors()) == (2, [])


def test_a_backlog_that_moves_is_no_trouble(make):
    bench = make(process={"limit": 1})
    for task_id in bench.submit_many(10)[:5]:
        after(bench, 0)
        after(bench, 30)
        assert not bench.engine.task_errors()
        bench.end_run(task_id)
