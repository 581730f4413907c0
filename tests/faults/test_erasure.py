"""Nothing that has been deleted stays in the task store's files."""

import contextlib
import math
import random
import re
import shutil
import sqlite3

import pytest
from msgspec import Raw
from msgspec.structs import replace

from tests.faults.test_disk import SmallDisk
from tests.support.stores import (
    PAYLOAD,
    Store,
    add_inheriting,
    all_bytes,
    assert_sound,
    listed,
    new_task,
    rename_a_column,
    version_1_store,
)
from tests.support.waiting import until
from warlockd import Unavailable
from warlockd.store.changes import Insert, Update
from warlockd.store.interface import KEPT_EXECUTIONS
from warlockd.store.sqlite import file


def clean_up(store, until=math.inf):
    store.flush()
    while store.drop_finished(None, until, math.inf) or store.tidy():
        pass
    while store.owes_erasure:
        store.erase()


def test_a_task_past_its_keep_leaves_nothing_while_the_daemon_runs(daemon, monkeypatch):
    daemon.start(at="2030-01-01T00:00", task={"keep": "1h"})
    kept = daemon.client.exec_delay(10**6, "jobs:echo", ["kept-argument"])
    monkeypatch.setenv("DATABASE_PASSWORD", "secret-variable")
    for repeat in (1, 800, 80_000):
        daemon.run("jobs:echo", "secret-argument" * repeat)
        daemon.run("jobs:say", "secret-output" * repeat)
    assert len(set(re.findall(rb"secret-[avo]", all_bytes(daemon.runtime)))) == 3
    daemon.advance(4000)
    until(lambda: b"secret-" not in all_bytes(daemon.runtime))
    daemon.kill()
    assert daemon.start().client.request("get", id=kept)["params"] == ["kept-argument"]


@pytest.mark.parametrize("bytes_per_sweep", [2**23, 2**17])
def test_no_copy_stays_where_rows_have_moved_between_pages(tmp_path, monkeypatch, bytes_per_sweep):
    monkeypatch.setattr(file, "_BYTES_PER_SWEEP", bytes_per_sweep)
    choose, store, marks, pending = random.Random(0), Store(tmp_path / "tasks.db"), {}, []
    for number in range(2400):
        mark = f"<{number:06}>"
        task = new_task(id=f"{choose.getrandbits(80):020x}", tag=mark * choose.choice([1, 9]))
        store.record(Insert(task, replace(PAYLOAD, params=Raw(f'["{mark * choose.choice([1, 5, 100])}"]'))))
        marks[task.id] = mark
        pending.append(task.id)
        if choose.random() < 0.8:
            ended = pending.pop(choose.randrange(len(pending)))
            store.finish(ended, 100 + number, output=marks[ended] * choose.choice([1, 20, 100]))
        if number % 300 == 299:
            clean_up(store, number)
            found = {mark.decode() for mark in re.findall(rb"<\d{6}>", all_bytes(tmp_path))}
            assert found == {marks[task_id] for task_id in listed(store)}
    store.close()
    assert_sound(tmp_path / "tasks.db")


def test_an_intervals_old_runs_are_erased_once_an_hour(tmp_path):
    store = Store(tmp_path / "tasks.db")
    [task_id] = store.add()
    for execution, now in enumerate(range(3600 - KEPT_EXECUTIONS - 10, 3601), 1):
        assert not store.owes_erasure
        store.commit(Update(task := store.get(task_id), replace(task, execution=execution)))
        store.finish(task_id, now, output="secret" * 1000 if execution == 1 else "")
    assert store.owes_erasure
    store.erase()
    assert b"secret" not in all_bytes(tmp_path)
    store.close()


def test_a_log_that_has_been_erased_still_brings_back_what_came_after(tmp_path):
    (folder := tmp_path / "live").mkdir()
    store = Store(folder / "tasks.db")
    store.finish(store.add(params=b'["%b"]' % (b"x" * 100_000))[0])
    before = store.add(5)
    clean_up(store)
    after = store.add(5)
    store.flush()
    shutil.copytree(folder, tmp_path / "killed")
    store.close()
    with contextlib.closing(Store(tmp_path / "killed" / "tasks.db")) as store:
        assert set(listed(store)) == {*before, *after} and not store.reports


@pytest.mark.skipif(sqlite3.sqlite_version_info < (3, 35), reason="this SQLite cannot write version 1")
def test_an_upgrade_erases_what_the_old_version_left_behind(tmp_path):
    version_1_store(path := tmp_path / "tasks.db", copies=2)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as old:
        old.execute("PRAGMA secure_delete = FAST")
        old.execute("UPDATE runs SET output = ? WHERE task = 4", ["deleted-before" * 50_000])
        old.execute("UPDATE runs SET output = ? WHERE task = 5", ["deleted-after" * 1000])
        old.execute("DELETE FROM runs WHERE task = 4")
    assert b"deleted-before" in all_bytes(tmp_path)
    with contextlib.closing(Store(path)) as store:
        assert b"deleted-before" not in all_bytes(tmp_path) and b"deleted-after" in all_bytes(tmp_path)
        clean_up(store)
        assert b"deleted-after" not in all_bytes(tmp_path)


@pytest.mark.root
def test_what_is_deleted_on_a_full_disk_is_erased_once_there_is_room(daemon):
    with contextlib.closing(SmallDisk(daemon, "16m")) as disk:
        if not disk.is_mounted:
            pytest.skip("needs a mount namespace")
        daemon.start(program=disk.program, task={"keep": 0})
        ids = [daemon.client.exec_delay(3600, "jobs:echo", ["secret" * 500_000]) for _ in range(2)]
        with contextlib.suppress(Unavailable):
            while True:
                ids.append(daemon.client.exec_delay(3600, "jobs:echo", ["secret" * 500_000]))
        for task_id in ids:
            daemon.client.cancel_task(task_id)
        until(lambda: not daemon.client.tasks() and b"secret" not in all_bytes(disk.filler.parent))


def test_a_damaged_file_is_kept_private_and_each_start_says_what_it_holds(tmp_path):
    with contextlib.closing(Store(path := tmp_path / "tasks.db")) as store:
        add_inheriting(store, b'{"KEY":"secret"}')
    rename_a_column(path)
    for _ in range(2):
        with contextlib.closing(Store(path)) as store:
            [aside] = tmp_path.glob("tasks.db.corrupt-*[0-9]")
            [report] = store.reports
            assert str(aside) in report and "environments: delete it" in report
    assert not aside.stat().st_mode & 0o077
