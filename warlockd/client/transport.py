"""Finds the daemon's socket, and supplies connections to it."""

from __future__ import annotations

import os
from typing import Any

from warlockd.client import clock
from warlockd.client.connection import Connection
from warlockd.errors import PermissionDenied, Unavailable
from warlockd.protocol import SYSTEM_SOCKET, known_sockets


class Transport:
    """A client's source of connections. A subclass decides how they are shared, and how to wait."""

    start_command = "warlockd run"
    """The command that the error suggests when no daemon is listening."""

    def __init__(self, socket: str | os.PathLike[str] | None, connect_timeout: float) -> None:
        self._socket = os.path.abspath(socket) if socket else None
        self._connect_timeout = connect_timeout

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, such as the one that a closure takes into a run, starts with no connections."""
        return type(self), (self._socket, self._connect_timeout)

    def reuse(self) -> Connection | None:
        """Returns an open connection that another call may use, if there is one."""
        raise NotImplementedError

    def open(self, path: str, *, is_private: bool) -> Connection:
        """Opens a new connection. A private one is not shared with other calls."""
        raise NotImplementedError

    async def sleep(self, seconds: float) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    async def connect(self, path: str | None = None, *, is_private: bool = False) -> Connection:
        """Returns a connection to the daemon on `path`, or else to the first that is found."""
        deadline, pause = clock.now() + self._connect_timeout, 0.005
        while True:
            # Look again after each pause, since another call may have connected meanwhile.
            if not is_private and (known := self.reuse()) and path in (None, known.path):
                return known
            chosen = path or self._socket
            paths = [chosen] if chosen else known_sockets()
            if connection := self._open_first(paths, is_private):
                return connection
            if (left := deadline - clock.now()) <= 0:
                raise self._not_listening(paths)
            pause = min(2 * pause, 0.05)
            await self.sleep(min(pause, left))

    def _open_first(self, paths: list[str], is_private: bool) -> Connection | None:
        for path in paths:
            try:
                return self.open(path, is_private=is_private)
            except BlockingIOError:
                break  # A daemon is here but too busy to accept. A later path would reach the wrong daemon.
            except PermissionError:
                if path == paths[-1]:
                    raise PermissionDenied(
                        f"no permission to reach {path}: check its folder's mode"
                    ) from None
            except (FileNotFoundError, NotADirectoryError, ConnectionError):
                continue
            except OSError as error:
                raise Unavailable(f"cannot connect to {path}: {error.strerror or error}") from None
        return None

    def _not_listening(self, paths: list[str]) -> Unavailable:
        has_service = SYSTEM_SOCKET in paths and os.path.exists("/etc/warlockd")
        start = "sudo systemctl start warlockd" if has_service else self.start_command
        where = " or ".join(dict.fromkeys([paths[0], paths[-1]]))
        return Unavailable(f"no daemon is listening on {where}: start it with `{start}`")
