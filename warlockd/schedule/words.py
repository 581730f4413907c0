"""Puts cron fields and periods into plain English."""

from collections.abc import Callable, Sequence
from itertools import groupby, pairwise

from warlockd.schedule.fields import LAST_DAY, MONTHS, WEEKDAYS, Fields, Values

_MAX_TIMES_LISTED = 4
_UNITS = (("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000))


def describe_fields(fields: Fields) -> str:
    times, dates = _times(fields.hours, fields.minutes), _dates(fields)
    if not dates and not times.startswith(("every", "at minute")):
        dates = "every day"
    return f"{times} {dates}".strip()


def describe_period(seconds: float) -> str:
    parts, rest = [], round(seconds * 1000)
    for unit, size in _UNITS:
        number, rest = divmod(rest, size)
        if number:
            parts.append(count(number, unit))
    if rest:
        parts.append(count(rest / 1000, "second"))
    return "every " + (parts[0].removeprefix("1 ") if len(parts) == 1 else _join(parts))


def count(number: float, noun: str) -> str:
    return f"{number:,.12g} {noun}{'' if number == 1 else 's'}"


def _times(hours: Values, minutes: Values) -> str:
    minute_step, hour_step = _step(minutes), _step(hours)
    rounds_the_hour = minute_step * len(minutes) == 60
    span = f"from {hours[0]:02}:{minutes[0]:02} to {hours[-1]:02}:{minutes[-1]:02}"
    listed_minutes = _numbered("minute", minutes)
    if len(hours) == 24:
        if minutes == (0,):
            return "every hour"
        if rounds_the_hour and minutes[0] == 0:
            return describe_period(minute_step * 60)
        return f"at {listed_minutes} of every hour"
    if len(hours) * len(minutes) <= _MAX_TIMES_LISTED:
        return "at " + _join([f"{hour:02}:{minute:02}" for hour in hours for minute in minutes])
    if len(minutes) == 1 and hour_step:
        return f"{describe_period(hour_step * 3600)} {span}"
    if (minute_step and len(hours) == 1) or (rounds_the_hour and hour_step == 1):
        return f"{describe_period(minute_step * 60)} {span}"
    listed_hours = _numbered("hour", hours)
    if rounds_the_hour and minutes[0] == 0:
        return f"{describe_period(minute_step * 60)} during {listed_hours}"
    return f"at {listed_minutes} of {listed_hours}"


def _numbered(noun: str, values: Values) -> str:
    return f"{noun}{'s' if len(values) > 1 else ''} {_ranges(values, str)}"


def _dates(fields: Fields) -> str:
    months = _ranges(fields.months, lambda month: MONTHS[month - 1]) if len(fields.months) < 12 else ""
    in_months = f"in {months}" if months else ""
    any_day, any_weekday = fields.days[:31] == tuple(range(1, 32)), len(fields.weekdays) == 7
    if (any_day or any_weekday) if fields.either_day else (any_day and any_weekday):
        return f"on every day {in_months}" if months else ""
    weekly = f"on {_weekdays(fields.weekdays)} {in_months}".strip()
    monthly = f"on the {_days(fields.days)} of {months or 'every month'}"
    if fields.either_day:
        return f"{monthly}, and {weekly}"
    if any_day or any_weekday:
        return weekly if any_day else monthly
    return f"{monthly}, if that is a {_join([WEEKDAYS[day] for day in fields.weekdays], 'or')}"


def _weekdays(weekdays: Values) -> str:
    if name := {(1, 2, 3, 4, 5): "weekdays", (0, 6): "weekends"}.get(weekdays):
        return name
    return _ranges(sorted(day or 7 for day in weekdays), lambda day: WEEKDAYS[day % 7] + "s")


def _days(days: Values) -> str:
    alternate = {tuple(range(1, 32, 2)): "odd days", tuple(range(2, 32, 2)): "even days"}
    return alternate.get(days) or _ranges(days, _ordinal)


def _ordinal(day: int) -> str:
    if day == LAST_DAY:
        return "last day"
    return f"{day}{'th' if 11 <= day <= 13 else {1: 'st', 2: 'nd', 3: 'rd'}.get(day % 10, 'th')}"


def _step(values: Values) -> int:
    """The distance between values that are evenly spaced, else 0."""
    steps = {second - first for first, second in pairwise(values)}
    return steps.pop() if len(steps) == 1 else 0


def _ranges(values: Sequence[int], name: Callable[[int], str]) -> str:
    parts: list[str] = []
    for _, group in groupby(enumerate(values), key=lambda pair: pair[1] - pair[0]):
        run = [name(value) for _, value in group]
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return _join(parts)


def _join(parts: list[str], word: str = "and") -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} {word} {parts[-1]}"
