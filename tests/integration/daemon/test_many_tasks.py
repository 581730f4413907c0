"""Listing and cancelling more tasks than one page holds, while they change."""

from collections import Counter

import pytest

from tests.support.stores import Wire
from tests.support.waiting import until

QUIET = {"log": {"level": "notice"}}


def unfinished(client):
    counts = client.status()["tasks"]
    return counts["pending"] + counts["running"]


def test_cancel_all_leaves_none_of_a_thousand_long_tasks(daemon):
    client = daemon.start(process={"limit": 8}, **QUIET).client
    ids = client.exec_many("jobs:hang", [[]] * 1000)
    assert daemon.cli("cancel", "--all").returncode == 0
    until(lambda: not unfinished(client))
    assert sorted(task.id for task in client.tasks(status="cancelled", limit=None)) == sorted(ids)


@pytest.mark.parametrize("where", [{}, {"queue": "mail"}])
def test_tasks_that_start_between_two_pages_are_cancelled_too(daemon, where):
    client = daemon.start(process={"limit": 4}, **QUIET).client
    ids = client.exec_many("jobs:hang", [[]] * 1000, queue="mail")
    cancelled, page = [], {"next": None}
    while not cancelled or page["next"]:
        page = client.request("cancel_where", where=where, after=page["next"])
        cancelled += page["items"]
        for task_id in page["items"]:  # The slots that come free go to tasks that are on later pages.
            until(lambda task_id=task_id: client.get(task_id).status == "cancelled")
    assert sorted(cancelled) == sorted(ids) and not unfinished(client)


def test_busy_intervals_are_each_listed_and_cancelled_once(daemon):
    client = daemon.start(process={"limit": 4}, **QUIET).client
    ids = sorted(client.interval(0.01, "jobs:echo", [number]) for number in range(300))
    until(lambda: client.runs(ids[0]))
    for _ in range(10):
        assert sorted(task.id for task in client.tasks(limit=None)) == ids
    assert sorted(client.cancel_tasks()) == ids
    until(lambda: not unfinished(client))


def test_a_backlog_is_listed_whole_while_it_runs(daemon):
    client = daemon.start(**QUIET).client
    ids = sorted(client.exec_many("jobs:nothing", [[]] * 1000))
    mixes = set()
    while len(mixes) < 5 and unfinished(client):
        tasks = client.tasks(limit=None)
        assert sorted(task.id for task in tasks) == ids
        mixes.add(Counter(task.status for task in tasks)["complete"])
    assert len(mixes) > 1


def test_an_overwritten_task_is_logged_as_cancelled_before_its_successor_starts(running):
    old = running.client.exec_delay(3600, "jobs:nothing", tag="job")
    new = running.run("jobs:nothing", tag="job", overwrite=True).id
    running.wait_for_log(f"{new}.* complete")
    assert running.log.index(f"({old}) cancelled") < running.log.index(f"({new}) started")


def test_a_page_of_tasks_with_long_tags_is_short_and_none_is_missed(daemon):
    client = daemon.start(**QUIET).client
    ids = [client.exec_delay(3600, "jobs:nothing", tag=f"{number:065000}") for number in range(30)]
    assert len(client.request("tasks", limit=200)["items"]) < 15
    assert client.cancel_tasks() == ids[::-1]


def test_every_one_of_many_waits_for_one_task_is_answered(daemon):
    task_id = daemon.start(**QUIET).client.exec_delay(3600, "jobs:nothing")
    with Wire(daemon) as wire:
        for ref in range(5000):
            wire.send(op="wait", id=task_id, ref=ref)
        wire.send(op="cancel", id=task_id, ref="cancel")
        answered = [wire.answer()["ref"] for _ in range(5001)]
    assert set(answered) == {*range(5000), "cancel"}
