"""The daemon's state as Prometheus metrics."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from warlockd.client.blocking import Client
from warlockd.reports.lookup import fetch_schedules, fetch_status
from warlockd.reports.status import concerns, is_failing, main_pools

if TYPE_CHECKING:
    from warlockd.replies import DaemonStatus, Histogram, Schedule

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Sample(NamedTuple):
    """One series of a metric, with its value."""

    labels: dict[str, str]
    value: float
    suffix: str = ""


class Family(NamedTuple):
    """A metric and its samples. The name has no `warlockd_` prefix yet."""

    name: str
    help: str
    samples: list[Sample]
    type: str = "gauge"


def collect(client: Client) -> list[Family]:
    return [up(True), *_of_daemon(fetch_status(client)), *_of_schedules(fetch_schedules(client))]


def as_json(families: Iterable[Family]) -> Iterator[dict[str, object]]:
    for family in families:
        for labels, value, suffix in family.samples:
            yield {"name": f"warlockd_{family.name}{suffix}", "labels": labels, "value": value}


def as_text(families: Iterable[Family]) -> str:
    """The metrics in Prometheus's text format."""
    lines = []
    for family in families:
        name = f"warlockd_{family.name}"
        lines += [f"# HELP {name} {family.help}", f"# TYPE {name} {family.type}"]
        for labels, value, suffix in family.samples:
            pairs = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels.items())
            selector = "{" + pairs + "}" if pairs else ""
            lines.append(f"{name}{suffix}{selector} {value}")
    return "\n".join(lines) + "\n"


def up(is_up: bool) -> Family:
    return _single("up", "Whether the daemon answered.", int(is_up))


def _single(name: str, help: str, value: float) -> Family:
    return Family(name, help, [Sample({}, value)])


def _by(label: str, values: Mapping[str, float]) -> list[Sample]:
    return [Sample({label: name}, value) for name, value in values.items()]


def _of_daemon(status: DaemonStatus) -> Iterator[Family]:
    backlog, slots = status["backlog"], status["slots"]
    yield Family("info", "The daemon's version.", [Sample({"version": status["version"]}, 1)])
    yield _single("start_time_seconds", "When the daemon started.", status["started"])
    yield _single(
        "config_problems", "Mistakes for which part of the config is refused.", len(status["problems"])
    )
    of_stores = status.get("store_troubles", len(status["troubles"]))
    yield _single("store_problems", "Stores that cannot be used just now.", of_stores)
    yield _single("needs_attention", "What `warlockd status` lists; 0 if all is well.", len(concerns(status)))
    yield Family("tasks", "Stored tasks, by status.", _by("status", status["tasks"]))
    yield Family("runs_total", "Runs that have ended, by status.", _by("status", status["runs"]), "counter")
    yield _histogram("start_delay_seconds", "How long runs waited past their time.", status["start_delay"])
    yield _single("backlog_tasks", "Due tasks that wait for a slot, counted up to 1000.", backlog["tasks"])
    yield _single("backlog_schedules", "Executions of schedules that wait for a slot.", backlog["schedules"])
    yield _single("backlog_age_seconds", "The longest that any of them has waited.", backlog["seconds"])
    pools = main_pools(status)
    for prefix, label, each in (("slots", "pool", pools), ("queue_slots", "queue", slots["queues"])):
        used = {name: pool["used"] for name, pool in each.items()}
        limits = {name: pool["limit"] for name, pool in each.items()}
        yield Family(f"{prefix}_used", f"Runs under way, by {label}.", _by(label, used))
        yield Family(f"{prefix}_limit", f"The most runs at once, by {label}.", _by(label, limits))
    # Between an upgrade and the restart, the daemon may be one that does not report its lag.
    if lag := status.get("loop_lag"):
        yield _histogram("loop_lag_seconds", "How long each turn of the daemon's loop took.", lag)
        yield _single("loop_lag_max_seconds", "The longest turn since the daemon started.", lag["max"])


def _histogram(name: str, help: str, histogram: Histogram) -> Family:
    bounds = [*map(str, histogram["bounds"]), "+Inf"]
    totals = list(itertools.accumulate(histogram["counts"]))
    samples = [Sample({"le": bound}, total, "_bucket") for bound, total in zip(bounds, totals, strict=True)]
    samples += [Sample({}, histogram["sum"], "_sum"), Sample({}, totals[-1], "_count")]
    return Family(name, help, samples, "histogram")


def _of_schedules(schedules: list[Schedule]) -> list[Family]:
    helps = {
        "last_success_timestamp_seconds": "When an execution last completed; 0 if none has.",
        "last_run_timestamp_seconds": "When its last execution ended.",
        "last_duration_seconds": "How long its last execution's last run took.",
        "next_run_timestamp_seconds": "When it is next to start.",
        "failing": "Whether its last execution ended as error, timeout or interrupted.",
        "paused": "Whether it is paused.",
        "active": "Its executions that are under way or waiting.",
        "missed": "Occurrences that it missed while the daemon was stopped; 0 once it has run again.",
        "missed_total": "All the occurrences that it has missed, and that were not caught up.",
    }
    families = [
        Family(f"schedule_{name}", help, [], "counter" if name.endswith("_total") else "gauge")
        for name, help in helps.items()
    ]
    seen: Counter[str] = Counter()
    for schedule in schedules:
        # Schedules without a tag can share a name, and one repeated series makes the whole file invalid.
        name = schedule["name"]
        seen[name] += 1
        labels = {"schedule": name if seen[name] == 1 else f"{name} #{seen[name]}", "app": schedule["app"]}
        last = schedule["recent"][-1] if schedule["recent"] else None
        values = (
            schedule["last_success"] or 0,
            last["finished"] if last else None,
            last["seconds"] if last else None,
            None if schedule["paused"] else schedule["next"],
            int(is_failing(schedule)),
            int(schedule["paused"]),
            len(schedule["active"]),
            missed["number"] if (missed := schedule.get("missed")) and not missed["has_run_since"] else 0,
            schedule.get("missed_total"),
        )
        for family, value in zip(families, values, strict=True):
            if value is not None:
                family.samples.append(Sample(labels, value))
    return families
