"""Time zones: their names, and the instants at which a zone's clocks show a time."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

MINUTES_A_DAY = 24 * 60


class Minute(NamedTuple):
    """One minute of the wall clock, in Unix time."""

    passes: tuple[int, ...]
    """When the clock shows it: never in a skipped hour, twice in a repeated one."""
    reached: int
    """When the clock first shows it, or jumps over it."""


@lru_cache(maxsize=1024)
def zone_named(name: str) -> tzinfo:
    """The zone with this name, in any letter case."""
    wanted = name.strip()
    if wanted.upper() == "UTC":
        return UTC  # The default must work on a host that has no zone database.
    from zoneinfo import ZoneInfo, available_timezones

    try:
        return ZoneInfo(wanted)
    except (LookupError, OSError, TypeError, ValueError):
        known = {zone.lower(): zone for zone in sorted(available_timezones())}
    if wanted.lower() in known:
        return ZoneInfo(known[wanted.lower()])
    raise ValueError(f"unknown time zone {name!r}: {_advice(wanted, known)}")


def _advice(wanted: str, known: dict[str, str]) -> str:
    from difflib import get_close_matches

    if not known:
        return "this host has no time zone database; install tzdata"
    spellings = {name.rpartition("/")[2]: zone for name, zone in known.items()} | known
    if near := get_close_matches(wanted.lower().replace(" ", "_"), spellings, n=1, cutoff=0.75):
        return f'did you mean "{spellings[near[0]]}"?'
    return 'write a name such as "UTC" or "Europe/Berlin"'


def check_timezone(name: str) -> str:
    """The zone's name as the zone database spells it."""
    return str(zone_named(name))


def format_time(timestamp: float, timezone: str) -> str:
    """ISO 8601 with the zone's offset, and with milliseconds only where there are some."""
    try:
        moment = datetime.fromtimestamp(round(timestamp, 3), zone_named(timezone))
    except (OverflowError, OSError, ValueError):
        return str(timestamp)
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")


@lru_cache(maxsize=4096)
def steady_midnight(zone: tzinfo, day: int) -> int | None:
    """When a day (an ordinal) begins, or None if the clocks change on it."""
    first = datetime.fromordinal(day).replace(tzinfo=zone)
    last = first.replace(hour=23, minute=59, second=59, fold=1)
    return int(first.timestamp()) if first.utcoffset() == last.utcoffset() else None


@lru_cache(maxsize=32)
def minutes_of(zone: tzinfo, day: int) -> list[Minute]:
    """Each minute of a day on which the clocks change."""
    midnight = datetime.fromordinal(day).replace(tzinfo=zone)
    return [_locate(midnight + timedelta(minutes=minute)) for minute in range(MINUTES_A_DAY)]


def _locate(wall: datetime) -> Minute:
    by_old_offset, by_new_offset = int(wall.timestamp()), int(wall.replace(fold=1).timestamp())
    if by_old_offset <= by_new_offset:
        return Minute(tuple({by_old_offset, by_new_offset}), by_old_offset)
    # This local time was skipped. The jump lies between the two readings, and zoneinfo does not say where.
    around = range(by_new_offset, by_old_offset + 1)
    jump = bisect_left(around, True, key=lambda instant: datetime.fromtimestamp(instant, wall.tzinfo) > wall)
    return Minute((), around[jump])
