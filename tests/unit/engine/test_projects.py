"""Tasks that were stored under one project's config, while the daemon has another's."""

import dataclasses
import math

import pytest

from warlockd.engine import reasons
from warlockd.model import Status
from warlockd.store.records import Kind


def use_project(bench, path, **drop_ins):
    def app(name, path):
        return dataclasses.replace(bench.config.main, name=name, path=path, path_is_set=True)

    bench.reconfigure(apps={name: app(name, each) for name, each in {"main": path, **drop_ins}.items()})
    bench.settle()


def drain(bench):
    bench.settle()
    while bench.queue.running:
        bench.end_run(next(iter(bench.queue.running)))
        bench.settle()


@pytest.mark.parametrize("queue", ["", "one"])
@pytest.mark.parametrize("restarts", [False, True])
def test_they_wait_and_hold_up_nothing_until_their_config_is_back(make, queue, restarts):
    bench = make(process={"limit": 1, "queues": {"one": 1}})
    use_project(bench, "/a")
    blocker, held = bench.submit(), bench.submit_many(60, app="main", project="/a", owner=7, queue=queue)
    use_project(bench, "/b")
    bench.end_run(blocker)
    if restarts:
        bench.reopen()
    own = bench.submit(app="main", project="/b", owner=7, queue=queue)
    drain(bench)
    assert bench.starts == [blocker, own]
    assert "the project /a" in reasons.waiting_for(bench.queue.get(held[0]), bench.config)
    assert sum("stored for the project /a" in line for line in bench.lines) == 1
    assert bench.engine.task_errors(7)[0].startswith(
        "60 tasks wait for another"
    ) and not bench.engine.task_errors(8)
    use_project(bench, "/a")
    drain(bench)
    assert (bench.starts[2:], bench.engine.task_errors()) == (held, [])


@pytest.mark.parametrize(("main", "waits"), [("/a", False), ("/b", True)])
def test_a_task_whose_app_is_gone_waits_only_under_another_projects_config(make, main, waits):
    bench = make()
    use_project(bench, "/a", shop="/shop")
    bench.submit(app="shop", project="/shop", delay=60)
    use_project(bench, main)
    bench.wait(60)
    bench.settle()
    assert bool(bench.starts) is not waits


def test_another_project_has_its_own_tags_and_intervals(make):
    bench, ids = make(), []
    for path in ("/a", "/b", "/a"):
        use_project(bench, path)
        interval = {"kind": Kind.INTERVAL, "period": 60, "delay": 60, "series": "same", "tag": "report"}
        ids.append(bench.submit(app="main", project=path, overwrite=True, **interval))
    assert ids[0] == ids[2] != ids[1]
    assert [bench.queue.get(each).status for each in ids] == [Status.PENDING] * 3


def test_their_history_outlives_another_projects_keep_but_not_their_own(make):
    bench = make(task={"keep": 100}, process={"limit": 600})
    use_project(bench, "/a")
    theirs = bench.submit_many(300, app="main", project="/a")
    drain(bench)
    use_project(bench, "/b")
    own = bench.submit(app="main", project="/b")
    drain(bench)
    bench.wait(200)
    bench.settle()
    assert all(map(bench.queue.get, theirs)) and not bench.queue.get(own)
    assert bench.engine.delay > 0
    bench.wait(10)
    bench.settle()
    assert bench.engine.delay == math.inf
    use_project(bench, "/a")
    assert not any(map(bench.queue.get, theirs))


def use_policy(bench, path, retries, restarts=False):
    """Its error handler is named after the project."""
    retry = dataclasses.replace(bench.config.main.retry, retries=retries)
    fields = {"path": path, "path_is_set": True, "retry": retry, "error_handler": f"{path[1:]}:report"}
    bench.reconfigure(apps={"main": dataclasses.replace(bench.config.main, **fields)})
    if restarts:
        bench.reopen()
    bench.settle()


def started_actions(bench):
    for _ in range(2):
        bench.wait(3600)
        drain(bench)
    return [bench.queue.get(each).action for each in bench.starts[1:]]


@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_failed_run_gets_its_own_projects_retries_and_handler(make, retries, is_killed, restarts):
    bench = make()
    use_policy(bench, "/a", retries)
    task_id = bench.submit(app="main", project="/a", action="job")
    use_policy(bench, "/b", 1 - retries, restarts=is_killed)
    if not is_killed:
        bench.end_run(task_id, Status.ERROR)
    assert started_actions(bench) == []
    assert bench.engine.task_errors()[0].startswith("1 task waits for another")
    use_policy(bench, "/a", retries, restarts)
    assert started_actions(bench) == (["job"] if retries else ["a:report"])
    failure = Status.INTERRUPTED if is_killed else Status.ERROR
    runs = bench.store.runs(task := bench.queue.get(task_id), 5)
    assert [run.status for run in runs] == [Status.COMPLETE] * retries + [failure]
    assert task.status is runs[0].status and not bench.queue.dispatcher.gates


def test_a_task_that_was_set_aside_after_a_kill_can_be_cancelled(make):
    bench = make()
    use_policy(bench, "/a", 1)
    task_id = bench.submit(app="main", project="/a")
    use_policy(bench, "/b", 1, restarts=True)
    bench.queue.cancel([bench.queue.get(task_id)])
    use_policy(bench, "/a", 1)
    assert (started_actions(bench), bench.queue.get(task_id).status) == ([], Status.CANCELLED)
