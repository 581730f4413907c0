"""Finding the daemon, and a connection to it that never waits. Each client adds its own way of waiting."""

import json
import os
import time
from _socket import AF_UNIX, MSG_NOSIGNAL, SOCK_NONBLOCK, SOCK_STREAM, socket
from collections.abc import Callable
from typing import Any, TypeVar

from warlockd.client.results import Json
from warlockd.errors import PermissionDenied, Unavailable
from warlockd.protocol import SYSTEM_SOCKET, peer_credentials, use_address

T = TypeVar("T")

SILENCE: Json = {"ref": None}
"""What is received, in place of an answer, when the time is up."""


class Connection:
    """Whole lines go in and whole answers come out, so a call that is abandoned leaves nothing half done."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.is_open = True
        self.has_answered = False
        self._pid = os.getpid()
        self._chosen = os.environ.get("WARLOCKD_SOCKET")
        self._unsent = bytearray()
        self._unread = bytearray()
        self._socket = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK)
        self._socket.setblocking(False)
        use_address(self._socket.connect, path)  # A Unix socket connects or fails at once.
        self.daemon_pid, uid, _ = peer_credentials(self._socket)
        if uid not in (0, os.geteuid()):
            self._socket.close()
            raise PermissionDenied(
                f"the daemon on {path} belongs to uid {uid}, which is neither root nor you: "
                "connect as that user"
            )

    def __del__(self) -> None:
        if hasattr(self, "_socket"):
            self._socket.close()

    @property
    def is_inherited(self) -> bool:
        return self._pid != os.getpid()

    @property
    def is_reusable(self) -> bool:
        return self.is_open and not self.is_inherited and self._chosen == os.environ.get("WARLOCKD_SOCKET")

    def send(self, ref: int, line: bytes) -> bool:
        """False if the daemon had hung up. It may have said why, which is still there to receive."""
        self._unsent += line
        return self._write()

    def receive(self, ref: int, timeout: float | None) -> Any:
        """The next answer, SILENCE, or None if the daemon has hung up. In asyncio, a coroutine for it."""
        raise NotImplementedError

    def release(self, ref: int, *, is_answered: bool) -> None:
        """The call is done with this connection."""
        raise NotImplementedError

    def close(self) -> None:
        """Also wakes whoever is receiving."""
        raise NotImplementedError

    def _write(self) -> bool:
        try:
            del self._unsent[: self._socket.send(self._unsent, MSG_NOSIGNAL)]
        except BlockingIOError:
            return True
        except ConnectionError:
            self._unsent.clear()
            return False
        return True

    def _read(self) -> list[Json] | None:
        """The answers that have become whole, or None at the end."""
        try:
            data = self._socket.recv(2**20 if self._unread else 2**16)
        except BlockingIOError:
            return []
        except ConnectionError:
            return None
        self._unread += data
        if b"\n" not in data:
            return [] if data else None
        *lines, self._unread = self._unread.split(b"\n")
        self.has_answered = True
        return [self._parse(line) for line in lines]

    def _parse(self, line: bytearray) -> Json:
        try:
            answer: Json = json.loads(line.decode())
            answer["ref"]
        except (ValueError, TypeError, KeyError):
            return parting(f"what listens on {self.path} does not answer as warlockd does: check the path")
        return answer


def parting(message: str) -> Json:
    """A last answer to every call on a connection, whether or not the daemon had acted on it."""
    return {"ref": None, "error": {"type": "Unavailable", "message": message}}


class Search:
    """Looks for a daemon among `paths` until the time is up."""

    def __init__(self, paths: list[str], seconds: float) -> None:
        self._paths = paths
        self._deadline = time.monotonic() + seconds
        self._pause = 0.005

    def attempt(self, connect: Callable[[str], T]) -> T | None:
        for path in self._paths:
            try:
                return connect(path)
            except BlockingIOError:
                break  # This is the daemon, though too busy to accept. The next would be another one.
            except PermissionError:
                if path == self._paths[-1]:
                    raise PermissionDenied(
                        f"no permission to reach {path}: check its folder's mode"
                    ) from None
            except (FileNotFoundError, NotADirectoryError, ConnectionError):
                continue
            except OSError as error:
                raise Unavailable(f"cannot connect to {path}: {error.strerror or error}") from None
        return None

    def pause(self) -> float:
        """Seconds until the next attempt. Raises Unavailable when there is to be none."""
        left = self._deadline - time.monotonic()
        if left <= 0:
            has_service = SYSTEM_SOCKET in self._paths and os.path.exists("/etc/warlockd")
            start = "sudo systemctl start warlockd" if has_service else "warlockd run"
            where = " or ".join(dict.fromkeys([self._paths[0], self._paths[-1]]))
            raise Unavailable(f"no daemon is listening on {where}: start it with `{start}`")
        self._pause = min(2 * self._pause, 0.05)
        return min(self._pause, left)
