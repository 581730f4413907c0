"""The forms that a schedule's `when` takes, behind one interface in Unix seconds."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache

from warlockd.model import parse_duration
from warlockd.schedule.cron import Cron
from warlockd.schedule.fields import MACROS
from warlockd.schedule.words import describe_period
from warlockd.schedule.zones import check_timezone, format_time

_LAST_TIMESTAMP = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}(-[0-9]{2}-[0-9]{2}|[0-9]{4}T)", re.IGNORECASE)


class When(ABC):
    """Two are equal if they have one time zone, and one text but for spacing and letter case."""

    __slots__ = ("text", "timezone")
    recurs = False
    at_boot = False
    """Whether it runs as the daemon starts, and has no due times."""
    once_per_boot = False

    def __init__(self, text: str, timezone: str) -> None:
        self.text = text
        self.timezone = timezone

    @abstractmethod
    def next(self, after: float) -> float | None:
        """The first due time strictly after this one, if there is any."""

    @abstractmethod
    def previous(self, at: float) -> float | None:
        """The last due time at or before this one, if there is any."""

    @abstractmethod
    def describe(self) -> str:
        """The same in plain English."""

    def dues(self, after: float, until: float = math.inf) -> Iterator[float]:
        """The due times after one moment, up to and including another."""
        due = self.next(after)
        while due is not None and due <= until:
            yield due
            due = self.next(due)

    def count(self, first: float, last: float) -> int:
        """How many due times there are from one to another, both included, without visiting each."""
        return 1

    def is_written(self, text: str, timezone: str) -> bool:
        """Whether `text` and `timezone` would give this same `when`."""
        return timezone == self.timezone and (text == self.text or _plain(text) == _plain(self.text))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.is_written(other.text, other.timezone)

    def __hash__(self) -> int:
        return hash((_plain(self.text), self.timezone))

    def __repr__(self) -> str:
        return f"When({self.text!r}, {self.timezone!r})"

    def __str__(self) -> str:
        return self.text


class _OnCron(When):
    """A cron expression, or a macro that stands for one."""

    __slots__ = ("_cron",)
    recurs = True

    def __init__(self, text: str, timezone: str) -> None:
        super().__init__(text, timezone)
        self._cron = Cron(text, timezone)

    def next(self, after: float) -> float | None:
        return self._cron.next_timestamp(after)

    def previous(self, at: float) -> float | None:
        return self._cron.previous_timestamp(at)

    def describe(self) -> str:
        return self._cron.describe()

    def count(self, first: float, last: float) -> int:
        return _count_on_cron(self, first, last)


@lru_cache(maxsize=4096)
def _count_on_cron(when: _OnCron, first: float, last: float) -> int:
    return when._cron.count(first, last)


class _Every(When):
    """Due at each multiple of the period since the epoch."""

    __slots__ = ("_microseconds",)
    recurs = True

    def __init__(self, text: str, timezone: str, period: float) -> None:
        super().__init__(text, timezone)
        if period < 0.001:
            raise ValueError('the period is too short: write 1ms or more, such as "@every 30s"')
        self._microseconds = round(period * 1e6)

    def next(self, after: float) -> float:
        return self._due(self._periods(after) + 1)

    def previous(self, at: float) -> float:
        return self._due(self._periods(at))

    def describe(self) -> str:
        return describe_period(self._microseconds / 1e6)

    def count(self, first: float, last: float) -> int:
        return self._periods(last) - self._periods(first) + 1

    def _due(self, periods: int) -> float:
        return periods * self._microseconds / 1_000_000

    def _periods(self, at: float) -> int:
        # Rounding, then checking, makes a due time count as itself whichever way its float fell.
        nearest = round(at * 1e6 / self._microseconds)
        return nearest - 1 if self._due(nearest) > at else nearest


class _Once(When):
    """A single moment."""

    __slots__ = ("_due",)

    def __init__(self, text: str, timezone: str, due: float) -> None:
        super().__init__(text, timezone)
        self._due = due

    def next(self, after: float) -> float | None:
        return self._due if self._due > after else None

    def previous(self, at: float) -> float | None:
        return self._due if self._due <= at else None

    def describe(self) -> str:
        return f"once, at {format_time(self._due, self.timezone)}"


class _AtStart(When):
    """`@reboot`, which has no due time: it runs when the daemon starts."""

    __slots__ = ()
    at_boot = True

    def next(self, after: float) -> None:
        return None

    def previous(self, at: float) -> None:
        return None

    def describe(self) -> str:
        return "once, each time the daemon starts"


class _AtBoot(_AtStart):
    """`@boot`, which runs only at the daemon's first start after the host has booted."""

    __slots__ = ()
    once_per_boot = True

    def describe(self) -> str:
        return "once, each time the host boots"


def parse_when(value: str | int | float, timezone: str) -> When:
    """Raises ValueError, with the cause and the cure."""
    text, timezone = str(value), check_timezone(timezone)
    plain = _plain(text)
    if plain == "@reboot":
        return _AtStart(text, timezone)
    if plain == "@boot":
        return _AtBoot(text, timezone)
    if plain.startswith("@every"):
        return _Every(text, timezone, parse_duration(text.strip()[len("@every") :]))
    if plain.startswith("@") and plain not in MACROS:
        raise ValueError(f'unknown macro: choose from {", ".join(MACROS)}, @reboot, @boot and "@every 30s"')
    if isinstance(value, float) or _NUMBER.fullmatch(plain):
        return _Once(text, timezone, parse_timestamp(float(plain)))
    if _DATE.match(plain):
        return _Once(text, timezone, _parse_iso(plain))
    if " " not in plain and plain not in MACROS:
        raise ValueError(
            'not a schedule: write five cron fields such as "30 2 * * *", a macro such as "@daily", '
            '"@every 30s", "@reboot", "@boot", a Unix timestamp, or an ISO 8601 time with an offset'
        )
    return _OnCron(text, timezone)


def parse_timestamp(seconds: float) -> float:
    if not 0 <= seconds < _LAST_TIMESTAMP:
        raise ValueError(
            "not a time between 1970 and 9998: a Unix timestamp counts seconds, not milliseconds"
        )
    return seconds


def _parse_iso(text: str) -> float:
    example = 'such as "2030-01-31T09:00:00+01:00"'
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError(f"not a valid time: write ISO 8601 with an offset, {example}") from None
    if moment.tzinfo is None:
        raise ValueError(f"the time has no offset from UTC: end it with Z or an offset, {example}")
    return parse_timestamp(moment.timestamp())


def _plain(text: str) -> str:
    plain = " ".join(text.lower().split())
    return plain.replace(" ", "") if plain.startswith("@every") else plain
