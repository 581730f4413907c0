"""The client's side of an upgrade. It runs under the released warlockd as well as under today's.

`python jobs_upgrade.py SOCKET NAME` gives a client to one of these functions, and prints the result.
"""

import asyncio
import inspect
import json
import os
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


def announce():
    """Runs under today's runner, with the released package as the app's own."""
    warlockd.current().trigger("order.paid", {"attempt": warlockd.current().attempt})
    return os.environ.get("FROM_CALLER"), warlockd.__file__


async def _done(answer):
    return await answer if inspect.isawaitable(answer) else answer


async def _use(client):
    """Calls every method of either client, and returns their names."""
    called = set()

    async def call(name, *args, **options):
        called.add(name)
        return await _done(getattr(client, name)(*args, **options))

    async def outcome(name, *args, **options):
        return await call("wait", await call(name, *args, **options), 30)

    await call("connect")
    ids = await call("exec_many", "jobs:nothing", [[]] * 450, delay=HOUR, queue="later")
    listed = await call("tasks", limit=None, queue="later", status="pending")
    assert sorted(task.id for task in listed) == sorted(ids)
    assert await call("cancel_task", ids[0]) and (await call("get", ids[0])).status == "cancelled"
    assert sorted(await call("cancel_tasks", queue="later")) == sorted(ids[1:])

    assert (await outcome("exec", lambda: len(ids), timeout=30, retries=1, priority=1)).result == 450
    assert (await outcome("exec_delay", 0.01, "jobs:add", kwargs={"a": 1, "b": 2})).result == 3
    failed = await outcome("schedule", datetime.now(UTC), warlockd.Command("echo out; exit 3"))
    assert (failed.status, failed.exit_code, failed.output) == ("error", 3, "out\n")
    assert (await outcome("retry", failed.id)).exit_code == 3
    assert [run.execution for run in await call("runs", failed.id)] == [2, 1]
    assert await _done((await call("follow", failed.id)).next(30)) == "out\n"

    first = await call("interval", HOUR, "jobs:nothing", (), "hourly", True)
    assert await call("interval", HOUR, "jobs:nothing", (), "hourly", True) == first
    try:
        await call("exec", "jobs:nothing", (), "hourly")
    except warlockd.DuplicateTag as error:
        assert await call("cancel_task", error.task_id)
    assert (await call("get", first)).status == "cancelled"

    events = await call("subscribe", "order.*")
    os.environ["FROM_CALLER"] = "the released client sends no environment"
    assert (await outcome("exec", "jobs_upgrade:announce")).result == [None, warlockd.__file__]
    assert (await _done(events.next(30))).data == {"attempt": 1}

    assert await call("pause", "queued") and await call("resume", "queued")
    assert (await outcome("run_now", "queued")).result == 11
    assert "queued" in [each["tag"] for each in await call("schedules")]
    assert "queued" in str(await call("why", "queued"))
    assert (await call("status"))["pid"] == (await call("request", "ping"))["pid"] == await call("daemon_pid")
    await call("close")
    return called


def use(client):
    """Returns the methods that it has missed."""
    missed = []
    for each in (client, warlockd.AsyncClient(sys.argv[1])):
        methods = {name for name in dir(type(each)) if name[0] != "_" and callable(getattr(each, name))}
        missed += methods - asyncio.run(_use(each))
    return missed


def typed(amount):
    warlockd.current().trigger("typed", [amount])
    return {"amount": amount, "odd": float("nan"), "days": {datetime(2030, 1, 2).date()}}


def read_typed(client):
    """Runs each finished task of the queue `typed` again, and returns what it sees of them."""
    seen = {}
    with client.subscribe("typed") as events:
        for listed in client.tasks(queue="typed"):
            task = client.wait(client.retry(listed.id), 30)
            params = client.request("get", id=task.id)["params"]
            seen[task.tag] = [task.status, params, task.result, client.runs(task.id)[1].result]
        return {**seen, "event": events.next(30).data}


if __name__ == "__main__":
    with warlockd.Client(sys.argv[1]) as connected:
        print(json.dumps(globals()[sys.argv[2]](connected), default=str))
