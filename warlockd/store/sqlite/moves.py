"""Remembering where tasks stood before they changed, for listings that are under way.

A listing goes from the most recently changed task to the least. A task that changes before the listing has
reached it jumps to the part that is already done, and would be missed. So while a listing may be open, each
such move is noted, and the next page picks up the tasks that have jumped over its cursor.
"""

import itertools
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

_MAX_MOVES = 50_000
"""How many may happen between two pages of a listing. After as many with no page, none are noted."""


class Move(NamedTuple):
    """The task in row `seq` had its time of change altered."""

    seq: int
    old: float
    new: float


class Moves:
    """The latest moves. A *tick* is the number of moves up to some moment."""

    def __init__(self) -> None:
        self.tick = time.time_ns() // 1000  # Later than any tick in a cursor from an earlier daemon.
        self._noted: deque[Move] = deque(maxlen=_MAX_MOVES)
        self._wanted_until = 0

    def note(self, seq: int, old: float, new: float) -> None:
        self.tick += 1
        if self.tick <= self._wanted_until:
            self._noted.append(Move(seq, old, new))
        elif self._noted:
            self._noted.clear()

    def keep_noting(self) -> None:
        self._wanted_until = self.tick + _MAX_MOVES

    def since(self, tick: int) -> Iterator[tuple[int, Move]]:
        """Each move after that tick, with its own."""
        count = max(0, min(self.tick - tick, len(self._noted)))
        latest = list(itertools.islice(reversed(self._noted), count))
        return enumerate(reversed(latest), self.tick - count + 1)
