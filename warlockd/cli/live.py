"""Keeps the screen of `warlockd top` up to date.

The main thread redraws once a second and otherwise waits on one queue. Signal handlers, a thread that reads
the keyboard and a thread that subscribes to the daemon all post to that queue. The daemon is not polled: a
new snapshot is taken only when it announces a change, or when something on the screen falls due.
"""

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

from warlockd.cli.render import table, terminal
from warlockd.cli.render.terminal import Line, Styled
from warlockd.cli.render.top import draw
from warlockd.client.blocking import Client
from warlockd.errors import WarlockdError
from warlockd.reports.status import Snapshot, take_snapshot, upcoming

Inbox = queue.SimpleQueue[Literal["changed", "resized", "quit"]]

_RECONNECT_SECONDS = 1
_MIN_LIFETIME = 0.25


def watch(client: Client, snapshot: Snapshot) -> None:
    from rich.control import Control
    from rich.text import Text

    inbox: Inbox = queue.SimpleQueue()
    signal.signal(signal.SIGWINCH, lambda *_: inbox.put("resized"))
    signal.signal(signal.SIGTERM, lambda *_: inbox.put("quit"))
    threading.Thread(target=_listen, args=(client, inbox), daemon=True).start()
    console, taken, error_text = terminal.console(), time.monotonic(), None
    with _reading_keys(inbox), console.screen() as screen:
        while True:
            age, (width, height) = time.monotonic() - taken, console.size
            lines = (
                _draw_error(error_text, width)[: height - 1]
                if error_text
                else draw(snapshot, age, width, height - 1)
            )
            lines += [[]] * (height - 1 - len(lines)) + [table.cut([Styled("q to leave", "dim")], width)]
            console.control(Control.home())
            screen.update(Text("\n").join(Text.assemble(*line) for line in lines))
            lifetime = math.inf if error_text else _lifetime(snapshot)
            messages = _drain(inbox, min(1 - (snapshot.status["now"] + age) % 1, max(lifetime - age, 0)))
            if "quit" in messages:
                return
            if "changed" in messages or time.monotonic() - taken >= lifetime:
                try:
                    snapshot, taken, error_text = take_snapshot(client), time.monotonic(), None
                except WarlockdError as error:
                    error_text = str(error)


def _draw_error(error_text: str, width: int) -> list[Line]:
    return [
        [Styled("Waiting for the daemon.", "bold red")],
        *map(table.as_line, textwrap.wrap(error_text, width)),
    ]


def _lifetime(snapshot: Snapshot) -> float:
    """Seconds until the next start is due. If it is skipped or finds no slot, no event says so."""
    starts = [each.start - snapshot.status["now"] for each in upcoming(snapshot.status)]
    return max(min(starts, default=math.inf), 0) + _MIN_LIFETIME


def _drain(inbox: Inbox, timeout: float) -> set[str]:
    messages: set[str] = set()
    with contextlib.suppress(queue.Empty):
        messages.add(inbox.get(timeout=timeout))
        while True:
            messages.add(inbox.get_nowait())
    return messages


def _listen(client: Client, inbox: Inbox) -> None:
    while True:
        with contextlib.suppress(WarlockdError):
            for _ in client.subscribe("daemon.changed"):
                inbox.put("changed")
        inbox.put("changed")
        time.sleep(_RECONNECT_SECONDS)


@contextlib.contextmanager
def _reading_keys(inbox: Inbox) -> Iterator[None]:
    if not sys.stdin.isatty():
        yield
        return
    keyboard = sys.stdin.fileno()
    before = termios.tcgetattr(keyboard)
    tty.setcbreak(keyboard)
    modes = termios.tcgetattr(keyboard)
    modes[-1][termios.VSUSP] = 0  # Ctrl-Z would leave the shell on the alternate screen, with no cursor.
    termios.tcsetattr(keyboard, termios.TCSANOW, modes)
    threading.Thread(target=_await_quit, args=(keyboard, inbox), daemon=True).start()
    try:
        yield
    finally:
        termios.tcsetattr(keyboard, termios.TCSAFLUSH, before)


def _await_quit(keyboard: int, inbox: Inbox) -> None:
    with contextlib.suppress(OSError):
        while os.read(keyboard, 1) not in (b"", b"q", b"Q"):
            pass
    inbox.put("quit")
