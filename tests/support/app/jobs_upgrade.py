"""The client's side of an upgrade. It runs under the released warlockd as well as under today's.

`python jobs_upgrade.py SOCKET NAME` gives a client to one of these functions, and prints the result.
"""

import json
import sys
from datetime import UTC, datetime, timedelta

import warlockd

HOUR = 3600


def succeed_on_retry():
    assert warlockd.current().attempt > 1
    return warlockd.current().attempt


def submit(client):
    """Returns the ids by name."""
    rate = 3
    ids = {
        "result": client.exec("jobs:echo", [1.5, "é"], "answer", kwargs={"big": 2**70}),
        "output": client.exec("jobs:say", ["café " * 5000]),
        "error": client.exec("jobs:fail", ["card declined"]),
        "twice": client.exec("jobs:add", [1, 2]),
        "command": client.exec(warlockd.Command("echo out; exit 3")),
    }
    for task_id in ids.values():
        client.wait(task_id, 30)
    client.wait(client.retry(ids["twice"]), 30)
    client.cancel_task(cancelled := client.exec_delay(HOUR, "jobs:nothing"))
    soon = datetime.now(UTC) + timedelta(hours=1)
    return {
        **ids,
        **intervals(client),
        "cancelled": cancelled,
        "closure": client.exec_delay(HOUR, lambda amount: amount * rate, [14]),
        "fixed": client.schedule(soon, "jobs:add", [2, 3], "invoice", queue="mail", priority=7),
        "retry": client.exec("jobs:fail_until", [2], retries=1),
        "batch": client.exec_many("jobs:nothing", [[]] * 450, delay=1000 * HOUR, queue="bulk")[0],
    }


def intervals(client):
    rate = 2
    return {
        "interval": client.interval(HOUR, "jobs:add", [3, 4], "hourly"),
        "closure interval": client.interval(HOUR, lambda: rate),
        "large interval": client.interval(HOUR, "builtins:len", ["x" * 200_000], queue="mail", priority=1),
    }


def survey(client):
    """Every task, as a listing has it and in full, and its runs."""
    return {
        task.id: [
            task._asdict(),
            client.get(task.id)._asdict(),
            [run._asdict() for run in client.runs(task.id)],
        ]
        for task in client.tasks(limit=None)
    }


def use(client):
    ids = client.exec_many("jobs:nothing", [[]] * 1200, delay=HOUR, queue="later")
    listed = [task.id for task in client.tasks(limit=None, queue="later")]
    return {
        "is listed once": sorted(listed) == sorted(ids),
        "is cancelled once": sorted(client.cancel_tasks(queue="later")) == sorted(ids),
        "result": client.wait(client.exec(lambda: len(ids)), 30).result,
        "output": "".join(client.follow(client.exec("jobs:say"))),
    }


if __name__ == "__main__":
    with warlockd.Client(sys.argv[1]) as connected:
        print(json.dumps(globals()[sys.argv[2]](connected), default=str))
