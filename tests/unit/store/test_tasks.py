"""The task store's operations, their cost as it grows, and its format."""

import contextlib
import random
import sqlite3
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.stores import Store, assert_sound
from warlockd.errors import InvalidTask
from warlockd.model import Status
from warlockd.store.records import Change, Kind, Lane, Payload, ScheduleState, Selection, Submission
from warlockd.store.sqlite.catalogue import Catalogue

OVER = {"status": Status.COMPLETE, "start_at": None}


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path / "tasks.db")) as store:
        yield store


def steps_of_each_operation(path, size):
    """How many instructions of SQLite's virtual machine each takes, beside `size` other tasks."""
    store = Store(path)
    catalogue, lane, steps = Catalogue(store.database), Lane(0, "", 0), {}
    store.add(size // 2, kind=Kind.INTERVAL, tag="reused", series="same", period=5.0, **OVER)
    waiting = store.add(size // 2)
    first = store.get(waiting[0])
    connection = store.database.write(lambda connection: connection)
    middle = (1.0, size * 3 // 4)
    operations = {
        "submit": lambda: store.add(),
        "get": lambda: store.get(waiting[-1]),
        "prefix": lambda: store.starting_with(waiting[0][:12], 0),
        "work": lambda: store.work(first),
        "holder": lambda: store.holder_of("reused", 0),
        "twin": lambda: store.live_interval("same", 0),
        "occurrence": lambda: store.has_occurrence("same", 11.0),
        "first": lambda: store.first_in(lane),
        "lanes": lambda: list(store.lanes()),
        "due": lambda: store.count_due(lane, 99, 10),
        "claim": lambda: store.claim(replace(first, status=Status.RUNNING, start_at=None)),
        "in hand": store.orphaned_tasks,
        "finish": lambda: store.finish(first.id),
        "runs": lambda: store.runs(store.get(first.id), 1),
        "totals": catalogue.totals,
        "page": lambda: catalogue.page(Selection(), 10, None),
        "later page": lambda: catalogue.page(Selection(), 10, middle),
        "by tag": lambda: catalogue.page(Selection(tag="reused"), 10, None),
        "by absent tag": lambda: catalogue.page(Selection(tag="absent"), 10, None),
        "drop": lambda: catalogue.drop(
            catalogue.oldest(catalogue.totals(Selection(status=(Status.COMPLETE,))), 10), 2**20
        ),
    }
    for name, operation in operations.items():
        ticks = []
        connection.set_progress_handler(lambda: ticks.append(1), 1)  # noqa: B023
        operation()
        steps[name] = len(ticks)
    connection.set_progress_handler(None, 1)
    store.close()
    assert_sound(path)
    return steps


def test_no_operation_does_more_work_in_a_large_store(tmp_path):
    small = steps_of_each_operation(tmp_path / "small.db", 100)
    large = steps_of_each_operation(tmp_path / "large.db", 100_000)
    assert all(small.values())
    assert {name: steps for name, steps in large.items() if steps > small[name] + 10} == {}


def test_totals_stay_true_through_any_mix_of_operations(tmp_path):
    store, chance, ids = Store(tmp_path / "tasks.db"), random.Random(1), []
    catalogue = Catalogue(store.database)
    for turn in range(600):
        ids += store.add(chance.randint(1, 2), owner=chance.randrange(3), queue=chance.choice(["", "mail"]))
        if task := store.get(chance.choice(ids)):
            store.finish(task.id, turn, chance.choice(list(Status)[2:]), output="é" * chance.randrange(99))
        if task and chance.random() < 0.3:
            store.commit(Change(replace(store.get(task.id), status=Status.PENDING, execution=turn)))
        if turn % 50 == 0:
            catalogue.drop(catalogue.oldest(catalogue.totals(Selection(status=(Status.ERROR,))), 9), 2**20)
    store.close()
    assert not store.reports
    assert_sound(tmp_path / "tasks.db")


def test_a_batch_is_all_or_nothing(store):
    [taken] = store.add()
    task, work = store.get(taken), Payload({})
    with pytest.raises(InvalidTask, match="in use"):
        store.submit(Submission(task, work, ["a" * 20, taken], [work.params] * 2))
    assert store.get("a" * 20) is None
    assert [total.tasks for total in Catalogue(store.database).totals()] == [1]


def test_pages_cover_a_batch_once(store):
    ids, seen, cursor = store.add(25) + store.add(10, owner=1), [], None
    while True:
        tasks, cursor = Catalogue(store.database).page(Selection(), 10, cursor)
        seen += [task.id for task in tasks]
        if not cursor:
            break
    assert seen == ids[::-1]


def test_text_that_is_not_unicode_is_stored_spelt_out(store):
    [task_id] = store.add()
    store.finish(task_id, error="no such folder: /srv/\udcff")
    assert store.runs(store.get(task_id), 1)[0].error == "no such folder: /srv/\\udcff"


def test_a_clock_set_back_moves_delays_and_leaves_fixed_times(store):
    [delayed], [fixed] = store.add(relative=True), store.add()
    store.shift_pending(-4)
    assert [store.get(each).start_at for each in (delayed, fixed)] == [6, 10]


@pytest.mark.parametrize("name", ["a b?#%41.db", "caf\udce9.db"])
def test_any_path_will_do(tmp_path, name):
    store = Store(tmp_path / name)
    store.commit(ScheduleState("key", paused=True))
    store.close()
    with contextlib.closing(Store(tmp_path / name)) as store:
        assert store.schedule_states()["key"].paused
        assert not store.reports


def test_a_version_1_file_opens_whole(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "tasks.db")) as connection:
        connection.executescript((Path(__file__).parents[2] / "data" / "tasks-v1.sql").read_text())
    with contextlib.closing(Store(tmp_path / "tasks.db")) as store:
        waiting = store.holder_of("invoice", 1000)
        assert (waiting.queue, waiting.priority, waiting.start_at) == ("mail", 3, 10.0)
        assert bytes(store.work(waiting).params) == b"[1234]"
        assert store.live_interval("interval:1", 0).period == 60
        [done], _ = Catalogue(store.database).page(Selection(status=(Status.COMPLETE,)), 5, None)
        [run] = store.runs(done, 5)
        assert (run.output, run.result, run.exit_code) == ("café\n", b"42", 0)
        assert store.schedule_states() == {"key": ScheduleState("key", paused=True, last_success=5.0)}
        store.add()
        assert not store.reports
    assert_sound(tmp_path / "tasks.db")
