"""Counts since the daemon started, kept for each user so that each can be shown their own."""

import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from warlockd.model import Status

DELAY_BOUNDS = (0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0)


@dataclass
class _Counts:
    runs: Counter[Status] = field(default_factory=Counter)
    delays: Counter[int] = field(default_factory=Counter)
    total_delay: float = 0


class Metrics:
    def __init__(self) -> None:
        self._by_owner: defaultdict[int, _Counts] = defaultdict(_Counts)

    def count_start(self, owner: int, delay: float) -> None:
        counts = self._by_owner[owner]
        counts.delays[bisect.bisect_left(DELAY_BOUNDS, delay)] += 1
        counts.total_delay += delay

    def count_end(self, owner: int, status: Status) -> None:
        self._by_owner[owner].runs[status] += 1

    def summary(self, scope: int | None) -> dict[str, object]:
        """`start_delay.counts` has one more item than `bounds`, for the delays beyond the last."""
        shown = [counts for owner, counts in self._by_owner.items() if scope in (None, owner)]
        return {
            "runs": {
                status: sum(counts.runs[status] for counts in shown) for status in Status if status.is_over
            },
            "start_delay": {
                "bounds": DELAY_BOUNDS,
                "counts": [
                    sum(counts.delays[index] for counts in shown) for index in range(len(DELAY_BOUNDS) + 1)
                ],
                "sum": sum(counts.total_delay for counts in shown),
            },
        }
