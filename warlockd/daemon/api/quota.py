"""The bound on the memory that one user's connections take up.

At a limit the daemon waits: it reads no more of long requests, or serves no more requests, until memory is
free again. The oldest long request is always read, or half-received requests could wait for each other for
ever. A connection is dropped only if others are waiting and its client has been stalled for a long time.

Waiting cannot hold back the answers to requests that are open already, such as a thousand waits for different
results. For those there is a ceiling, well above the limit, at which a connection is dropped at once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from warlockd.daemon.api.outbox import Outbox, PartPool
from warlockd.errors import Unavailable, WarlockdError
from warlockd.host.loop import Callback, Loop, Timer

MAX_RECEIVED = 128 * 2**20
MAX_UNSENT = 128 * 2**20
UNSENT_CEILING = 512 * 2**20
STALL_SECONDS = 10
_LONG_REQUEST = 2**16


@dataclass(eq=False, slots=True)
class Usage:
    """What one connection takes up of its user's quota."""

    outbox: Outbox
    received: int = 0
    """The bytes of requests that are incomplete, unserved or being served."""
    stalled_since: float = math.inf
    """Since when the daemon has been waiting for the client to send or read more. Infinity if it is not."""


class Quota:
    """Tells one user's connections when to wait, and when to go on."""

    def __init__(self, loop: Loop) -> None:
        self.pool = PartPool()
        self.streams = 0
        self._clock = loop.clock
        self._evictors: dict[Usage, Callable[[WarlockdError], object]] = {}
        self._received = 0
        self._long_requests: dict[Usage, None] = {}
        """The connections that hold a long request, the oldest first."""
        self.waiting: dict[Usage, tuple[Callable[[], bool], Callback]] = {}
        """The connections that wait for memory, each with its condition and the way to go on."""
        self._timer = Timer(loop, self._review)

    @property
    def connections(self) -> int:
        return len(self._evictors)

    def join(self, evict: Callable[[WarlockdError], object]) -> Usage:
        """Adds a connection. `evict` must empty its buffers at once."""
        usage = Usage(Outbox(self.pool))
        self._evictors[usage] = evict
        return usage

    def leave(self, usage: Usage) -> None:
        self.waiting.pop(usage, None)
        self.update(usage, 0)
        del self._evictors[usage]

    def may_serve(self) -> bool:
        return self.pool.size < MAX_UNSENT

    def may_receive(self, usage: Usage) -> bool:
        return (
            usage.received < _LONG_REQUEST
            or self._received < MAX_RECEIVED
            or usage is next(iter(self._long_requests))
        )

    def update(self, usage: Usage, received: int) -> None:
        """Notes a change in a connection's buffers, which may let others go on."""
        self._received += received - usage.received
        usage.received = received
        if received >= _LONG_REQUEST:
            self._long_requests[usage] = None
        elif self._long_requests:
            self._long_requests.pop(usage, None)
        if self.waiting:
            self._timer.set(0)

    def wait(self, usage: Usage, is_ready: Callable[[], bool], resume: Callback) -> None:
        """Calls `resume` once `is_ready` holds."""
        self.waiting[usage] = is_ready, resume
        self._timer.ensure(0)

    def enforce_ceiling(self) -> None:
        while self.pool.size > UNSENT_CEILING:
            behind = (usage for usage in self._evictors if usage.outbox.backlog)
            slowest = min(behind, key=lambda usage: (usage.stalled_since, -usage.outbox.backlog))
            self._evict(slowest, UNSENT_CEILING, "unread answers")

    def _review(self) -> None:
        long_ago = self._clock.monotonic() - STALL_SECONDS
        stalled = [usage for usage in self._evictors if usage.stalled_since <= long_ago and self.waiting]
        for usage in sorted(stalled, key=lambda usage: usage.stalled_since):
            if usage.outbox.backlog and not self.may_serve():
                self._evict(usage, MAX_UNSENT, "unread answers")
            elif usage in self._long_requests and self._received >= MAX_RECEIVED:
                self._evict(usage, MAX_RECEIVED, "unfinished requests")
        for usage, (is_ready, resume) in list(self.waiting.items()):
            if is_ready():
                del self.waiting[usage]
                resume()
        if self.waiting:
            self._timer.ensure(STALL_SECONDS / 10)

    def _evict(self, usage: Usage, limit: int, what: str) -> None:
        cause = f"this user's connections are over the limit of {limit >> 20} MiB of {what}"
        self._evictors[usage](Unavailable(f"{cause}, and this one is behind: connect again"))
