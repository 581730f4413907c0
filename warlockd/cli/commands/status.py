"""`warlockd status` and `warlockd schedules`."""

import click

from warlockd.cli.options import json_option
from warlockd.cli.render import terminal
from warlockd.cli.target import Target, target_options
from warlockd.reports.clock import Clock
from warlockd.reports.lookup import fetch_schedules, fetch_status


@click.command()
@json_option
@target_options
def status(target: Target, as_json: bool) -> None:
    """Show what is wrong, if anything, and how busy the daemon is.

    \b
    Example:
      warlockd status
    """
    from warlockd.cli.render.status import print_status
    from warlockd.reports.status import failing_schedules

    client = target.connect()
    report = fetch_status(client)
    if as_json:
        terminal.print_json(report)
    else:
        print_status(report, failing_schedules(client, report))


@click.command()
@click.option("--app", metavar="NAME", help="Only this app's.")
@click.option("--failing", is_flag=True, help="Only those whose last execution failed.")
@json_option
@target_options
def schedules(target: Target, app: str | None, failing: bool, as_json: bool) -> None:
    """List the schedules, with the next run and recent results of each.

    RECENT has a bar for each execution that completed, as tall as it was long, and a cross for each that
    failed. The latest is on the right.

    \b
    Example:
      warlockd schedules --failing
    """
    from warlockd.cli.render.status import print_schedules
    from warlockd.reports.status import is_failing

    client = target.connect()
    found = [
        schedule
        for schedule in fetch_schedules(client)
        if app in (None, schedule["app"]) and (not failing or is_failing(schedule))
    ]
    if as_json:
        terminal.print_json_list(found)
        return
    report = fetch_status(client)
    print_schedules(found, Clock.of(report))
    if not found:
        terminal.warn(
            "No schedule matches." if report["schedules"]["total"] else "No schedules are configured."
        )
    if report["problems"]:
        terminal.warn("Part of the config is refused, so some may be missing: see `warlockd status`.")
