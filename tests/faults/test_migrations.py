"""A change of the task store's format loses nothing, whatever interrupts it."""

import contextlib
import os
import resource
import signal
import sqlite3
import subprocess
import sys

import pytest

from tests.support.stores import Store, assert_sound, listed, query, replace_bytes, version_1_store
from warlockd.errors import Unavailable
from warlockd.model import Status
from warlockd.store.owners import present_owner
from warlockd.store.records import ScheduleState
from warlockd.store.sqlite import migrations, salvage
from warlockd.store.sqlite.store import SqliteStore

pytestmark = pytest.mark.skipif(sqlite3.sqlite_version_info < (3, 35), reason="version 1 needs SQLite 3.35")

DONE = "7342596ea3b9c0d911e0"
PAGE = 2048

KILLED_IN_A_NEW_STEP = """
import os, signal, sys
from warlockd.store.sqlite import migrations
from warlockd.store.sqlite.store import SqliteStore

def step(connection):
    connection.execute("ALTER TABLE tasks ADD COLUMN colour TEXT")
    # This is more than SQLite caches, so the half-made change reaches the disk.
    connection.execute("UPDATE tasks SET colour = zeroblob(9000), record = NULL")
    os.kill(os.getpid(), signal.SIGKILL)

migrations.STEPS.append(step)
SqliteStore(sys.argv[1], print)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tasks.db"


def add_a_column(connection):
    connection.execute("ALTER TABLE tasks ADD COLUMN colour TEXT DEFAULT 'blue'")


def assert_has_the_pending_work(store):
    [waiting] = store.unfinished_with_tag("invoice", present_owner(1000))
    assert (waiting.queue, waiting.priority, waiting.start_at) == ("mail", 3, 10.0)
    assert bytes(store.payload(waiting).params) == b"[1234]"
    assert store.unfinished_in_series("interval:1")[0].period == 60
    assert store.schedule_states() == {"key": ScheduleState("key", paused=True, last_success=5.0)}


def assert_whole(path, copies=0):
    with contextlib.closing(Store(path)) as store:
        assert_has_the_pending_work(store)
        finished = listed(store, status=(Status.COMPLETE,))
        assert len(finished) == 1 + copies
        for task_id in finished:
            [run] = store.runs(store.get(task_id), 5)
            assert (run.output, run.result, run.exit_code) == ("café\n", b"42", 0)
        assert store.add() and not store.reports
    assert_sound(path)
    assert os.listdir(path.parent) == ["tasks.db"]


def test_a_version_1_file_opens_whole(path):
    version_1_store(path)
    assert_whole(path)


@pytest.mark.parametrize("version", [1, 2])
def test_a_new_step_is_announced_and_taken_once(path, monkeypatch, version):
    version_1_store(path)
    if version == 2:
        Store(path).close()
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, add_a_column])
    announced = []
    for _ in range(2):
        SqliteStore(str(path), print, announced.append).close()
    assert announced == [version]
    assert query(path, "PRAGMA user_version") == [(len(migrations.STEPS),)]
    assert query(path, "SELECT DISTINCT colour FROM tasks") == [("blue",)]
    assert_whole(path)


@pytest.mark.parametrize("version", [1, 2])
def test_a_kill_in_a_later_step_undoes_every_step(path, version):
    version_1_store(path, 500)
    if version == 2:
        Store(path).close()
    assert subprocess.run([sys.executable, "-c", KILLED_IN_A_NEW_STEP, path]).returncode == -signal.SIGKILL
    assert os.path.getsize(f"{path}-wal") > 10 * PAGE
    announced = []
    SqliteStore(str(path), print, announced.append).close()
    assert announced == [1] * (version == 1)
    assert_whole(path, 500)


@pytest.mark.parametrize("room", [0, 0.5, 1.2])
def test_an_upgrade_waits_for_room_and_the_tasks_can_be_read_meanwhile(path, room):
    version_1_store(path, 500)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(room * path.stat().st_size), limits[1]))
    try:
        with contextlib.closing(Store(path)) as store:
            assert_has_the_pending_work(store)
            with pytest.raises(Unavailable, match="Check the disk"):
                store.add(5000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_whole(path, 500)


@pytest.mark.root
@pytest.mark.parametrize(
    "harm", ["mount -o remount,ro $0", "cat /dev/zero >$0/filler"], ids=["read-only", "full"]
)
def test_a_disk_that_takes_no_writes_leaves_version_1_as_it_was(tmp_path, path, harm):
    version_1_store(path, 500)
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    (disk := tmp_path / "disk").mkdir()
    program = (
        "import sys; from warlockd.store.sqlite.store import SqliteStore\n"
        "store = SqliteStore(sys.argv[1], print)\n"
        "print('has', sum(total.tasks for total in store.totals())); store.close()"
    )
    script = (
        f"mount -t tmpfs -o size=2m small $0 || exit; cp $1 $0; {harm}\n"
        '$2 -c "$3" $0/tasks.db && cmp $1 $0/tasks.db'
    )
    argv = ["unshare", "--mount", "sh", "-c", script, disk, path, sys.executable, program]
    output = subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "has 503" in output and "Check the disk" in output and "damaged" not in output


def test_a_ruined_page_costs_only_its_own_tasks(path, monkeypatch):
    monkeypatch.setattr(salvage, "_FINISHED_KEPT", 10)
    version_1_store(path, 500)
    data = path.read_bytes()
    pages = [data[start : start + PAGE] for start in range(0, len(data), PAGE)]
    ruined = [page for page in pages if b"jobs:nothing" in page and page[0] == 13][9]
    replace_bytes(path, ruined, bytes(PAGE))
    intact = {DONE} | {
        each for seq in range(4, 504) if (each := f"{seq:020x}").encode() + b"task" not in ruined
    }
    before = path.read_bytes()
    with contextlib.closing(Store(path)) as store:
        assert_has_the_pending_work(store)
        assert set(listed(store, status=(Status.COMPLETE,))) == intact and len(intact) > 480
        assert len(store.reports) == 1 and "damaged" in store.reports[0]
    assert [each.read_bytes() for each in path.parent.glob("*.corrupt-*[0-9]")] == [before]
    assert_sound(path)


def test_an_output_that_is_no_longer_utf8_costs_one_character(path):
    version_1_store(path)
    replace_bytes(path, "café".encode(), b"caf\xffa")
    with contextlib.closing(Store(path)) as store:
        [run] = store.runs(store.get(DONE), 5)
        assert (run.output, run.result) == ("caf\ufffda\n", b"42") and not store.reports


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE runs SET status = 'complets'",
        "UPDATE runs SET output = x'41'",
        "UPDATE tasks SET status = 'complets' WHERE seq = 3",
        "UPDATE tasks SET action = NULL WHERE seq = 3",
    ],
)
def test_a_wrong_value_shows_as_damage_to_its_own_task(path, statement):
    version_1_store(path)
    query(path, statement)
    with contextlib.closing(Store(path)) as store:
        for _ in range(3):
            assert "damaged" in store.runs(store.get(DONE), 5)[0].error
        assert_has_the_pending_work(store)
    assert len(list(path.parent.glob("*.corrupt-*[0-9]"))) <= 1
    assert_sound(path)
