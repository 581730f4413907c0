"""`warlockd tasks` and `warlockd show`."""

import click

from warlockd.cli.filters import filter_options, read_filters
from warlockd.cli.options import json_option
from warlockd.cli.render import terminal
from warlockd.cli.target import Target, target_options
from warlockd.client.results import Json, to_json
from warlockd.reports.clock import Clock
from warlockd.reports.lookup import find_task, tag_advice

_UNLISTED = ("output", "result", "result_types", "params", "kwargs")
_ARGUMENTS = ("params", "params_types", "kwargs", "kwargs_types")


@click.command()
@filter_options
@click.option(
    "-n", "--limit", type=click.IntRange(0), default=50, metavar="N", help="How many; 0 for all. Default: 50."
)
@json_option
@target_options
def tasks(target: Target, typed_filters: Json, limit: int, as_json: bool) -> None:
    """List tasks and the executions of schedules, latest first.

    \b
    Examples:
      warlockd tasks --status failed --since 12h
      warlockd tasks --tag nightly-report --json
    """
    from warlockd.cli.render.tasks import print_tasks

    client = target.connect()
    clock = Clock.of(client.status())
    filters = read_filters(typed_filters, clock)
    found = client.tasks(limit=limit + 1 if limit else None, **filters)
    shown = found[: limit or None]
    if as_json:
        terminal.print_json_list(
            {name: value for name, value in to_json(task).items() if name not in _UNLISTED} for task in shown
        )
    else:
        print_tasks(shown, clock)
    if len(found) > len(shown):
        terminal.warn(f"There are more than these {limit:,}: raise -n, or give -n 0 for all.")
    elif not found and ((advice := tag_advice(client, filters.get("tag"))) or not as_json):
        terminal.warn(f"No task matches.{advice}" if filters else "There are no tasks.")


@click.command()
@click.argument("name", metavar="ID|TAG")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    default=10,
    metavar="N",
    help="Runs to show; 0 for all. Default: 10.",
)
@json_option
@target_options
def show(target: Target, name: str, limit: int, as_json: bool) -> None:
    """Show a task: each attempt, its error, CPU time and memory.

    An id may be shortened to a unique prefix. A tag means its latest task.

    \b
    Example:
      warlockd show 3fa9
    """
    from warlockd.cli.render.tasks import print_task

    client = target.connect()
    task = find_task(client, name)
    runs = client.runs(task.id, limit=limit or None)[::-1]
    stored = client.request("get", id=task.id)
    arguments = {name: stored[name] for name in _ARGUMENTS if name in stored}
    if as_json:
        terminal.print_json({**to_json(task), **arguments, "runs": list(map(to_json, runs))})
        return
    print_task(task, arguments, runs, limit, Clock.of(client.status()))
