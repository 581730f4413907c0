"""Counts since the daemon started, kept for each user so that each can be shown their own."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter

from warlockd import replies
from warlockd.host.histogram import Histogram
from warlockd.model import Status

_DELAY_BOUNDS = (0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0)
_ENDINGS: list[str] = [status for status in Status if status.is_over]


class Metrics:
    """How runs have ended, and how long they waited to start. A `scope` is one owner, or None for all."""

    def __init__(self) -> None:
        self._runs: Counter[tuple[int, Status]] = Counter()
        self._delays: defaultdict[int, Histogram] = defaultdict(lambda: Histogram(_DELAY_BOUNDS))

    def count_start(self, owner: int, delay: float) -> None:
        self._delays[owner].add(delay)

    def count_end(self, owner: int, status: Status) -> None:
        self._runs[owner, status] += 1

    def runs(self, scope: int | None) -> dict[str, int]:
        totals = dict.fromkeys(_ENDINGS, 0)
        for (owner, status), count in self._runs.items():
            if scope in (None, owner):
                totals[status] += count
        return totals

    def start_delay(self, scope: int | None) -> replies.Histogram:
        shown = [delays for owner, delays in self._delays.items() if scope in (None, owner)]
        return histogram_view(shown or [Histogram(_DELAY_BOUNDS)])


def histogram_view(parts: Sequence[Histogram]) -> replies.Histogram:
    """The sum of histograms that have the same bounds."""
    counts, sums, maxima = zip(*map(attrgetter("counts", "sum", "max"), parts), strict=True)
    return {
        "bounds": parts[0].bounds,
        "counts": list(map(sum, zip(*counts, strict=True))),
        "sum": sum(sums),
        "max": max(maxima),
    }
