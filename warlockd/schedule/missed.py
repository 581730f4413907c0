"""What a schedule remembers so that it can tell, at the next start, which occurrences it has missed."""

from typing import NamedTuple

from warlockd.schedule.when import When


class Watch(NamedTuple):
    """Every occurrence of this `when` that was due by `through` is accounted for."""

    when: str
    timezone: str
    through: float


class Missed(NamedTuple):
    """Occurrences that fell while no daemon was running, and were not caught up."""

    number: int
    first: float
    last: float
    has_run_since: bool = False


def find_missed(when: When, after: float, until: float) -> Missed | None:
    """The occurrences after one moment, up to and including another."""
    first = when.next(after)
    if first is None or first > until:
        return None
    last = when.previous(until) or first
    return Missed(when.count(first, last), first, last)
