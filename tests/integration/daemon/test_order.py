"""Whose turn it is: priority, due time, queues, schedules under a flood, and fairness between users."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.integration.users.conftest import host, software  # noqa: F401
from tests.support.waiting import PATIENCE
from warlockd.engine.backlog import Backlog
from warlockd.model import Status
from warlockd.store.records import Change, Kind, Payload, Submission, Task
from warlockd.store.sqlite.tasks import TaskStore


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


@pytest.mark.parametrize("seed", range(12))
def test_the_backlog_agrees_with_a_plain_sort(tmp_path, seed):
    dice = random.Random(seed)
    store = TaskStore(str(tmp_path / "tasks.db"), print)
    backlog, pending, running, last_turn, now = Backlog(store), {}, Counter(), Counter(), 0.0

    def end(task):
        task.status, task.start_at = Status.CANCELLED, None
        store.commit(Change(task))
        del pending[task.id]

    for step in range(1, 400):
        move = dice.random()
        if move < 0.45:
            due = now + dice.uniform(-20, 20)
            lane = {"queue": dice.choice(["", "a", "b"]), "priority": dice.randint(-1, 1)}
            task = Task(
                f"{step:020x}", Kind.TASK, dice.randrange(3), "", "a:b", now, due, now, start_at=due, **lane
            )
            store.submit(Submission(task, Payload({}), [task.id], [Payload({}).params]))
            backlog.note(task)
            pending[task.id] = task
        elif move < 0.52 and pending:
            end(dice.choice(list(pending.values())))
        elif move < 0.62:
            now += dice.uniform(0, 8)
            running[dice.randrange(3)] //= 2
        elif move < 0.64:
            backlog.load()
        else:
            open_queues = dice.sample(["", "a", "b"], dice.randint(1, 3))
            ready = [task for task in pending.values() if task.due <= now and task.queue in open_queues]
            ready.sort(key=lambda t: (running[t.owner], last_turn[t.owner], t.owner, -t.priority, t.due))
            assert backlog.has_due(now, open_queues.__contains__) or not ready
            assert backlog.take(now, open_queues.__contains__, running.__getitem__) == (
                ready[0] if ready else None
            )
            if ready:
                running[ready[0].owner] += 1
                last_turn[ready[0].owner] = step
                end(ready[0])
            else:
                coming = [task.due for task in pending.values() if task.queue in open_queues]
                assert now < backlog.next_time <= min(coming, default=float("inf"))
    store.close()
