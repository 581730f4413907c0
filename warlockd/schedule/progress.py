"""How far a schedule has come through its occurrences, on a clock that can jump either way."""

from warlockd.schedule.when import When

_CORRECTION = 3 * 3600
"""A clock that goes back by more than this was wrong before. Debian's cron draws the same line."""
_MAX_SPANS = 8


class Progress:
    """A schedule's next due time, and the recent ones that must not run again."""

    __slots__ = ("_spans", "_when", "next_due")

    def __init__(self, when: When, after: float, last: float | None = None) -> None:
        """`last` is an occurrence that is known to have been dealt with."""
        self._when = when
        self._spans: tuple[tuple[float, float], ...] = () if last is None else ((last, last),)
        """The first and last of each unbroken row of occurrences that were dealt with."""
        self.next_due: float | None = None
        self.aim(after)

    def aim(self, after: float) -> None:
        """Goes to the first occurrence after this time that has not been dealt with."""
        due = self._when.next(after)
        for first, last in sorted(self._spans):
            if due is not None and first <= due <= last:
                due = self._when.next(last)
        self.next_due = due

    def take(self, now: float) -> float:
        """Moves past all that is overdue, and returns the latest of it."""
        assert self.next_due is not None
        due = max(self.next_due, self._when.previous(now) or 0)
        self.aim(due)
        return due

    def claim(self, due: float) -> bool:
        """Notes that an occurrence is being dealt with. False if it has been already."""
        spans, since = self._spans, due
        if any(first <= due <= last for first, last in spans):
            return False
        if spans and self._when.next(spans[-1][1]) == due:
            spans, since = spans[:-1], max(spans[-1][0], due - _CORRECTION)
        self._spans = (*spans[1 - _MAX_SPANS :], (since, due))
        return True
