"""What the daemon tells systemd, and when."""

import contextlib
import faulthandler
from collections.abc import Callable, Iterator

from warlockd.errors import Unavailable
from warlockd.host.loop import Loop, Timer
from warlockd.host.notify import Notifier
from warlockd.model import printable

_STATUS_DELAY = 0.25
_RETRY_DELAY = 0.5
_SLOWEST_UPGRADE = 900


class ServiceManager:
    """Reports readiness and status to systemd, and answers its watchdog. Without systemd it does nothing."""

    def __init__(self, loop: Loop, describe: Callable[[], str]) -> None:
        self._notifier = Notifier()
        self._describe = describe
        self._phase = ""
        self._line = ""
        self._status_timer = Timer(loop, self._send_status)
        self._watchdog_timer = Timer(loop, self._notify_watchdog)
        self._retry_timer = Timer(loop, self._send)

    def allow_slow_start(self) -> None:
        """Upgrading a large task store can take longer than systemd would wait."""
        self._notifier.extend_timeout(_SLOWEST_UPGRADE)
        self._send()

    def announce_ready(self) -> None:
        if not self._phase:  # A signal may have stopped the daemon in its very first turn.
            self._notifier.ready()
        self._send_status()
        if self._notifier.watchdog_period:
            faulthandler.enable(2)  # The watchdog's SIGABRT then logs where the loop was stuck.
            self._notify_watchdog()

    def announce_stop(self, seconds: float, *, restarting: bool) -> None:
        # A restart keeps the process, which systemd knows as a reload.
        if restarting:
            self._notifier.reloading()
        else:
            self._notifier.stopping()
        self._notifier.extend_timeout(seconds)
        self._phase = "Restarting: " if restarting else "Stopping: "
        self._send_status()

    @contextlib.contextmanager
    def reloading(self) -> Iterator[None]:
        self._notifier.reloading()
        self._send()
        try:
            yield
        finally:
            if not self._phase:  # The daemon may have begun to stop between two steps of the reload.
                self._notifier.ready()
            self._send_status()

    def refresh_status(self) -> None:
        """Sends the status after a short delay, so that a busy daemon does not keep systemd busy too."""
        if self._notifier.is_heard:
            self._status_timer.ensure(_STATUS_DELAY)

    def _send_status(self) -> None:
        with contextlib.suppress(Unavailable):
            if self._notifier.is_heard and (line := self._phase + printable(self._describe())) != self._line:
                self._line = line
                self._notifier.status(line)
        self._send()

    def _notify_watchdog(self) -> None:
        # This runs from a timer of the loop itself, so that systemd notices a loop that is stuck.
        self._notifier.alive()
        self._watchdog_timer.set(self._notifier.watchdog_period)
        self._send_status()

    def _send(self) -> None:
        if not self._notifier.flush():
            self._retry_timer.ensure(_RETRY_DELAY)
