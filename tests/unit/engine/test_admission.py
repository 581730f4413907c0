"""Which pending task may start."""

from collections import deque
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.support.stores import new_task
from warlockd.engine import admission
from warlockd.engine.admission import Slots
from warlockd.engine.gates import HANDLER_QUEUE
from warlockd.model import Status
from warlockd.store.records import SLOT, TIME, Kind, Pool

NOW = 100


@pytest.fixture
def config():
    return SimpleNamespace(limit=4, schedule_limit=5, queues={"one": 1, "two": 2})


@pytest.fixture
def slots(config):
    return Slots(lambda: config)


def occurrence(**fields):
    return new_task(**{"kind": Kind.OCCURRENCE, "series": "job", "tag": "job", **fields})


def end(slots, task, status=Status.COMPLETE):
    slots.pools.charge(task.lane, -1, NOW)
    return slots.update_gates(replace(task, status=status, runs=1))


def choose(slots, *tasks, unread=(), contended=()):
    lines = {}
    for task in tasks:
        lines.setdefault(task.lane, deque()).append(task)
    return admission.choose(lines, unread, contended, slots, NOW)


def test_schedules_handlers_and_tasks_each_have_slots_of_their_own(slots):
    for task in (occurrence(), new_task(kind=Kind.HANDLER), new_task(kind=Kind.INTERVAL)):
        slots.take(task, NOW)
    assert [slots.pools.free[pool] for pool in (Pool.SCHEDULES, Pool.HANDLERS, Pool.TASKS)] == [4, 4, 3]


@pytest.mark.parametrize(
    ("queue", "room"), [("", 4), ("any", 4), ("one", 1), ("two", 2), (HANDLER_QUEUE + "a", 1)]
)
def test_a_queue_takes_up_to_its_cap(slots, queue, room):
    tasks = [new_task(queue=queue) for _ in range(4)]
    assert choose(slots, *tasks) == (tasks[:room], [(task, f"queue:{queue}") for task in tasks[room:]])


def test_a_lowered_cap_opens_only_once_enough_runs_have_ended(slots, config):
    first, second = choose(slots, new_task(queue="two"), new_task(queue="two")).starts
    config.queues = {"two": 1}
    end(slots, first)
    assert not slots.is_open("queue:two")
    assert end(slots, second) == ["queue:two"] and slots.is_open("queue:two")


def test_a_tag_holds_up_only_its_own_users_task_in_its_own_app(slots):
    slots.take(new_task(tag="job"), NOW)
    others = new_task(tag="job"), new_task(tag="job", owner=7), new_task(tag="job", app="x"), occurrence()
    assert list(map(slots.closed_gates, others)) == [["tag:0::job"], [], [], []]


def test_an_execution_that_awaits_a_retry_holds_its_schedule_and_not_its_queue(slots):
    slots.take(first := occurrence(queue="one"), NOW)
    assert end(slots, first, Status.PENDING) == ["queue:one"]
    others = occurrence(), occurrence(may_overlap=True), replace(first, runs=1), new_task(queue="one")
    assert list(map(slots.closed_gates, others)) == [["schedule:job"], [], [], []]
    assert slots.update_gates(replace(first, runs=1, status=Status.CANCELLED)) == ["schedule:job"]


def test_one_schedule_takes_at_most_half_of_the_slots(slots):
    tasks = [occurrence(may_overlap=True) for _ in range(3)]
    assert choose(slots, *tasks) == (tasks[:2], [(tasks[2], "share:job")])


def test_keep_only_frees_the_gates_of_every_other_task(slots):
    kept, _ = choose(slots, new_task(tag="kept"), new_task(tag="lost")).starts
    slots.keep_only({kept.id})
    assert (slots.is_open("tag:0::kept"), slots.is_open("tag:0::lost")) == (False, True)


@pytest.mark.parametrize(
    ("start_at", "queue", "place"),
    [(NOW + 1, "one", TIME), (NOW, "", SLOT), (NOW, "any", SLOT), (NOW, "one", "queue:one")],
)
def test_where_a_pending_task_waits(slots, start_at, queue, place):
    assert admission.waiting_for(new_task(start_at=start_at, queue=queue), slots, NOW) == place


def test_a_task_whose_time_is_ahead_again_is_parked(slots):
    early, due = new_task(start_at=NOW + 1), new_task()
    assert choose(slots, early, due) == ([due], [(early, TIME)])


def test_the_user_with_the_fewest_runs_goes_first_and_then_the_one_who_has_waited_longest(slots):
    slots.take(new_task(owner=1), NOW)
    slots.take(over := new_task(owner=2), NOW)
    end(slots, over)
    tasks = [new_task(owner=owner, priority=-owner) for owner in (1, 1, 2, 2, 3, 3)]
    assert [task.owner for task in choose(slots, *tasks).starts] == [3, 2, 1]


def test_schedules_go_by_time_and_before_tasks_in_their_queue(slots):
    task = new_task(queue="one", priority=9, start_at=1)
    late, early = (occurrence(queue="one", series=str(at), owner=-at, start_at=at) for at in (30, 20))
    assert choose(slots, task, late, early).starts == [early]


def test_it_stops_where_a_task_that_it_has_not_seen_could_be_next(slots):
    first, second = new_task(owner=1), new_task(owner=2)
    assert choose(slots, first, second, unread={first.lane}).starts == [first]
    first, second = new_task(queue="two"), new_task()
    assert choose(slots, first, second, contended={"queue:two"}).starts == [first]
