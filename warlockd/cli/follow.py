"""Follows a task to its end for `--wait`, and reports how it ended."""

import signal
import sys
from collections.abc import Iterable

import click

from warlockd.cli.render import terminal
from warlockd.cli.target import Target
from warlockd.client.blocking import Client
from warlockd.client.results import Task, to_json
from warlockd.model import Status
from warlockd.reports import phrases

EXIT_TIMEOUT = 124
EXIT_INTERRUPTED = 128 + signal.SIGINT

wait_option = click.option(
    "--wait", is_flag=True, help="Print its output as it comes, and take its exit status. Ctrl-C cancels it."
)


def print_id_or_wait(target: Target, task_id: str, wait: bool, as_json: bool = False) -> None:
    """Ends a command that started a task. With `wait`, the command exits with the task's status."""
    if not wait:
        if as_json:
            terminal.print_json({"id": task_id})
        else:
            click.echo(task_id)
        return
    client = target.connect_for_waiting()
    try:
        _stream_output(client, task_id, quietly=as_json)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    task = client.get(task_id)
    if as_json:
        terminal.print_json(to_json(task))
    report_failure(task)
    sys.exit(exit_status(task))


def exit_status(task: Task) -> int:
    """Follows the conventions of the shell for signals, and of timeout(1) for timeouts."""
    if task.status is Status.COMPLETE:
        return 0
    if task.status is Status.TIMEOUT:
        return EXIT_TIMEOUT
    code = task.exit_code or 1
    return code if code > 0 else 128 - code


def report_failure(task: Task) -> None:
    """A complete task has an error if its result could not be kept."""
    if task.status.is_over and (task.error or task.status is not Status.COMPLETE):
        report_error(f"warlockd: {phrases.short(task.id)} {phrases.outcome(task)}", task.error)


def report_error(heading: str, error: str | None) -> None:
    """Prints to standard error, so that standard output has only what the task wrote."""
    lines = phrases.lines_of(error) if error else []
    if len(lines) > 1:
        for line in (f"{heading}:", *lines):
            terminal.warn(line)
    else:
        terminal.warn(": ".join([heading, *lines]))


def _stream_output(client: Client, task_id: str, *, quietly: bool) -> None:
    """The first Ctrl-C cancels the task, and its output goes on. A second one stops the waiting."""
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
