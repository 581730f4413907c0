"""The task store when its file, its disk or our own code is at fault."""

import contextlib
import errno
import itertools
import math
import os
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time

import pytest

from tests.support.stores import (
    PAYLOAD,
    Store,
    assert_sound,
    listed,
    new_batch,
    new_task,
    query,
    rename_a_column,
    replace_bytes,
)
from warlockd.engine import lifecycle
from warlockd.errors import Unavailable, WarlockdError
from warlockd.model import Status
from warlockd.steps import finish
from warlockd.store.changes import ClockStep, Conflict, Insert, Update
from warlockd.store.records import SLOT, Kind, ScheduleState, Selection
from warlockd.store.sqlite import salvage

PAGE = 2048
FLIPS = 2000 if os.environ.get("WARLOCKD_SOAK") else 60


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tasks.db"


def filled(path, count=200, *, with_log=False):
    """With a log, it is as a kill leaves it, and has as many tasks again that are only in the log."""
    original = path.with_name("original")
    store = Store(original)
    ids = store.add(count, b'["precious"]')
    store.commit(ScheduleState("key", paused=True))
    store.close()
    store = Store(original)
    if with_log:
        ids += store.add(count, b'["precious"]')
        shutil.copy(f"{original}-wal", f"{path}-wal")
    shutil.copy(original, path)
    store.close()
    original.unlink()
    return ids


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def foreign(path):
    query(path.with_name("other"), "CREATE TABLE tasks (name)")
    path.with_name("other").rename(path)


@pytest.mark.parametrize("with_log", [False, True])
@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.write_bytes(b""),
        lambda path: os.truncate(path, 50),
        lambda path: os.truncate(path, 3 * PAGE + 7),
        lambda path: path.write_bytes(random.Random(1).randbytes(50_000)),
        lambda path: overwrite(path, 18, b"\x12"),
        foreign,
    ],
    ids=["empty", "no header", "cut off", "random", "unwritable", "foreign"],
)
def test_a_damaged_file_is_moved_aside_exactly_as_it_was(path, harm, with_log):
    filled(path, with_log=with_log)
    harm(path)
    before = contents(path.parent)
    with contextlib.closing(Store(path)) as store:
        store.page(Selection(), 1000, None)  # A log can hide the damage from the first look.
        [aside] = path.parent.glob("tasks.db.corrupt-*[0-9]")
        [report] = store.reports
        assert "damaged" in report and str(aside) in report
        assert store.get(store.add()[0])
    after = contents(path.parent)
    assert all(after[name.replace("tasks.db", aside.name)] == data for name, data in before.items())
    assert_sound(path)


def test_a_log_left_by_a_kill_is_no_damage(path):
    ids = filled(path, with_log=True)
    with contextlib.closing(Store(path)) as store:
        assert all(map(store.get, ids))
        assert store.flush(), "what the last daemon committed may not be on the disk yet"
        assert not store.reports


def test_salvage_loses_only_what_was_on_the_damaged_pages(path):
    ids = filled(path, 2000)
    data = path.read_bytes()
    pages = [data[start : start + PAGE] for start in range(0, len(data), PAGE)]
    with_tasks = [number for number, page in enumerate(pages) if b"jobs:nothing" in page and page[0] == 13]
    ruined = [with_tasks[0], *with_tasks[40:45], with_tasks[100], with_tasks[-1]]
    for number in ruined:
        overwrite(path, number * PAGE, bytes(PAGE))
    intact = [each for each in ids if not any(each.encode() in pages[number] for number in ruined)]
    with contextlib.closing(Store(path)) as store:
        assert [each for each in ids if store.get(each)] == intact
        assert f"the {len(intact)} unfinished tasks" in store.reports[0]
        assert store.schedule_states()["key"].paused


def test_salvage_ends_though_a_page_points_at_itself(path):
    ids = filled(path, 60)
    [(root,)] = query(path, "SELECT rootpage FROM sqlite_master WHERE name = 'tasks'")
    start = (root - 1) * PAGE
    second_child = start + int.from_bytes(path.read_bytes()[start + 14 : start + 16])
    overwrite(path, second_child, root.to_bytes(4))
    overwrite(path, start + 8, root.to_bytes(4))  # The last child.
    rename_a_column(path)
    with contextlib.closing(Store(path)) as store:
        assert store.reports and store.get(ids[0])


def test_a_renamed_column_is_damage_and_the_pauses_survive_it(path):
    filled(path)
    rename_a_column(path)
    with contextlib.closing(Store(path)) as store:
        assert "with the 200 unfinished" in store.reports[0]
        assert store.schedule_states()["key"].paused


def drain(store):
    """Does what a daemon would. Returns the params of what it ran."""
    ran = []
    for _ in range(3):
        with contextlib.suppress(Unavailable, Conflict):  # A rebuild may have failed the task.
            store.schedule_states(), store.gates(), store.latest_change(), store.page(Selection(), 50, None)
            for lane in store.lanes(SLOT):
                while tasks := store.first(SLOT, lane, 1):
                    payload = store.payload(tasks[0])
                    store.commit(Update(tasks[0], lifecycle.begun(tasks[0], 20)))
                    ran += [bytes(payload.params)] if payload else []
                    store.finish(tasks[0].id)
            store.history_sizes(), store.drop_finished(None, math.inf, math.inf), store.tidy()
            assert store.get(store.add()[0])
            return ran
    raise AssertionError(f"it never recovered: {store.reports}")


@pytest.mark.parametrize("with_log", [False, True])
def test_a_flipped_byte_crashes_nothing_and_runs_nothing_wrong(tmp_path, path, with_log):
    count = len(filled(path, 8, with_log=with_log))
    files, noticed = contents(tmp_path), 0
    used = [(name, at) for name, data in files.items() for at, byte in enumerate(data) if byte]
    for seed in range(FLIPS):
        chance = random.Random(seed)
        name, at = chance.choice(used)
        for file in tmp_path.iterdir():
            file.unlink()
        for each, data in files.items():
            (tmp_path / each).write_bytes(data)
        overwrite(tmp_path / name, at, bytes([files[name][at] ^ chance.randrange(1, 256)]))
        if name == "tasks.db" and 60 <= at < 64:
            continue  # The format version: it may now read as a newer one.
        with contextlib.closing(Store(path)) as store:
            ran = drain(store)
        assert set(ran) <= {b'["precious"]'} and len(ran) <= count, seed
        noticed += bool(store.reports)
    assert noticed


@pytest.mark.parametrize(
    "harm", [os.unlink, lambda path: os.unlink(f"{path}-wal"), lambda path: overwrite(path, 0, bytes(99))]
)
def test_a_file_that_is_lost_while_open_is_rebuilt_before_anything_is_acknowledged(path, harm):
    with contextlib.closing(Store(path)) as store:
        ids = store.add(50)
        store.finish(ids[0], result=b"42")
        harm(path)
        with pytest.raises(Unavailable):
            store.flush()
    with contextlib.closing(Store(path)) as store:
        assert all(map(store.get, ids))
        assert store.runs(store.get(ids[0]), 1)[0].result == b"42"


@pytest.mark.parametrize(
    "statement", ["SELEKT 1", "SELECT nothing FROM tasks", "SELECT ?", "INSERT INTO tasks (id) VALUES (NULL)"]
)
def test_a_mistake_of_ours_is_never_taken_for_damage(path, statement):
    with contextlib.closing(Store(path)) as store:
        [task_id] = store.add()
        with pytest.raises(sqlite3.Error):
            store.database.write(lambda tables: tables.execute(statement))
        with pytest.raises(sqlite3.Error):
            store.database.read(lambda tables: tables.execute(statement))
        assert store.get(task_id) and store.add() and not store.reports
    assert os.listdir(path.parent) == ["tasks.db"]


def test_a_file_that_someone_has_tuned_or_locked_is_not_damaged(path):
    ids = filled(path)
    for statement in ("ANALYZE", "CREATE INDEX mine ON tasks (size)", "VACUUM"):
        query(path, statement)
    with contextlib.closing(sqlite3.connect(path)) as visitor:
        visitor.execute("BEGIN EXCLUSIVE")
        store = Store(path)
        with pytest.raises(Unavailable, match="locked"):
            store.add()
    assert store.add() and store.get(ids[0])
    store.close()
    assert os.listdir(path.parent) == ["tasks.db"]


@pytest.mark.parametrize("with_log", [False, True])
def test_a_newer_format_is_refused_and_untouched(path, with_log):
    original = path.with_name("original")
    Store(original).close()
    with contextlib.closing(sqlite3.connect(original)) as newer:
        newer.executescript("PRAGMA user_version = 99; ALTER TABLE tasks RENAME TO jobs")
        if with_log:
            shutil.copy(f"{original}-wal", f"{path}-wal")
        else:
            newer.execute("PRAGMA wal_checkpoint")
        shutil.copy(original, path)
    before = contents(path.parent)
    with pytest.raises(WarlockdError, match="format version 99"):
        Store(path)
    assert contents(path.parent) == before


def test_what_waits_for_the_disk_is_bounded_and_never_at_the_cost_of_a_submitted_task(path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    occurrences = [new_task(kind=Kind.OCCURRENCE) for _ in range(50)]
    with contextlib.closing(Store(path)) as store:
        [submitted] = store.add()
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            store.finish(submitted, output="x" * 2**20)
            for task in occurrences:
                store.record(Insert(task, PAYLOAD))
                store.finish(task.id, output="x" * 2**20)
                store.flush()
            assert store.error
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with contextlib.closing(Store(path)) as store:
        assert store.get(submitted).status == "complete"
        assert 0 < sum(bool(store.get(task.id)) for task in occurrences) < 32
    assert_sound(path)


def test_after_a_failed_sync_everything_is_written_anew(path, monkeypatch):
    def fail(fd):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with contextlib.closing(Store(path)) as store:
        [task_id] = store.add()
        with monkeypatch.context() as patch, pytest.raises(Unavailable, match="Input/output error"):
            patch.setattr(os, "fdatasync", fail)
            store.flush()
        store.confirm()
        assert task_id.encode() in path.read_bytes()


def test_commits_that_were_never_synced_are_not_acknowledged_once_the_file_is_closed(path):
    def unreadable(tables):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with contextlib.closing(Store(path)) as store:
        store.add()
        with pytest.raises(Unavailable):
            store.database.read(unreadable)
        path.with_name("tasks.db-wal").mkdir()  # This keeps it from being opened again.
        with pytest.raises(Unavailable):
            store.flush()
        with pytest.raises(Unavailable):
            store.confirm()


def test_refused_submissions_do_not_put_off_the_recovery(path, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with contextlib.closing(Store(path)) as store:
        monkeypatch.setattr(os, "posix_fallocate", no_room)
        monkeypatch.setattr(time, "process_time", lambda: 0)
        for now in range(4):
            monkeypatch.setattr(time, "monotonic", lambda: now / 2)  # noqa: B023
            with pytest.raises(Unavailable):
                store.add(1, b'["%s"]' % (b"x" * 9000))
            store.flush()
        assert "The task store can be written again" in store.reports


KILLED_AT_A_RENAME = """
import itertools, os, signal, sys
from warlockd.store.sqlite.store import SqliteStore

def kill(event, arguments, renames=itertools.count()):
    if event == "os.rename" and next(renames) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill)
SqliteStore(sys.argv[1], print)
"""


def test_a_kill_at_any_point_of_a_replacement_loses_nothing(tmp_path):
    for renames in itertools.count():
        (path := tmp_path / str(renames) / "tasks.db").parent.mkdir()
        ids = filled(path, 20, with_log=True)
        rename_a_column(path)
        status = subprocess.run([sys.executable, "-c", KILLED_AT_A_RENAME, path, str(renames)]).returncode
        with contextlib.closing(Store(path)) as store:
            assert sorted(listed(store)) == sorted(ids), renames
        if status != -signal.SIGKILL:
            break
    assert status == 0 and renames > 2


def test_a_deleted_store_is_rebuilt_with_all_its_history(path, monkeypatch):
    monkeypatch.setattr(salvage, "_FINISHED_KEPT", 10)
    with contextlib.closing(Store(path)) as store:
        ids = store.add(50)
        for task_id in ids:
            store.finish(task_id)
        store.flush()
        path.unlink()
    with contextlib.closing(Store(path)) as store:
        assert sorted(listed(store, status=(Status.COMPLETE,))) == sorted(ids) and not store.reports
    assert_sound(path)


def test_a_batch_is_refused_if_the_store_is_replaced_under_it(path):
    with contextlib.closing(Store(path)) as store:
        writer = store.insert_batch(batch := new_batch(2500))
        next(writer)
        generation = store.generation
        overwrite(path, 0, bytes(99))
        with pytest.raises(Unavailable):
            store.flush()
        with pytest.raises(Unavailable, match="replaced"):
            finish(writer)
        assert store.generation > generation and not listed(store)
        finish(store.insert_batch(batch))
    assert_sound(path)


def test_salvage_remembers_that_the_clock_was_set_back(path):
    with contextlib.closing(Store(path)) as store:
        store.finish(store.add()[0], 5000.0)
        store.record(ClockStep(-4900, 100))
    rename_a_column(path)
    with contextlib.closing(Store(path)) as store:
        assert store.reports and store.latest_change() == 100


def test_salvage_keeps_a_task_whose_indexed_tag_is_not_utf8(path):
    with contextlib.closing(Store(path)) as store:
        [task_id] = store.add(tag="invoice")
    query(path, "UPDATE tasks SET tag = CAST(x'ff' AS TEXT)")
    rename_a_column(path)
    with contextlib.closing(Store(path)) as store:
        assert [task.id for task in store.unfinished_with_tag("invoice", 0)] == [task_id]


@pytest.mark.parametrize("value", ["NULL", "'text'", "1.5"])
@pytest.mark.parametrize("table", ["tasks", "runs"])
def test_a_size_that_is_no_integer_is_mended_by_one_rebuild(path, table, value):
    with contextlib.closing(Store(path)) as store:
        store.finish(store.add()[0])
    query(path, f"UPDATE {table} SET size = {value}")
    with contextlib.closing(Store(path)) as store:
        with contextlib.suppress(Unavailable):
            store.drop_finished(None, math.inf, math.inf)
        store.drop_finished(None, math.inf, math.inf)
        assert not listed(store) and len(store.reports) == 1
    assert_sound(path)


def run_twice(path):
    """Returns the task and its runs."""
    with contextlib.closing(Store(path)) as store:
        [task_id] = store.add()
        for number in (1, 2):
            times = 1 if number == 1 else 400  # Small parts are in the run's record, and large ones apart.
            parts = {"error": f"e{number}" * times, "output": f"o{number}" * times}
            store.finish(task_id, **parts, result=b"%d" % number * times)
        return (task := store.get(task_id)), store.runs(task, 5)


@pytest.mark.parametrize("harm", ["number = 66", "number = 0", "task = 9", "record = NULL"])
def test_an_earlier_run_never_passes_for_a_latest_one_that_is_lost(path, harm):
    task, runs = run_twice(path)
    query(path, f"UPDATE runs SET {harm} WHERE number = 2")
    with contextlib.closing(Store(path)) as store:
        [latest] = store.runs(task, 1)
        assert (latest.number, latest.result) == (2, None) and "damaged" in latest.error and store.reports
        assert store.runs(task, 5, latest.number) == runs[1:]


def test_no_flipped_byte_of_a_task_or_a_run_gives_a_wrong_value(tmp_path, path):
    task, runs = run_twice(path)
    values = query(
        path, "SELECT record FROM tasks UNION SELECT record FROM runs UNION SELECT data FROM run_parts"
    )
    whole = path.read_bytes()
    assert len(values) == 6
    for (value,) in values:
        for at in range(0, len(value), len(value) // 30):
            for file in tmp_path.iterdir():
                file.unlink()
            path.write_bytes(whole)
            replace_bytes(path, value, value[:at] + bytes([value[at] ^ 1]) + value[at + 1 :])
            with contextlib.closing(Store(path)) as store:
                found = store.runs(task, 5)
                assert store.reports and any("damaged" in run.error for run in found)
                assert store.get(task.id) == task or store.get(task.id).status is Status.ERROR
            for run in found:
                true = runs[-run.number]
                assert run == true or "damaged" in run.error
                assert run.result in (true.result, None) and run.output in (true.output, "")
                assert run.error.startswith((true.error[-300:], "the record of"))


@pytest.mark.parametrize("insert", [Store.add, lambda store: store.commit(Insert(new_task(), PAYLOAD))])
def test_a_wrong_row_number_does_not_make_every_new_id_seem_taken(path, insert):
    ids = filled(path, 3)
    [(root,)] = query(path, "SELECT rootpage FROM sqlite_master WHERE name = 'tasks'")
    start, data = (root - 1) * PAGE, path.read_bytes()
    row_number = start + int.from_bytes(data[start + 12 : start + 14]) + 2  # That of the third row.
    assert data[row_number] == 3
    overwrite(path, row_number, b"\0")
    with contextlib.closing(Store(path)) as store:
        with pytest.raises(Unavailable, match="damaged"):
            insert(store)
        insert(store)
        assert store.get(ids[0])
