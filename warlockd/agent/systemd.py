"""What the daemon tells systemd, and when."""

import contextlib
from collections.abc import Callable, Iterator

from warlockd.errors import Unavailable
from warlockd.host.loop import Loop, Timer
from warlockd.host.notify import Notifier
from warlockd.model import printable

_STATUS_DELAY = 0.25


class ServiceManager:
    def __init__(self, loop: Loop, describe: Callable[[], str]) -> None:
        self._notifier = Notifier()
        self._describe = describe
        self._line = ""
        self._status_timer = Timer(loop, self._send_status)
        self._watchdog_timer = Timer(loop, self._pat_watchdog)

    def announce_ready(self) -> None:
        self._send_status()
        self._notifier.ready()
        if self._notifier.watchdog_period:
            self._pat_watchdog()

    def announce_stop(self, seconds: float, *, restarting: bool) -> None:
        # A restart keeps the process, which systemd knows as a reload.
        self._notifier.reloading() if restarting else self._notifier.stopping()
        self._notifier.extend_timeout(seconds)

    @contextlib.contextmanager
    def reloading(self) -> Iterator[None]:
        self._notifier.reloading()
        try:
            yield
        finally:
            self._send_status()
            self._notifier.ready()

    def refresh_status(self) -> None:
        """Soon, so that a busy daemon does not keep systemd busy too."""
        if self._notifier.is_heard:
            self._status_timer.ensure(_STATUS_DELAY)

    def _send_status(self) -> None:
        with contextlib.suppress(Unavailable):
            if self._notifier.is_heard and (line := printable(self._describe())) != self._line:
                self._line = line
                self._notifier.status(line)

    def _pat_watchdog(self) -> None:
        # From a timer of the loop itself, so that a loop that is stuck is found out.
        self._notifier.alive()
        self._watchdog_timer.set(self._notifier.watchdog_period)
