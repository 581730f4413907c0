"""Looking at tasks: `tasks` and `show`."""

import json

import click

from warlockd.cli.lookup import filter_options, find_task, read_filters, tag_advice
from warlockd.cli.options import json_option
from warlockd.cli.render import phrases, terminal
from warlockd.cli.render.phrases import Clock
from warlockd.cli.render.table import Column, print_grid
from warlockd.cli.render.terminal import Cell, Styled
from warlockd.cli.target import connect, socket_options
from warlockd.client.results import Json, Run, Task
from warlockd.model import Status, format_duration

_UNLISTED = ("output", "result", "params", "kwargs")
_OUTPUT_LINES = 10
_LONGEST_VALUE = 1000
_ORIGINS = {
    "occurrence": "an occurrence of a schedule",
    "catchup": "a catch-up of a schedule",
    "manual": "a schedule that was started by hand",
    "handler": "a call of the error handler",
}


@click.command()
@filter_options
@click.option(
    "-n", "--limit", type=click.IntRange(0), default=50, metavar="N", help="How many; 0 for all. Default: 50."
)
@json_option
@socket_options
def tasks(socket: str | None, typed_filters: Json, limit: int, as_json: bool) -> None:
    """List tasks and the executions of schedules, latest first.

    \b
    Examples:
      warlockd tasks --status failed --since 12h
      warlockd tasks --tag nightly-report --json
    """
    client = connect(socket)
    report = client.status()
    clock, filters = Clock.of(report), read_filters(typed_filters, report)
    found = client.tasks(limit=limit + 1 if limit else None, **filters)
    shown = found[: limit or None]
    if as_json:
        terminal.print_json_list(
            {name: value for name, value in task._asdict().items() if name not in _UNLISTED} for task in shown
        )
    else:
        _print_tasks(shown, clock)
    if len(found) > len(shown):
        terminal.warn(f"There are more than these {limit:,}: raise -n, or give -n 0 for all.")
    elif not found and ((advice := tag_advice(client, filters)) or not as_json):
        terminal.warn(f"No task matches.{advice}" if filters else "There are no tasks.")


def _print_tasks(found: list[Task], clock: Clock) -> None:
    columns = [
        Column("ID"),
        Column("TASK", 18),
        Column("STATUS"),
        Column(f"STARTED ({clock.timezone})", spare=3),
        Column("TOOK", spare=2, right=True),
    ]
    # What is the same for all would only take up room.
    varying = [name for name in ("user", "app", "queue") if len({getattr(task, name) for task in found}) > 1]
    columns += [*(Column(name.upper(), spare=4) for name in varying), Column("NOTE", 16, spare=1)]
    print_grid(
        columns,
        (
            [
                phrases.short(task.id),
                task.name,
                terminal.status_cell(task.status),
                clock.exact(task.started) if task.started else None,
                _length(task, clock),
                *(getattr(task, name) for name in varying),
                _note(task, clock),
            ]
            for task in found
        ),
    )


def _length(task: Task, clock: Clock) -> str | None:
    return clock.since(task.started) if task.status is Status.RUNNING and task.started else phrases.took(task)


def _note(task: Task, clock: Clock) -> str:
    notes = [
        {"catchup": "catch-up", "manual": "by hand", "handler": "error handler"}.get(task.kind),
        task.status is Status.PENDING and phrases.prospect(task, clock),
        task.attempts > 1 and f"attempt {task.attempts}",
        phrases.cause(task),
    ]
    return "; ".join(note for note in notes if note)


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
@socket_options
def show(socket: str | None, name: str, limit: int, as_json: bool) -> None:
    """Show a task: each attempt, its error, CPU time and memory.

    An id may be shortened to a unique prefix. A tag means its latest task.

    \b
    Example:
      warlockd show 3fa9
    """
    client = connect(socket)
    task = find_task(client, name)
    runs = client.runs(task.id, limit=limit or None)[::-1]
    stored = client.request("get", id=task.id)
    arguments = {"params": stored["params"], "kwargs": stored["kwargs"]}
    if as_json:
        terminal.print_json({**task._asdict(), **arguments, "runs": [run._asdict() for run in runs]})
        return
    clock = Clock.of(client.status())
    terminal.print_line(Styled(task.id, "bold"), f"  {task.name}  ", terminal.status_cell(task.status))
    facts = _facts(task, arguments, clock)
    terminal.print_table([], ([Styled(f"  {label}", "dim"), text] for label, text in facts.items() if text))
    if runs and len(runs) == limit and runs[0].number > 1:
        terminal.print_line()
        terminal.print_line(Styled(f"These are its last {limit} runs. -n 0 shows all that are kept.", "dim"))
    for run in runs:
        _print_run(task, run, clock)
    if task.status is Status.RUNNING and task.started:
        terminal.print_line()
        heading = Styled(f"Attempt {task.attempts}  ", "bold")
        terminal.print_line(heading, terminal.status_cell(task.status), f" for {clock.since(task.started)}")
        _print_tail(task, task.output)


def _facts(task: Task, arguments: Json, clock: Clock) -> dict[str, Cell]:
    given = [*map(_brief, arguments["params"])]
    given += [f"{name}={_brief(value)}" for name, value in arguments["kwargs"].items()]
    return {
        "Action": task.action,
        "Arguments": ", ".join(given),
        "Kind": f"an interval of {format_duration(task.period)}" if task.period else _ORIGINS.get(task.kind),
        "Runs as": task.user + (f", in the app {task.app}" if task.app else ""),
        "Queue": task.queue,
        "Priority": str(task.priority or ""),
        "Submitted": f"{clock.exact(task.submitted)} {clock.timezone}, {clock.relative(task.submitted)}",
        "Due": f"{clock.exact(task.due)} {clock.timezone}, {clock.relative(task.due)}",
        "Now": phrases.prospect(task, clock) if task.status is Status.PENDING else None,
    }


def _print_run(task: Task, run: Run, clock: Clock) -> None:
    is_one_of_many = task.period or run.execution > 1
    heading = f"Execution {run.execution}, attempt" if is_one_of_many else "Attempt"
    facts = [f"started {clock.exact(run.started)}", f"took {phrases.took(run)}", *phrases.usage(run)]
    terminal.print_line()
    terminal.print_line(Styled(f"{heading} {run.attempt}  ", "bold"), terminal.status_cell(run.status))
    terminal.print_line(Styled(f"  {', '.join(facts)}", "dim"))
    _print_tail(task, run.output)
    for line in terminal.lines_of(run.error) if run.error else ():
        terminal.print_line(Styled(f"  {line}", "red"))
    if run.result is not None:
        terminal.print_line(Styled("  Result  ", "dim"), _brief(run.result))


def _print_tail(task: Task, output: str) -> None:
    lines = terminal.lines_of(output.rstrip()) if output.strip() else []
    if earlier := len(lines[:-_OUTPUT_LINES]):
        terminal.print_line(
            Styled(f"  | ({earlier:,} more before: warlockd logs {phrases.short(task.id)})", "dim")
        )
    for line in lines[-_OUTPUT_LINES:]:
        terminal.print_line(Styled("  | ", "dim"), _shortened(line))


def _brief(value: object) -> str:
    return _shortened(json.dumps(value, ensure_ascii=False))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}... (--json has all of it)"
