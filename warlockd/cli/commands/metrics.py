"""`metrics`: the daemon's state in Prometheus's text format."""

import contextlib
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import click

from warlockd.cli.commands.status import is_failing
from warlockd.cli.options import json_option
from warlockd.cli.render import terminal
from warlockd.cli.target import connect, socket_options
from warlockd.client.results import Json
from warlockd.errors import Unavailable, WarlockdError

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Sample(NamedTuple):
    labels: dict[str, str]
    value: float
    suffix: str = ""


class Family(NamedTuple):
    name: str
    help: str
    samples: list[Sample]
    type: str = "gauge"


@click.command()
@click.option(
    "-o", "--output", metavar="FILE", help="Replace this file in one step, for a textfile collector."
)
@json_option
@socket_options
def metrics(socket: str | None, output: str | None, as_json: bool) -> None:
    """Print metrics for Prometheus.

    If the daemon is stopped, the only metric is `warlockd_up 0`, and the command fails.

    \b
    Example:
      warlockd metrics -o /var/lib/prometheus/node-exporter/warlockd.prom
    """
    if output and as_json:
        raise click.UsageError("--output writes Prometheus text, so it does not go with --json")
    client = connect(socket)
    try:
        families = [_up(True), *_of_daemon(client.status()), *_of_schedules(client.schedules())]
    except Unavailable:
        _publish([_up(False)], output, as_json)
        raise
    _publish(families, output, as_json)


def _publish(families: list[Family], output: str | None, as_json: bool) -> None:
    if as_json:
        terminal.print_json_list(
            {"name": f"warlockd_{family.name}{suffix}", "labels": labels, "value": value}
            for family in families
            for labels, value, suffix in family.samples
        )
    elif output:
        _replace_file(output, _as_text(families))
    else:
        terminal.print_output(_as_text(families))


def _as_text(families: Iterable[Family]) -> str:
    lines = []
    for family in families:
        name = f"warlockd_{family.name}"
        lines += [f"# HELP {name} {family.help}", f"# TYPE {name} {family.type}"]
        for labels, value, suffix in family.samples:
            pairs = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels.items())
            selector = "{" + pairs + "}" if pairs else ""
            lines.append(f"{name}{suffix}{selector} {value}")
    return "\n".join(lines) + "\n"


def _replace_file(path: str, text: str) -> None:
    # The collector reads every *.prom at any moment, so the draft has another ending.
    draft = f"{path}.{os.urandom(4).hex()}.draft"
    try:
        with open(draft, "x", encoding="utf-8") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(text)
        os.replace(draft, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise WarlockdError(f"cannot write {path}: {error.strerror}") from None


def _up(is_up: bool) -> Family:
    return _single("up", "Whether the daemon answered.", int(is_up))


def _single(name: str, help: str, value: float) -> Family:
    return Family(name, help, [Sample({}, value)])


def _by(label: str, values: dict[str, float]) -> list[Sample]:
    return [Sample({label: name}, value) for name, value in values.items()]


def _of_daemon(report: Json) -> Iterator[Family]:
    backlog, slots = report["backlog"], report["slots"]
    yield Family("info", "The daemon's version.", [Sample({"version": report["version"]}, 1)])
    yield _single("start_time_seconds", "When the daemon started.", report["started"])
    yield _single(
        "config_problems", "Mistakes for which part of the config is refused.", len(report["problems"])
    )
    yield _single("store_problems", "Stores that cannot be used just now.", len(report["troubles"]))
    yield Family("tasks", "Stored tasks, by status.", _by("status", report["tasks"]))
    yield Family("runs_total", "Runs that have ended, by status.", _by("status", report["runs"]), "counter")
    yield _start_delay(report["start_delay"])
    yield _single("backlog_tasks", "Due tasks that wait for a slot, counted up to 1000.", backlog["tasks"])
    yield _single("backlog_schedules", "Executions of schedules that wait for a slot.", backlog["schedules"])
    yield _single("backlog_age_seconds", "The longest that any of them has waited.", backlog["seconds"])
    pools = {name: slots[name] for name in ("tasks", "schedules")}
    for prefix, label, each in (("slots", "pool", pools), ("queue_slots", "queue", slots["queues"])):
        for key, help in (("used", "Runs under way"), ("limit", "The most runs at once")):
            values = {name: pool[key] for name, pool in each.items()}
            yield Family(f"{prefix}_{key}", f"{help}, by {label}.", _by(label, values))


def _start_delay(delays: Json) -> Family:
    bounds, totals = [*map(str, delays["bounds"]), "+Inf"], list(itertools.accumulate(delays["counts"]))
    samples = [Sample({"le": bound}, total, "_bucket") for bound, total in zip(bounds, totals, strict=True)]
    samples += [Sample({}, delays["sum"], "_sum"), Sample({}, totals[-1], "_count")]
    return Family("start_delay_seconds", "How long runs waited past their time.", samples, "histogram")


def _of_schedules(schedules: list[Json]) -> list[Family]:
    helps = {
        "last_success_timestamp_seconds": "When an execution last completed; 0 if none has.",
        "last_run_timestamp_seconds": "When its last execution ended.",
        "last_duration_seconds": "How long its last execution's last run took.",
        "next_run_timestamp_seconds": "When it is next to start.",
        "failing": "Whether its last execution ended as error, timeout or interrupted.",
        "paused": "Whether it is paused.",
        "active": "Its executions that are under way or waiting.",
    }
    families = [Family(f"schedule_{name}", help, []) for name, help in helps.items()]
    seen: Counter[str] = Counter()
    for schedule in schedules:
        # Schedules without a tag can share a name, and one repeated series would spoil the whole file.
        name = schedule["name"]
        seen[name] += 1
        labels = {"schedule": name if seen[name] == 1 else f"{name} #{seen[name]}", "app": schedule["app"]}
        last = schedule["recent"][-1] if schedule["recent"] else {}
        values = (
            schedule["last_success"] or 0,
            last.get("finished"),
            last.get("seconds"),
            None if schedule["paused"] else schedule["next"],
            int(is_failing(schedule)),
            int(schedule["paused"]),
            len(schedule["active"]),
        )
        for family, value in zip(families, values, strict=True):
            if value is not None:
                family.samples.append(Sample(labels, value))
    return families
