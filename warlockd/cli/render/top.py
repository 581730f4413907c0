"""What `top` draws, from one look at the daemon and the size of the terminal."""

import math
from datetime import datetime
from typing import NamedTuple

from warlockd.cli.commands.status import pools_in, upcoming_in, worries_in
from warlockd.cli.lookup import FAILED
from warlockd.cli.render import phrases, table, terminal
from warlockd.cli.render.phrases import Clock
from warlockd.cli.render.table import Column, Line
from warlockd.cli.render.terminal import Cell, Styled
from warlockd.client.blocking import Client
from warlockd.client.results import Json, Task
from warlockd.model import Status

_MAX_RUNNING = 50
_MAX_FAILED = 15
_MAX_POOLS = 6
_WIDEST_GAUGE = 32
_COLUMNS = [Column("", right=True), Column("", 14), Column("", spare=2), Column("", 12, spare=1)]
_RULER: list[Cell | Line] = ["59m 59s ago", "", "", ""]
"""A row that is laid out and not drawn, so that a ticking time moves nothing."""


class Snapshot(NamedTuple):
    status: Json
    running: list[Task]
    failed: list[Task]

    @classmethod
    def take(cls, client: Client) -> "Snapshot":
        # An interval stays pending when it fails, and so does a task that is to be retried.
        failed = client.tasks(status=FAILED, limit=_MAX_FAILED)
        failed += [task for task in client.tasks(status=Status.PENDING, limit=_MAX_FAILED) if task.error]
        running = client.tasks(status=Status.RUNNING, limit=_MAX_RUNNING)
        return cls(client.status(), running[::-1], sorted(failed, key=_failed_at, reverse=True))


class _Section(NamedTuple):
    title: str
    total: int
    rows: list[list[Cell | Line]]


def draw(snapshot: Snapshot, age: float, width: int, height: int | None) -> list[Line]:
    """`age` is how long ago the snapshot was taken. With no height, nothing is left out."""
    report = snapshot.status
    if phrases.backlog(report):
        report = report | {"backlog": report["backlog"] | {"seconds": report["backlog"]["seconds"] + age}}
    clock = Clock(report["now"] + age, report["timezone"])
    lines = [_title(report, clock, width), _health(report), [], *_gauges(report, width)]
    sections = [_running(snapshot, clock), _next(report, clock), _failed(snapshot, clock)]
    room = None if height is None else height - len(lines) - 2 * len(sections)
    shares = list(zip(sections, _share([len(each.rows) for each in sections], room), strict=True))
    rows = table.lay_out(
        _COLUMNS, [*(row for each, count in shares for row in each.rows[:count]), _RULER], width
    )
    for section, count in shares:
        hidden = section.total - count
        note = "" if count else "  nothing"
        if hidden > 0:
            note = f"  {hidden:,} more"
        lines += [[], [Styled(section.title, "bold"), Styled(note, "dim")], *rows[:count]]
        del rows[:count]
    return [table.cut(table.as_line(line), width) for line in lines[:height]]


def _share(wanted: list[int], room: int | None) -> list[int]:
    """Deals out rows one at a time, so that no section crowds out another."""
    turns = [index for row in range(max(wanted)) for index, count in enumerate(wanted) if row < count]
    dealt = turns if room is None else turns[: max(room, 0)]
    return [dealt.count(index) for index in range(len(wanted))]


def _title(report: Json, clock: Clock, width: int) -> Line:
    left = [Styled("warlockd", "bold"), Styled(f"  up {clock.since(report['started'])}", "dim")]
    time = f"{terminal.local_time(clock.now, clock.timezone):%H:%M:%S} {clock.timezone}"
    return [*left, Styled(" " * max(width - table.width_of(left) - len(time), 2) + time, "dim")]


def _health(report: Json) -> Line:
    worries = worries_in(report)
    line = [Styled("; ".join(worries), "bold red") if worries else Styled("all is well", "bold green")]
    ended = ", ".join(f"{number:,} {status}" for status, number in report["runs"].items() if number)
    return [*line, Styled(f"  runs: {ended}" if ended else "", "dim")]


def _gauges(report: Json, width: int) -> list[Line]:
    full, empty = list(terminal.drawable("■·", "#."))
    pools = pools_in(report)[:_MAX_POOLS]
    cells = max(min(_WIDEST_GAUGE, width - 30), 4)
    rows: list[list[Cell | Line]] = []
    for name, pool in pools:
        used, limit = pool["used"], pool["limit"]
        size = min(limit, cells)
        filled = min(math.ceil(used * size / max(limit, 1)), size)
        bar = [
            Styled(full * filled, "yellow" if used >= limit else "cyan"),
            Styled(empty * (size - filled), "dim"),
        ]
        rows.append([name, [*bar, Styled(f" {used}/{limit}")]])
    backlog = phrases.backlog(report)
    rows.append(["backlog", Styled(backlog, "yellow") if backlog else Styled("none", "dim")])
    return table.lay_out([Column("", 12), Column("", cells + 8)], rows, width)


def _running(snapshot: Snapshot, clock: Clock) -> _Section:
    rows: list[list[Cell | Line]] = []
    for task in snapshot.running:
        notes = [
            task.action if task.tag else "",
            task.queue and f"queue {task.queue}",
            task.attempts > 1 and f"attempt {task.attempts}",
        ]
        note = Styled(", ".join(each for each in notes if each), "dim")
        rows.append([Styled(clock.since(task.started or clock.now), "cyan"), *_identify(task), note])
    return _Section("RUNNING", snapshot.status["tasks"][Status.RUNNING], rows)


def _next(report: Json, clock: Clock) -> _Section:
    rows: list[list[Cell | Line]] = [
        [
            Styled(clock.relative(max(each["next"], clock.now)), "green"),
            each["name"],
            phrases.sparkline(each.get("recent", [])[-12:]),
            Styled(each.get("description", "a submitted task"), "dim"),
        ]
        for each in upcoming_in(report)
    ]
    return _Section("NEXT", len(rows), rows)


def _failed(snapshot: Snapshot, clock: Clock) -> _Section:
    rows: list[list[Cell | Line]] = [
        [Styled(clock.relative(_failed_at(task)), "red"), *_identify(task), phrases.cause(task)]
        for task in snapshot.failed
    ]
    return _Section("FAILED", len(rows), rows)


def _identify(task: Task) -> list[Cell]:
    return [task.name, Styled(phrases.short(task.id), "dim")]


def _failed_at(task: Task) -> datetime:
    return task.finished or task.started or task.submitted
