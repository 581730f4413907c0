"""`warlockd history`."""

import time
from typing import TYPE_CHECKING

import click

from warlockd.cli.options import config_option, env_option, json_option
from warlockd.cli.render import terminal
from warlockd.cli.render.terminal import Cell
from warlockd.model import format_duration
from warlockd.reports.clock import format_moment, format_relative

if TYPE_CHECKING:
    from warlockd.schedule.record import Record


@click.command()
@config_option
@env_option
@json_option
def history(config_file: str | None, environment: str | None, as_json: bool) -> None:
    """Show each schedule's latest execution, read from the history file.

    It works whether or not the daemon is running, and changes nothing.

    \b
    Example:
      warlockd history --config /etc/warlockd/warlockd.toml
    """
    from warlockd.cli.render.table import print_table, wrapping
    from warlockd.config.load import load_config
    from warlockd.reports.offline import read_history

    config = load_config(config_file, environment, or_system=True)
    stored, projects = read_history(config.history_file)
    for key, project in projects.items():
        if key in stored and not config.owns(project):
            stored[key]["project"] = project.path or project.home
    records = sorted(stored.values(), key=lambda record: (record.get("project", ""), _name(record)))
    if as_json:
        terminal.print_json_list(records)
        return
    if not config.catchup:
        terminal.warn("Catch-up is disabled, so nothing is being recorded. task.catchup.enabled turns it on.")
    if not records:
        terminal.print_line(f"There are no records in {config.history_file}.")
    now = time.time()
    headings = ["SCHEDULE", "WHEN", "STATUS", f"DUE ({config.timezone})", "LAST EXECUTION"]
    print_table(
        wrapping(*headings),
        (
            [
                _name(record),
                record["when"],
                terminal.status_cell(record["status"]),
                format_moment(record["due"], config.timezone),
                _last_execution(record, now, config.timezone),
            ]
            for record in records
        ),
    )


def _name(record: "Record") -> str:
    """Whoever can read the history may see its commands."""
    return str(record["tag"] or record["action"]) + (
        f" (of {record['project']})" if "project" in record else ""
    )


def _last_execution(record: "Record", now: float, timezone: str) -> Cell:
    if record["started"] is None:
        return None
    started = format_relative(record["started"], now)
    facts = [f"{started} as a catch-up" if record["catchup"] else started]
    if record["finished"] is not None:
        facts.append(f"took {format_duration(max(record['finished'] - record['started'], 0))}")
    if record["exit_code"]:
        facts.append(f"exit {record['exit_code']}")
    if record["handled_through"] > record["due"]:
        facts.append(f"later ones skipped up to {format_moment(record['handled_through'], timezone)}")
    return ", ".join(facts)
