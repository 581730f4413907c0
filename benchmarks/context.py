"""What it costs a submission to carry the caller's environment."""

import os
import statistics
from unittest import mock

from benchmarks.contenders import Warlockd
from benchmarks.rig import Rig, median_ms, print_table
from warlockd import Client

_ROUNDS = 40


def compare(daemon, count):
    """The two clients take turns, so that both meet the same machine and the same store."""
    clients = [Client(daemon.socket, inherit_env=inherits) for inherits in (False, True)]

    def time_of(client):
        return median_ms(lambda: client.exec_delay(3600, "work:nothing"), 50)

    variables = {f"SETTING_{number:04}": f"{number:050}" for number in range(count)}
    with mock.patch.dict(os.environ, variables, clear=True):
        rounds = [[time_of(client) for client in clients] for _ in range(_ROUNDS)]
    without, carried = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(second / first for first, second in rounds)
    return [f"{count:,} ({count * 64 / 1000:g} kB)", without, carried, ratio]


def main(options):
    with Rig() as rig:
        daemon = Warlockd(rig, app={})
        headings = ["Variables", "`inherit_env=False` (ms)", "Carried (ms)", "Ratio"]
        print_table(headings, (compare(daemon, count) for count in (50, 200, 500)))
