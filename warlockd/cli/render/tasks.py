"""Draws a list of tasks, or one task with its runs."""

import contextlib
import json
from typing import Any

from warlockd.cli.render import terminal
from warlockd.cli.render.table import Column, print_facts, print_table
from warlockd.cli.render.terminal import Cell, Styled
from warlockd.client.results import Json, Run, Task, to_json
from warlockd.model import Status, format_duration
from warlockd.reports import phrases
from warlockd.reports.clock import Clock
from warlockd.values import restore

_MAX_OUTPUT_LINES = 10
_MAX_VALUE_LENGTH = 1000
_ORIGINS = {
    "occurrence": "an occurrence of a schedule",
    "catchup": "a catch-up of a schedule",
    "manual": "a schedule that was started by hand",
    "handler": "a call of the error handler",
}


def print_tasks(found: list[Task], clock: Clock) -> None:
    columns = [
        Column("ID"),
        Column("TASK", 18),
        Column("STATUS"),
        Column(f"STARTED ({clock.timezone})", drop=3),
        Column("TOOK", drop=2, right=True),
    ]
    # A column that is the same in every row would only take up room.
    varying = [name for name in ("user", "app", "queue") if len({getattr(task, name) for task in found}) > 1]
    columns += [*(Column(name.upper(), drop=4) for name in varying), Column("NOTE", 16, drop=1)]
    print_table(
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


def print_task(task: Task, arguments: Json, runs: list[Run], limit: int, clock: Clock) -> None:
    """`runs` come oldest first, and `limit` is how many were asked for."""
    terminal.print_line(Styled(task.id, "bold"), f"  {task.name}  ", terminal.status_cell(task.status))
    facts = _facts(task, arguments, clock)
    print_facts((f"  {label}", text) for label, text in facts.items() if text)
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
    params, kwargs = (_restored(arguments, name) for name in ("params", "kwargs"))
    given = [*map(_brief, params), *(f"{name}={_brief(value)}" for name, value in kwargs.items())]
    is_early = task.next_run and task.next_run.timestamp() > clock.now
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
        "Waits for": task.waiting_for if is_early else None,
    }


def _print_run(task: Task, run: Run, clock: Clock) -> None:
    is_one_of_many = task.period or run.execution > 1
    heading = f"Execution {run.execution}, attempt" if is_one_of_many else "Attempt"
    facts = [f"started {clock.exact(run.started)}", f"took {phrases.took(run)}", *phrases.usage(run)]
    terminal.print_line()
    terminal.print_line(Styled(f"{heading} {run.attempt}  ", "bold"), terminal.status_cell(run.status))
    terminal.print_line(Styled(f"  {', '.join(facts)}", "dim"))
    _print_tail(task, run.output)
    view = to_json(run)
    if view.get("result_unavailable") and view["result"] is None:
        terminal.print_line(
            Styled("  Result  ", "dim"), Styled(f"unavailable: {phrases.cause(run)}", "yellow")
        )
        return
    for line in phrases.lines_of(run.error) if run.error else ():
        terminal.print_line(Styled(f"  {line}", "red"))
    if view["result"] is not None:
        terminal.print_line(Styled("  Result  ", "dim"), _brief(_restored(view, "result")))


def _print_tail(task: Task, output: str) -> None:
    lines = phrases.lines_of(output.rstrip()) if output.strip() else []
    if earlier := len(lines[:-_MAX_OUTPUT_LINES]):
        terminal.print_line(
            Styled(f"  | ({earlier:,} more before: warlockd logs {phrases.short(task.id)})", "dim")
        )
    for line in lines[-_MAX_OUTPUT_LINES:]:
        terminal.print_line(Styled("  | ", "dim"), _shortened(line))


def _restored(view: Json, name: str) -> Any:
    """The value as its task had it, or in its plain form if its types are unknown here."""
    with contextlib.suppress(ValueError):
        return restore(view[name], view.get(f"{name}_types"))
    return view[name]


def _brief(value: object) -> str:
    """As JSON, or as Python writes it if JSON would hide a type."""
    try:
        return _shortened(json.dumps(value, ensure_ascii=False, allow_nan=False))
    except (TypeError, ValueError):
        try:
            return _shortened(repr(value))
        except ValueError:
            return "(it holds a number that is too long to print: --json has it)"


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}... (--json has all of it)"
