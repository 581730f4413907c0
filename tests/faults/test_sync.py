"""The order of system calls on which "a submission that returned is on disk" rests."""

import re
import shutil

import pytest

from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")

CALLS = "trace=pwrite64,write,sendto,sendmsg,fdatasync,fsync"


def start_traced(daemon, *options, **settings):
    """With -D the daemon is still our own child, and strace ends when it does."""
    trace = daemon.folder / "trace"
    strace = ["strace", "-D", "-o", trace, "-y", "-s", "70000", "-e", CALLS, *options]
    daemon.start(under=strace, **settings)
    return trace


def events(trace):
    """Each call as (kind, text): a write to the store's log, a sync of it, an answer, or a job sent."""
    kinds = {
        "log": r"pwrite64\(\d+<.*tasks\.db-wal>",
        "sync": r"f(data)?sync\(\d+<.*tasks\.db-wal>\) += 0",
        "answer": r'send.*\\"ref\\":.*\\"ok\\":\{\\"ids',
        "job": r'(send\w+|write)\(\d+<(socket|pipe|UNIX)(?!.*\\"ref\\").*job-marker',
    }
    lines = trace.read_text().splitlines()
    return [(kind, line) for line in lines for kind, pattern in kinds.items() if re.match(pattern, line)]


def assert_synced_before(calls, kind, word, written):
    """Between the first write that holds `written` and the call, and after every write, comes a sync."""
    end = next(place for place, call in enumerate(calls) if call[0] == kind and word in call[1])
    start = next(
        place for place, call in enumerate(calls) if call[0] == "log" and re.search(written, call[1])
    )
    assert start < end
    assert [each for each, _ in calls[start:end] if each in ("log", "sync")][-1] == "sync"


def test_the_sync_comes_before_the_answer_and_before_a_claimed_task_starts(daemon):
    trace = start_traced(daemon, process={"limit": 1})
    client = daemon.client
    at_once = daemon.run("jobs:say", "hello").id
    delayed = client.exec_delay(0.05, "jobs:echo", ["job-marker-delayed"])
    batch = client.exec_many("jobs:echo", [[f"job-marker-{number}"] for number in range(3)])
    for task_id in (delayed, *batch):
        assert client.wait(task_id, PATIENCE).status == "complete"
    assert daemon.stop() == 0
    calls = events(trace)
    for task_id in (at_once, delayed, *batch):
        assert_synced_before(calls, "answer", task_id, task_id)
    for task_id in (delayed, *batch):
        assert_synced_before(calls, "job", task_id, rf"{task_id}((?!pending).){{0,160}}running")


def test_a_sync_that_fails_is_not_acknowledged(daemon):
    daemon.start().stop()
    trace = start_traced(
        daemon, "-P", daemon.runtime / "tasks.db-wal", "-e", "inject=fdatasync:error=EIO:when=3"
    )
    ids = [daemon.client.exec_delay(3600, "jobs:nothing") for _ in range(3)]
    daemon.kill()
    assert "INJECTED" in trace.read_text()
    assert "Input/output error" in daemon.log
    daemon.start()
    assert {task["id"] for task in daemon.client.request("tasks")["items"]} == set(ids)
