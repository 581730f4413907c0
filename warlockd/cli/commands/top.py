"""`top`: a live view. It asks the daemon only when told of a change, or when something it shows falls due."""

import contextlib
import math
import os
import queue
import signal
import sys
import termios
import textwrap
import threading
import time
import tty
from collections.abc import Iterator
from typing import Literal

import click

from warlockd.cli.commands.status import upcoming_in
from warlockd.cli.options import json_option
from warlockd.cli.render import table, terminal
from warlockd.cli.render.table import Line
from warlockd.cli.render.terminal import Styled
from warlockd.cli.render.top import Snapshot, draw
from warlockd.cli.target import connect, socket_options
from warlockd.client.blocking import Client
from warlockd.errors import WarlockdError

News = queue.SimpleQueue[Literal["changed", "resized", "quit"]]

_RECONNECT_SECONDS = 1
_SHORTEST_REST = 0.25


@click.command()
@click.option("--once", is_flag=True, help="Print the view once, as happens in a pipe.")
@json_option
@socket_options
def top(socket: str | None, once: bool, as_json: bool) -> None:
    """Watch the slots, the backlog, what is next and what just failed.

    Press q to leave.

    \b
    Example:
      warlockd top
    """
    client = connect(socket)
    snapshot = Snapshot.take(client)
    if as_json:
        tasks = {name: [task._asdict() for task in getattr(snapshot, name)] for name in ("running", "failed")}
        terminal.print_json({"status": snapshot.status, **tasks})
    elif once or not sys.stdout.isatty():
        for line in draw(snapshot, 0, terminal.drawing_width(), None):
            terminal.print_line(*line)
    else:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(client, snapshot)


def _watch(client: Client, snapshot: Snapshot) -> None:
    from rich.control import Control
    from rich.text import Text

    news: News = queue.SimpleQueue()
    signal.signal(signal.SIGWINCH, lambda *_: news.put("resized"))
    signal.signal(signal.SIGTERM, lambda *_: news.put("quit"))
    threading.Thread(target=_listen, args=(client, news), daemon=True).start()
    console, taken, error_text = terminal.console(), time.monotonic(), None
    with _reading_keys(news), console.screen() as screen:
        while True:
            age, (width, height) = time.monotonic() - taken, console.size
            lines = (
                _draw_error_text(error_text, width)[: height - 1]
                if error_text
                else draw(snapshot, age, width, height - 1)
            )
            lines += [[]] * (height - 1 - len(lines)) + [table.cut([Styled("q to leave", "dim")], width)]
            console.control(Control.home())
            screen.update(Text("\n").join(Text.assemble(*line) for line in lines))
            lifetime = math.inf if error_text else _lifetime(snapshot)
            heard = _gather(news, min(1 - (snapshot.status["now"] + age) % 1, max(lifetime - age, 0)))
            if "quit" in heard:
                return
            if "changed" in heard or time.monotonic() - taken >= lifetime:
                try:
                    snapshot, taken, error_text = Snapshot.take(client), time.monotonic(), None
                except WarlockdError as error:
                    error_text = str(error)


def _draw_error_text(error_text: str, width: int) -> list[Line]:
    return [
        [Styled("Waiting for the daemon.", "bold red")],
        *map(table.as_line, textwrap.wrap(error_text, width)),
    ]


def _lifetime(snapshot: Snapshot) -> float:
    """What falls due and is skipped, or finds no slot, changes the view without an event."""
    starts = [each["next"] - snapshot.status["now"] for each in upcoming_in(snapshot.status)]
    return max(min(starts, default=math.inf), 0) + _SHORTEST_REST


def _gather(news: News, timeout: float) -> set[str]:
    heard: set[str] = set()
    with contextlib.suppress(queue.Empty):
        heard.add(news.get(timeout=timeout))
        while True:
            heard.add(news.get_nowait())
    return heard


def _listen(client: Client, news: News) -> None:
    while True:
        with contextlib.suppress(WarlockdError):
            for _ in client.subscribe("daemon.changed"):
                news.put("changed")
        news.put("changed")
        time.sleep(_RECONNECT_SECONDS)


@contextlib.contextmanager
def _reading_keys(news: News) -> Iterator[None]:
    if not sys.stdin.isatty():
        yield
        return
    keyboard = sys.stdin.fileno()
    before = termios.tcgetattr(keyboard)
    tty.setcbreak(keyboard)
    modes = termios.tcgetattr(keyboard)
    modes[-1][termios.VSUSP] = 0  # Ctrl-Z would leave the shell on our screen, with no cursor.
    termios.tcsetattr(keyboard, termios.TCSANOW, modes)
    threading.Thread(target=_await_quit, args=(keyboard, news), daemon=True).start()
    try:
        yield
    finally:
        termios.tcsetattr(keyboard, termios.TCSAFLUSH, before)


def _await_quit(keyboard: int, news: News) -> None:
    with contextlib.suppress(OSError):
        while os.read(keyboard, 1) not in (b"", b"q", b"Q"):
            pass
    news.put("quit")
