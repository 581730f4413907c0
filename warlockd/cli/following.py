"""Staying with a task as it runs: `logs`, `wait`, and the --wait of other commands."""

import signal
import sys
import time
from collections import deque
from datetime import datetime
from typing import NoReturn

import click

from warlockd.cli import display, phrases
from warlockd.cli.connecting import connect, connect_patiently, socket_options
from warlockd.cli.finding import find_schedule, find_task, tasks_named
from warlockd.cli.options import DURATION, json_option
from warlockd.cli.phrases import Clock
from warlockd.client.blocking import Client
from warlockd.client.results import Event, Run, Task
from warlockd.errors import Unavailable, WaitTimeout
from warlockd.model import Status, format_duration

EXIT_TIMEOUT = 124
EXIT_INTERRUPTED = 128 + signal.SIGINT
_RUNS_REMEMBERED = 1000

wait_option = click.option(
    "--wait", is_flag=True, help="Print its output as it comes, and take its exit status. Ctrl-C cancels it."
)


def hand_over(socket: str | None, task_id: str, wait: bool, as_json: bool = False) -> None:
    """What a command that has started a task does next: print its id, or attend it."""
    if not wait:
        display.print_json({"id": task_id}) if as_json else click.echo(task_id)
        return
    client = connect_patiently(socket)
    try:
        _attend(client, task_id, quietly=as_json)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    task = client.get(task_id)
    if as_json:
        display.print_json(task._asdict())
    _report_failure(task)
    sys.exit(exit_status(task))


def exit_status(task: Task) -> int:
    """As a shell would have it, and as timeout(1) does."""
    if task.status is Status.COMPLETE:
        return 0
    if task.status is Status.TIMEOUT:
        return EXIT_TIMEOUT
    code = task.exit_code or 1
    return code if code > 0 else 128 - code


def _attend(client: Client, task_id: str, *, quietly: bool) -> None:
    show = len if quietly else display.print_output
    stream = None
    try:
        stream = client.follow(task_id)
        for text in stream:
            show(text)
    except KeyboardInterrupt:
        client.cancel_task(task_id)
        display.warn(
            f"warlockd: cancelling {phrases.short(task_id)}. Press Ctrl-C again to stop waiting for it."
        )
        for text in stream or ():
            show(text)
        raise


def _report_failure(task: Task) -> None:
    """An error is no part of the output, so it goes to standard error."""
    if task.status is not Status.COMPLETE and task.status.is_over:
        _report(f"warlockd: {phrases.short(task.id)} {phrases.outcome(task)}", task.error)


def _report(heading: str, error: str | None) -> None:
    lines = display.lines_of(error) if error else []
    for line in [f"{heading}: {lines[0]}"] if len(lines) == 1 else [heading + ":" * bool(lines), *lines]:
        display.warn(line)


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
            display.print_line(
                f"{phrases.short(task.id)}  {task.name}  ",
                display.status_cell(task.status)._replace(text=told),
            )
    if as_json:
        views = [task._asdict() for task in finished]
        display.print_json_list(views) if len(views) > 1 else display.print_json(views[0])
    sys.exit(any(task.status is not Status.COMPLETE for task in finished))


@click.command()
@click.argument("name", metavar="ID|TAG")
@click.option(
    "-f", "--follow", is_flag=True, help="Go on printing: to its end, or a schedule's next runs too."
)
@click.option(
    "-n",
    "--runs",
    "most",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="The last N runs. Default: 1.",
)
@json_option
@socket_options
def logs(socket: str | None, name: str, follow: bool, most: int, as_json: bool) -> None:
    """Print what a task, or a schedule's latest run, has written.

    Standard output gets only what the runs wrote. Headings and errors go to standard error.

    \b
    Examples:
      warlockd logs nightly-report -f
      warlockd logs 3fa9 -n 3
    """
    if follow and (as_json or most > 1):
        raise click.UsageError("--follow goes with neither --json nor --runs")
    client = connect(socket)
    try:
        if not follow:
            _print_runs(client, _last_runs(client, name, most), headed=most > 1, as_json=as_json)
        elif schedule := find_schedule(client, name):
            _follow_schedule(connect_patiently(socket), schedule["name"], Clock.of(schedule))
        else:
            _follow_task(connect_patiently(socket), find_task(client, name).id)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)


def _last_runs(client: Client, name: str, most: int) -> list[tuple[str, Task | Run]]:
    """Oldest first, each with its task's id. A run that is under way is its task."""
    runs: list[tuple[str, Task | Run]] = []
    # One more, since a tag's latest task may not have started.
    found = tasks_named(client, name, most + 1) or [find_task(client, name)]
    for task in found:
        if task.status is Status.RUNNING and len(runs) < most:
            runs.append((task.id, client.get(task.id)))
        if len(runs) < most:
            runs += [(task.id, run) for run in client.runs(task.id, limit=most - len(runs))]
    if not runs:
        display.warn(f"warlockd: {phrases.short(found[0].id)} is {found[0].status}, and has not run")
    return runs[::-1]


def _print_runs(client: Client, runs: list[tuple[str, Task | Run]], *, headed: bool, as_json: bool) -> None:
    if as_json:
        fields = ("status", "started", "finished", "exit_code", "error", "output")
        display.print_json_list(
            {"id": id, **{name: getattr(run, name) for name in fields}} for id, run in runs
        )
        return
    clock = Clock.of(client.status()) if headed else None
    for task_id, run in runs:
        if clock:
            _print_heading(task_id, run.started, clock)
        display.print_output(run.output)
        if run.status is not Status.COMPLETE and run.status.is_over:
            _report(f"warlockd: {phrases.short(task_id)} {phrases.ending(run.status)}", run.error)


def _print_heading(task_id: str, started: datetime | None, clock: Clock) -> None:
    display.warn(f"==> {phrases.short(task_id)}{f', started {clock.exact(started)}' if started else ''} <==")


def _follow_task(client: Client, task_id: str) -> None:
    for text in client.follow(task_id):
        display.print_output(text)
    _report_failure(client.get(task_id))


def _follow_schedule(client: Client, name: str, clock: Clock) -> NoReturn:
    shown: deque[str] = deque(maxlen=_RUNS_REMEMBERED)

    def follow(task: Task) -> None:
        if task.id not in shown:
            shown.append(task.id)
            _print_heading(task.id, task.started, clock)
            _follow_task(client, task.id)

    while True:
        schedule = client.why(name)
        # First, so that no start can fall between the look at the latest and the subscription.
        starts = client.subscribe("task.started")
        for task in tasks_named(client, name, 1):
            follow(task)
        if not shown:
            display.warn(f"warlockd: waiting for the next run of {name}")
        try:
            for event in starts:
                if _belongs(event, schedule["app"], schedule["tag"] and name, schedule["action"]):
                    follow(client.get(event.task_id))
        except Unavailable:
            starts.close()  # It fell behind during a long run. If the daemon has gone, the next call says so.


def _belongs(event: Event, app: str, tag: str | None, action: str) -> bool:
    data = event.data
    return bool(data["app"] == app and data["tag"] == tag and (tag or data["action"] == action))
