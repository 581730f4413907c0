"""What must not grow with the store: a few tasks against a million."""

import multiprocessing
import statistics

from benchmarks.contenders import Warlockd
from benchmarks.peers import lateness
from benchmarks.rig import Rig, median_ms, print_table, seconds
from warlockd import Client

_ROOM = 1000
"""Kept free below the limit of unfinished tasks, for the submissions that are timed."""


def fill(daemon, count):
    for done in range(0, count, 10_000):
        batch = [[number] for number in range(done, min(count, done + 10_000))]
        daemon.client.exec_many("work:echo", batch, delay=86400)


def restart_ms(daemon):
    daemon.stop()
    return seconds(daemon.start) * 1000


def with_pending(daemon):
    client, ids = daemon.client, []
    return {
        "Submit (ms)": median_ms(lambda: ids.append(client.exec_delay(3600, "work:nothing")), 500),
        "Cancel (ms)": median_ms(lambda: client.cancel_task(ids.pop()), 500),
        "Memory, PSS (MB)": daemon.rig.memory(),
        "Start-up (ms)": statistics.median(restart_ms(daemon) for _ in range(5)),
    }


def with_stored(daemon):
    client = daemon.client
    return {
        "`status` (ms)": median_ms(client.status, 200),
        "A page of ten `tasks` (ms)": median_ms(lambda: client.tasks(limit=10), 200),
        "A page filtered by a rare status (ms)": median_ms(lambda: client.tasks(status="error"), 200),
        "Lateness of a delayed task, p50 (ms)": statistics.median(lateness(daemon.rig, daemon)),
        "The worst, while a client lists every task and a follower stalls (ms)": disturbed_lateness(daemon),
    }


def disturbed_lateness(daemon):
    lister = multiprocessing.get_context("fork").Process(target=_list_for_ever, args=[daemon.socket])
    lister.start()
    try:
        with daemon.client.follow(daemon.client.exec("work:chatter", [100_000])):
            return max(lateness(daemon.rig, daemon))
    finally:
        lister.kill()
        lister.join()


def _list_for_ever(socket):
    while True:
        Client(socket).tasks(limit=100_000)


def measure(figures_of, count):
    with Rig() as rig:
        daemon = Warlockd(rig)
        fill(daemon, count)
        return figures_of(daemon)


def main(options):
    with Rig() as rig:
        daemon = Warlockd(rig)
        fill(daemon, 1_000_000 - _ROOM)
        many = with_pending(daemon) | with_stored(daemon)
    for figures_of, count in ((with_pending, 1000), (with_stored, 10)):
        few = measure(figures_of, count)
        print_table(
            ["Tasks in the store", f"{count:,}", "A million"], [[name, few[name], many[name]] for name in few]
        )
