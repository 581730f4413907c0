"""Stored environments, and the types of results, when the task store is damaged."""

import contextlib
import math

import pytest

from tests.support.stores import (
    Store,
    add_inheriting,
    assert_sound,
    environment_of,
    query,
    rename_a_column,
    replace_bytes,
)
from tests.support.waiting import PATIENCE
from warlockd.store.sqlite import salvage

FIRST, SECOND = (b'{"A":"%b"}' % (letter * 100_000) for letter in (b"1", b"2"))


def test_a_damaged_environment_fails_its_tasks_until_a_submission_brings_it_again(daemon, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "scratch-database")
    client = daemon.start(at="2030-01-01T00:00").client
    failing, mended = (client.exec_delay(delay, "os:getenv", ["DATABASE_URL"]) for delay in (100, 200))
    daemon.stop()
    replace_bytes(daemon.runtime / "tasks.db", b"scratch-database", b"scratch-datacase")
    daemon.start().advance(101)
    task = client.wait(failing, PATIENCE)
    assert task.status == "error" and "environment" in task.error and "damaged" in task.error
    client.exec_delay(1000, "jobs:nothing")
    daemon.advance(100)
    assert client.wait(mended, PATIENCE).result == "scratch-database"


@pytest.mark.parametrize("is_deleted", [False, True], ids=["damaged", "deleted"])
def test_a_rebuilt_store_has_the_environments_of_the_tasks_that_it_kept(tmp_path, monkeypatch, is_deleted):
    monkeypatch.setattr(salvage, "_FINISHED_KEPT", 0)
    store = Store(path := tmp_path / "tasks.db")
    for environment in (FIRST, SECOND):
        store.finish(add_inheriting(store, environment).id)
    pending = add_inheriting(store, FIRST)
    if is_deleted:
        path.unlink()
    store.close()
    if not is_deleted:
        rename_a_column(path)
    with contextlib.closing(Store(path)) as store:
        while store.drop_finished(None, math.inf, math.inf):
            pass
        assert environment_of(store, pending) == FIRST
        assert [total.size // len(FIRST) for total in store.totals()] == [1]
    assert query(path, "SELECT count(*) FROM environments") == [(1,)]
    assert_sound(path)


def test_a_result_whose_types_are_damaged_is_left_out(tmp_path):
    with contextlib.closing(Store(path := tmp_path / "tasks.db")) as store:
        [task_id] = store.add()
        store.finish(task_id, result=b'["1.10"]', result_types=b'["list"%b]' % (b',"decimal"' * 50))
    replace_bytes(path, b'"list"', b'"lost"')
    with contextlib.closing(Store(path)) as store:
        [run] = store.runs(store.get(task_id), 1)
    assert (run.result, run.result_types) == (None, None) and "the result of this run is damaged" in run.error
