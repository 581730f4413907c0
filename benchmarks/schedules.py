"""Ten schedules against ten thousand, with catch-up on, beside APScheduler."""

import random
import statistics
import subprocess
import sys
import time

from benchmarks.contenders import Warlockd
from benchmarks.rig import Rig, median_ms, print_table, seconds
from warlockd import History
from warlockd.config.load import load_config

_CATCH_UP = {"catchup": {"enabled": True}}
_APSCHEDULER = """
import sys, time
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.cron import CronTrigger
expressions = sys.stdin.read().splitlines()
began = time.perf_counter()
scheduler = BackgroundScheduler(timezone="UTC")
scheduler.start(paused=True)
for number, expression in enumerate(expressions):
    scheduler.add_job(print, CronTrigger.from_crontab(expression, "UTC"), id=str(number))
print(time.perf_counter() - began)
"""


def some_schedules(count):
    def expression():
        days = random.choice(["* * *", f"{random.randint(1, 28)} * *", f"* * {random.randint(0, 6)}"])
        return f"{random.randrange(60)} {random.randrange(24)} {days}"

    return [
        {"tag": f"job-{number}", "when": expression(), "action": "work:nothing"} for number in range(count)
    ]


def measure(count):
    schedules = some_schedules(count)
    expressions = "\n".join(schedule["when"] for schedule in schedules)
    theirs = subprocess.check_output([sys.executable, "-c", _APSCHEDULER], input=expressions.encode())
    figures = {"APScheduler registers them, in memory (ms)": float(theirs) * 1000}
    with Rig() as rig:
        daemon = Warlockd(rig)
        daemon.stop()
        daemon.configure(schedule=schedules, task=_CATCH_UP)
        figures["warlockd is ready, from launch, with no history yet (ms)"] = seconds(daemon.start) * 1000
        daemon.stop()
        figures["Recording one execution (ms)"] = recording_ms(daemon)
        figures["warlockd is ready, from launch, with a history (ms)"] = seconds(daemon.start) * 1000
        figures["`status` (ms)"] = median_ms(daemon.client.status, 20)
        figures["Memory, PSS (MB)"] = rig.memory()
        daemon.configure(schedule=some_schedules(count), task=_CATCH_UP)
        figures["Reloading, every one changed (ms)"] = seconds(lambda: daemon.client.request("reload")) * 1000
        figures["A tenth fall due at once, until the last starts (ms)"] = burst_ms(daemon, schedules)
    return figures


def recording_ms(daemon):
    config = load_config(str(daemon.config_file))
    entries = config.schedules
    with History.open(config.history_file, write=True) as history:

        def record():
            entry = random.choice(entries)
            history.mark_started(entry, entry.when.previous(time.time()), catchup=False)
            history.mark_finished(entry, "complete", 0)

        return median_ms(record, 200)


def burst_ms(daemon, schedules):
    due, count = int(time.time()) + 3, len(schedules) // 10
    burst = {"when": f"@every {due}s", "action": "work:stamp", "args": daemon.rig.pipe}
    daemon.configure(
        schedule=[each | burst for each in schedules[:count]] + schedules[count:], task=_CATCH_UP
    )
    return (max(daemon.rig.stamps(count))[0] - due) * 1000


def main(options):
    sizes = (10, 1000, 10_000)
    rounds = [[measure(count) for count in sizes] for _ in range(options.rounds)]
    rows = [
        [name, *(statistics.median(each[column][name] for each in rounds) for column in range(len(sizes)))]
        for name in rounds[0][0]
    ]
    print_table(["Cron schedules", *(f"{count:,}" for count in sizes)], rows)
