"""A disk that is full or takes no writes: refusals are clear, schedules go on, and it recovers unaided."""

import contextlib
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.daemon import APP
from tests.support.stores import rename_a_column
from tests.support.waiting import PATIENCE
from warlockd import Unavailable

SETTINGS = {
    "schedule": [{"when": "@every 1s", "action": "jobs:nothing", "tag": "tick"}],
    "task": {"catchup": {"enabled": True}},
    "process": {"queues": {"one": 1}},
}


class SmallDisk:
    """A tmpfs over the daemon's runtime folder, in a mount namespace that ends with the test."""

    def __init__(self, daemon):
        daemon.runtime.mkdir()
        script = 'mount -t tmpfs -o size=2m,mode=700 small "$0" && echo mounted && read _'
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
def disk(daemon):
    daemon.configure(**SETTINGS)
    with contextlib.closing(SmallDisk(daemon)) as disk:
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
    daemon.wait_for_log("The task store can be written again")
    assert daemon.run("jobs:add", 1, 2).result == 3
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
    daemon.wait_for_log("'tick'.* complete")  # The limit would keep a template from starting.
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
