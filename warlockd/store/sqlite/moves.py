"""Remembering where tasks stood before they changed, for listings that are under way.

A listing goes from the most recently changed task to the least. A task that changes before the listing has
reached it jumps to the part that is already done, and would be missed. So while a listing may be open, each
such move is noted, and the next page picks up the tasks that have jumped over its cursor.

A task can also jump the other way, when the clock has been set back or a transaction is rolled back. The
listing would then meet it a second time, so such tasks are remembered for each cursor.
"""

import itertools
import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

_MAX_MOVES = 50_000
"""How many may happen between two pages of a listing. After as many with no page, none are noted."""
_MAX_BOOKMARKS = 32
_PACKED = struct.Struct("qdd")


class Move(NamedTuple):
    """The task in row `seq` had its time of change altered."""

    seq: int
    old: float
    new: float


class Moves:
    """The latest moves. A *tick* is the number of moves up to some moment."""

    def __init__(self) -> None:
        self.tick = time.time_ns() // 1000  # Later than any tick in a cursor from an earlier daemon.
        self._noted = bytearray()
        """Packed, since as objects they would take up 8 MB."""
        self._wanted_until = 0
        self._uncommitted: list[Move] = []
        self._bookmarks: dict[int, tuple[int, frozenset[int]]] = {}
        self._keys = itertools.count(self.tick - 1, -1)  # Earlier than any tick.

    def note(self, seq: int, old: float, new: float) -> None:
        self._uncommitted.append(move := Move(seq, old, new))
        self._append(move)

    def commit(self) -> None:
        self._uncommitted.clear()

    def roll_back(self) -> None:
        """Notes that each task has moved back, since a listing may have seen where it had gone."""
        while self._uncommitted:
            seq, old, new = self._uncommitted.pop()
            self._append(Move(seq, new, old))

    def bookmark(self, tick: int, listed: set[int]) -> int:
        """A number for a cursor, by which its listing goes on. Usually that is just the tick.

        `listed` has the rows that the listing has already given, and that have jumped ahead of it since.
        """
        self._wanted_until = self.tick + _MAX_MOVES
        if not listed:
            return tick
        self._bookmarks[key := next(self._keys)] = tick, frozenset(listed)
        if len(self._bookmarks) > _MAX_BOOKMARKS:
            del self._bookmarks[next(iter(self._bookmarks))]
        return key

    def resume(self, bookmark: int) -> tuple[int, set[int]]:
        """The inverse of `bookmark`. For a forgotten one, tasks may be listed twice, but none is missed."""
        tick, listed = self._bookmarks.get(bookmark, (bookmark, ()))
        return tick, set(listed)

    def since(self, tick: int) -> Iterator[tuple[int, Move]]:
        """Each move after that tick, with its own."""
        count = max(0, min(self.tick - tick, len(self._noted) // _PACKED.size))
        latest = self._noted[len(self._noted) - count * _PACKED.size :]
        return enumerate(map(Move._make, _PACKED.iter_unpack(latest)), self.tick - count + 1)

    def _append(self, move: Move) -> None:
        self.tick += 1
        if self.tick <= self._wanted_until:
            self._noted += _PACKED.pack(*move)
            del self._noted[: -_MAX_MOVES * _PACKED.size]
        elif self._noted:
            self._noted.clear()
            self._bookmarks.clear()
