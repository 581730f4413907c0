"""What is particular to the SQLite store: its cost as it grows, its totals, its file and its library."""

import contextlib
import math
import random
import sqlite3

import pytest
from msgspec.structs import replace

from tests.support.stores import PAYLOAD, Store, assert_sound, new_batch, new_task, version_1_store
from warlockd.engine import lifecycle
from warlockd.errors import WarlockdError
from warlockd.model import Status
from warlockd.steps import finish
from warlockd.store.changes import ClockStep, Conflict, Insert, Update
from warlockd.store.records import SLOT, TIME, Kind, Lane, Pool, ScheduleState, Selection

LANE = Lane(Pool.TASKS, 0)
OVER = {"status": Status.COMPLETE, "start_at": None, "waiting_for": None}


def add_tasks(store, size):
    store.add(size // 4, kind=Kind.INTERVAL, tag="reused", series="same", period=5.0, queue="mail", **OVER)
    for waiting_for in (SLOT, TIME, "gate"):
        store.add(size // 4, waiting_for=waiting_for, queue="mail")


def add_queue_names(store, size):
    for fields in (OVER, {}):
        store.commit(*(Insert(new_task(queue=f"q{number}", **fields), PAYLOAD) for number in range(size)))
    store.commit(*(Insert(new_task(waiting_for=f"q{number}"), PAYLOAD) for number in range(size)))


def add_unfinished_batches(store, size):
    """Each sorts ahead of the other tasks, both in its line and in a listing."""
    writers = []
    for waiting_for in (SLOT, TIME, "gate"):
        batch = new_batch(size + 1, waiting_for=waiting_for, queue="mail", start_at=2.0, changed=5.0)
        writers.append(writer := store.insert_batch(batch))
        for _ in range(size // 1000):
            next(writer)
    return writers


def instructions_of_each_operation(path, add_others, size):
    """How many instructions of SQLite's virtual machine each takes."""
    store, counts = Store(path), {}
    add_tasks(store, 100)
    store.add(300, **OVER)  # More than one piece of trimming looks at.
    _still_open = add_others(store, size)
    [first], [cancelled] = store.first(SLOT, LANE, 1), store.add()
    store.commit(ScheduleState("key"), Insert(new_task(kind=Kind.MANUAL, series="key"), PAYLOAD))
    _, cursor = store.page(Selection(), 10, None)
    operations = {
        "insert": lambda: store.commit(Insert(new_task(queue="new"), PAYLOAD)),
        "batch": lambda: store.add(3),
        "get": lambda: store.get(first.id),
        "prefix": lambda: store.starting_with(first.id[:12], 0),
        "payload": lambda: store.payload(first),
        "tag": lambda: store.unfinished_with_tag("reused", 0),
        "series": lambda: store.unfinished_in_series("same"),
        "occurrence": lambda: store.has_occurrence("same", 11.0),
        "lanes": lambda: [store.lanes(each) for each in (SLOT, TIME, "gate")],
        "first": lambda: [store.first(each, LANE, 10) for each in (SLOT, "gate")],
        "earliest": lambda: [store.earliest(each, LANE) for each in (SLOT, TIME)],
        "count": lambda: store.count(SLOT, LANE, 10),
        "due": lambda: store.due(LANE, 99, 10),
        "none due": lambda: store.due(LANE, 0, 10),
        "cancel": lambda: store.commit(Update(task := store.get(cancelled), lifecycle.cancelled(task, 9.0))),
        "run twice": lambda: [store.finish(first.id, output="x" * 999) for _ in range(2)],
        "flush": store.flush,
        "runs": lambda: store.runs(store.get(first.id), 1),
        "totals": store.totals,
        "page": lambda: store.page(Selection(), 10, None),
        "later page": lambda: store.page(Selection(), 10, cursor),
        "by status": lambda: store.page(Selection(status=(Status.RUNNING,)), 10, None),
        "by time": lambda: store.page(Selection(until=0.5), 10, None),
        "by tag": lambda: store.page(Selection(tag="reused"), 10, None),
        "by absent tag": lambda: store.page(Selection(tag="absent"), 10, None),
        "by queue": lambda: store.page(Selection(queue="mail"), 10, None),
        "by absent queue": lambda: store.page(Selection(queue="absent"), 10, None),
        "latest change": store.latest_change,
        "schedules": lambda: (store.schedule_states(["key"]), store.scheduled_series()),
        "step": lambda: store.commit(ClockStep(-1, 50)),
        "room": lambda: (store.space(), store.history_sizes(), store.oldest_end(), store.tidy()),
        "drop runs": lambda: store.drop_earlier_runs(0, 1),
        "drop outputs": lambda: store.drop_outputs(0, 1),
        "drop finished": lambda: store.drop_finished(None, math.inf, 1),
    }
    if add_others is not add_queue_names:  # It takes a moment for each gate.
        operations["gates"] = store.gates
    connection = store.database.file.connection
    for name, operation in operations.items():
        ticks = []
        connection.set_progress_handler(lambda: ticks.append(1), 1)  # noqa: B023
        operation()
        counts[name] = len(ticks)
    connection.set_progress_handler(None, 1)
    store.close()
    assert not store.reports
    return counts


@pytest.mark.parametrize(
    ("add_others", "few", "many"),
    [(add_tasks, 100, 100_000), (add_queue_names, 100, 10_000), (add_unfinished_batches, 1000, 20_000)],
)
def test_no_operation_does_more_work_in_a_large_store(tmp_path, add_others, few, many):
    small = instructions_of_each_operation(tmp_path / "small.db", add_others, few)
    large = instructions_of_each_operation(tmp_path / "large.db", add_others, many)
    assert all(small.values())
    assert {name: (small[name], count) for name, count in large.items() if count > small[name] + 20} == {}


def test_totals_stay_true_through_any_mix_of_operations(tmp_path):
    store, chance, ids = Store(tmp_path / "tasks.db"), random.Random(1), []
    statuses = [status for status in Status if status.is_over]
    for turn in range(600):
        owner = chance.randrange(3)
        ids += store.add(chance.randint(1, 2), owner=owner, app=chance.choice(["", "shop"]))
        if task := store.get(chance.choice(ids[-30:])):
            store.finish(task.id, turn, chance.choice(statuses), output="é" * chance.randrange(400))
            if chance.random() < 0.3:
                renewed = lifecycle.renewed(task := store.get(task.id), turn, turn)
                store.commit(Update(task, replace(renewed, execution=turn, waiting_for=SLOT)))
        if turn % 7 == 0:
            chance.choice([store.drop_earlier_runs, store.drop_outputs])(owner, 1000)
        if turn % 50 == 0:
            store.drop_finished(owner, turn, 3000)
        if turn % 200 == 100:
            batch = new_batch(1500, owner=owner)
            batch.ids[-1] = ids[-1]
            with pytest.raises(Conflict):
                finish(store.insert_batch(batch))
    store.close()
    assert not store.reports
    assert_sound(tmp_path / "tasks.db")


def test_tidying_returns_the_room_of_dropped_tasks(tmp_path):
    with contextlib.closing(Store(tmp_path / "tasks.db")) as store:
        store.add(40, b'["%s"]' % (b"x" * 2**20), **OVER)
        while store.drop_finished(None, math.inf, math.inf) or store.tidy():
            pass
    assert (tmp_path / "tasks.db").stat().st_size < 20 * 2**20


@pytest.mark.parametrize("name", ["a b?#%41.db", "caf\udce9.db"])
def test_any_path_will_do(tmp_path, name):
    store = Store(tmp_path / name)
    store.commit(ScheduleState("key", paused=True))
    store.close()
    with contextlib.closing(Store(tmp_path / name)) as store:
        assert store.schedule_states()["key"].paused
        assert not store.reports


def pretend_sqlite_is(monkeypatch, *version):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    monkeypatch.setattr(sqlite3, "sqlite_version", ".".join(map(str, version)))


def test_too_old_an_sqlite_is_told_the_version_that_is_needed(tmp_path, monkeypatch):
    pretend_sqlite_is(monkeypatch, 3, 23, 1)
    with pytest.raises(WarlockdError, match=r"needs SQLite 3\.24 or later, and this Python has 3\.23\.1"):
        Store(tmp_path / "tasks.db")
    assert not list(tmp_path.iterdir())
    pretend_sqlite_is(monkeypatch, 3, 24, 0)
    Store(tmp_path / "tasks.db").close()


@pytest.mark.skipif(sqlite3.sqlite_version_info < (3, 35), reason="this SQLite cannot write version 1")
def test_an_sqlite_that_cannot_read_version_1_leaves_the_file_alone(tmp_path, monkeypatch):
    version_1_store(path := tmp_path / "tasks.db")
    before = path.read_bytes()
    pretend_sqlite_is(monkeypatch, 3, 34, 1)
    with pytest.raises(WarlockdError, match=r"upgrading the task store .* needs SQLite 3\.35 or later"):
        Store(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
