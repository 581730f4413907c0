"""`warlockd next` and `warlockd plan`, which say what will run and need no daemon."""

import itertools
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from warlockd.cli.options import TIME_FORMS, TIMEZONE, config_option, env_option, json_option, parse_time
from warlockd.cli.render import terminal
from warlockd.cli.render.terminal import Cell, Styled
from warlockd.model import printable
from warlockd.reports.clock import format_relative, local_time
from warlockd.schedule.when import When, parse_when
from warlockd.schedule.zones import format_time

if TYPE_CHECKING:
    from warlockd.config.resolved import Config
    from warlockd.schedule.plan import Plan

_DAY = 86400
_MAX_SCHEDULES = 20
_MAX_EVENTS = 100_000


@click.command("next")
@click.argument("words", metavar="EXPR", nargs=-1, required=True)
@click.option("--timezone", type=TIMEZONE, default="UTC", help="The zone to read it in. Default: UTC.")
@click.option(
    "-n", "number", type=click.IntRange(1, 100_000), default=5, metavar="N", help="How many. Default: 5."
)
@click.option(
    "--from", "origin", metavar="TIME", default="now", help=f"Start at a time such as {TIME_FORMS}."
)
@json_option
def next_(words: tuple[str, ...], timezone: str, number: int, origin: str, as_json: bool) -> None:
    """Show when an expression is next due, and say it in words.

    EXPR is anything that a schedule's `when` can be. Quote it, or the shell expands its stars.

    \b
    Example:
      warlockd next "30 2 * * mon-fri" --timezone Europe/Berlin -n 3
    """
    from warlockd.cli.render.table import print_table, wrapping

    now = time.time()
    try:
        when = parse_when(" ".join(words), timezone)
    except ValueError as error:
        hint = "; put the expression in quotes" if len(words) > 5 else ""
        raise click.BadParameter(printable(f"{error}{hint}"), param_hint="EXPR") from None
    dues = list(itertools.islice(when.dues(parse_time(origin, "--from", timezone, now)), number))
    if as_json:
        terminal.print_json_list(format_time(due, timezone) for due in dues)
        return
    terminal.print_line(Styled(when.describe(), "bold"), Styled(f" ({timezone})", "dim"))
    print_table(wrapping("", ""), _due_rows(when, dues, now))
    if not dues and not when.at_boot:
        terminal.print_line("It is never due again.")


def _due_rows(when: When, dues: list[float], now: float) -> Iterator[list[Cell]]:
    offset = None
    for due in dues:
        local = local_time(due, when.timezone)
        change = "" if offset in (None, local.utcoffset()) else ", after the clocks change"
        offset = local.utcoffset()
        distance = Styled(format_relative(due, now) + change, "yellow" if change else "dim")
        yield [f"{local:%a} {format_time(due, when.timezone)}", distance]


@click.command(epilog=f"Times are in the config's time zone. Write {TIME_FORMS}.")
@config_option
@env_option
@click.option(
    "--down",
    nargs=2,
    metavar="FROM TO",
    help="Suppose that all ran until FROM, and the daemon was off until TO.",
)
@click.option("--until", metavar="TIME", help="How far to look. Default: a day past TO, or past now.")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"The most schedules to show ({_MAX_SCHEDULES}), or events to list as JSON ({_MAX_EVENTS:,}).",
)
@json_option
def plan(
    config_file: str | None,
    environment: str | None,
    down: tuple[str, str] | None,
    until: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """Show what would run, by the daemon's own rules, on a timeline.

    If the daemon is stopped, the plan is for starting it now, with the catch-ups that its history calls for.

    \b
    Examples:
      warlockd plan --down 11:00 14:00
      warlockd plan --down "fri 18:00" "mon 08:00" --until +6h
    """
    from warlockd.cli.render.plan import print_plan
    from warlockd.config.load import load_config

    config = load_config(config_file, environment, or_system=True)
    for problem in (*config.problems, *config.warnings):
        terminal.warn(str(problem))
    made, premise = _make_plan(config, down, until, time.time())
    if as_json:
        _print_events(made, config.timezone, limit or _MAX_EVENTS)
    else:
        print_plan(made, premise, config.timezone, limit or _MAX_SCHEDULES)


def _make_plan(
    config: "Config", down: tuple[str, str] | None, until: str | None, now: float
) -> "tuple[Plan, str]":
    """Returns the plan, and a sentence that says what it supposes."""
    from warlockd.cli.render.plan import moment, outage_premise
    from warlockd.host.locks import is_listening
    from warlockd.reports.offline import records_at_start, start_policy
    from warlockd.schedule.plan import plan_outage, plan_running, plan_start

    entries, timezone = config.schedules, config.timezone
    policy = start_policy(config)

    def later(text: str, option: str, after: float) -> float:
        at = parse_time(text, option, timezone, now, after)
        if at <= after:
            message = f"{format_time(at, timezone)} is not after {format_time(after, timezone)}"
            raise click.BadParameter(message, param_hint=option)
        return at

    def horizon(start: float) -> float:
        return start + _DAY if until is None else later(until, "--until", start)

    if down:
        stop = parse_time(down[0], "--down", timezone, now)
        start = later(down[1], "--down", stop)
        premise = outage_premise(stop, start, timezone)
        return plan_outage(entries, policy, stop, start, horizon(start)), premise
    if is_listening(config.socket_path):
        return plan_running(entries, now, horizon(now)), f"From now, {moment(now, timezone)}"
    premise = f"If the daemon starts now, {moment(now, timezone)}"
    return plan_start(entries, records_at_start(config), policy, now, horizon(now)), premise


def _print_events(made: "Plan", timezone: str, limit: int) -> None:
    events = made.events()
    terminal.print_json_list(
        {
            "at": format_time(decision.at, timezone),
            "due": format_time(decision.due, timezone),
            "tag": entry.name,
            "kind": decision.kind,
            "reason": decision.reason,
        }
        for entry, decision in itertools.islice(events, limit)
    )
    if left_out := next(events, None):
        at = format_time(left_out.decision.at, timezone)
        terminal.warn(f"The list stops after {limit:,} events, at {at}. Raise --limit for more.")
