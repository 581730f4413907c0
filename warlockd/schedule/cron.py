"""When a cron expression is due, by the rules of Debian's cron, in any time zone.

croniter searches the calendar for the days, which many schedules share. It never sees a time zone, because
its daylight saving rules are not Debian's: each day's times become instants here.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from copy import copy
from datetime import date, datetime, tzinfo
from functools import lru_cache
from typing import Any

from warlockd.schedule.fields import LAST_DAY, Values, has_date, parse_fields
from warlockd.schedule.words import describe_fields
from warlockd.schedule.zones import minutes_of, steady_midnight, zone_named

_FORWARD, _BACKWARD = 1, -1
_CALENDAR = range(date(1, 1, 3).toordinal(), date(9999, 12, 30).toordinal())
_HORIZON_YEARS = 50  # 29 February can take 40 years to fall on a given weekday.
_EVERY_DAY, _EVERY_WEEKDAY = tuple(range(1, 32)), tuple(range(7))


class Cron:
    """Five cron fields, or a macro such as `@daily`, read in a time zone.

    Raises ValueError, naming the field and its value, if the expression is wrong or is never due.
    """

    __slots__ = ("_dates", "_fields", "_times", "_zone", "expression", "timezone")

    def __init__(self, expression: str, timezone: str | tzinfo = "UTC") -> None:
        self._fields = fields = parse_fields(expression)
        self._zone = zone_named(str(timezone))
        self._times = _seconds_into_day(fields.hours, fields.minutes)
        self._dates = _date_patterns(fields.days, fields.months, fields.weekdays, fields.either_day)
        self.expression = expression
        self.timezone = str(self._zone)

    def __repr__(self) -> str:
        return f"Cron({self.expression!r}, timezone={self.timezone!r})"

    def next(self, t: datetime) -> datetime:
        """The first due time strictly after `t`, in the expression's zone."""
        return self._search_from(t, _FORWARD)

    def previous(self, t: datetime) -> datetime:
        """The last due time at or before `t`, in the expression's zone."""
        return self._search_from(t, _BACKWARD)

    def next_timestamp(self, after: float) -> float | None:
        return self._search(after, _FORWARD)

    def previous_timestamp(self, at: float) -> float | None:
        return self._search(at, _BACKWARD)

    def count(self, first: float, last: float) -> int:
        """How many due times lie between two timestamps, both included. It takes a moment for each day."""
        start, end = (datetime.fromtimestamp(at, self._zone).toordinal() for at in (first, last))
        total, day = 0, start - 2
        # These are few, and may coincide: all of a skipped hour is due as the gap ends.
        unsteady: set[int] = set()
        while (day := _find_day(self._dates, day + 1, _FORWARD) or end + 2) <= end + 1:
            midnight = steady_midnight(self._zone, day)
            if midnight is None:
                unsteady.update(_instants(self._zone, day, self._times, self._fields.fixed_time))
                continue
            low, high = bisect_left(self._times, first - midnight), bisect_right(self._times, last - midnight)
            total += high - low
            if high > low and midnight + self._times[low] in unsteady:
                total -= 1
        return total + sum(first <= instant <= last for instant in unsteady)

    def describe(self) -> str:
        """The expression in words."""
        return describe_fields(self._fields)

    def _search_from(self, t: datetime, direction: int) -> datetime:
        if t.utcoffset() is None:
            raise ValueError(f"{t} has no time zone: pass an aware datetime, such as datetime.now(UTC)")
        due = self._search(t.replace(microsecond=0).timestamp(), direction)
        if due is None:
            side = "after" if direction == _FORWARD else "before"
            raise ValueError(f"{self.expression!r} is never due in {self.timezone} {side} {t}")
        return datetime.fromtimestamp(due, self._zone)

    def _search(self, origin: float, direction: int) -> int | None:
        try:
            second = math.floor(origin)
            today = datetime.fromtimestamp(second, self._zone).toordinal()
        except (OverflowError, OSError, ValueError):
            return None
        # A repeated hour can straddle midnight, so the days beside a change of the clocks may interleave.
        start = today if steady_midnight(self._zone, today) is not None else today - direction
        found: list[int] = []
        while (day := _find_day(self._dates, start, direction)) and abs(day - today) < _HORIZON_YEARS * 366:
            midnight = steady_midnight(self._zone, day)
            if midnight is None:
                base, times = 0, _instants(self._zone, day, self._times, self._fields.fixed_time)
            else:
                base, times = midnight, self._times
            later = bisect_right(times, second - base)
            index = later if direction == _FORWARD else later - 1
            if 0 <= index < len(times):
                found.append(base + times[index])
                if midnight is not None or len(found) == 2:
                    break
            start = day + direction
        return min(found, default=None) if direction == _FORWARD else max(found, default=None)


@lru_cache(maxsize=2048)
def _seconds_into_day(hours: Values, minutes: Values) -> Values:
    return tuple([hour * 3600 + minute * 60 for hour in hours for minute in minutes])


@lru_cache(maxsize=256)
def _instants(zone: tzinfo, day: int, times: Values, fixed_time: bool) -> Sequence[int]:
    """The due times of a day on which the clocks change."""
    clock = minutes_of(zone, day)
    minutes = [clock[time // 60] for time in times]
    if fixed_time:
        return [minute.reached for minute in minutes]
    return sorted(instant for minute in minutes for instant in minute.passes)


@lru_cache(maxsize=4096)
def _date_patterns(days: Values, months: Values, weekdays: Values, either_day: bool) -> tuple[str, ...]:
    """Expressions for croniter, due at midnight. A date has to match one of them, in all of its fields."""
    pairs = [(days, _EVERY_WEEKDAY), (_EVERY_DAY, weekdays)] if either_day else [(days, weekdays)]
    return tuple(
        f"0 0 {_listed(days, 31)} {_listed(months, 12)} {_listed(weekdays, 7)}"
        for days, weekdays in pairs
        if has_date(days, months)
    )


def _listed(values: Values, count: int) -> str:
    # The fields are given as explicit lists, because croniter reads some ranges in a way of its own.
    if len(values) == count and values[-1] != LAST_DAY:
        return "*"
    return ",".join("L" if value == LAST_DAY else str(value) for value in values)


def _find_day(patterns: tuple[str, ...], start: int, direction: int) -> int | None:
    """The nearest matching day, counting `start` itself. Days are ordinals."""
    days = [day for pattern in patterns if (day := _ask_croniter(pattern, start, direction))]
    return min(days, default=None) if direction == _FORWARD else max(days, default=None)


@lru_cache(maxsize=8192)
def _ask_croniter(pattern: str, start: int, direction: int) -> int | None:
    from croniter import CroniterBadDateError

    # A croniter keeps its position, so threads that share a Cron each need their own.
    walker = copy(_croniter(pattern))
    search = walker.get_next if direction == _FORWARD else walker.get_prev
    try:
        day: int = search(datetime, datetime.fromordinal(start - direction)).toordinal()
    except (CroniterBadDateError, OverflowError, ValueError):
        return None
    return day if day in _CALENDAR else None


@lru_cache(maxsize=256)
def _croniter(pattern: str) -> Any:
    from croniter import croniter

    return croniter(pattern, 0, day_or=False, max_years_between_matches=_HORIZON_YEARS)
