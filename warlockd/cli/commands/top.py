"""`warlockd top`."""

import contextlib
import sys

import click

from warlockd.cli.options import json_option
from warlockd.cli.render import terminal
from warlockd.cli.target import Target, target_options
from warlockd.client.results import to_json


@click.command()
@click.option("--once", is_flag=True, help="Print the view once, as happens in a pipe.")
@json_option
@target_options
def top(target: Target, once: bool, as_json: bool) -> None:
    """Watch the slots, the backlog, what is next and what just failed.

    Press q to leave.

    \b
    Example:
      warlockd top
    """
    from warlockd.cli.live import watch
    from warlockd.cli.render.top import draw
    from warlockd.reports.status import take_snapshot

    client = target.connect()
    snapshot = take_snapshot(client)
    if as_json:
        tasks = {name: [to_json(task) for task in getattr(snapshot, name)] for name in ("running", "failed")}
        terminal.print_json({"status": snapshot.status, **tasks})
    elif once or not sys.stdout.isatty():
        terminal.print_lines(draw(snapshot, 0, terminal.drawing_width(), None))
    else:
        with contextlib.suppress(KeyboardInterrupt):
            watch(client, snapshot)
