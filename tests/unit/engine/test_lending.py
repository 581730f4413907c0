"""Runs that wait for tasks, and lend them their slots and their places in queues."""

import contextlib
import itertools
import random

import pytest
from msgspec.structs import replace

from tests.support.stores import PAYLOAD
from warlockd import InvalidTask
from warlockd.engine import lending
from warlockd.model import Status
from warlockd.store.records import Kind, Pool


def wait(bench, run_id, task_id, is_timed=False):
    begun = bench.queue.lending.begin_wait(*map(bench.queue.get, (run_id, task_id)), is_timed=is_timed)
    bench.settle()
    return begun


def running(bench):
    bench.settle()
    return set(bench.queue.running)


def test_the_slot_goes_to_the_awaited_task_even_at_the_back_of_a_backlog(make):
    bench = make(process={"limit": 1, "queues": {"one": 1}})
    parent, backlog = bench.submit(), bench.submit_many(3000, queue="one")
    wait(bench, parent, backlog[-1])
    assert running(bench) == {parent, backlog[-1]}
    assert bench.queue.slots.used_in(Pool.TASKS) == 1


def test_an_awaited_task_takes_the_next_place_in_its_full_queue(make):
    bench = make(process={"limit": 5, "queues": {"one": 1}})
    parent, backlog = bench.submit(), bench.submit_many(50, queue="one")
    bench.settle()
    wait(bench, parent, backlog[-1])
    assert running(bench) == {parent, backlog[0]}
    bench.end_run(backlog[0])
    assert running(bench) == {parent, backlog[-1]}


def test_a_chain_takes_one_slot_and_one_place_and_leaves_the_rest_to_others(make):
    bench = make(process={"limit": 2, "queues": {"two": 2}})
    parent, first, second, child = (bench.submit(queue="two") for _ in range(4))
    bench.settle()
    wait(bench, parent, child)
    bench.end_run(first)
    assert running(bench) == {parent, child, second}
    assert bench.queue.slots.holders_of("queue:two") == 2


def test_a_place_reaches_a_task_that_the_holder_of_another_queue_waits_for(make):
    bench = make(process={"limit": 2, "queues": {"a": 1, "b": 1}})
    in_a, in_b, next_a, next_b = (bench.submit(queue=queue) for queue in "abab")
    bench.settle()
    wait(bench, in_a, next_b)
    wait(bench, in_b, next_a)
    assert running(bench) & {next_a, next_b}


def test_a_slot_reaches_the_retry_that_an_awaited_execution_must_follow(make):
    bench = make(process={"limit": 1, "schedule_limit": 1}, task={"retry": 5})
    parent = bench.submit()
    earlier = bench.submit(kind=Kind.MANUAL, series="job", payload=replace(PAYLOAD, retries=1))
    bench.end_run(earlier, Status.ERROR)
    hog, later = (bench.submit(kind=Kind.MANUAL, series=series) for series in ("hog", "job"))
    wait(bench, parent, later)
    bench.wait(6)
    assert running(bench) == {parent, hog, earlier}
    bench.end_run(earlier)
    assert running(bench) == {parent, hog, later}


def test_a_child_keeps_its_delay_and_gets_the_slot_again_for_its_retry(make):
    bench = make(process={"limit": 1}, task={"retry": 50})
    parent, _ = bench.submit(), bench.submit()
    child = bench.submit(delay=60, payload=replace(PAYLOAD, retries=1))
    wait(bench, parent, child)
    for _ in range(2):
        assert running(bench) == {parent}
        bench.wait(60)
        assert running(bench) == {parent, child}
        bench.end_run(child, Status.ERROR)


def test_a_request_that_outlives_its_run_means_nothing_to_the_retry(make):
    bench = make(process={"limit": 1}, task={"retry": 0})
    parent, child = bench.submit(payload=replace(PAYLOAD, retries=1)), bench.submit(delay=60)
    stale = wait(bench, parent, child)
    bench.end_run(parent, Status.ERROR)
    assert running(bench) == {parent}
    first, second = wait(bench, parent, child), wait(bench, parent, child)
    bench.queue.lending.end_wait(stale)
    bench.queue.lending.end_wait(first)
    bench.wait(60)
    assert running(bench) == {parent, child}
    bench.queue.lending.end_wait(second)
    waits = bench.queue.dispatcher.waits
    assert not waits.by_run and not waits.by_task


def test_lending_costs_nothing_for_each_name_of_a_queue(make):
    bench = make(process={"limit": 1, "queues": {"capped": 1}})
    parent = bench.submit()
    for queue in ("running", "a", "b", "c", "capped"):
        wait(bench, parent, bench.submit(queue=queue))
    assert [len(list(group)) for group in bench.queue.dispatcher.waits.groups_of(parent)] == [1, 3, 1]


def test_a_run_that_gives_up_waiting_lends_nothing_more_until_the_child_has_ended(make):
    bench = make(process={"limit": 2})
    parent, neighbour, other, first, second = (bench.submit() for _ in range(5))
    bench.queue.lending.end_wait(wait(bench, parent, first))
    bench.end_run(neighbour)
    assert running(bench) == {parent, first}
    wait(bench, parent, second)
    assert running(bench) == {parent, first, other}
    bench.end_run(first)
    assert running(bench) == {parent, second, other}


def test_children_that_a_schedule_has_left_behind_count_towards_its_half(make):
    bench = make(process={"limit": 1, "schedule_limit": 2})
    blocker, child = bench.submit(), bench.submit()
    wait(bench, first := bench.submit(kind=Kind.MANUAL, series="job"), child)
    bench.end_run(first)
    second = bench.submit(kind=Kind.MANUAL, series="job")
    assert running(bench) == {blocker, child}
    bench.end_run(child)
    assert running(bench) == {blocker, second}


def test_a_circle_is_refused_unless_a_timeout_will_break_it(make):
    bench = make()
    first, second, third = bench.submit(), bench.submit(), bench.submit(tag="x")
    follower = bench.submit(tag="x", overwrite=True, delay=60)
    wait(bench, first, second)
    lasting = wait(bench, second, follower)
    with pytest.raises(InvalidTask, match="never end"):
        wait(bench, third, first)
    bench.queue.lending.end_wait(lasting)
    wait(bench, second, follower, is_timed=True)
    wait(bench, third, first)


def test_an_execution_cannot_wait_for_the_next_unless_they_may_overlap(make):
    bench = make(process={"schedule_limit": 1})
    first, second = (bench.submit(kind=Kind.MANUAL, series="job") for _ in range(2))
    with pytest.raises(InvalidTask, match="never end"):
        wait(bench, first, second)
    wait(bench, first, third := bench.submit(kind=Kind.MANUAL, series="job", may_overlap=True))
    assert running(bench) == {first, third}


def test_an_endless_recursion_is_stopped(make, monkeypatch):
    monkeypatch.setattr(lending, "MAX_CHAIN", 5)
    bench = make(process={"limit": 1})
    chain = [bench.submit() for _ in range(6)]
    for parent, child in itertools.pairwise(chain[:5]):
        wait(bench, parent, child)
    with pytest.raises(InvalidTask, match="at most 5 runs"):
        wait(bench, chain[4], chain[5])


@pytest.mark.parametrize("seed", range(20))
def test_whatever_runs_wait_for_all_end_and_no_more_work_than_the_limits_allow(make, seed):
    dice, caps = random.Random(seed), {"a": 1, "b": 2}
    limit, gives_up = dice.randint(1, 3), seed % 2
    bench = make(process={"limit": limit, "queues": caps})
    ids, waits = [], []

    def submit():
        tag = dice.choice([None, None, None, "x", "y"])
        ids.append(bench.submit(queue=dice.choice(["", "a", "b"]), tag=tag, overwrite=True))
        return ids[-1]

    def unfinished():
        return [each for each in ids if not bench.queue.get(each).status.is_over]

    for _ in range(6):
        submit()
    for step in range(1000):
        for each in list(waits):
            is_over = each.run_id not in bench.queue.running or bench.queue.get(each.task.id).status.is_over
            if is_over or (gives_up and dice.random() < 0.05):
                bench.queue.lending.end_wait(each)
                waits.remove(each)
        working = [each for each in bench.starts if each in running(bench) - {w.run_id for w in waits}]
        if not unfinished():
            break
        assert working, "a deadlock"
        if not gives_up:
            queues = [bench.queue.get(each).queue for each in working]
            assert all(queues.count(name) <= 2 * cap for name, cap in caps.items())
            assert len(working) <= 2 * limit
        run = dice.choice(working)
        if step > 60 or dice.random() < 0.4:
            bench.end_run(run)
        else:
            for _ in range(dice.choice([1, 1, 3])):
                target = submit() if dice.random() < 0.7 else dice.choice(unfinished())
                with contextlib.suppress(InvalidTask):
                    waits.append(wait(bench, run, target))
    slots, lent = bench.queue.slots, bench.queue.lending
    assert not (unfinished() or lent.seats or lent.places or slots.used_in(Pool.TASKS))
    assert slots.holders_of("queue:a") == slots.holders_of("queue:b") == 0
