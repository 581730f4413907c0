"""Whose turn it is: priority, due time, queues, schedules under a flood, and fairness between users."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.integration.users.conftest import host, software  # noqa: F401
from tests.support.waiting import PATIENCE


def order_of_starts(client, ids):
    return sorted(ids, key=lambda task_id: client.wait(task_id, PATIENCE).started)


def statuses(client, ids):
    return [client.get(task_id).status for task_id in ids]


def test_higher_priority_first_then_earliest_due(daemon):
    client = daemon.start(process={"limit": 1}).client
    blocker, now = client.exec("jobs:hang"), datetime.now(UTC)
    turns = [(5, 1, "a"), (0, 30, "b"), (0, 20, None), (0, 10, "b"), (0, 5, "a"), (-1, 99, None)]
    ids = {}
    for priority, age, queue in random.Random(1).sample(turns, len(turns)):
        due = now - timedelta(seconds=age)
        ids[priority, age, queue] = client.schedule(due, "jobs:nothing", priority=priority, queue=queue)
    early = client.exec_delay(3600, "jobs:nothing", priority=9)
    client.cancel_task(blocker)
    assert order_of_starts(client, ids.values()) == [ids[turn] for turn in turns]
    assert client.get(early).status == "pending"


def test_a_full_queue_holds_up_no_other(daemon):
    client = daemon.start(process={"limit": 4, "queues": {"mail": 2}}).client
    mail = client.exec_many("jobs:hang", [[]] * 5, queue="mail", priority=9)
    assert daemon.run("jobs:nothing").status == daemon.run("jobs:nothing", queue="other").status == "complete"
    assert statuses(client, mail) == ["running"] * 2 + ["pending"] * 3
    client.cancel_task(mail[0])
    client.wait(mail[0], PATIENCE)
    assert statuses(client, mail[1:]) == ["running"] * 2 + ["pending"] * 2
    daemon.configure(process={"limit": 3, "queues": {"mail": 9}})
    client.request("reload")
    assert statuses(client, mail[1:]) == ["running"] * 3 + ["pending"]


def test_a_schedule_starts_in_the_turn_it_falls_due_under_a_flood(daemon):
    schedule = {"tag": "noon", "when": "0 12 * * *", "action": "jobs:nothing"}
    client = daemon.start(at="2030-03-07T11:59", process={"limit": 2}, schedule=[schedule]).client
    client.exec_many("jobs:hang", [[]] * 5000, priority=100)
    daemon.advance(60)
    [execution] = client.tasks(tag="noon")
    assert client.wait(execution.id, PATIENCE).status == "complete"
    assert client.status()["tasks"]["pending"] == 4998


def test_a_schedule_gets_its_queues_next_slot_before_any_task(daemon):
    schedule = {"tag": "noon", "when": "0 12 * * *", "action": "jobs:nothing", "queue": "mail"}
    client = daemon.start(at="2030-03-07T11:59", process={"queues": {"mail": 1}}, schedule=[schedule]).client
    flood = client.exec_many("jobs:hang", [[]] * 5, queue="mail", priority=100)
    daemon.advance(60)
    [execution] = client.why("noon")["active"]
    assert client.get(execution).status == "pending"
    client.cancel_task(flood[0])
    assert client.wait(execution, PATIENCE).status == "complete"


@pytest.mark.root
def test_free_slots_are_shared_between_users(host):  # noqa: F811
    host.configure("process.limit = 4")
    root = host.start().client
    alice, bob = host.log_in("alice"), host.log_in("bob")
    hers = alice.exec_many("jobs:hang", [[]] * 50, priority=100)
    bob.exec_many("jobs:hang", [[]] * 50, priority=-100)

    def running():
        return Counter(task.user for task in root.tasks(status="running"))

    assert running() == {"alice": 4}
    for task_id, expected in zip(
        hers, [{"alice": 3, "bob": 1}, {"alice": 2, "bob": 2}, {"alice": 2, "bob": 2}], strict=False
    ):
        root.cancel_task(task_id)
        root.wait(task_id, PATIENCE)
        assert running() == expected
