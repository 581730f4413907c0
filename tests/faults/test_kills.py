"""SIGKILL for the daemon, a fork server or a runner, at seeded random moments under load."""

import contextlib
import os
import random
import signal
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path

from tests.support.daemon import APP
from tests.support.stores import assert_sound, query
from tests.support.waiting import PATIENCE, until
from warlockd import Client, Unavailable
from warlockd.host.libc import pidfd_open, pidfd_send_signal

KILLS = int(os.environ.get("WARLOCKD_KILLS", "20"))
SEED = int(os.environ.get("WARLOCKD_SEED", "1"))
MOST_UNFINISHED = 12


class Load(threading.Thread):
    """Submits every kind of task, and remembers those that were acknowledged."""

    def __init__(self, socket, starts, seed):
        super().__init__(daemon=True)
        self.client = Client(socket, connect_timeout=PATIENCE)
        self.starts = str(starts)
        self.chance = random.Random(seed)
        self.may_rerun = {}
        self.is_over = False
        self.has_ended_well = False

    def run(self):
        while not self.is_over:
            with contextlib.suppress(Unavailable):
                ids = [each for _ in range(MOST_UNFINISHED // 2) for each in self.submit()]
                with contextlib.suppress(TimeoutError):
                    self.client.wait(ids[-1], 0.2)
        self.client.close()
        self.has_ended_well = True

    def submit(self):
        params, rerun = [self.starts, self.chance.choice([0, 0, 0.02])], self.chance.random() < 0.25
        action, options = "jobs_kills:start", {"rerun_interrupted": rerun}
        match self.chance.randrange(4):
            case 0:
                ids = self.client.exec_many(action, [params] * 3, **options)
            case 1:
                ids = [self.client.exec_delay(self.chance.random() / 10, action, params, **options)]
            case _:
                ids = [self.client.exec(action, params, **options)]
        self.may_rerun.update(dict.fromkeys(ids, rerun))
        return ids


def processes_marked(mark):
    """Whatever became of their parents."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
            found += [int(pid)] * (mark.encode() in file.read())
    return found


def children(pid):
    """In one read, since a runner may be gone before all of /proc has been searched."""
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def kill_one(chance, daemon, victim):
    """Whether there was one. It is pinned and then checked, since its pid may have gone to a stranger."""
    with contextlib.suppress(ProcessLookupError, FileNotFoundError, IndexError):
        parent = daemon.pid if victim == "fork server" else chance.choice(children(daemon.pid))
        pid = chance.choice(children(parent))
        process = pidfd_open(pid)
        try:
            if pid in children(parent):
                pidfd_send_signal(process, signal.SIGKILL)
                return True
        finally:
            os.close(process)
    return False


def test_no_acknowledged_task_is_lost_and_none_starts_twice(daemon, tmp_path):
    chance, starts, mark = random.Random(SEED), tmp_path / "starts", f"{tmp_path}/mark"
    popen = {"env": {**os.environ, "KILLS_MARK": mark}}
    schedule = [
        {
            "when": "@every 1s",
            "tag": tag,
            "action": "jobs_kills:occur",
            "args": str(starts),
            "overlap": "allow",
        }
        for tag in ("first", "second")
    ]
    daemon.start(
        popen=popen,
        schedule=schedule,
        app={"path": str(APP)},
        task={"catchup": {"enabled": True, "buffer": 0}},
    )
    assert daemon.pid in processes_marked(mark)
    loads = [Load(daemon.socket, starts, SEED + number) for number in range(2)]
    for load in loads:
        load.start()

    try:
        for number in range(KILLS):
            print(f"kill {number + 1} of {KILLS}")
            daemon.wait_for_log(r"\bcomplete")
            time.sleep(chance.random() * 0.15)  # The random moment.
            if (victim := chance.choice(["daemon", "fork server", "runner"])) != "daemon":
                until(partial(kill_one, chance, daemon, victim), f"a {victim}")
            else:
                daemon.kill()
                until(lambda: not processes_marked(mark), "the daemon's processes to end")
                daemon.start(popen=popen)
                assert "damaged" not in daemon.log and "corrupt" not in daemon.log
    finally:
        for load in loads:
            load.is_over = True
    for load in loads:
        load.join()
        assert load.has_ended_well

    may_rerun = loads[0].may_rerun | loads[1].may_rerun
    tasks = [daemon.client.wait(task_id, PATIENCE) for task_id in may_rerun]
    until(lambda: "@" in starts.read_text(), "an occurrence")
    assert daemon.stop() == 0
    assert not processes_marked(mark)
    started = Counter(starts.read_text().split())
    for task in tasks:
        assert started[task.id] <= task.attempts
        if task.status == "complete":
            assert started[task.id] >= 1
        else:
            assert task.status == "error" or (task.status == "interrupted" and not may_rerun[task.id]), task
            assert "Traceback" not in task.error
    assert [name for name, count in started.items() if count > 1 and not may_rerun.get(name)] == []
    assert len(tasks) > KILLS
    assert set(daemon.history()) == {"first", "second"}
    assert query(daemon.runtime / "schedule.db", "PRAGMA integrity_check") == [("ok",)]
    assert_sound(daemon.runtime / "tasks.db")
    assert not list(daemon.runtime.glob("*corrupt*"))
    print(Counter(str(task.status) for task in tasks), sum("@" in name for name in started), "occurrences")
