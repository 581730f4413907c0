"""The commands that control tasks and schedules: `cancel`, `retry`, `run-now`, `pause` and `resume`."""

import sys

import click

from warlockd.cli.filters import filter_options, read_filters
from warlockd.cli.follow import print_id_or_wait, wait_option
from warlockd.cli.options import json_option
from warlockd.cli.render import terminal
from warlockd.cli.target import Target, target_options
from warlockd.client.blocking import Client
from warlockd.client.results import Json, Task
from warlockd.model import Status
from warlockd.reports import phrases
from warlockd.reports.clock import Clock
from warlockd.reports.holders import SUBMITTED, UNFINISHED, is_caller, refusal
from warlockd.reports.lookup import advising, fetch_schedule, find_task, tag_advice
from warlockd.schedule.words import count


@click.command()
@click.argument("names", metavar="[ID|TAG]...", nargs=-1)
@filter_options
@click.option("--all", "everything", is_flag=True, help="Every unfinished task that you can see.")
@json_option
@target_options
def cancel(
    target: Target, names: tuple[str, ...], typed_filters: Json, everything: bool, as_json: bool
) -> None:
    """Cancel the named tasks, or all that match the filters of `tasks`.

    A run gets SIGTERM, and SIGKILL 5 s later. A schedule goes on: `pause` is what stops one.
    Where several users hold a tag, it means your own task, with --tag too, unless you add --all.

    \b
    Examples:
      warlockd cancel 3fa9
      warlockd cancel --queue mail --status pending
    """
    if bool(names) == bool(typed_filters or everything):
        raise click.UsageError("name tasks, or give filters such as --queue mail, or --all; but not both")
    client = target.connect()
    if names:
        # Look every name up first, so that a mistyped one stops the command before anything is cancelled.
        tasks = {task.id: task for name in names for task in _find_with_follower(client, name)}
        cancelled, is_whole = _cancel_each(client, list(tasks.values()), quietly=as_json)
    else:
        filters = read_filters(typed_filters, Clock.of(client.status()))
        if "tag" in filters and not everything and (own := _own_among_holders(client, filters)):
            cancelled, is_whole = _cancel_each(client, own, quietly=as_json)
            terminal.warn("Other users' tasks with this tag go on: add --all to cancel them too.")
        else:
            cancelled, is_whole = _cancel_matching(client, filters, quietly=as_json), True
    if as_json:
        terminal.print_json_list(cancelled)
    if not is_whole:
        sys.exit(1)


def _find_with_follower(client: Client, name: str) -> list[Task]:
    """A tag may be on a running task and on the one that overwrote it."""
    task = find_task(client, name)
    if name != task.tag or task.kind not in SUBMITTED:
        return [task]
    unfinished = client.tasks(limit=None, status=UNFINISHED, tag=name)
    both = [
        other
        for other in unfinished
        if (other.user, other.app) == (task.user, task.app) and other.kind in SUBMITTED
    ]
    if unfinished and not both:
        raise refusal(name, [task, *unfinished], "yours is over, so give an id")
    return both or [task]


def _own_among_holders(client: Client, filters: Json) -> list[Task]:
    """The caller's tasks, if those of several users match. Raises InvalidTask if none is the caller's."""
    where: Json = {"status": UNFINISHED, **filters}
    tasks = [task for task in client.tasks(limit=None, **where) if not task.status.is_over]
    if len({task.user for task in tasks}) < 2:
        return []
    if not (own := [task for task in tasks if is_caller(task.user)]):
        raise refusal(filters["tag"], tasks, "give an id, or add --all")
    return own


def _cancel_matching(client: Client, filters: Json, *, quietly: bool) -> list[str]:
    cancelled = client.cancel_tasks(**filters)
    if not cancelled:
        terminal.warn(f"No unfinished task matches.{tag_advice(client, filters.get('tag'))}")
    elif not quietly:
        terminal.print_line(f"Cancelled {count(len(cancelled), 'task')}.")
    return cancelled


def _cancel_each(client: Client, tasks: list[Task], *, quietly: bool) -> tuple[list[str], bool]:
    """Returns the ids of those that were cancelled, and whether that is all of them."""
    cancelled = []
    # What is pending goes first, or the end of a run might let it start.
    for task in sorted(tasks, key=lambda task: task.status is Status.RUNNING):
        label = f"{phrases.short(task.id)} ({task.name})"
        if not client.cancel_task(task.id):
            terminal.warn(
                f"warlockd: {label} is over already: it {phrases.ending(client.get(task.id).status)}"
            )
            continue
        cancelled.append(task.id)
        if not quietly:
            signalled = ": it gets SIGTERM, and SIGKILL 5 s later" if task.status is Status.RUNNING else ""
            terminal.print_line(f"Cancelled {label}{signalled}.")
    return cancelled, len(cancelled) == len(tasks)


@click.command()
@click.argument("name", metavar="ID|TAG")
@wait_option
@json_option
@target_options
def retry(target: Target, name: str, wait: bool, as_json: bool) -> None:
    """Run a finished task again, and print its id.

    It keeps its id and its earlier runs. An execution of a schedule gets a new id, as with `run-now`.

    \b
    Example:
      warlockd retry 3fa9 --wait
    """
    client = target.connect()
    print_id_or_wait(target, client.retry(find_task(client, name).id), wait, as_json)


@click.command("run-now")
@click.argument("tag")
@wait_option
@json_option
@target_options
def run_now(target: Target, tag: str, wait: bool, as_json: bool) -> None:
    """Start a schedule now, and print the execution's id.

    It obeys the schedule's `overlap`, ignores a pause, and leaves the history alone.

    \b
    Example:
      warlockd run-now nightly-report --wait
    """
    client = target.connect()
    with advising(client, tag):
        task_id = client.run_now(tag)
    print_id_or_wait(target, task_id, wait, as_json)


@click.command()
@click.argument("tag")
@target_options
def pause(target: Target, tag: str) -> None:
    """Skip a schedule's occurrences until it is resumed.

    A pause survives a restart, and what it skips is never caught up.

    \b
    Example:
      warlockd pause nightly-report
    """
    client = target.connect()
    with advising(client, tag):
        changed = client.pause(tag)
    schedule = fetch_schedule(client, tag)
    told = f"Paused {schedule['name']}." if changed else f"{schedule['name']} was paused already."
    going_on = [f" Its execution {phrases.short(task_id)} goes on." for task_id in schedule["active"][:3]]
    terminal.print_line(told, *going_on)


@click.command()
@click.argument("tag")
@target_options
def resume(target: Target, tag: str) -> None:
    """Let a paused schedule run again, from its next occurrence.

    \b
    Example:
      warlockd resume nightly-report
    """
    client = target.connect()
    with advising(client, tag):
        changed = client.resume(tag)
    schedule = fetch_schedule(client, tag)
    clock, start = Clock.of(schedule), schedule["next"]
    told = f"Resumed {schedule['name']}." if changed else f"{schedule['name']} was not paused."
    coming = (
        f" It next runs {clock.spoken(start)} {clock.timezone}, {clock.relative(start)}." if start else ""
    )
    terminal.print_line(told, coming)
