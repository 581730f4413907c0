"""The options that several commands share, and the ways to write a time on the command line."""

import re
from collections.abc import Callable
from datetime import datetime, time, timedelta

import click

from warlockd.model import parse_duration, printable
from warlockd.schedule.fields import WEEKDAYS
from warlockd.schedule.when import parse_timestamp
from warlockd.schedule.zones import check_timezone, zone_named

TIME_FORMS = '14:00, 5pm, "tomorrow 02:30", "fri 18:00", 2030-01-31T09:00, a Unix timestamp, or +3h'

_DAYS_AHEAD = {"yesterday": -1, "today": 0, "tomorrow": 1}
_WEEKDAYS = {spelling.lower(): day for day, name in enumerate(WEEKDAYS) for spelling in (name, name[:3])}
_CLOCK = re.compile(r"([0-9]{1,2})(?::([0-9]{2})(?::([0-9]{2}))?)? ?(am|pm)?")


def parsed_by(name: str, parse: Callable[[str], object]) -> "click.ParamType[object]":
    """Makes a parameter type from a function that raises ValueError."""

    def convert(value: object) -> object:
        try:
            return parse(str(value))
        except ValueError as error:
            raise click.BadParameter(printable(str(error))) from None

    convert.__name__ = name
    return click.types.FuncParamType(convert)


DURATION = parsed_by("duration", parse_duration)
TIMEZONE = parsed_by("zone", check_timezone)

config_option = click.option(
    "--config",
    "config_file",
    metavar="FILE",
    help="The config file. Default: configs/agent.json or configs/agent.toml.",
)
env_option = click.option(
    "--env", "environment", metavar="NAME", help="The config file's environment. Default: $APPLICATION_ENV."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def parse_time(
    text: str, option: str, timezone: str, now: float, after: float | None = None, *, backwards: bool = False
) -> float:
    """Returns Unix seconds for any of `TIME_FORMS`, read in `timezone` unless it has an offset.

    A duration counts from `after`, and a bare time or weekday is the first one past it. `after` is now
    by default. With `backwards`, both look into the past. Anything else is a usage error of `option`.
    """
    words, zone = " ".join(text.lower().split()), zone_named(timezone)
    origin = now if after is None else after
    try:
        if words == "now":
            return now
        if re.fullmatch(r"[0-9]{9,}(\.[0-9]+)?", words):
            return parse_timestamp(float(words))
        if words.endswith(" ago"):
            return parse_timestamp(now - parse_duration(words.removesuffix(" ago")))
        if match := re.fullmatch(r"(?:\+|in )(.*)|([0-9.][0-9. a-z]*[smhdwn](?<![ap]m))", words):
            direction = -1 if backwards and match[2] else 1
            return parse_timestamp(origin + direction * parse_duration(match[1] or match[2]))
        if re.match(r"[0-9]{4}", words):
            moment = datetime.fromisoformat(words.upper())
            return parse_timestamp(moment.replace(tzinfo=moment.tzinfo or zone).timestamp())
        return _day_and_clock(
            words,
            datetime.fromtimestamp(now, zone),
            datetime.fromtimestamp(origin, zone),
            -1 if backwards else 1,
        )
    except (OverflowError, ValueError):
        raise click.BadParameter(f"{text!r} is not a time: write {TIME_FORMS}", param_hint=option) from None


def _day_and_clock(words: str, now: datetime, after: datetime, direction: int) -> float:
    day, _, rest = words.partition(" ")
    clock = _parse_clock(rest or "0:00") if day in _DAYS_AHEAD or day in _WEEKDAYS else _parse_clock(words)
    if day in _DAYS_AHEAD:
        return datetime.combine(now + timedelta(_DAYS_AHEAD[day]), clock, now.tzinfo).timestamp()
    week = (datetime.combine(after + timedelta(direction * ahead), clock, after.tzinfo) for ahead in range(8))
    return next(
        moment.timestamp()
        for moment in week
        if direction * (moment.timestamp() - after.timestamp()) > 0
        and _WEEKDAYS.get(day) in (None, moment.isoweekday() % 7)
    )


def _parse_clock(text: str) -> time:
    match = _CLOCK.fullmatch({"noon": "12:00", "midnight": "0:00"}.get(text, text))
    if not match or not (match[2] or match[4]):
        raise ValueError(text)
    hour, minute, second = (int(number or 0) for number in match.groups()[:3])
    if match[4]:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour = hour % 12 + 12 * (match[4] == "pm")
    return time(hour, minute, second)
