"""Draws one frame of `warlockd top`, from a snapshot and the size of the terminal."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from warlockd.cli.render import table, terminal
from warlockd.cli.render.status import MAX_RESULTS_DRAWN, sparkline
from warlockd.cli.render.table import Column, Row
from warlockd.cli.render.terminal import Cell, Line, Styled
from warlockd.client.results import Task
from warlockd.model import Status
from warlockd.reports import phrases
from warlockd.reports.clock import Clock, local_time
from warlockd.reports.status import Snapshot, concerns, describe_backlog, failed_at, slot_pools, upcoming

if TYPE_CHECKING:
    from warlockd.replies import DaemonStatus

_MAX_POOLS = 7
_ROOMY_HEIGHT = 20
"""A lower screen has no row to spare for the error handlers while they are idle."""
_MAX_GAUGE_WIDTH = 32
_COLUMNS = [Column("", right=True), Column("", 14), Column("", drop=2), Column("", 12, drop=1)]
_SPACER: Row = ["59m 59s ago", "", "", ""]
"""This row is laid out but not drawn. It keeps the first column from changing width as times tick."""


class _Section(NamedTuple):
    """A titled list. `total` also counts the items that were not fetched."""

    title: str
    total: int
    rows: list[Row]


def draw(snapshot: Snapshot, age: float, width: int, height: int | None) -> list[Line]:
    """`age` is the seconds since the snapshot was taken. If `height` is None, no row is left out."""
    status = snapshot.status.copy()
    status["backlog"] = status["backlog"].copy()
    status["backlog"]["seconds"] += age
    clock = Clock(status["now"] + age, status["timezone"])
    lines = [_title(status, clock, width), _health(status), [], *_gauges(status, width, height)]
    sections = [_running(snapshot, clock), _next(status, clock), _failed(snapshot, clock)]
    room = None if height is None else height - len(lines) - 2 * len(sections)
    shares = list(zip(sections, _share([len(each.rows) for each in sections], room), strict=True))
    rows = table.lay_out(
        _COLUMNS, [*(row for each, count in shares for row in each.rows[:count]), _SPACER], width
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


def _title(status: DaemonStatus, clock: Clock, width: int) -> Line:
    left = [Styled("warlockd", "bold"), Styled(f"  up {clock.since(status['started'])}", "dim")]
    time = f"{local_time(clock.now, clock.timezone):%H:%M:%S} {clock.timezone}"
    return [*left, Styled(" " * max(width - table.width_of(left) - len(time), 2) + time, "dim")]


def _health(status: DaemonStatus) -> Line:
    found = concerns(status)
    line = [Styled("; ".join(found), "bold red") if found else Styled("all is well", "bold green")]
    ended = ", ".join(f"{number:,} {name}" for name, number in status["runs"].items() if number)
    return [*line, Styled(f"  runs: {ended}" if ended else "", "dim")]


def _gauges(status: DaemonStatus, width: int, height: int | None) -> list[Line]:
    full, empty = list(terminal.drawable("■·", "#."))
    pools = slot_pools(status)[:_MAX_POOLS]
    if height is not None and height < _ROOMY_HEIGHT:
        pools = [(name, pool) for name, pool in pools if name != "handlers" or pool["used"]]
    cells = max(min(_MAX_GAUGE_WIDTH, width - 30), 4)
    rows: list[Row] = []
    for name, pool in pools:
        used, limit = pool["used"], pool["limit"]
        size = min(limit, cells)
        filled = min(math.ceil(used * size / max(limit, 1)), size)
        bar = [
            Styled(full * filled, "yellow" if used >= limit else "cyan"),
            Styled(empty * (size - filled), "dim"),
        ]
        rows.append([name, [*bar, Styled(f" {used}/{limit}")]])
    backlog = describe_backlog(status["backlog"])
    rows.append(["backlog", Styled(backlog, "yellow") if backlog else Styled("none", "dim")])
    return table.lay_out([Column("", 12), Column("", cells + 8)], rows, width)


def _running(snapshot: Snapshot, clock: Clock) -> _Section:
    rows: list[Row] = []
    for task in snapshot.running:
        notes = [
            task.action if task.tag else "",
            task.queue and f"queue {task.queue}",
            task.attempts > 1 and f"attempt {task.attempts}",
        ]
        note = Styled(", ".join(each for each in notes if each), "dim")
        rows.append([Styled(clock.since(task.started or clock.now), "cyan"), *_identify(task), note])
    return _Section("RUNNING", snapshot.status["tasks"][Status.RUNNING], rows)


def _next(status: DaemonStatus, clock: Clock) -> _Section:
    rows: list[Row] = [
        [
            Styled(clock.relative(max(each.start, clock.now)), "green"),
            each.name,
            sparkline(each.recent[-MAX_RESULTS_DRAWN:]),
            Styled(each.description, "dim"),
        ]
        for each in upcoming(status)
    ]
    return _Section("NEXT", len(rows), rows)


def _failed(snapshot: Snapshot, clock: Clock) -> _Section:
    rows: list[Row] = [
        [Styled(clock.relative(failed_at(task)), "red"), *_identify(task), phrases.cause(task)]
        for task in snapshot.failed
    ]
    return _Section("FAILED", len(rows), rows)


def _identify(task: Task) -> list[Cell]:
    return [task.name, Styled(phrases.short(task.id), "dim")]
