"""The installed service, with a cgroup for each run and the journal, in a throwaway container. Needs root."""

import json
import tempfile
from pathlib import Path

from benchmarks.rig import APPS, print_table
from tests.system.box import Box

_CONFIG = """
[app]
path = "/srv/work"
preload = ["work"]

[process]
limit = 2
"""
_MEASURE = """
import json, statistics, time
from warlockd import Client

client = Client(app="main")

def finish(task_id):
    task = client.wait(task_id)
    assert task.status == "complete", task.error
    return task

def latency():
    time.sleep(0.03)
    submitted = time.time()
    return (finish(client.exec("time:time")).result - submitted) * 1000

def seconds(action, params, count):
    began = time.time()
    for task_id in [client.exec(action, params) for _ in range(count)][-2:]:
        finish(task_id)
    return time.time() - began

latencies = sorted(latency() for _ in range(200))
print(json.dumps({
    "Submit to first line, p50 (ms)": statistics.median(latencies),
    "Submit to first line, p99 (ms)": latencies[-3],
    "Small tasks a second, of 200": 200 / seconds("work:nothing", [], 200),
    "Small tasks a second, of 2,000": 2000 / seconds("work:nothing", [], 2000),
    "A run that prints 10,000 lines (ms)": seconds("work:chatter", [10_000], 1) * 1000,
    "A run that prints 100,000 lines (ms)": seconds("work:chatter", [100_000], 1) * 1000,
}))
"""


def main(options):
    # The container's own disk is in memory, where a sync would cost nothing.
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as state,
        Box("bookworm", binds=[f"{state}:/var/lib/warlockd"]) as box,
    ):
        box.install()
        box.run("mkdir /srv/work")
        box.write("/srv/work/work.py", Path(APPS, "work.py").read_text())
        box.write("/etc/warlockd/warlockd.toml", _CONFIG)
        box.write("/root/measure.py", _MEASURE)
        box.run("systemctl restart warlockd")
        figures = json.loads(box.run("python3 /root/measure.py"))
    print_table(["The installed service", ""], figures.items())
