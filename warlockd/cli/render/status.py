"""Draws the daemon's status and its schedules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from warlockd.cli.render import terminal
from warlockd.cli.render.table import Column, Row, print_facts, print_table
from warlockd.cli.render.terminal import Line, Styled
from warlockd.model import Status
from warlockd.reports import phrases
from warlockd.reports.clock import Clock
from warlockd.reports.status import concerns, describe_backlog, slot_pools, upcoming

if TYPE_CHECKING:
    from warlockd.replies import DaemonStatus, RecentResult, Schedule

MAX_RESULTS_DRAWN = 12
_MAX_PROBLEMS = 10


def print_status(status: DaemonStatus, failing: list[tuple[Schedule, str]]) -> None:
    clock = Clock.of(status)
    if found := concerns(status):
        terminal.print_line(Styled(f"Needs attention: {'; '.join(found)}.", "bold red"))
    else:
        terminal.print_line(Styled("All is well.", "bold green"))
    _print_problems(status["problems"])
    if failing:
        _print_failing(failing, status["schedules"]["failing"], clock)
    if missed := status.get("missed"):
        _print_missed(missed, status["schedules"]["missed"], clock)
    terminal.print_line()
    print_facts(_facts(status, clock), "bold")


def _print_problems(problems: list[str]) -> None:
    if problems:
        terminal.print_line()
        terminal.print_line(Styled("Refused config", "bold"), Styled(" (warlockd check lists it all)", "dim"))
    for problem in problems[:_MAX_PROBLEMS]:
        terminal.print_line(f"  {problem}")


def _print_failing(failing: list[tuple[Schedule, str]], total: int, clock: Clock) -> None:
    rows: list[Row] = []
    for schedule, cause in failing:
        last = schedule["recent"][-1]
        success = schedule["last_success"]
        rows.append(
            [
                f"  {schedule['name']}",
                Styled(f"{phrases.ending(last['status'])} {clock.relative(last['finished'])}", "red"),
                Styled(f"last success {clock.relative(success)}" if success else "no success yet", "dim"),
                cause,
            ]
        )
    terminal.print_line()
    terminal.print_line(Styled("Failing schedules", "bold"), Styled(" (warlockd why TAG says more)", "dim"))
    print_table([Column("", 20), Column(""), Column("", drop=2), Column("", 24, drop=1)], rows)
    if more := total - len(rows):
        terminal.print_line(Styled(f"  and {more:,} more", "dim"))


def _print_missed(missed: list[Schedule], total: int, clock: Clock) -> None:
    terminal.print_line()
    terminal.print_line(
        Styled("Missed while the daemon was stopped", "bold"),
        Styled(" (warlockd run-now TAG runs one)", "dim"),
    )
    rows: list[Row] = [[f"  {each['name']}", f"missed {phrases.missed(each, clock)}"] for each in missed]
    print_table([Column("", 20), Column("", 24)], rows)
    if more := total - len(rows):
        terminal.print_line(Styled(f"  and {more:,} more", "dim"))


def _facts(status: DaemonStatus, clock: Clock) -> list[tuple[str, str]]:
    schedules = status["schedules"]
    paused = f", {schedules['paused']:,} paused" if schedules["paused"] else ""
    starts = [f"{each.name} {clock.relative(each.start)}" for each in upcoming(status)[:3]]
    return [
        ("Running", ", ".join(f"{name} {pool['used']}/{pool['limit']}" for name, pool in slot_pools(status))),
        ("Backlog", describe_backlog(status["backlog"]) or "none"),
        ("Tasks", ", ".join(f"{n:,} {name}" for name, n in status["tasks"].items() if n) or "none"),
        ("Schedules", f"{schedules['total']:,}{paused}"),
        ("Next", ", ".join(starts) or "nothing"),
        ("Daemon", f"warlockd {status['version']}, pid {status['pid']}, up {clock.since(status['started'])}"),
        ("Config", f"{status['config'] or 'no file'} ({status['environment']}, {status['timezone']})"),
        ("Socket", status["socket"]),
    ]


def print_schedules(schedules: list[Schedule], clock: Clock) -> None:
    schedules = sorted(schedules, key=lambda schedule: (schedule["paused"], schedule["next"] or float("inf")))
    columns = [
        Column("SCHEDULE", 16),
        Column("WHEN", 14, drop=1),
        Column(f"NEXT ({clock.timezone})", drop=3),
        Column("STARTS"),
        Column("LAST"),
        Column("RECENT", drop=2),
    ]
    print_table(columns, (_schedule_row(schedule, clock) for schedule in schedules))


def _schedule_row(schedule: Schedule, clock: Clock) -> Row:
    zone = "" if schedule["timezone"] == clock.timezone else f" in {schedule['timezone']}"
    start = None if schedule["paused"] else schedule["next"]
    last: Line | None = None
    if schedule["active"]:
        last = [Styled("under way", "cyan")]
    elif schedule["recent"]:
        result = schedule["recent"][-1]
        last = [terminal.status_cell(result["status"]), Styled(f" {clock.relative(result['finished'])}")]
    return [
        schedule["name"],
        schedule["description"] + zone,
        clock.exact(start) if start else None,
        Styled("paused", "yellow") if schedule["paused"] else clock.relative(start) if start else None,
        last,
        sparkline(schedule["recent"][-MAX_RESULTS_DRAWN:]) or None,
    ]


def sparkline(results: Sequence[RecentResult]) -> Line:
    """Draws a bar for each completed execution, as tall as it was long, and a mark for each other one."""
    *bars, failed, cancelled = list(terminal.drawable("▁▂▃▄▅▆▇█✕·", "__..--==xo"))
    longest = max((each["seconds"] for each in results if each["status"] == Status.COMPLETE), default=0)
    line = []
    for result in results:
        status = Status(result["status"])
        if status is Status.COMPLETE:
            mark = bars[round(result["seconds"] / (longest or 1) * (len(bars) - 1))]
        else:
            mark = failed if status.is_failure else cancelled
        line.append(Styled(mark, terminal.status_cell(status).style))
    return line
