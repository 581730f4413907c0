"""Times in words: exact, relative and spoken."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from warlockd.model import format_duration
from warlockd.schedule.zones import zone_named


class Clock(NamedTuple):
    """The daemon's current time, and the zone in which times are shown."""

    now: float
    timezone: str

    @classmethod
    def of(cls, reply: Mapping[str, Any]) -> "Clock":
        return cls(reply["now"], reply["timezone"])

    def relative(self, at: float | datetime) -> str:
        is_just_past = -0.5 <= _seconds(at) - self.now < 0
        return "just now" if is_just_past else format_relative(_seconds(at), self.now)

    def exact(self, at: float | datetime) -> str:
        return format_moment(_seconds(at), self.timezone)

    def spoken(self, at: float | datetime, before_date: str = "on ") -> str:
        """Such as "today at 02:30" or "on Thu 7 Mar 2030 at 14:00:05"."""
        local, today = (local_time(each, self.timezone) for each in (_seconds(at), self.now))
        near = {-1: "yesterday", 0: "today", 1: "tomorrow"}.get((local.date() - today.date()).days)
        day = near or f"{before_date}{local:%a} {local.day} {local:%b %Y}"
        return f"{day} at {format_clock(_seconds(at), self.timezone)}"

    def since(self, at: float | datetime) -> str:
        return format_duration(max(round(self.now - _seconds(at)), 0))


def local_time(timestamp: float, timezone: str) -> datetime:
    return datetime.fromtimestamp(timestamp, zone_named(timezone))


def format_moment(timestamp: float, timezone: str) -> str:
    """Such as "2030-03-07 14:00:05"."""
    return f"{local_time(timestamp, timezone):%Y-%m-%d %H:%M:%S}"


def format_clock(timestamp: float, timezone: str) -> str:
    """Such as "14:00", with seconds only where there are some."""
    local = local_time(timestamp, timezone)
    return f"{local:%H:%M:%S}" if local.second else f"{local:%H:%M}"


def format_relative(timestamp: float, now: float) -> str:
    """Such as "in 2h 30m" or "5s ago"."""
    seconds = round(timestamp - now)
    if seconds == 0:
        return "now"
    return f"in {format_duration(seconds)}" if seconds > 0 else f"{format_duration(-seconds)} ago"


def _seconds(at: float | datetime) -> float:
    return at.timestamp() if isinstance(at, datetime) else at
