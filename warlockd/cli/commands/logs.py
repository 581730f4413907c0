"""`warlockd logs`."""

import sys
from collections import deque
from datetime import datetime
from typing import TYPE_CHECKING, NoReturn

import click

from warlockd.cli.follow import EXIT_INTERRUPTED, report_error, report_failure
from warlockd.cli.options import json_option
from warlockd.cli.render import terminal
from warlockd.cli.target import Target, target_options
from warlockd.client.blocking import Client
from warlockd.client.results import Event, Run, Task
from warlockd.errors import Unavailable
from warlockd.model import Status
from warlockd.reports import phrases
from warlockd.reports.clock import Clock
from warlockd.reports.lookup import fetch_schedule, find_task, schedule_meant, tasks_named

if TYPE_CHECKING:
    from warlockd.replies import Schedule

_MAX_REMEMBERED = 1000


@click.command()
@click.argument("name", metavar="ID|TAG")
@click.option(
    "-f", "--follow", is_flag=True, help="Go on printing: to its end, or a schedule's next runs too."
)
@click.option(
    "-n",
    "--runs",
    "limit",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="The last N runs. Default: 1.",
)
@json_option
@target_options
def logs(target: Target, name: str, follow: bool, limit: int, as_json: bool) -> None:
    """Print what a task, or a schedule's latest run, has written.

    Standard output gets only what the runs wrote. Headings and errors go to standard error.

    \b
    Examples:
      warlockd logs nightly-report -f
      warlockd logs 3fa9 -n 3
    """
    if follow and (as_json or limit > 1):
        raise click.UsageError("--follow goes with neither --json nor --runs")
    client = target.connect()
    try:
        if not follow:
            _print_runs(client, _last_runs(client, name, limit), headed=limit > 1, as_json=as_json)
        elif schedule := schedule_meant(client, name):
            _follow_schedule(target.connect_for_waiting(), schedule["name"], Clock.of(schedule))
        else:
            # After an overwrite, a run and the task that follows it have one tag.
            running = [task for task in tasks_named(client, name, 2) if task.status is Status.RUNNING]
            _follow_task(
                target.connect_for_waiting(), (running[0] if running else find_task(client, name)).id
            )
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)


def _last_runs(client: Client, name: str, limit: int) -> list[tuple[str, Task | Run]]:
    """Returns the runs oldest first, each with its task's id. A `Task` stands for a run under way."""
    runs: list[tuple[str, Task | Run]] = []
    # Fetch one task more, since a tag's latest task may not have started.
    found = tasks_named(client, name, limit + 1) or [find_task(client, name)]
    for task in found:
        if task.status is Status.RUNNING and len(runs) < limit:
            runs.append((task.id, client.get(task.id)))
        if len(runs) < limit:
            runs += [(task.id, run) for run in client.runs(task.id, limit=limit - len(runs))]
    if not runs:
        terminal.warn(f"warlockd: {phrases.short(found[0].id)} is {found[0].status}, and has not run")
    return runs[::-1]


def _print_runs(client: Client, runs: list[tuple[str, Task | Run]], *, headed: bool, as_json: bool) -> None:
    if as_json:
        fields = ("status", "started", "finished", "exit_code", "error", "output")
        terminal.print_json_list(
            {"id": task_id, **{name: getattr(run, name) for name in fields}} for task_id, run in runs
        )
        return
    clock = Clock.of(client.status()) if headed else None
    for task_id, run in runs:
        if clock:
            _print_heading(task_id, run.started, clock)
        terminal.print_output(run.output)
        if run.status is not Status.COMPLETE and run.status.is_over:
            report_error(f"warlockd: {phrases.short(task_id)} {phrases.ending(run.status)}", run.error)


def _print_heading(task_id: str, started: datetime | None, clock: Clock) -> None:
    start = f", started {clock.exact(started)}" if started else ""
    terminal.warn(f"==> {phrases.short(task_id)}{start} <==")


def _follow_task(client: Client, task_id: str) -> None:
    for text in client.follow(task_id):
        terminal.print_output(text)
    report_failure(client.get(task_id))


def _follow_schedule(client: Client, name: str, clock: Clock) -> NoReturn:
    shown: deque[str] = deque(maxlen=_MAX_REMEMBERED)

    def follow(task: Task) -> None:
        if task.id not in shown:
            shown.append(task.id)
            _print_heading(task.id, task.started, clock)
            _follow_task(client, task.id)

    while True:
        schedule = fetch_schedule(client, name)
        # Subscribe before looking up the latest run, so that no start is missed in between.
        starts = client.subscribe("task.started")
        for task in tasks_named(client, name, 1):
            follow(task)
        if not shown:
            terminal.warn(f"warlockd: waiting for the next run of {name}")
        try:
            for event in starts:
                if _belongs(event, schedule):
                    follow(client.get(event.task_id))
        except Unavailable:
            # The subscription fell behind during a long run. If the daemon has gone, the next call fails.
            starts.close()


def _belongs(event: Event, schedule: "Schedule") -> bool:
    task = event.data
    if schedule["tag"]:
        return (task["app"], task["tag"]) == (schedule["app"], schedule["name"])
    return (task["app"], task["tag"], task["action"]) == (schedule["app"], None, schedule["action"])
