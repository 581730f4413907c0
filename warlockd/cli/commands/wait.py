"""`warlockd wait`."""

import sys
import time

import click

from warlockd.cli.follow import EXIT_INTERRUPTED
from warlockd.cli.options import DURATION, json_option
from warlockd.cli.render import terminal
from warlockd.cli.target import Target, target_options
from warlockd.client.results import to_json
from warlockd.errors import WaitTimeout
from warlockd.model import Status, format_duration
from warlockd.reports import phrases
from warlockd.reports.lookup import find_task


@click.command()
@click.argument("names", metavar="ID|TAG...", nargs=-1, required=True)
@click.option("--timeout", type=DURATION, help="Give up after this long, such as 90s. The tasks go on.")
@json_option
@target_options
def wait(target: Target, names: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait until tasks are over, and fail unless all completed.

    With --json it prints the finished task, or a list where several are named.

    \b
    Example:
      warlockd wait $(warlockd exec shop:report) --timeout 10m
    """
    finder, client, began = target.connect(), target.connect_for_waiting(), time.monotonic()
    finished = []
    for task in [find_task(finder, name) for name in names]:
        try:
            left = None if timeout is None else max(began + timeout - time.monotonic(), 0)
            task = client.wait(task.id, left)
        except WaitTimeout:
            waited = format_duration(timeout or 0)
            raise WaitTimeout(f"{phrases.short(task.id)} is not over after {waited}. It goes on") from None
        except KeyboardInterrupt:
            sys.exit(EXIT_INTERRUPTED)
        finished.append(task)
        if not as_json:
            told = ": ".join(filter(None, [phrases.outcome(task), phrases.cause(task)]))
            terminal.print_line(
                f"{phrases.short(task.id)}  {task.name}  ",
                terminal.status_cell(task.status)._replace(text=told),
            )
    if as_json and len(finished) > 1:
        terminal.print_json_list(to_json(task) for task in finished)
    elif as_json:
        terminal.print_json(to_json(finished[0]))
    if any(task.status is not Status.COMPLETE for task in finished):
        sys.exit(1)
