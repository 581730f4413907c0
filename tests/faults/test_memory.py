"""Once a run is over, the memory of its job, its result and its output goes back to the host."""

import gc
import os
import signal
import tracemalloc
import weakref

import pytest

from tests.support.executor import Rig, in_own_process
from tests.support.runs import resident_memory
from tests.support.waiting import children_of
from warlockd.model import Status

MB = 2**20
LARGE = 8 * MB
PAGE_CACHE_AND_HEAP = 7 * MB


def end_a_run(rig, ending):
    padding = f"#{'x' * LARGE}\n"
    if ending in ("complete", "error", "leftover"):
        last = {
            "complete": f"result = 'x' * {LARGE}",
            "error": "1 / 0",
            "leftover": "os.system('sleep 600 &')",
        }
        observer = rig.start("jobs_runs:evaluate", f"{padding}print('x' * {2 * MB}); {last[ending]}")
    elif ending == "cannot start":
        observer = rig.start("jobs:echo", padding, python="/no/such/python")
    elif ending in ("withdrawn", "held"):
        observer = rig.start("jobs:echo", padding, is_held=True)
        rig.turn_until(lambda: ending == "withdrawn" or observer.run.state == "assigned")
        observer.run.stop(Status.CANCELLED, "", grace=0)
    else:
        observer = rig.start("jobs_runs:evaluate", f"{padding}import jobs; jobs.hang()")
        rig.pid_of(observer)
        if ending == "timeout":
            rig.clock.now += 100
        elif ending == "cancelled":
            observer.run.stop(Status.CANCELLED, "")
        else:
            os.kill(*children_of(os.getpid()), signal.SIGKILL)
    return observer


def free_a_run_without_the_collector(ending, status):
    gc.disable()
    rig = Rig()
    tracemalloc.start()
    observer = end_a_run(rig, ending)
    assert rig.outcome_of(observer).status == status, observer.outcome.error
    references = [weakref.ref(each) for each in (observer, observer.run, observer.output)]
    del observer
    assert [reference() for reference in references] == [None] * 3
    assert tracemalloc.get_traced_memory()[0] < MB / 2

    rig.executor.retire_all()
    rig.turn_until(lambda: not rig.executor.has_processes)
    rig.executor.reconcile()
    left = {type(each).__name__ for each in gc.get_objects()}
    assert not left & {"LiveRun", "Channel", "Runner", "ForkServer", "Output"}


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("complete", "complete"),
        ("leftover", "complete"),
        ("error", "error"),
        ("timeout", "timeout"),
        ("cancelled", "cancelled"),
        ("withdrawn", "cancelled"),
        ("held", "cancelled"),
        ("cannot start", "error"),
        ("fork server killed", "error"),
    ],
)
def test_a_finished_run_is_freed_by_reference_counting(ending, status):
    in_own_process(free_a_run_without_the_collector, ending, status)


@pytest.mark.parametrize(
    ("action", "param"),
    [
        pytest.param("builtins:len", "x" * LARGE, id="argument"),
        pytest.param("jobs_runs:evaluate", f"result = 'x' * {LARGE}", id="result"),
        pytest.param("jobs_runs:flood", 2, id="output"),
    ],
)
def test_memory_returns_to_where_it_was(daemon, action, param):
    daemon.start(log={"level": "notice"})
    fork_server = daemon.run("os:getppid").result
    before = [resident_memory(pid, "RssAnon") for pid in (daemon.pid, fork_server)]
    for _ in range(40):
        assert daemon.run(action, param).status == "complete"
    daemon.settle()
    assert resident_memory(daemon.pid, "RssAnon") - before[0] < PAGE_CACHE_AND_HEAP
    assert resident_memory(fork_server, "RssAnon") - before[1] < MB
