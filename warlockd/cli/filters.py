"""The options with which `tasks` and `cancel` select tasks."""

import functools
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import click

from warlockd.cli.options import parse_time
from warlockd.client.results import Json
from warlockd.model import Status
from warlockd.reports.clock import Clock
from warlockd.reports.lookup import FAILED

_STATUS_WORDS = {status.value: [status] for status in Status} | {"failed": FAILED}


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and passes those that were given to the command as `typed_filters`."""

    @click.option(
        "--status",
        multiple=True,
        metavar="STATUS",
        callback=_read_statuses,
        help=f"Any of {', '.join(Status)}, or failed for error, timeout and interrupted. Repeatable.",
    )
    @click.option("--tag", metavar="TAG", help="With this tag, or of this schedule.")
    @click.option("--app", metavar="NAME", help="In this configured app.")
    @click.option("--queue", metavar="NAME", help="In this queue.")
    @click.option(
        "--since", metavar="TIME", help='Changed since a time, such as 2h, 03:00 or "yesterday 18:00".'
    )
    @click.option("--until", metavar="TIME", help="Last changed before a time.")
    @functools.wraps(command)
    def with_filters(**options: Any) -> None:
        typed = {name: options.pop(name) for name in ("status", "tag", "app", "queue", "since", "until")}
        command(typed_filters={name: value for name, value in typed.items() if value is not None}, **options)

    return with_filters


def read_filters(typed: Json, clock: Clock) -> Json:
    """Converts the filters as typed to keyword arguments for `Client.tasks`."""
    filters = dict(typed)
    for name in typed.keys() & {"since", "until"}:
        moment = parse_time(typed[name], f"--{name}", clock.timezone, clock.now, backwards=True)
        filters[name] = datetime.fromtimestamp(moment, UTC)
    return filters


def _read_statuses(context: object, option: object, values: tuple[str, ...]) -> list[Status] | None:
    statuses = []
    for word in (word.strip().lower() for value in values for word in value.split(",")):
        if word not in _STATUS_WORDS:
            raise click.BadParameter(f"{word!r} is not a status: choose from {', '.join(_STATUS_WORDS)}")
        statuses += _STATUS_WORDS[word]
    return statuses or None
