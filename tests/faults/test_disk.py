"""A disk that is full or takes no writes: refusals are clear, schedules go on, and it recovers unaided."""

import contextlib
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.daemon import APP
from tests.support.stores import rename_a_column
from tests.support.waiting import PATIENCE, until
from warlockd import Command, ResultUnavailable, Unavailable, UnknownTask

SETTINGS = {
    "schedule": [{"when": "@every 1s", "action": "jobs:nothing", "tag": "tick"}],
    "task": {"catchup": {"enabled": True}},
    "process": {"queues": {"one": 1}},
}


class SmallDisk:
    """A tmpfs over the daemon's runtime folder, in a mount namespace that ends with the test."""

    def __init__(self, daemon, size="2m"):
        daemon.runtime.mkdir()
        script = f'mount -t tmpfs -o size={size},mode=700 small "$0" && echo mounted && read _'
        argv = ["unshare", "--mount", "sh", "-c", script, daemon.runtime]
        self._holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._folder = daemon.runtime
        self._enter = ["nsenter", "--target", str(self._holder.pid), "--mount"]
        self.is_mounted = bool(self._holder.stdout.readline())
        self.filler = Path(f"/proc/{self._holder.pid}/root{daemon.runtime}/filler")
        self.program = [*self._enter, f"--wdns={APP}", sys.executable, "-m", "warlockd"]

    def fill(self):
        with open(self.filler, "wb", buffering=0) as file, pytest.raises(OSError, match="No space"):
            while True:
                file.write(bytes(4096))

    def remount(self, mode):
        subprocess.run([*self._enter, "mount", "-o", f"remount,{mode}", self._folder], check=True)

    def close(self):
        self._holder.communicate()


@pytest.fixture
def disk(daemon, request):
    daemon.configure(**SETTINGS)
    with contextlib.closing(SmallDisk(daemon, getattr(request, "param", "2m"))) as disk:
        if not disk.is_mounted:
            pytest.skip("needs a mount namespace")
        yield disk


def assert_refuses_and_keeps_time(daemon):
    with pytest.raises(Unavailable, match=r"task store.*Check the disk") as refusal:
        for _ in range(1000):  # The log may have room left from before.
            daemon.client.exec_delay(3600, "jobs:echo", ["x" * 100_000])
    assert refusal.value.task_id is None
    daemon.wait_for_log("'tick'.* complete", count=len(re.findall("'tick'.* complete", daemon.log)) + 1)


def assert_recovers(daemon):
    until(lambda: "task store" not in str(daemon.client.status()["troubles"]))
    assert daemon.run("jobs:add", 1, 2).result == 3
    daemon.wait_for_log("ERROR .*[Rr]efusing submissions")
    daemon.wait_for_log("The task store (can be written|has room for new tasks) again")
    assert "damaged" not in daemon.log


def ride_out(daemon, trouble, relief, program=None):
    """With one task under way, and another waiting for its slot."""
    go = daemon.folder / "go"
    under_way = daemon.client.exec("jobs:wait_for_file", [str(go)], queue="one")
    waiting = daemon.client.exec("jobs:add", [2, 3], queue="one")
    daemon.wait_for_log("waiting as")
    trouble()
    assert_refuses_and_keeps_time(daemon)
    go.touch()
    assert daemon.client.wait(under_way, PATIENCE).status == "complete"
    relief()
    assert daemon.client.wait(waiting, PATIENCE).result == 5
    assert_recovers(daemon)
    daemon.kill()
    daemon.start(program=program)
    task = daemon.client.get(under_way)
    assert task.status == "complete" and "waiting as" in task.output


@pytest.mark.root
def test_the_disk_fills_while_it_runs(daemon, disk):
    daemon.start(program=disk.program)
    ride_out(daemon, disk.fill, disk.filler.unlink, disk.program)


def test_the_disk_stops_taking_writes_while_it_runs(daemon):
    # Linux makes no disk read-only under an open file, except on errors. This fails the same writes.
    def limit(size):
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    daemon.start(**SETTINGS)
    daemon.wait_for_log("'tick'.* complete")  # The limit would keep a fork server from starting.
    ride_out(daemon, lambda: limit(0), lambda: limit(resource.RLIM_INFINITY))


@pytest.mark.root
def test_the_disk_is_full_at_the_first_start(daemon, disk):
    disk.fill()
    daemon.start(program=disk.program)
    assert_refuses_and_keeps_time(daemon)
    disk.filler.unlink()
    assert_recovers(daemon)


@pytest.mark.root
@pytest.mark.parametrize("state", ["full", "read-only"])
def test_the_disk_is_unwritable_at_the_start_after_a_kill(daemon, disk, state):
    daemon.start(program=disk.program)
    cut_off = daemon.client.exec("jobs:hang")
    waiting = daemon.client.exec_delay(3600, "jobs:nothing")
    daemon.kill()
    if state == "full":
        disk.fill()
    else:
        disk.remount("ro")
    daemon.start(program=disk.program)
    assert_refuses_and_keeps_time(daemon)
    assert [daemon.client.get(each).status for each in (cut_off, waiting)] == ["interrupted", "pending"]
    if state == "full":
        disk.filler.unlink()
    else:
        disk.remount("rw")
    assert_recovers(daemon)


@pytest.mark.root
def test_a_damaged_store_on_a_full_disk_waits_for_room(daemon, disk):
    daemon.start(program=disk.program)
    waiting = daemon.client.exec_delay(3600, "jobs:nothing")
    daemon.stop()
    store = disk.filler.with_name("tasks.db")
    rename_a_column(store)
    disk.fill()
    daemon.start(program=disk.program)
    with pytest.raises(Unavailable, match=r"damaged, and cannot be replaced.*full"):
        daemon.client.exec("jobs:nothing")
    daemon.wait_for_log("'tick'.* complete")
    disk.filler.unlink()
    daemon.wait_for_log("The task store is damaged.*Moved it")
    assert daemon.client.get(waiting).status == "pending"


LARGER_DISK = pytest.mark.parametrize("disk", ["16m"], indirect=True)


def says_all_is_well(daemon):
    return "all is well" in daemon.cli("status").stdout.lower()


def fill_with_tasks(submit):
    ids = []
    with pytest.raises(Unavailable, match=r"task store.*Check the disk"):
        for _ in range(1000):
            ids.append(submit())
    return ids


@pytest.mark.root
@LARGER_DISK
@pytest.mark.parametrize("sizes", [(500_000, 0), (0, 500_000)], ids=["output", "results"])
def test_history_gives_way_before_the_disk_is_full(daemon, disk, sizes):
    daemon.start(program=disk.program, log={"level": "notice"})
    tasks = [daemon.run("jobs_growth:chatter", *sizes) for _ in range(80)]
    assert {task.status for task in tasks} == {"complete"}
    assert "because the disk is nearly full" in daemon.log and "refusing" not in daemon.log
    last = daemon.client.get(tasks[-1].id)
    assert (len(last.output), len(last.result)) == sizes
    if sizes[1]:
        with pytest.raises(UnknownTask, match="the disk is nearly full"):
            daemon.client.get(tasks[0].id)
    assert says_all_is_well(daemon)


@pytest.mark.root
@LARGER_DISK
def test_pending_tasks_that_fill_the_disk_are_reported_and_can_be_cancelled(daemon, disk):
    client = daemon.start(program=disk.program, log={"level": "notice"}).client
    ids = fill_with_tasks(lambda: client.exec_delay(3600, "jobs:echo", ["x" * 100_000]))
    assert not says_all_is_well(daemon)
    assert sorted(client.cancel_tasks()) == sorted(ids)
    until(lambda: not client.status()["troubles"])
    assert daemon.run("jobs:echo", "x" * 100_000).status == "complete"


@pytest.mark.root
@LARGER_DISK
def test_pending_tasks_that_fill_the_disk_run_though_a_client_keeps_trying(daemon, disk):
    client = daemon.start(program=disk.program, log={"level": "notice"}, process={"limit": 1}).client
    client.exec("jobs:wait_for_file", [str(daemon.folder / "go")])

    def submit():
        return client.exec("builtins:len", ["x" * 100_000])

    def is_accepted():
        with contextlib.suppress(Unavailable):
            return submit()

    ids = fill_with_tasks(submit)
    (daemon.folder / "go").touch()
    until(is_accepted)
    until(lambda: not client.tasks(status=["pending", "running"]))
    assert client.status()["runs"]["complete"] == len(ids) + 2


@pytest.mark.root
@LARGER_DISK
@pytest.mark.parametrize("results", [0, 15])
def test_a_run_that_fills_the_disk_through_the_log_can_be_cancelled(daemon, disk, results):
    log = disk.filler.with_name("log")
    daemon.configure(log={"level": "info", "file": str(daemon.runtime / "log"), "run_limit": "1G"})
    argv = [*disk.program, "run", "--config", daemon.config_file]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as process:
        try:
            until(lambda: log.exists() and " is ready on " in log.read_text())
            client = daemon.client
            for _ in range(results):
                daemon.run("jobs_growth:chatter", 0, 500_000)
            task_id = client.exec(Command(["yes", "y" * 200]))
            until(lambda: not os.statvfs(log).f_bfree and client.status() and not os.statvfs(log).f_bfree)
            # The store gives up its history, so the disk has room again for moments.
            until(lambda: not says_all_is_well(daemon))
            assert client.cancel_task(task_id)
            assert client.wait(task_id, PATIENCE).status == "cancelled"
            assert shutil.disk_usage(log).free >= 2**20 or not says_all_is_well(daemon)
            os.truncate(log, 0)
            until(lambda: not client.status()["troubles"])
            assert daemon.run("jobs:add", 1, 2).result == 3
            assert client.get(task_id).status == "cancelled"
        finally:
            process.kill()


def end_with_a_result_that_does_not_fit(daemon, disk):
    """Pending tasks have taken the room. Returns the task's id, and theirs."""
    client, go = daemon.start(program=disk.program, log={"level": "notice"}).client, daemon.folder / "go"
    task_id = client.exec("jobs_growth:return_when_told", [str(go), 3_000_000])
    pending = fill_with_tasks(lambda: client.exec_delay(3600, "jobs:echo", ["x" * 100_000]))
    go.touch()
    assert client.wait(task_id, PATIENCE).status == "complete"
    daemon.wait_for_log("Keeping results in memory")
    return task_id, pending


@pytest.mark.root
@LARGER_DISK
def test_cancelling_makes_room_for_a_result_that_waits_in_memory(daemon, disk):
    task_id, pending = end_with_a_result_that_does_not_fit(daemon, disk)
    assert sorted(daemon.client.cancel_tasks()) == sorted(pending)
    daemon.wait_for_log("The task store can be written again")
    daemon.kill()
    assert len(daemon.start(program=disk.program).client.get(task_id).result) == 3_000_000


@pytest.mark.root
@LARGER_DISK
def test_a_stop_with_no_room_for_a_result_still_stores_that_the_task_completed(daemon, disk):
    task_id, _ = end_with_a_result_that_does_not_fit(daemon, disk)
    daemon.stop()
    task = daemon.start(program=disk.program).client.get(task_id)
    assert task.status == "complete"
    with pytest.raises(ResultUnavailable, match="no room"):
        _ = task.result
