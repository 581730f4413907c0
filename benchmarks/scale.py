"""What must not grow with the store: a thousand tasks against a million, pending and then finished."""

import multiprocessing
import statistics
import time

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


def main(options):
    columns = []
    for pending, stored in ((1000, 10), (1_000_000 - _ROOM, None)):
        with Rig() as rig:
            daemon = Warlockd(rig)
            fill(daemon, stored or pending)
            time.sleep(1)
            figures = with_stored(daemon) if stored else {}
            fill(daemon, pending - stored if stored else 0)
            columns.append(with_pending(daemon) | (figures or with_stored(daemon)))
    few, many = columns
    print_table(["", "Few", "A million"], [[name, few[name], many[name]] for name in few])
