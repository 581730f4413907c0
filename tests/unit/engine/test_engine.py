"""The engine as a whole: when it wants a turn, and the order of what it does in one."""

import math

import pytest
from msgspec import Raw
from msgspec.structs import replace

from tests.support.engine import MIDNIGHT
from tests.support.stores import PAYLOAD, query
from warlockd.engine import retention
from warlockd.engine.backlog import survey
from warlockd.engine.queue import Observer
from warlockd.protocol import new_ids
from warlockd.steps import finish
from warlockd.store.changes import Batch
from warlockd.store.records import TIME, Kind, Pool


def test_an_idle_engine_wants_no_turn(make):
    bench = make()
    assert bench.settle() <= 1
    assert bench.engine.delay == math.inf


def test_tasks_that_wait_for_a_slot_or_a_gate_want_no_turn(make):
    bench = make(process={"limit": 3, "queues": {"one": 1}})
    bench.submit_many(50, queue="one")
    bench.submit(tag="x")
    bench.settle()
    bench.submit(tag="x", overwrite=True)
    bench.settle()
    assert (len(bench.starts), bench.engine.delay) == (2, math.inf)
    bench.submit_many(50)
    bench.settle()
    bench.wait(10)  # The log is warned once.
    bench.settle()
    assert (len(bench.starts), bench.engine.delay) == (3, 600)


def test_it_sleeps_until_a_task_is_due_then_until_it_expires_and_then_for_ever(make):
    bench = make(task={"keep": 1000})
    task_id = bench.submit(delay=60)
    bench.settle()
    assert bench.engine.delay == 60
    bench.wait(60)
    bench.settle()
    bench.end_run(task_id)
    bench.settle()
    assert 1000 <= bench.engine.delay < 1020
    bench.wait(1020)
    bench.settle()
    assert (bench.queue.get(task_id), bench.engine.delay) == (None, math.inf)


def test_a_stopping_engine_starts_nothing_and_wants_no_turn(make):
    bench = make(schedule=[{"when": "* * * * *", "action": "jobs:nothing"}])
    bench.engine.stop()
    bench.submit()
    bench.wait(600)
    bench.settle()
    assert (bench.starts, bench.engine.delay) == ([], math.inf)


@pytest.mark.parametrize("urgent", [0, 150, 299])
def test_priority_holds_when_many_queues_have_room_at_once(make, urgent):
    bench = make(process={"limit": 1, "queues": {f"q{number}": 1 for number in range(300)}})
    blocker = bench.submit()
    ids = [bench.submit(queue=f"q{number}", priority=int(number == urgent)) for number in range(300)]
    bench.end_run(blocker)
    bench.settle()
    assert bench.starts == [blocker, ids[urgent]]


def test_priority_holds_when_more_fall_due_together_than_one_turn_can_move(make):
    bench = make(process={"limit": 1})
    _, [urgent], _ = (bench.submit_many(count, delay=60, priority=-count) for count in (500, 1, 500))
    bench.wait(60)
    bench.settle()
    assert bench.starts == [urgent]


def test_a_huge_batch_that_falls_due_holds_up_no_schedule_and_soon_starts(make):
    bench = make(process={"limit": 1}, schedule=[{"when": "* * * * *", "action": "jobs:nothing"}])
    ids = bench.submit_many(8000, delay=60)
    bench.wait(60)
    bench.engine.advance()
    bench.engine.tidy()
    assert [running.task.kind for running in bench.queue.running.values()] == ["occurrence"]
    while ids[0] not in bench.starts:
        bench.engine.advance()
        bench.engine.tidy()
    assert bench.store.lanes(TIME)


def test_a_backlog_whose_queue_gets_a_cap_holds_up_no_other_task(make):
    bench = make(process={"limit": 2})
    backlog, other = bench.submit_many(1000, queue="mail", priority=1), bench.submit()
    bench.reconfigure(queues={"mail": 1})
    bench.settle()
    assert bench.starts == [backlog[0], other]


def test_an_overwritten_task_ends_before_its_successor_starts(make):
    class Listener(Observer):
        def ended(self, ending, payload):
            bench.starts.append(f"{ending.task.id} {ending.status}")

    bench = make()
    bench.queue.observers.append(Listener())
    old = bench.submit(tag="x", delay=60)
    bench.settle()
    new = bench.submit(tag="x", overwrite=True)
    assert bench.starts == [f"{old} cancelled", new]


def test_a_batch_that_is_abandoned_is_deleted_with_no_further_request(make, tmp_path):
    bench = make()
    steps = bench.engine.intake.submit_batch(
        Batch(bench.draft(), PAYLOAD, new_ids(5000), [Raw(b"[]")] * 5000)
    )
    while not bench.store.bytes_written:
        next(steps)
    bench.settle()
    steps.close()
    bench.settle()
    bench.close()
    assert not bench.starts and query(tmp_path / "tasks.db", "SELECT count(*) FROM tasks") == [(0,)]


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_boot_run_is_shown_at_the_time_that_it_starts_after_a_step(make, step):
    bench = make(schedule=[{"tag": "boot", "when": "@reboot", "action": "a:b"}], task={"boot_delay": 60})
    bench.step_clock(step)
    bench.settle()
    [schedule] = bench.engine.scheduler.with_tag("boot")
    assert (schedule.next_start, bench.engine.delay) == (MIDNIGHT + step + 60, 60)
    bench.wait(60)
    bench.settle()
    assert len(bench.starts) == 1


@pytest.mark.parametrize("is_cancelled", [True, False])
def test_large_arguments_count_as_history_as_soon_as_their_tasks_end(make, monkeypatch, is_cancelled):
    monkeypatch.setattr(retention, "MAX_HISTORY_SIZE", 5 * 2**20)
    bench, payload = make(process={"limit": 9}), replace(PAYLOAD, params=Raw(b'["%b"]' % (b"x" * 2**21)))
    ids = [bench.submit(payload=payload, delay=60 * is_cancelled) for _ in range(5)]
    bench.settle()
    for task_id in ids:
        if is_cancelled:
            bench.queue.cancel([bench.queue.get(task_id)])
        else:
            bench.end_run(task_id)
    bench.engine.advance()
    bench.engine.tidy()
    bench.wait(1)
    bench.settle()
    assert [task_id for task_id in ids if bench.queue.get(task_id)] == ids[-2:]


@pytest.mark.parametrize(("steps", "is_running"), [([-500], True), ([500, -500], True), ([500, -500], False)])
def test_an_interval_keeps_its_pace_when_the_clock_ends_up_no_further_ahead(make, steps, is_running):
    bench = make()
    task_id = bench.submit(kind=Kind.INTERVAL, period=60, delay=60)
    bench.wait(60)
    bench.settle()
    if not is_running:
        bench.end_run(task_id)
    for step in steps:
        bench.step_clock(step)
    bench.wait(10)
    if is_running:
        bench.end_run(task_id)
        assert [run.finished - run.started for run in bench.store.runs(bench.queue.get(task_id), 1)] == [10]
    assert bench.queue.get(task_id).start_at == bench.clock.now + 50


def test_tasks_with_large_arguments_start_in_order_and_each_in_a_turn_of_its_own(make):
    bench = make(process={"limit": 9, "queues": {"mail": 3}})
    payload = replace(PAYLOAD, params=Raw(b'["%b"]' % (b"x" * 2**22)))
    ids = [bench.submit(payload=payload, delay=60, queue=queue) for queue in ["", "mail"] * 3]
    bench.wait(60)
    for count in range(1, 7):
        bench.engine.advance()
        bench.engine.tidy()
        assert bench.starts == ids[:count]
    assert bench.queue.slots.used_in(Pool.TASKS) == 6


def test_hundreds_of_users_whose_tasks_fall_due_together_take_turns(make):
    bench = make(process={"limit": 300})
    firsts = [bench.submit_many(2, owner=owner, delay=60)[0] for owner in range(300)]
    bench.wait(60)
    bench.engine.advance()
    bench.engine.tidy()
    assert len(bench.starts) < 200
    bench.settle()
    assert bench.starts == firsts


@pytest.mark.parametrize("how", ["batch", "singly", "delayed"])
def test_capping_a_queue_that_has_a_backlog_holds_up_no_other_task(make, how):
    bench = make(process={"limit": 1})
    if how == "singly":
        backlog = [(bench.submit(queue="bulk"), bench.settle())[0] for _ in range(2000)]
    else:
        backlog = bench.submit_many(2000, queue="bulk", delay=60 * (how == "delayed"))
        bench.wait(60)
    bench.settle()
    bench.reconfigure(limit=2, queues={"bulk": 1})
    other = bench.submit()
    for _ in range(2):
        bench.engine.advance()
    assert bench.starts == [backlog[0], other]
    for task_id in backlog[:300]:
        bench.end_run(task_id)
        bench.settle()
    assert bench.starts[2:] == backlog[1:301]


def test_the_backlogs_age_is_that_of_a_starved_task_below_many_priorities(make):
    bench = make(process={"limit": 1})
    bench.submit()
    bench.submit(priority=-1)
    since = bench.clock.now
    bench.wait(60)
    for priority in range(300):
        bench.submit(priority=priority)
    assert finish(survey(bench.store, bench.queue.dispatcher, None)).since == since


def test_every_run_that_was_cut_off_is_interrupted_however_long_the_tags(make):
    bench = make(process={"limit": 20})
    ids = [bench.submit(tag=f"{number:065000}") for number in range(20)]
    bench.settle()
    assert bench.starts == ids
    bench.reopen()
    assert {bench.queue.get(task_id).status for task_id in ids} == {"interrupted"}
