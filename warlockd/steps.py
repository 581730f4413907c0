"""Long work, cut into steps so that the daemon's loop can serve others in between.

A function that returns `Steps[T]` is a generator. It yields wherever it may be paused, after a few
milliseconds of work at most, and returns a `T`. Anything may have changed by the time that it goes on.
"""

import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

Steps = Generator[None, None, T]


def finish(steps: Steps[T]) -> T:
    """Takes all of the steps at once, for a caller that keeps nobody waiting."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


def pieces(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """The items in lists of at most `size`, one for each step."""
    remaining = iter(items)
    while piece := list(itertools.islice(remaining, size)):
        yield piece
