"""Lays rows out in columns.

A pipe gets every cell whole. On a narrow terminal each column first gets its minimum width, and optional
columns that do not fit are dropped. The room that is left goes to the narrowest columns first. A cell that
is still too wide is cut short, or continues on further lines if its column wraps.
"""

import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from warlockd.cli.render import terminal
from warlockd.cli.render.terminal import Cell, Line, Styled

Row = Sequence[Cell | Line]

_GAP = Styled("  ")


class Column(NamedTuple):
    """A column's heading, and how the column gives way on a narrow terminal."""

    heading: str
    min_width: int | None = None
    """None means that the column is never narrowed."""
    drop: int = 0
    """Columns with higher numbers are dropped first. A column with 0 is never dropped."""
    right: bool = False
    wrap: bool = False


def wrapping(*headings: str) -> list[Column]:
    """Columns for a table that must lose no text."""
    return [Column(heading, 2, wrap=True) for heading in headings]


def print_table(columns: Sequence[Column], rows: Iterable[Row]) -> None:
    terminal.print_lines(lay_out(columns, rows, terminal.drawing_width() if sys.stdout.isatty() else None))


def print_facts(facts: Iterable[tuple[str, Cell]], label_style: str = "dim") -> None:
    """Prints each label beside its value."""
    print_table(wrapping("", ""), ([Styled(label, label_style), value] for label, value in facts))


def lay_out(columns: Sequence[Column], rows: Iterable[Row], width: int | None) -> list[Line]:
    """Returns the table's lines. If `width` is None, no cell is narrowed."""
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
        fitted = [_fit_cell(row[index], columns[index], room) for index, room in widths.items()]
        for pieces in itertools.zip_longest(*fitted):
            line: Line = []
            for (index, room), piece in zip(widths.items(), pieces, strict=True):
                line += [*pad(piece or [], room, columns[index].right), _GAP]
            while line and not line[-1].text.strip():
                line.pop()
            lines.append(line if width is None else cut(line, width))
    return lines


def pad(line: Line, width: int, right: bool = False) -> Line:
    spaces = Styled(" " * (width - width_of(line)))
    return [spaces, *line] if right else [*line, spaces]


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


def _fit_cell(cell: Line, column: Column, width: int) -> list[Line]:
    if not column.wrap or width_of(cell) <= width:
        return [cut(cell, width)]
    from rich.text import Text

    text = Text("".join(part.text for part in cell))
    wrapped = text.wrap(terminal.console(), width, overflow="fold")
    return [[Styled(line.plain.rstrip(), cell[0].style)] for line in wrapped]


def _fit(columns: Sequence[Column], wanted: dict[int, int], width: int) -> dict[int, int]:
    """Returns the width of each column that stays, by the column's index."""
    widths: dict[int, int] = {}

    def room() -> int:
        return width - sum(widths.values()) - len(_GAP.text) * (len(widths) - 1)

    for index in sorted(wanted, key=lambda index: columns[index].drop):
        widths[index] = min(columns[index].min_width or wanted[index], wanted[index])
        if room() < 0 and columns[index].drop:
            del widths[index]
    while room() > 0 and (short := [index for index in widths if widths[index] < wanted[index]]):
        widths[min(short, key=widths.__getitem__)] += 1
    return dict(sorted(widths.items()))
