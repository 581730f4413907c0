"""Long work, cut into steps so that the daemon's loop can serve others in between.

A function that returns `Steps[T]` is a generator. It yields wherever it may be paused, after a few
milliseconds of work at most, and returns a `T`. Anything may have changed by the time that it goes on.

Work that is waiting for something else yields a number of seconds, and then looks again. It may be resumed
sooner than that.
"""

import itertools
import time
from collections.abc import Generator, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

Steps = Generator[Any, None, T]
"""A step yields `float | None`. With that type in place of `Any`, mypy would refuse a bare `yield`."""


def finish(steps: Steps[T]) -> T:
    """Takes all of the steps at once, for a caller that keeps nobody waiting."""
    try:
        while True:
            if pause := next(steps):
                time.sleep(pause)
    except StopIteration as end:
        result: T = end.value
        return result


def pieces(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """The items in lists of at most `size`, one for each step."""
    remaining = iter(items)
    while piece := list(itertools.islice(remaining, size)):
        yield piece
