"""What a schedule remembers so that it can tell, at the next start, which occurrences it has missed."""

from typing import NamedTuple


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
