"""One non-blocking connection to the daemon. Each client subclasses it to add a way of waiting."""

from __future__ import annotations

import json
import os
from _socket import AF_UNIX, MSG_NOSIGNAL, SOCK_NONBLOCK, SOCK_STREAM, socket
from typing import Any

from warlockd.client.results import Json
from warlockd.client.variables import variable
from warlockd.errors import PermissionDenied
from warlockd.protocol import peer_credentials, use_address

TIMED_OUT: Json = {"ref": None}
"""`receive` returns this object in place of an answer when its timeout passes."""

_decoder = json.JSONDecoder()


class Connection:
    """A socket that buffers whole requests and answers, so an abandoned call never leaves half of one."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.is_open = True
        self.has_answered = False
        self._pid = os.getpid()
        self._socket_env = variable("WARLOCKD_SOCKET")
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
        """Whether the parent of this forked process opened the connection."""
        return self._pid != os.getpid()

    @property
    def is_reusable(self) -> bool:
        return self.is_open and not self.is_inherited and self._socket_env == variable("WARLOCKD_SOCKET")

    def send(self, ref: int, line: bytes) -> bool:
        """Returns False if the daemon had hung up. Any reason that it gave can still be received."""
        self._unsent += line
        return self._write()

    async def receive(self, ref: int, timeout: float | None) -> Json | None:
        """Returns the next answer to request `ref`, or TIMED_OUT, or None if the daemon has hung up."""
        raise NotImplementedError

    def release(self, ref: int, *, is_answered: bool) -> None:
        """Ends a call's use of the connection. Unless `is_answered`, its answer may still arrive."""
        raise NotImplementedError

    def close(self) -> None:
        """Closes the connection, and wakes any call that is waiting in `receive`."""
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
        """Returns the answers that are now complete, or None if the daemon has hung up."""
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
            answer: Json = _decode(line.decode())
            answer["ref"]
        except (ValueError, TypeError, KeyError):
            return fatal_answer(
                f"what listens on {self.path} does not answer as warlockd does: check the path"
            )
        return answer


def _decode(text: str) -> Any:
    try:
        return _decoder.raw_decode(text)[0]
    except ValueError:
        # A stored result may hold a longer integer than this process lets `int` read from text.
        from decimal import Decimal

        return json.loads(text, parse_int=lambda digits: int(Decimal(digits)))


def fatal_answer(message: str) -> Json:
    """An error that ends every call on a connection. The daemon may have acted on any of those calls."""
    return {"ref": None, "error": {"type": "Unavailable", "message": message}}
