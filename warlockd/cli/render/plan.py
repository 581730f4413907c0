"""Draws a plan: its premise, a timeline, what the daemon's start brings, and each schedule's next run."""

import itertools

from warlockd.cli.render import terminal, timeline
from warlockd.cli.render.table import print_table, wrapping
from warlockd.cli.render.terminal import Cell, Styled
from warlockd.model import format_duration
from warlockd.reports.clock import format_clock, local_time
from warlockd.schedule.plan import Event, Outlook, Plan
from warlockd.schedule.words import count

_KINDS_BY_INTEREST = ("catchup", "skip", "run")


def print_plan(plan: Plan, premise: str, timezone: str, limit: int) -> None:
    """`limit` caps the schedules in each part, so that a large config stays readable."""
    terminal.print_line(Styled(premise, "bold"))
    terminal.print_line(
        Styled(f"Looking ahead to {moment(plan.until, timezone)}. Times are in {timezone}.", "dim")
    )
    terminal.print_line()
    if not plan.outlooks:
        terminal.print_line("No schedules are configured.")
        return
    shown = plan.outlooks if len(plan.outlooks) <= limit else sorted(plan.outlooks, key=_interest)[:limit]
    timeline.draw(plan, shown, timezone)
    _print_rest(len(plan.outlooks) - len(shown))
    _print_start(plan, timezone, limit)
    _print_runs(plan, timezone, limit)


def outage_premise(stop: float, start: float, timezone: str) -> str:
    same_day = local_time(stop, timezone).date() == local_time(start, timezone).date()
    end = format_clock(start, timezone) if same_day else moment(start, timezone)
    return f"If the daemon is down from {moment(stop, timezone)} to {end} ({format_duration(start - stop)})"


def moment(at: float, timezone: str) -> str:
    local = local_time(at, timezone)
    return f"{local:%a} {local.day} {local:%b %Y} {format_clock(at, timezone)}"


def _print_start(plan: Plan, timezone: str, limit: int) -> None:
    events = plan.start_events()
    if not events and plan.down_since is None:
        return
    events.sort(key=lambda event: _KINDS_BY_INTEREST.index(event.decision.kind))
    kinds = [event.decision.kind for event in events]
    caught_up, skipped = kinds.count("catchup"), kinds.count("skip")
    summary = (
        f"{caught_up:,} caught up, {skipped:,} skipped" if caught_up or skipped else "nothing to catch up"
    )
    terminal.print_line()
    terminal.print_line(Styled("As it starts", "bold"), f": {summary}")
    print_table(wrapping("", "", ""), (_start_row(plan, event, timezone) for event in events[:limit]))
    _print_rest(len(events) - limit)


def _start_row(plan: Plan, event: Event, timezone: str) -> list[Cell]:
    entry, decision = event
    at, due = _short(decision.at, plan, timezone), _short(decision.due, plan, timezone)
    missed = timeline.count_up(plan.missed(entry))
    lost = (
        f"the run due {due}" if missed <= 1 else f"{timeline.format_count(missed)} runs, the last due {due}"
    )
    if decision.kind == "skip":
        return [entry.name, Styled("skipped", "yellow"), f"{lost}: {decision.reason}"]
    if decision.kind == "catchup":
        once = "for" if missed <= 1 else "once, for"
        return [entry.name, Styled("caught up", timeline.CATCHUP.style), f"at {at}, {once} {lost}"]
    rule = "unless it has run since the host booted" if entry.when.once_per_boot else "as at every start"
    return [entry.name, Styled("runs", timeline.RUN.style), f"at {at}, {rule}"]


def _print_runs(plan: Plan, timezone: str, limit: int) -> None:
    firsts = itertools.chain(*(itertools.islice(outlook.runs(plan.until), 1) for outlook in plan.outlooks))
    runs = sorted(firsts, key=lambda event: event.decision.at)
    terminal.print_line()
    if not runs:
        terminal.print_line("No regular run falls in this time.")
        return
    terminal.print_line(Styled("Next regular run of each", "bold"))
    print_table(wrapping("", "", ""), (_run_row(plan, event, timezone) for event in runs[:limit]))
    _print_rest(len(runs) - limit)


def _run_row(plan: Plan, event: Event, timezone: str) -> list[Cell]:
    entry, decision = event
    zone = "" if entry.when.timezone == timezone else f" in {entry.when.timezone}"
    jitter = f", plus {format_duration(entry.offset)} of jitter" if entry.offset else ""
    return [entry.name, _short(decision.at, plan, timezone), Styled(decision.reason + zone + jitter, "dim")]


def _print_rest(number: int) -> None:
    if number > 0:
        terminal.print_line(Styled(f"and {count(number, 'more schedule')}", "dim"))


def _interest(outlook: Outlook) -> tuple[int, float]:
    if decision := outlook.at_start:
        return _KINDS_BY_INTEREST.index(decision.kind), decision.at
    return len(_KINDS_BY_INTEREST), outlook.entry.when.next(outlook.after) or float("inf")


def _short(at: float, plan: Plan, timezone: str) -> str:
    """Formats a time with only as much of its date as differs from the plan's start."""
    local = local_time(at, timezone)
    days = abs((local.date() - local_time(plan.start, timezone).date()).days)
    if days > 6:
        return moment(at, timezone)
    return f"{local:%a} {format_clock(at, timezone)}" if days else format_clock(at, timezone)
