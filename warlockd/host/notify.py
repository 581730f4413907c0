"""Telling systemd how the service is doing (sd_notify)."""

import os
import time

import sdnotify

SYSTEMD_VARIABLES = frozenset(
    {
        *("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM", "INVOCATION_ID"),
        *("LISTEN_FDS", "LISTEN_PID", "LISTEN_FDNAMES", "MAINPID", "MANAGERPID", "SYSTEMD_EXEC_PID"),
        *("RUNTIME_DIRECTORY", "STATE_DIRECTORY", "CACHE_DIRECTORY", "LOGS_DIRECTORY"),
        *(
            "CONFIGURATION_DIRECTORY",
            "CREDENTIALS_DIRECTORY",
            "MEMORY_PRESSURE_WATCH",
            "MEMORY_PRESSURE_WRITE",
        ),
    }
)
"""What systemd tells the daemon. None of it is meant for a run."""


class Notifier:
    """Does nothing where systemd is not listening."""

    def __init__(self) -> None:
        self._notifier = sdnotify.SystemdNotifier() if os.environ.get("NOTIFY_SOCKET") else None
        if self._notifier and self._notifier.socket:
            # A stalled systemd may hold the daemon up only this long. Not waiting at all could lose READY.
            self._notifier.socket.settimeout(0.1)
        watched = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self.watchdog_period = int(os.environ.get("WATCHDOG_USEC") or 0) / 2e6 if watched else 0
        """Seconds between two calls of `alive`. 0 where there is no watchdog."""

    @property
    def is_heard(self) -> bool:
        return self._notifier is not None

    def ready(self) -> None:
        self._send("READY=1")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def extend_timeout(self, seconds: float) -> None:
        self._send(f"EXTEND_TIMEOUT_USEC={int(seconds * 1e6)}")

    def alive(self) -> None:
        self._send("WATCHDOG=1")

    def status(self, line: str) -> None:
        self._send(f"STATUS={line}")

    def _send(self, message: str) -> None:
        if self._notifier:
            self._notifier.notify(
                message.encode().decode("latin-1")
            )  # It encodes latin-1; systemd wants UTF-8.
