"""Sharing each turn's time between the connections that have more work than one request."""

import time
from collections import OrderedDict
from collections.abc import Callable

from warlockd.host.loop import Loop, Timer

Work = Callable[[float], object]
"""Work takes at least one step, and stops at the given `time.perf_counter()`. It may add itself again."""

_SECONDS_PER_TURN = 0.008


class FairQueue:
    """Gives its members equal shares of time in rotation, within one budget for each turn."""

    def __init__(self, loop: Loop) -> None:
        self._queue: OrderedDict[Work, None] = OrderedDict()
        self._timer = Timer(loop, self._run)

    def add(self, work: Work) -> None:
        self._queue[work] = None
        self._timer.ensure(0)

    def discard(self, work: Work) -> None:
        self._queue.pop(work, None)

    def _run(self) -> None:
        now = time.perf_counter()
        deadline = now + _SECONDS_PER_TURN
        try:
            while self._queue:
                share = _SECONDS_PER_TURN / len(self._queue)
                work, _ = self._queue.popitem(last=False)
                work(min(now + share, deadline))
                if (now := time.perf_counter()) >= deadline:
                    break
        finally:
            if self._queue:
                self._timer.ensure(0)
            else:
                self._timer.cancel()
