"""Listings that keep one line to a row: a narrow terminal gets shortened cells, then fewer columns."""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from warlockd.cli.render import terminal
from warlockd.cli.render.terminal import GAP, Cell, Styled

Line = list[Styled]


class Column(NamedTuple):
    heading: str
    least: int | None = None
    """How narrow it may be cut. None: it is never cut."""
    spare: int = 0
    """When cutting is not enough, the column with the highest number goes. One with 0 stays."""
    right: bool = False


def print_grid(columns: Sequence[Column], rows: Iterable[Sequence[Cell | Line]]) -> None:
    for line in lay_out(columns, rows, terminal.drawing_width() if sys.stdout.isatty() else None):
        terminal.print_line(*line)


def lay_out(
    columns: Sequence[Column], rows: Iterable[Sequence[Cell | Line]], width: int | None
) -> list[Line]:
    """With no width, nothing is cut."""
    cells = [[as_line(cell) for cell in row] for row in rows]
    if not cells:
        return []
    if any(column.heading for column in columns):
        cells.insert(0, [[Styled(column.heading, "bold")] for column in columns])
    widths = dict(enumerate(max(map(width_of, column)) for column in zip(*cells, strict=True)))
    if width is not None:
        widths = _fit(columns, widths, width)
    lines = []
    for row in cells:
        line: Line = []
        for index, room in widths.items():
            cell = cut(row[index], room)
            spaces = Styled(" " * (room - width_of(cell)))
            line += [spaces, *cell, Styled(GAP)] if columns[index].right else [*cell, spaces, Styled(GAP)]
        while line and not line[-1].text.strip():
            line.pop()
        lines.append(line if width is None else cut(line, width))
    return lines


def as_line(cell: Cell | Line) -> Line:
    parts: Sequence[Cell] = cell if isinstance(cell, list) else [cell]
    return [terminal.clean(part) for part in parts]


def width_of(line: Line) -> int:
    return sum(terminal.text_width(part.text) for part in line)


def cut(line: Line, width: int) -> Line:
    if width_of(line) <= width:
        return line
    kept, room = [], max(width - 1, 0)
    for part in line:
        text = part.text[:room]
        while terminal.text_width(text) > room:
            text = text[:-1]
        kept.append(Styled(text, part.style))
        room -= terminal.text_width(text)
        if text != part.text:
            break
    return [*kept, Styled(terminal.drawable("…", "~"), "dim")]


def _fit(columns: Sequence[Column], wanted: dict[int, int], width: int) -> dict[int, int]:
    widths: dict[int, int] = {}

    def room() -> int:
        return width - sum(widths.values()) - len(GAP) * (len(widths) - 1)

    for index in sorted(wanted, key=lambda index: columns[index].spare):
        widths[index] = min(columns[index].least or wanted[index], wanted[index])
        if room() < 0 and columns[index].spare:
            del widths[index]
    while room() > 0 and (short := [index for index in widths if widths[index] < wanted[index]]):
        widths[min(short, key=widths.__getitem__)] += 1
    return dict(sorted(widths.items()))
