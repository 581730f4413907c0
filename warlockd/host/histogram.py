"""Counting durations by size."""

import bisect
from collections.abc import Sequence


class Histogram:
    """Counts durations in buckets: one for each upper bound, and a last one for all that are longer."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.sum = 0.0
        self.max = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect.bisect_left(self.bounds, seconds)] += 1
        self.sum += seconds
        if seconds > self.max:
            self.max = seconds
