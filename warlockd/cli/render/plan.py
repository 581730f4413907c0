"""A plan, told to a person: what is supposed, a timeline, what the start brings, and what comes next."""

import itertools

from warlockd.cli.render import terminal, timeline
from warlockd.cli.render.terminal import Cell, Styled, format_clock
from warlockd.model import format_duration
from warlockd.schedule.plan import Event, Outlook, Plan
from warlockd.schedule.words import count

_KINDS_BY_INTEREST = ("catchup", "skip", "run")


def print_report(plan: Plan, premise: str, timezone: str, most: int) -> None:
    """`most` bounds each part, so that the report stays readable with any number of schedules."""
    terminal.print_line(Styled(premise, "bold"))
    terminal.print_line(
        Styled(f"Looking ahead to {moment(plan.until, timezone)}. Times are in {timezone}.", "dim")
    )
    terminal.print_line()
    if not plan.outlooks:
        terminal.print_line("No schedules are configured.")
        return
    shown = plan.outlooks if len(plan.outlooks) <= most else sorted(plan.outlooks, key=_interest)[:most]
    timeline.draw(plan, shown, timezone)
    _print_rest(len(plan.outlooks) - len(shown))
    _print_start(plan, timezone, most)
    _print_runs(plan, timezone, most)


def outage_premise(stop: float, start: float, timezone: str) -> str:
    same_day = terminal.local_time(stop, timezone).date() == terminal.local_time(start, timezone).date()
    end = format_clock(start, timezone) if same_day else moment(start, timezone)
    return f"If the daemon is down from {moment(stop, timezone)} to {end} ({format_duration(start - stop)})"


def moment(at: float, timezone: str) -> str:
    local = terminal.local_time(at, timezone)
    return f"{local:%a} {local.day} {local:%b %Y} {format_clock(at, timezone)}"


def _print_start(plan: Plan, timezone: str, most: int) -> None:
    events = plan.start_events()
    if not events and plan.down_since is None:
        return
    events.sort(key=lambda event: _KINDS_BY_INTEREST.index(event.kind))
    kinds = [event.kind for event in events]
    caught_up, skipped = kinds.count("catchup"), kinds.count("skip")
    summary = (
        f"{caught_up:,} caught up, {skipped:,} skipped" if caught_up or skipped else "nothing to catch up"
    )
    terminal.print_line()
    terminal.print_line(Styled("As it starts", "bold"), f": {summary}")
    terminal.print_table([], (_start_row(plan, event, timezone) for event in events[:most]))
    _print_rest(len(events) - most)


def _start_row(plan: Plan, event: Event, timezone: str) -> list[Cell]:
    at, due = _short(event.at, plan, timezone), _short(event.due, plan, timezone)
    missed = timeline.count_up(plan.missed(event.entry))
    lost = f"the run due {due}" if missed in ("0", "1") else f"{missed} runs, the last due {due}"
    if event.kind == "skip":
        return [event.entry.name, Styled("skipped", "yellow"), f"{lost}: {event.reason}"]
    if event.kind == "catchup":
        once = "for" if missed in ("0", "1") else "once, for"
        return [event.entry.name, Styled("caught up", timeline.CATCHUP.style), f"at {at}, {once} {lost}"]
    return [event.entry.name, Styled("runs", timeline.RUN.style), f"at {at}, as at every start"]


def _print_runs(plan: Plan, timezone: str, most: int) -> None:
    firsts = itertools.chain(*(itertools.islice(outlook.runs(plan.until), 1) for outlook in plan.outlooks))
    runs = sorted(firsts, key=lambda event: event.at)
    terminal.print_line()
    if not runs:
        terminal.print_line("No regular run falls in this time.")
        return
    terminal.print_line(Styled("Next regular run of each", "bold"))
    terminal.print_table([], (_run_row(plan, event, timezone) for event in runs[:most]))
    _print_rest(len(runs) - most)


def _run_row(plan: Plan, event: Event, timezone: str) -> list[Cell]:
    entry = event.entry
    zone = "" if entry.when.timezone == timezone else f" in {entry.when.timezone}"
    jitter = f", plus {format_duration(entry.offset)} of jitter" if entry.offset else ""
    return [entry.name, _short(event.at, plan, timezone), Styled(event.reason + zone + jitter, "dim")]


def _print_rest(number: int) -> None:
    if number > 0:
        terminal.print_line(Styled(f"and {count(number, 'more schedule')}", "dim"))


def _interest(outlook: Outlook) -> tuple[int, float]:
    event = outlook.at_start
    if event:
        return _KINDS_BY_INTEREST.index(event.kind), event.at
    return len(_KINDS_BY_INTEREST), outlook.entry.when.next(outlook.after) or float("inf")


def _short(at: float, plan: Plan, timezone: str) -> str:
    """A time with no more of its date than it takes to tell it from the plan's start."""
    local = terminal.local_time(at, timezone)
    days = abs((local.date() - terminal.local_time(plan.start, timezone).date()).days)
    if days > 6:
        return moment(at, timezone)
    return f"{local:%a} {format_clock(at, timezone)}" if days else format_clock(at, timezone)
