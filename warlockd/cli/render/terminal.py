"""Prints styled lines, a task's output and JSON.

Text is never read as markup, and control characters are spelt out. A terminal gets colour, unless NO_COLOR
is set, and lines that fit. A pipe gets plain, whole lines. rich is slow to import, so only a terminal loads
it.
"""

import json
import sys
import unicodedata
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from warlockd.model import printable
from warlockd.reports.phrases import lines_of

if TYPE_CHECKING:
    from rich.console import Console

PIPE_WIDTH = 100
"""The width of a drawing, such as a timeline, when the output is not a terminal."""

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
    """A piece of text in one style."""

    text: str
    style: str = ""
    """A style as rich names it, such as "bold" or "dim red"."""


Line = list[Styled]
Cell = str | Styled | None
"""None stands for a missing value."""


def status_cell(status: str) -> Styled:
    return Styled(status, _STATUS_STYLES.get(status, ""))


def print_line(*parts: str | Styled) -> None:
    """Prints one line, which a terminal wraps between words."""
    line = [clean(part) for part in parts]
    if sys.stdout.isatty():
        from rich.text import Text

        console().print(Text.assemble(*line))
    else:
        print_lines([line])


def print_lines(lines: Iterable[Line]) -> None:
    """Prints lines that are already clean and already fit. This is much faster than `print_line`."""
    if not sys.stdout.isatty():
        sys.stdout.writelines("".join(part.text for part in line).rstrip() + "\n" for line in lines)
        return
    from rich.segment import Segment, Segments
    from rich.style import Style

    parts = (part for line in lines for part in (*line, Styled("\n")))
    console().print(Segments(Segment(text, Style.parse(style)) for text, style in parts), crop=False)


def warn(message: str) -> None:
    sys.stdout.flush()
    print(printable(message), file=sys.stderr)


def print_output(text: str) -> None:
    """Prints a task's output: unchanged to a pipe, and with control characters spelt out to a terminal."""
    if sys.stdout.isatty():
        sys.stdout.write("\n".join(_encodable(printable(line)) for line in lines_of(text)))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=datetime.timestamp))


def print_json_list(items: Iterable[object]) -> None:
    """Prints a list with one item on each line, without holding all of the items in memory."""
    separator = "["
    for item in items:
        sys.stdout.write(f"{separator}\n  {json.dumps(item, default=datetime.timestamp)}")
        separator = ","
    print("[]" if separator == "[" else "\n]")


def drawing_width() -> int:
    return console().width if sys.stdout.isatty() else PIPE_WIDTH


def text_width(text: str) -> int:
    """How many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    spacing = (each for each in text if unicodedata.category(each) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in spacing)


def plain(text: str) -> str:
    """The text as it is printed: one line, in characters that the output can carry."""
    return _encodable(printable(text).replace("\t", " "))


def clean(cell: Cell) -> Styled:
    if cell is None:
        return Styled("-", "dim")
    return Styled(plain(cell)) if isinstance(cell, str) else Styled(plain(cell.text), cell.style)


def drawable(marks: str, in_ascii: str) -> str:
    """Returns `marks`, or `in_ascii` if the output's encoding lacks any of them."""
    return marks if _encodable(marks) == marks else in_ascii


def console() -> "Console":
    import rich

    return rich.get_console()


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding
    return text.encode(encoding, "backslashreplace").decode(encoding)
