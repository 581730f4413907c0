"""Finished tasks are dropped, so that memory, descriptors and disk level off."""

import os

import pytest

from tests.support.runs import resident_memory
from tests.support.stores import Store, Wire, assert_sound, program_with, query
from tests.support.waiting import PATIENCE, children_of, until
from warlockd import UnknownTask
from warlockd.model import Status
from warlockd.store.interface import OUTPUT_DROPPED

IS_SOAK = bool(os.environ.get("WARLOCKD_SOAK"))
RUNS, PAIRS = (50_000, 100_000) if IS_SOAK else (500, 5000)
ROUNDS = 5


def stored(daemon, **where):
    return [task["id"] for task in daemon.client.request("tasks", where=where, limit=200)["items"]]


def test_finished_tasks_go_after_task_keep_and_unfinished_ones_stay(daemon):
    daemon.start(at="2030-01-01T00:00", task={"keep": "1h"})
    waiting = daemon.client.exec_delay(86400, "jobs:nothing")
    daemon.run("jobs:nothing")
    daemon.advance(1800)
    later = daemon.run("jobs:nothing").id
    daemon.advance(1790)
    assert len(stored(daemon)) == 3
    daemon.advance(100)
    assert stored(daemon) == [later, waiting]
    daemon.advance(1800)
    assert stored(daemon) == [waiting]


def test_a_task_that_ended_in_the_future_holds_up_no_other(daemon):
    daemon.start(at="2098-01-01T00:00", task={"keep": "1h"})
    future = daemon.run("jobs:nothing").id
    daemon.step_clock(-60 * 365 * 86400)
    daemon.run("jobs:nothing")
    daemon.advance(4000)
    assert stored(daemon) == [future]


def test_past_the_size_limit_the_largest_users_oldest_go_first(daemon):
    daemon.runtime.mkdir()
    store, now, ids = Store(daemon.runtime / "tasks.db"), daemon.now(), {}
    for owner, count, age in [(1001, 3, 9000), (1002, 10, 100)]:
        ids[owner] = store.add(count, owner=owner)
        for number, task_id in enumerate(ids[owner]):
            store.finish(
                task_id, now - age + number, Status(["complete", "error"][number % 2]), result=b"1" * 99_000
            )
    store.close()
    daemon.start(program=program_with(engine__retention__MAX_HISTORY_SIZE=700_000)).settle()
    daemon.stop()
    left = {task_id for (task_id,) in query(daemon.runtime / "tasks.db", "SELECT id FROM tasks")}
    assert left == {*ids[1001], *ids[1002][-4:]}


@pytest.mark.parametrize("kind", ["intervals", "retries"])
def test_old_runs_go_first_and_lock_nobody_out(daemon, kind):
    program = program_with(
        engine__retention__MAX_HISTORY_SIZE=8 * 2**20, engine__intake__MAX_UNFINISHED_SIZE=2**20
    )
    client = daemon.start(
        program=program, log={"level": "notice"}, task={"retry": 0.001, "backoff": 1}
    ).client
    other = daemon.run("jobs:say").id
    if kind == "intervals":
        ids = [client.interval(0.01, "jobs_growth:chatter", [10**6, number]) for number in range(3)]
    else:
        ids = [client.exec("jobs_growth:chatter_and_fail", [10**6], retries=10**6)]
    until(lambda: sum(client.status()["runs"].values()) > 40)
    assert daemon.run("jobs:add", 1, 2).result == 3
    assert sorted(client.cancel_tasks()) == sorted(ids)
    for task_id in ids:
        assert client.wait(task_id, PATIENCE).status == "cancelled"
    assert len(ids) <= sum(len(client.runs(task_id)) for task_id in ids) < 15
    assert client.get(other).output == "hello\n"
    daemon.stop()
    assert (daemon.runtime / "tasks.db").stat().st_size < 20 * 2**20


def test_past_the_size_limit_output_goes_before_results_and_the_error_says_so(daemon):
    program = program_with(engine__retention__MAX_HISTORY_SIZE=5 * 2**20)
    client = daemon.start(program=program, log={"level": "notice"}).client
    ids = [daemon.run("jobs_growth:chatter", 10**6, 1000).id for _ in range(10)]
    daemon.wait_for_log("Dropping old runs, outputs and results before task.keep, because they take over 5")
    tasks = [client.get(task_id) for task_id in ids]
    assert {len(task.result) for task in tasks} == {1000}
    assert (tasks[0].output, len(tasks[-1].output)) == (OUTPUT_DROPPED, 10**6)

    large = [daemon.run("jobs_growth:chatter", 0, 10**6).id for _ in range(10)]
    assert [len(client.get(task_id).result) for task_id in large[-3:]] == [10**6] * 3
    with pytest.raises(UnknownTask, match=r"kept for 7d.* or for less once results take 5"):
        client.get(large[0])


def test_memory_descriptors_and_disk_level_off(daemon):
    daemon.start(at="2030-01-01T00:00", task={"keep": "1d"}, log={"level": "notice"})
    samples = []
    with Wire(daemon) as wire:
        for _ in range(ROUNDS):
            for task_id in daemon.client.exec_many("jobs:say", [[]] * (RUNS // ROUNDS)):
                assert daemon.client.wait(task_id, PATIENCE).status == "complete"
            for _ in range(PAIRS // ROUNDS // 50):
                for _ in range(50):
                    wire.send(op="submit", action="jobs:nothing", delay=999_999)
                for task_id in [wire.answer()["ok"]["ids"][0] for _ in range(50)]:
                    wire.send(op="cancel", id=task_id)
                assert all(wire.answer()["ok"]["cancelled"] for _ in range(50))
            daemon.advance(2 * 86400)
            until(lambda: not stored(daemon))
            until(lambda: not children_of(daemon.pid) or daemon.advance(3600), "the fork server to retire")
            descriptors = len(os.listdir(f"/proc/{daemon.pid}/fd"))
            disk = (daemon.runtime / "tasks.db").stat().st_size
            samples.append((resident_memory(daemon.pid), descriptors, disk))
    (memory, descriptors, disk), last = samples[1], samples[-1]
    assert last[0] < memory * 1.05 and last[1] <= descriptors + 2 and last[2] < disk * 1.3, samples
    daemon.stop()
    assert_sound(daemon.runtime / "tasks.db")
    print(samples)
