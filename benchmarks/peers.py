"""warlockd and its peers on the same work, in turn, for several rounds."""

import multiprocessing
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

from benchmarks import contenders
from benchmarks.chart import draw
from benchmarks.rig import Rig, percentile, print_table, seconds

START_P50 = "Submit to first line, p50 (ms)"
START_P99 = "Submit to first line, p99 (ms)"
THROUGHPUT = "Small tasks a second"
LATENESS = "Lateness of a delayed task, p50 (ms)"
EARLIEST = "Earliest delayed task (ms)"
SUBMITS = "Delayed submissions a second"
BATCHED = "The same with `exec_many`"
MEMORY = "Idle memory, PSS (MB)"
WAKE_UPS = "Idle wake-ups a second"
IMPORT = "Importing the client (ms)"
HIGHER_IS_BETTER = (THROUGHPUT, SUBMITS, BATCHED)
TARGETS = {
    START_P50: 10,
    START_P99: 5,
    THROUGHPUT: 5,
    LATENESS: 10,
    SUBMITS: 1.25,
    BATCHED: 10,
    MEMORY: 2,
    IMPORT: 5,
}
ROWS = (START_P50, START_P99, THROUGHPUT, LATENESS, EARLIEST, SUBMITS, BATCHED, MEMORY, WAKE_UPS, IMPORT)
IMPORTS = {
    "warlockd": "from warlockd import Client",
    "RQ": "from rq import Queue",
    "Huey": "from huey import SqliteHuey",
    "Dramatiq": "import dramatiq.brokers.redis",
    "Celery": "from celery import Celery",
}


def one_round(kind):
    """Samples by measure. Each round has a process of its own, so that no library slows another."""
    with Rig() as rig:
        queue = kind(rig)
        start_latencies(rig, queue, 20)
        samples = {
            **idle_cost(rig),
            START_P50: start_latencies(rig, queue, 200),
            LATENESS: lateness(rig, queue),
        }
        samples[THROUGHPUT] = [throughput(rig, queue, 1000)]
        samples[IMPORT] = [import_ms(IMPORTS[kind.name]) for _ in range(5)]
        next_hour = time.time() + 3600
        samples[SUBMITS] = [2000 / seconds(lambda: [queue.submit_at(next_hour) for _ in range(2000)])]
        if kind is contenders.Warlockd:
            batch = [[rig.pipe, number] for number in range(10_000)]
            samples[BATCHED] = [
                len(batch) / seconds(lambda: queue.client.exec_many("work:stamp", batch, delay=3600))
            ]
        return samples


def start_latencies(rig, queue, count):
    latencies = []
    for _ in range(count):
        time.sleep(0.03)  # Long enough for any of them to be idle again.
        submitted = time.time()
        queue.submit()
        latencies.append((rig.stamps(1)[0][0] - submitted) * 1000)
    return latencies


def idle_cost(rig):
    time.sleep(1)
    before = rig.switches()
    time.sleep(3)
    return {WAKE_UPS: [(rig.switches() - before) / 3], MEMORY: [rig.memory()]}


def lateness(rig, queue):
    first = time.time() + 1.5
    for step in range(40):
        queue.submit_at(first + 0.1 * step + random.uniform(0, 0.05))
    return [(began - due) * 1000 for began, due in rig.stamps(40)]


def throughput(rig, queue, count):
    submitted = time.time()
    for _ in range(count):
        queue.submit()
    return count / (max(rig.stamps(count))[0] - submitted)


def import_ms(statement):
    timed = f"import time; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"
    return float(subprocess.check_output([sys.executable, "-c", timed], cwd="/")) * 1000


def summarise(samples):
    figures = {measure: statistics.median(values) for measure, values in samples.items()}
    figures[START_P99] = percentile(samples[START_P50], 0.99)
    figures[LATENESS] = statistics.median(map(abs, samples[LATENESS]))  # Early is no better than late.
    figures[EARLIEST] = min(samples[LATENESS])
    return figures


def advantage(measure, figures):
    ours, theirs = figures["warlockd"][measure], figures["RQ"][SUBMITS if measure == BATCHED else measure]
    return ours / theirs if measure in HIGHER_IS_BETTER else theirs / ours


def main(options):
    kinds = contenders.ALL[: 2 if options.rq_only else None]
    samples = {kind.name: defaultdict(list) for kind in kinds}
    for _ in range(options.rounds):
        for kind in kinds:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                for measure, values in process.submit(one_round, kind).result().items():
                    samples[kind.name][measure] += values
    figures = {name: summarise(values) for name, values in samples.items()}
    rows = []
    for measure in ROWS:
        ratios = [advantage(measure, figures), TARGETS[measure]] if measure in TARGETS else [None, None]
        ours, rq, *others = (each.get(measure) for each in figures.values())
        rows.append([measure, ours, rq, *ratios, *others])
    print_table(["", "warlockd", "RQ", "Times better", "Target", *list(figures)[2:]], rows)
    if options.chart:
        panels = {
            measure: {name: figures[name][measure] for name in figures}
            for measure in (START_P50, THROUGHPUT, MEMORY)
        }
        options.chart.write_text(draw(panels))
