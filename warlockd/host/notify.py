"""Telling systemd how the service is doing (sd_notify)."""

import os
import time

import sdnotify

_MAX_STATUS = 900  # systemd ignores a datagram of over 4096 bytes, and a character can take four.


class Notifier:
    """Holds the latest message of each kind until systemd takes it. Never blocks."""

    def __init__(self) -> None:
        self.is_heard = os.environ.get("NOTIFY_SOCKET", "").startswith(("/", "@"))
        self.watchdog_period = _watchdog_timeout() / 2 if self.is_heard else 0
        """Seconds between two calls of `alive`, or 0 if there is no watchdog."""
        self._connection: sdnotify.SystemdNotifier | None = None
        self._unsent: dict[str, str] = {}

    def ready(self) -> None:
        self._unsent["state"] = "READY=1"

    def reloading(self) -> None:
        self._unsent["state"] = f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}"

    def stopping(self) -> None:
        self._unsent["state"] = "STOPPING=1"

    def extend_timeout(self, seconds: float) -> None:
        self._unsent["timeout"] = f"EXTEND_TIMEOUT_USEC={int(seconds * 1e6)}"

    def alive(self) -> None:
        self._unsent["watchdog"] = "WATCHDOG=1"

    def status(self, line: str) -> None:
        self._unsent["status"] = f"STATUS={line[:_MAX_STATUS]}"

    def flush(self) -> bool:
        """Sends what is held, as one datagram. Returns False if the caller must try again."""
        if self._unsent and self.is_heard:
            try:
                # sdnotify encodes latin-1, and systemd wants UTF-8.
                self._connect().notify("\n".join(self._unsent.values()).encode().decode("latin-1"))
            except BlockingIOError:
                return False
            except OSError:
                self.close()  # systemd may make a new socket under the same name.
                return False
        self._unsent.clear()
        return True

    def close(self) -> None:
        if self._connection:
            self._connection.socket.close()
            self._connection = None

    def _connect(self) -> sdnotify.SystemdNotifier:
        if not self._connection:
            # Without `debug`, sdnotify swallows every error.
            self._connection = sdnotify.SystemdNotifier(debug=True)
            self._connection.socket.setblocking(False)
        return self._connection


def _watchdog_timeout() -> float:
    pid, microseconds = str(os.getpid()), os.environ.get("WATCHDOG_USEC", "")
    is_ours = os.environ.get("WATCHDOG_PID", pid) == pid
    return int(microseconds) / 1e6 if is_ours and microseconds.isdecimal() else 0
