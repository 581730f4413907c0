"""How commands print: lines, tables, JSON and times.

Whatever is given is text, never markup, and control characters are spelt out. A terminal gets colour
(unless NO_COLOR is set) and lines that fit. A pipe gets plain lines, whole.
"""

import json
import re
import sys
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from warlockd.model import format_duration, printable
from warlockd.schedule.zones import zone_named

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

PIPE_WIDTH = 100
"""For drawings, which need some width even where nothing has to fit."""

_MAX_ROWS_WRAPPED = 500  # rich takes over a millisecond to lay out a row.
GAP = "  "
_STATUS_STYLES = {
    "complete": "green",
    "running": "cyan",
    "error": "red",
    "timeout": "red",
    "interrupted": "red",
    "cancelled": "yellow",
    "skipped": "yellow",
    "baseline": "dim",
}


class Styled(NamedTuple):
    text: str
    style: str = ""
    """In rich's words, such as "bold" or "dim red"."""


Cell = str | Styled | None
"""None stands for a missing value."""


def status_cell(status: str) -> Styled:
    return Styled(status, _STATUS_STYLES.get(status, ""))


def print_line(*parts: str | Styled) -> None:
    """One line, which a terminal wraps between words."""
    cleaned = [clean(part) for part in parts]
    if sys.stdout.isatty():
        console().print(_rich_text(*cleaned))
    else:
        _write("".join(part.text for part in cleaned).rstrip())


def warn(message: str) -> None:
    sys.stdout.flush()
    print(printable(message), file=sys.stderr)


def print_output(text: str) -> None:
    """What a task printed: as it was in a pipe, and with its controls spelt out on a terminal."""
    if sys.stdout.isatty():
        sys.stdout.write("\n".join(_encodable(printable(line)) for line in lines_of(text)))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def lines_of(text: str) -> list[str]:
    """A carriage return ends a line too, so each state of a progress bar gets its own."""
    return re.split(r"\r+\n?|\n", text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], right: Collection[str] = ()) -> None:
    """`right` names the columns to align right. With no headings, the rows stand alone."""
    cells = [[clean(cell) for cell in row] for row in rows]
    if not cells:
        return
    aligned_right = [heading in right for heading in headings] or [False] * len(cells[0])
    if headings:
        cells.insert(0, [Styled(heading, "bold") for heading in headings])
    if sys.stdout.isatty() and len(cells) <= _MAX_ROWS_WRAPPED:
        _print_wrapped(cells, aligned_right)
        return
    widths = [max(text_width(cell.text) for cell in column) for column in zip(*cells, strict=True)]
    for row in cells:
        _write(GAP.join(map(pad, (cell.text for cell in row), widths, aligned_right)).rstrip())


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=datetime.timestamp))


def print_json_list(items: Iterable[object]) -> None:
    """A list with one item a line, written as the items come."""
    separator = "["
    for item in items:
        sys.stdout.write(f"{separator}\n  {json.dumps(item, default=datetime.timestamp)}")
        separator = ","
    print("[]" if separator == "[" else "\n]")


def local_time(timestamp: float, timezone: str) -> datetime:
    return datetime.fromtimestamp(timestamp, zone_named(timezone))


def format_moment(timestamp: float, timezone: str) -> str:
    """Such as "2030-03-07 14:00:05"."""
    return f"{local_time(timestamp, timezone):%Y-%m-%d %H:%M:%S}"


def format_clock(timestamp: float, timezone: str) -> str:
    """Such as "14:00", with seconds only where there are some."""
    local = local_time(timestamp, timezone)
    return f"{local:%H:%M:%S}" if local.second else f"{local:%H:%M}"


def format_relative(timestamp: float, now: float) -> str:
    """Such as "in 2h 30m" or "5s ago"."""
    seconds = round(timestamp - now)
    if seconds == 0:
        return "now"
    return f"in {format_duration(seconds)}" if seconds > 0 else f"{format_duration(-seconds)} ago"


def drawing_width() -> int:
    return console().width if sys.stdout.isatty() else PIPE_WIDTH


def text_width(text: str) -> int:
    """How many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    spacing = (each for each in text if unicodedata.category(each) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in spacing)


def pad(text: str, width: int, right: bool = False) -> str:
    spaces = " " * (width - text_width(text))
    return spaces + text if right else text + spaces


def plain(text: str) -> str:
    """The text as it is printed: one line, in characters that the output can carry."""
    return _encodable(printable(text).replace("\t", " "))


def clean(cell: Cell) -> Styled:
    if cell is None:
        return Styled("-", "dim")
    return Styled(plain(cell)) if isinstance(cell, str) else Styled(plain(cell.text), cell.style)


def drawable(marks: str, in_ascii: str) -> str:
    """The marks, or their stand-ins where the output cannot carry them."""
    return marks if _encodable(marks) == marks else in_ascii


def console() -> "Console":
    import rich

    return rich.get_console()


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _write(line: str) -> None:
    sys.stdout.write(line + "\n")


def _rich_text(*parts: Styled) -> "Text":
    from rich.text import Text

    return Text.assemble(*parts)


def _print_wrapped(cells: list[list[Styled]], aligned_right: list[bool]) -> None:
    from rich.table import Table

    table = Table(box=None, show_header=False, pad_edge=False)
    for right in aligned_right:
        table.add_column(justify="right" if right else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(_rich_text, row))
    console().print(table)
