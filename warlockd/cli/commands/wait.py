"""Staying with a task until it is over: `wait`, and the --wait of other commands."""

import signal
import sys
import time
from collections.abc import Iterable

import click

from warlockd.cli.lookup import find_task
from warlockd.cli.options import DURATION, json_option
from warlockd.cli.render import phrases, terminal
from warlockd.cli.target import connect, connect_patiently, socket_options
from warlockd.client.blocking import Client
from warlockd.client.results import Task
from warlockd.errors import WaitTimeout
from warlockd.model import Status, format_duration

EXIT_TIMEOUT = 124
EXIT_INTERRUPTED = 128 + signal.SIGINT

wait_option = click.option(
    "--wait", is_flag=True, help="Print its output as it comes, and take its exit status. Ctrl-C cancels it."
)


def hand_over(socket: str | None, task_id: str, wait: bool, as_json: bool = False) -> None:
    """What a command that has started a task does next: print its id, or attend it."""
    if not wait:
        if as_json:
            terminal.print_json({"id": task_id})
        else:
            click.echo(task_id)
        return
    client = connect_patiently(socket)
    try:
        _attend(client, task_id, quietly=as_json)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    task = client.get(task_id)
    if as_json:
        terminal.print_json(task._asdict())
    report_failure(task)
    sys.exit(exit_status(task))


def exit_status(task: Task) -> int:
    """As a shell would have it, and as timeout(1) does."""
    if task.status is Status.COMPLETE:
        return 0
    if task.status is Status.TIMEOUT:
        return EXIT_TIMEOUT
    code = task.exit_code or 1
    return code if code > 0 else 128 - code


def report_failure(task: Task) -> None:
    if task.status is not Status.COMPLETE and task.status.is_over:
        report_error(f"warlockd: {phrases.short(task.id)} {phrases.outcome(task)}", task.error)


def report_error(heading: str, error: str | None) -> None:
    """An error is no part of the output, so it goes to standard error."""
    lines = terminal.lines_of(error) if error else []
    if len(lines) > 1:
        for line in (f"{heading}:", *lines):
            terminal.warn(line)
    else:
        terminal.warn(": ".join([heading, *lines]))


def _attend(client: Client, task_id: str, *, quietly: bool) -> None:
    output: Iterable[str] = ()

    def read_to_end() -> None:
        for text in output:
            if not quietly:
                terminal.print_output(text)

    try:
        output = client.follow(task_id)
        read_to_end()
    except KeyboardInterrupt:
        client.cancel_task(task_id)
        terminal.warn(
            f"warlockd: cancelling {phrases.short(task_id)}. Press Ctrl-C again to stop waiting for it."
        )
        read_to_end()
        raise


@click.command()
@click.argument("names", metavar="ID|TAG...", nargs=-1, required=True)
@click.option("--timeout", type=DURATION, help="Give up after this long, such as 90s. The tasks go on.")
@json_option
@socket_options
def wait(socket: str | None, names: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait until tasks are over, and fail unless all completed.

    With --json it prints the finished task, or a list where several are named.

    \b
    Example:
      warlockd wait $(warlockd exec shop:report) --timeout 10m
    """
    finder, client, began = connect(socket), connect_patiently(socket), time.monotonic()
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
        terminal.print_json_list(task._asdict() for task in finished)
    elif as_json:
        terminal.print_json(finished[0]._asdict())
    if any(task.status is not Status.COMPLETE for task in finished):
        sys.exit(1)
