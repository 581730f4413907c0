"""The daemon at a glance: `status` and `schedules`."""

import click

from warlockd.cli.lookup import get_each
from warlockd.cli.options import json_option
from warlockd.cli.render import phrases, terminal
from warlockd.cli.render.phrases import Clock
from warlockd.cli.render.table import Column, Line, print_grid
from warlockd.cli.render.terminal import Cell, Styled
from warlockd.cli.target import connect, socket_options
from warlockd.client.blocking import Client
from warlockd.client.results import Json
from warlockd.model import Status
from warlockd.schedule.words import count

_WORRYING_WAIT = 60
_MAX_PROBLEMS = 10
_RESULTS_DRAWN = 12


@click.command()
@json_option
@socket_options
def status(socket: str | None, as_json: bool) -> None:
    """Show what is wrong, if anything, and how busy the daemon is.

    \b
    Example:
      warlockd status
    """
    client = connect(socket)
    report = client.status()
    if as_json:
        terminal.print_json(report)
        return
    clock = Clock.of(report)
    worries = worries_in(report)
    terminal.print_line(
        Styled(f"Needs attention: {'; '.join(worries)}.", "bold red")
        if worries
        else Styled("All is well.", "bold green")
    )
    _print_problems(report["problems"])
    _print_failing(client, report, clock)
    terminal.print_line()
    terminal.print_table([], ([Styled(label, "bold"), text] for label, text in _facts(report, clock)))


def worries_in(report: Json) -> list[str]:
    worries = ["the daemon is stopping"] if report["stopping"] else []
    worries += [trouble.rstrip(".") for trouble in report["troubles"]]
    if report["problems"]:
        worries.append("part of the config is refused")
    if failing := report["schedules"]["failing"]:
        worries.append(f"{count(failing, 'schedule')} failing")
    if report["backlog"]["seconds"] >= _WORRYING_WAIT and (backlog := phrases.backlog(report)):
        worries.append(backlog)
    return worries


def pools_in(report: Json) -> list[tuple[str, Json]]:
    """Each set of slots, with its name."""
    slots = report["slots"]
    queues = [(f"queue {name}", pool) for name, pool in slots["queues"].items()]
    return [("tasks", slots["tasks"]), ("schedules", slots["schedules"]), *queues]


def upcoming_in(report: Json) -> list[Json]:
    """The schedules and the submitted task that start soonest. Each has `name` and `next`."""
    return sorted(filter(None, [*report["upcoming"], report["next_task"]]), key=lambda each: each["next"])


def _print_problems(problems: list[str]) -> None:
    if problems:
        terminal.print_line()
        terminal.print_line(Styled("Refused config", "bold"), Styled(" (warlockd check lists it all)", "dim"))
    for problem in problems[:_MAX_PROBLEMS]:
        terminal.print_line(f"  {problem}")


def _print_failing(client: Client, report: Json, clock: Clock) -> None:
    if not report["failing"]:
        return
    rows: list[list[Cell]] = []
    for schedule in report["failing"]:
        last = schedule["recent"][-1]
        causes = [phrases.cause(task) for task in get_each(client, [last["task_id"]])]
        success = schedule["last_success"]
        rows.append(
            [
                f"  {schedule['name']}",
                Styled(f"{phrases.ending(last['status'])} {clock.relative(last['finished'])}", "red"),
                Styled(f"last success {clock.relative(success)}" if success else "no success yet", "dim"),
                "".join(causes),
            ]
        )
    terminal.print_line()
    terminal.print_line(Styled("Failing schedules", "bold"), Styled(" (warlockd why TAG says more)", "dim"))
    print_grid([Column("", 20), Column(""), Column("", spare=2), Column("", 24, spare=1)], rows)
    if more := report["schedules"]["failing"] - len(rows):
        terminal.print_line(Styled(f"  and {more:,} more", "dim"))


def _facts(report: Json, clock: Clock) -> list[tuple[str, str]]:
    schedules = report["schedules"]
    paused = f", {schedules['paused']:,} paused" if schedules["paused"] else ""
    upcoming = [f"{each['name']} {clock.relative(each['next'])}" for each in upcoming_in(report)[:3]]
    return [
        ("Running", ", ".join(f"{name} {pool['used']}/{pool['limit']}" for name, pool in pools_in(report))),
        ("Backlog", phrases.backlog(report) or "none"),
        ("Tasks", ", ".join(f"{n:,} {status}" for status, n in report["tasks"].items() if n) or "none"),
        ("Schedules", f"{schedules['total']:,}{paused}"),
        ("Next", ", ".join(upcoming) or "nothing"),
        ("Daemon", f"warlockd {report['version']}, pid {report['pid']}, up {clock.since(report['started'])}"),
        ("Config", f"{report['config'] or 'no file'} ({report['environment']}, {report['timezone']})"),
        ("Socket", report["socket"]),
    ]


@click.command()
@click.option("--app", metavar="NAME", help="Only this app's.")
@click.option("--failing", is_flag=True, help="Only those whose last execution failed.")
@json_option
@socket_options
def schedules(socket: str | None, app: str | None, failing: bool, as_json: bool) -> None:
    """List the schedules, with the next run and recent results of each.

    RECENT has a bar for each execution that completed, as tall as it was long, and a cross for each that
    failed. The latest is on the right.

    \b
    Example:
      warlockd schedules --failing
    """
    client = connect(socket)
    found = [
        schedule
        for schedule in client.schedules()
        if app in (None, schedule["app"]) and (not failing or is_failing(schedule))
    ]
    if as_json:
        terminal.print_json_list(found)
        return
    report = client.status()
    clock = Clock.of(report)
    found.sort(key=lambda schedule: (schedule["paused"], schedule["next"] or float("inf")))
    columns = [
        Column("SCHEDULE", 16),
        Column("WHEN", 14, spare=1),
        Column(f"NEXT ({clock.timezone})", spare=3),
        Column("STARTS"),
        Column("LAST"),
        Column("RECENT", spare=2),
    ]
    print_grid(columns, (_schedule_row(schedule, clock) for schedule in found))
    if not found:
        terminal.warn(
            "No schedule matches." if report["schedules"]["total"] else "No schedules are configured."
        )
    if report["problems"]:
        terminal.warn("Part of the config is refused, so some may be missing: see `warlockd status`.")


def is_failing(schedule: Json) -> bool:
    return bool(schedule["recent"]) and Status(schedule["recent"][-1]["status"]).is_failure


def _schedule_row(schedule: Json, clock: Clock) -> list[Cell | Line]:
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
        start and clock.exact(start),
        Styled("paused", "yellow") if schedule["paused"] else start and clock.relative(start),
        last,
        phrases.sparkline(schedule["recent"][-_RESULTS_DRAWN:]) or None,
    ]
