"""Draws a plan as a timeline: an axis, and a row of marks for each schedule."""

import itertools
import math
from collections.abc import Iterator, Sequence
from datetime import timedelta

from warlockd.cli.render import table, terminal
from warlockd.cli.render.terminal import Styled
from warlockd.reports.clock import local_time
from warlockd.schedule.plan import Outlook, Plan

RUN = Styled("●", "green")
CATCHUP = Styled("◆", "bold cyan")
MISSED = Styled("✕", "red")
DOWN = Styled("░", "dim")
IDLE = Styled("─", "dim")
TICK = Styled("┬", "dim")

_LEGEND = {RUN: "runs", CATCHUP: "catch-up", MISSED: "missed", DOWN: "down"}
_ASCII = str.maketrans("●◆✕░─┬", "oCx#-+")
_HOUR, _DAY = 3600, 86400
_STEPS = (
    *(1, 5, 15, 30, 60, 300, 900, 1800),
    *(hours * _HOUR for hours in (1, 2, 3, 4, 6, 12)),
    *(days * _DAY for days in (1, 2, 7, 14, 28, 91, 182)),
)
_LABEL_ROOM = 9
_MAX_WIDTH = 144
_MAX_COUNTED = 2000


class Scale:
    """Cuts the plan's span into cells of equal length."""

    def __init__(self, plan: Plan, cells: int) -> None:
        self.first = plan.start if plan.down_since is None else plan.down_since
        self.span = plan.until - self.first
        self.cells = cells

    def cell(self, at: float) -> int:
        return max(0, min(self.cells - 1, int((at - self.first) * self.cells / self.span)))

    def edge(self, cell: int) -> float:
        return self.first + cell * self.span / self.cells


def draw(plan: Plan, outlooks: Sequence[Outlook], timezone: str) -> None:
    width = min(terminal.drawing_width(), _MAX_WIDTH)
    names = [terminal.plain(outlook.entry.name) for outlook in outlooks]
    name_width = min(max(map(terminal.text_width, names)), max(width // 4, 4))
    totals = [_total(plan, outlook) for outlook in outlooks]
    total_width = max(map(len, ["runs", *totals]))
    scale = Scale(plan, max(width - name_width - total_width - 4, 8))
    margin = " " * (name_width + 2)

    labels, ruler = _axis(scale, timezone)
    terminal.print_line(margin, labels)
    terminal.print_line(margin, *_merged(ruler), Styled("runs".rjust(total_width + 2), "dim"))
    used: set[Styled] = set()
    for outlook, name, total in zip(outlooks, names, totals, strict=True):
        marks = _row(plan, outlook, scale)
        used.update(marks)
        label = table.pad(table.cut([Styled(name)], name_width), name_width)
        terminal.print_line(
            "".join(part.text for part in label), "  ", *_merged(marks), total.rjust(total_width + 2)
        )
    legend = [
        (_drawable(mark), Styled(f" {word}  ", "dim")) for mark, word in _LEGEND.items() if mark in used
    ]
    terminal.print_line(margin if width >= 60 else "", *itertools.chain(*legend))


def count_up(items: Iterator[object]) -> int:
    """Counts the items, but stops just past `_MAX_COUNTED`, since there may be millions."""
    return sum(1 for _ in itertools.islice(items, _MAX_COUNTED + 1))


def format_count(number: int) -> str:
    return f"{number:,}" if number <= _MAX_COUNTED else f"{_MAX_COUNTED:,}+"


def _total(plan: Plan, outlook: Outlook) -> str:
    decision = outlook.at_start
    extra = [decision] if decision and decision.kind != "skip" and decision.at <= plan.until else []
    return format_count(count_up(itertools.chain(extra, outlook.runs(plan.until))))


def _row(plan: Plan, outlook: Outlook, scale: Scale) -> list[Styled]:
    marks = [IDLE] * scale.cells
    if plan.down_since is not None:
        down = max(scale.cell(plan.start), 1)
        marks[:down] = [DOWN] * down
        for cell in _cells(outlook, scale, plan.down_since - outlook.entry.offset, plan.start):
            marks[min(cell, down - 1)] = MISSED
    else:
        down = 0
    for cell in _cells(outlook, scale, outlook.after, plan.until):
        marks[min(max(cell, down), scale.cells - 1)] = RUN
    if (first := outlook.at_start) and first.kind != "skip" and first.at <= plan.until:
        marks[min(max(scale.cell(first.at), down), scale.cells - 1)] = RUN if first.kind == "run" else CATCHUP
    return marks


def _cells(outlook: Outlook, scale: Scale, after: float, until: float) -> Iterator[int]:
    """Yields each cell in which an occurrence starts, without visiting the other occurrences in the cell."""
    entry = outlook.entry
    while (due := next(entry.when.dues(after, until - entry.offset), None)) is not None:
        cell = scale.cell(due + entry.offset)
        yield cell
        after = max(due, scale.edge(cell + 1) - entry.offset - 0.0005)


def _axis(scale: Scale, timezone: str) -> tuple[str, list[Styled]]:
    least = scale.span / scale.cells * _LABEL_ROOM
    step = next((step for step in _STEPS if step >= least), math.ceil(least / _DAY) * _DAY)
    first = local_time(scale.first, timezone)
    midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
    labels, ruler = "", [IDLE] * scale.cells
    # Steps go by the wall clock, so that labels stay round across a change of the clocks.
    lead = int((first - midnight).total_seconds())
    for seconds in range(lead - lead % step, lead + int(scale.span) + 2 * _HOUR, step):
        at = (midnight + timedelta(seconds=seconds)).timestamp()
        if at >= scale.edge(scale.cells):
            break
        cell = scale.cell(at)
        if at >= scale.first and (not labels or cell > len(labels)):
            label = _label(at, step, timezone)
            ruler[cell] = TICK
            if cell + len(label) <= scale.cells + 6:
                labels = labels.ljust(cell) + label
    return labels, ruler


def _label(at: float, step: int, timezone: str) -> str:
    moment = local_time(at, timezone)
    if step > 28 * _DAY:
        return f"{moment:%b %Y}"
    if step > 2 * _DAY:
        return f"{moment.day} {moment:%b}"
    if (moment.hour, moment.minute, moment.second) == (0, 0, 0):
        return f"{moment:%a} {moment.day}"
    return f"{moment:%H:%M:%S}" if step < 60 else f"{moment:%H:%M}"


def _merged(marks: list[Styled]) -> list[Styled]:
    groups = itertools.groupby(marks)
    return [_drawable(Styled(mark.text * len(list(same)), mark.style)) for mark, same in groups]


def _drawable(marks: Styled) -> Styled:
    """Replaces the marks with ASCII if the output's encoding lacks them."""
    return Styled(terminal.drawable(marks.text, marks.text.translate(_ASCII)), marks.style)
