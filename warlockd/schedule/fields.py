"""Reads a cron expression into the values that each of its five fields allows."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
LAST_DAY = 32
"""Stands for `L` among the days of the month."""

MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LONGEST = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_ITEM = re.compile(r"(?:[*?]|(\w+)(?:-(\w+))?)(?:/([0-9]{1,9}))?", re.ASCII)

Values = tuple[int, ...]


class Fields(NamedTuple):
    """The values that a cron expression allows in each of its five fields."""

    minutes: Values
    hours: Values
    days: Values
    months: Values
    weekdays: Values
    """Sunday is 0."""
    either_day: bool
    """Whether a date needs to match only one of `days` and `weekdays`."""
    fixed_time: bool
    """Whether it names times of day, as opposed to following real time through a change of the clocks."""


@dataclass(frozen=True, eq=False)
class _Field:
    """How one field of a cron expression is read."""

    name: str
    low: int
    high: int
    cycle: int
    cure: str
    names: tuple[str, ...] = ()

    def expand(self, item: str) -> list[int]:
        if self is _DAY and item.upper() == "L":
            return [LAST_DAY]
        match = _ITEM.fullmatch(item)
        if not match:
            raise ValueError('write a value, a range such as "1-5", a step such as "*/2", or a list of those')
        start, end, step = match.groups()
        if step and not int(step):
            raise ValueError("a step is 1 or more")
        first = self.value(start) if start else self.low
        open_end = self.high if step or not start else first
        last = self.value(end) if end else open_end
        if last < first:
            last += self.cycle
        return [self.low + (n - self.low) % self.cycle for n in range(first, last + 1, int(step or 1))]

    def wraps(self, item: str) -> bool:
        match = _ITEM.fullmatch(item)
        return bool(match and match[2] and self.value(match[2]) < self.value(match[1]))

    def value(self, word: str) -> int:
        if word.isdigit() and len(word) < 10 and self.low <= int(word) <= self.high:
            return int(word)
        for number, name in enumerate(self.names, self.low):
            if word.title() in (name, name[:3]):
                return number
        raise ValueError(f"choose from {self.low} to {self.high}{self.cure}")


_MINUTE = _Field("minute", 0, 59, 60, "")
_HOUR = _Field("hour", 0, 23, 24, "")
_DAY = _Field("day of month", 1, 31, 31, ", or L for the last")
_MONTH = _Field("month", 1, 12, 12, ", or jan to dec", MONTHS)
_WEEKDAY = _Field("day of week", 0, 7, 7, ", or sun to sat", WEEKDAYS)


def parse_fields(expression: str) -> Fields:
    minute, hour, day, month, weekday = _split(expression)
    fields = Fields(
        _parse(_MINUTE, minute),
        _parse(_HOUR, hour),
        _parse(_DAY, day),
        _parse(_MONTH, month),
        _parse(_WEEKDAY, weekday),
        either_day=day[0] not in "*?" and weekday[0] not in "*?",
        fixed_time=minute[0] not in "*?" and hour[0] not in "*?",
    )
    if not fields.either_day and not has_date(fields.days, fields.months):
        names = " and ".join(MONTHS[number - 1] for number in fields.months)
        verb = "has" if len(fields.months) == 1 else "have"
        raise ValueError(f"never due: {names} {verb} no day {fields.days[0]}; check the day of month {day!r}")
    return fields


def backward_ranges(expression: str) -> list[list[str]]:
    """For each field of a valid expression, the ranges that wrap around, such as `22-2`."""
    return [
        [item for item in text.split(",") if field.wraps(item)]
        for field, text in zip((_MINUTE, _HOUR, _DAY, _MONTH, _WEEKDAY), _split(expression), strict=True)
    ]


def has_date(days: Values, months: Values) -> bool:
    """Whether any of these months ever has any of these days."""
    return days[-1] == LAST_DAY or any(days[0] <= _LONGEST[month - 1] for month in months)


def _split(expression: str) -> list[str]:
    words = MACROS.get(expression.strip().lower(), expression).split()
    if words and words[0].startswith("@"):
        raise ValueError(f"unknown macro {expression.strip()!r}: choose from {', '.join(MACROS)}")
    if len(words) != 5:
        cure = '; for seconds, write "@every 30s"' if len(words) == 6 else ""
        raise ValueError(
            "a cron expression has five fields (minute, hour, day of month, month, day of week), "
            f"and {expression.strip()!r} has {len(words)}{cure}"
        )
    return words


@lru_cache(maxsize=4096)
def _parse(field: _Field, text: str) -> Values:
    try:
        return tuple(sorted({value for item in text.split(",") for value in field.expand(item)}))
    except ValueError as error:
        raise ValueError(f"bad {field.name} {text!r}: {error}") from None
