"""The longest that another client waits for an answer, while the daemon does its largest pieces of work."""

import contextlib
import multiprocessing
import time

from benchmarks.contenders import Warlockd
from benchmarks.rig import Rig, print_table, seconds
from benchmarks.schedules import some_schedules
from tests.support.waiting import until
from warlockd import Client

BATCH = 500_000
SCHEDULES = 50_000
QUEUES = 10_000
_FORK = multiprocessing.get_context("fork")


def _ping_for_ever(socket, longest):
    client = Client(socket)
    while True:
        waited = seconds(lambda: client.request("ping"))
        with longest.get_lock():
            longest.value = max(longest.value, waited)
        time.sleep(0.001)


class Bystander(contextlib.AbstractContextManager):
    """A client in a process of its own, which asks for an answer every millisecond."""

    def __init__(self, daemon):
        self._longest = _FORK.Value("d")
        self._process = _FORK.Process(target=_ping_for_ever, args=[daemon.socket, self._longest])
        self._process.start()
        until(lambda: self._longest.value)

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()

    def row(self, name, work):
        self._longest.value = 0
        took = seconds(work)
        time.sleep(0.5)  # The work may leave some clearing up for later turns.
        return [name, took, self._longest.value * 1000]


def count(daemon, status):
    time.sleep(0.05)
    return daemon.client.status()["tasks"][status]


def wait_for(condition):
    while not condition():
        pass


def reload(daemon, **settings):
    daemon.configure(**settings)
    daemon.client.request("reload")


def large_batch(daemon, row):
    client, batch = daemon.client, [[] for _ in range(BATCH)]
    yield row(f"Submit a batch of {BATCH:,}", lambda: client.exec_many("work:nothing", batch, delay=86400))
    yield row("List them all", lambda: client.tasks(limit=None))
    yield row("Cancel them all", client.cancel_tasks)
    yield row(
        "Drop them all, past `task.keep`",
        lambda: (reload(daemon, task={"keep": 0}), wait_for(lambda: not count(daemon, "cancelled"))),
    )
    client.exec_many("work:nothing", batch, delay=15)
    yield row(f"{BATCH:,} fall due at once", lambda: wait_for(lambda: not client.status()["next_task"]))


def many_schedules(daemon, row):
    catch_up = {"catchup": {"enabled": True}}
    for name, schedules, task in (
        (f"Reload with {SCHEDULES:,} new schedules", some_schedules(SCHEDULES), catch_up),
        ("Reload with every one changed", second := some_schedules(SCHEDULES), catch_up),
        ("Turn catch-up off", second, {}),
        ("Turn catch-up on", second, catch_up),
    ):
        yield row(name, lambda schedules=schedules, task=task: reload(daemon, schedule=schedules, task=task))
    yield row("`status`, and list them all", lambda: (daemon.client.status(), daemon.client.schedules()))
    yield row("Reload with all of them removed", lambda: reload(daemon, task=catch_up))


def many_queues(daemon, row):
    client, names = daemon.client, [f"queue-{number}" for number in range(QUEUES)]
    for kind, caps in (("names", {}), ("caps", dict.fromkeys(names, 1))):
        reload(daemon, process={"limit": 2, "queues": caps})
        client.exec_many("time:sleep", [[3600]] * 2)
        yield row(
            f"Submit a backlog in {QUEUES:,} queues" + " that have caps" * (kind == "caps"),
            lambda: [client.exec("work:nothing", queue=name) for name in names],
        )
        yield row("`status`, and list it", lambda: (client.status(), client.tasks(limit=None)))
        yield row("Cancel it", client.cancel_tasks)


def large_values(daemon, row):
    client, value = daemon.client, "x" * 15 * 2**20
    yield row("15 MiB as argument and result", lambda: client.wait(client.exec("work:echo", [value]), 60))


def rows():
    for cases in (large_batch, many_schedules, many_queues, large_values):
        with Rig() as rig:
            daemon = Warlockd(rig)
            with Bystander(daemon) as bystander:
                yield from cases(daemon, bystander.row)


def main(options):
    print_table(["While the daemon is asked to", "It takes (s)", "Longest wait (ms)"], rows())
