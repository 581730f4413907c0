"""One client's connection: lines in, lines out, and limits that keep it from harming any other."""

import contextlib
import socket
from collections import deque
from collections.abc import Callable
from typing import Protocol

import msgspec

from warlockd.daemon.access import Caller
from warlockd.daemon.api.requests import Ref
from warlockd.errors import InvalidTask, WarlockdError
from warlockd.host.loop import Callback, Loop, Timer
from warlockd.protocol import MAX_MESSAGE, VERSION

_REQUESTS_PER_TURN = 16
_MAX_STREAMS = 100_000
_STREAM_WEIGHT = 1024
_CONGESTED = 2**20
_encode = msgspec.json.Encoder().encode


def error_line(ref: Ref, error: WarlockdError) -> bytes:
    detail = {"type": type(error).__name__, "message": str(error), "task_id": error.task_id}
    return _encode({"v": VERSION, "ref": ref, "error": detail}) + b"\n"


class Host(Protocol):
    loop: Loop

    def serve(self, connection: "Connection", line: bytes) -> None: ...
    def has_news(self, connection: "Connection") -> None: ...
    def charge(self, connection: "Connection", size: int) -> None: ...
    def forget(self, connection: "Connection") -> None: ...


class Connection:
    def __init__(self, host: Host, client: socket.socket, caller: Caller) -> None:
        self.caller = caller
        self.held = 0
        """Bytes of memory that it was last charged for."""
        self._host = host
        self._socket = client
        self._fd = client.fileno()
        self._inbox = bytearray()
        self._searched = 0
        self._is_skipping = False
        self._has_ended = False
        self._refusal: WarlockdError | None = None
        self._news: list[bytes] = []
        self._outbox: deque[memoryview] = deque()
        self._unsent = 0
        self._streams: dict[Ref, Callback] = {}
        self._interest: tuple[bool, bool] | None = None
        self._more = Timer(host.loop, self._serve_lines)
        self._adjust()

    @property
    def backlog(self) -> int:
        return self._unsent

    def send(self, ref: Ref, kind: str, body: object) -> None:
        """It leaves at the end of the turn, once what it speaks of is on disk."""
        if not self._refusal:
            self.send_line(_encode({"v": VERSION, "ref": ref, kind: body}) + b"\n")

    def send_line(self, line: bytes) -> None:
        if self._fd >= 0 and not self._refusal:
            self._news.append(line)
            self._unsent += len(line)
            self._host.has_news(self)
            if self._unsent > _CONGESTED:
                self._charge()

    def evict(self, error: WarlockdError) -> None:
        """Frees its buffers now, and hangs up at the end of the turn."""
        self._refusal = error
        self._inbox.clear()
        self._news.clear()
        if self._outbox:
            self._outbox = deque([memoryview(b"")])  # It may be in mid-line, where nothing more can be said.
        self._host.has_news(self)

    def open_stream(self, ref: Ref, on_close: Callback) -> None:
        """Notes a request whose answer comes later. `on_close` is called once, however it ends."""
        if ref in self._streams or len(self._streams) >= _MAX_STREAMS:
            raise InvalidTask(f"a connection can have {_MAX_STREAMS:,} open requests, each with its own ref")
        self._streams[ref] = on_close

    def close_stream(self, ref: Ref) -> None:
        if on_close := self._streams.pop(ref, None):
            on_close()

    def flush(self) -> None:
        if self._refusal:
            if not self._outbox:
                say(self._socket, self._refusal)
            self.close()
        elif self._news:
            self._outbox.append(memoryview(b"".join(self._news)))
            self._news.clear()
        self._write()

    def close(self) -> None:
        if self._fd >= 0:
            self._host.loop.unwatch(self._fd)
            self._fd = -1
            self._socket.close()
            self._more.cancel()
            for ref in list(self._streams):
                self.close_stream(ref)
            self._host.forget(self)

    def _read(self) -> None:
        if self._refusal:
            return
        try:
            data = self._socket.recv(65536 if len(self._inbox) < 65536 else 2**20)
        except BlockingIOError:
            return
        except OSError:
            self.close()
            return
        # A client such as socat stops sending, and still wants its answers.
        self._has_ended = not data
        self._inbox += data or b"\n"
        self._serve_lines()

    def _serve_lines(self) -> None:
        for _ in range(_REQUESTS_PER_TURN):
            if self._fd < 0 or self._unsent > _CONGESTED or (line := self._next_line()) is None:
                break
            if line and not line.isspace():
                self._host.serve(self, line)
        else:
            self._more.set(0)
        self._adjust()

    def _next_line(self) -> bytes | None:
        end = self._inbox.find(b"\n", self._searched)
        if (end if end >= 0 else len(self._inbox)) > MAX_MESSAGE and not self._is_skipping:
            self._is_skipping = True
            self.send_line(
                error_line(None, InvalidTask(f"the request is over the limit of {MAX_MESSAGE >> 20} MiB"))
            )
        if end < 0:
            if self._is_skipping:
                self._inbox.clear()
            self._searched = len(self._inbox)
            return None
        line = b"" if self._is_skipping else bytes(self._inbox[:end])
        del self._inbox[: end + 1]
        self._searched, self._is_skipping = 0, False
        return line

    def _write(self) -> None:
        try:
            while self._outbox and self._fd >= 0 and not self._refusal:
                sent = self._socket.send(self._outbox[0])
                self._unsent -= sent
                if rest := self._outbox.popleft()[sent:]:
                    self._outbox.appendleft(rest)
        except BlockingIOError:
            pass
        except OSError:
            self.close()
        if self._searched < len(self._inbox) and self._unsent <= _CONGESTED and self._fd >= 0:
            self._more.ensure(0)
        self._adjust()

    def _adjust(self) -> None:
        """Reads only while there is nothing left to serve, so a flood stays in the client's own buffer."""
        if self._fd < 0 or self._refusal:
            return
        self._charge()
        has_lines = self._searched < len(self._inbox)
        if self._has_ended and not (has_lines or self._streams or self._unsent):
            self.close()
        elif (interest := (not (self._has_ended or has_lines), bool(self._outbox))) != self._interest:
            self._interest = reads, writes = interest
            if reads or writes:
                self._host.loop.watch(
                    self._fd, self._read if reads else None, self._write if writes else None
                )
            else:
                self._host.loop.watch_hangup(self._fd, self.close)

    def _charge(self) -> None:
        self._host.charge(self, len(self._inbox) + self._unsent + _STREAM_WEIGHT * len(self._streams))


def say(client: socket.socket, error: WarlockdError) -> None:
    """A last word, if there is room for it."""
    with contextlib.suppress(OSError):
        client.send(error_line(None, error), socket.MSG_DONTWAIT)


class Exchange:
    """A request's way back to its client."""

    __slots__ = ("caller", "connection", "ref")

    def __init__(self, connection: Connection, ref: Ref) -> None:
        self.connection = connection
        self.caller = connection.caller
        self.ref = ref

    def keep_open(self, on_close: Callable[[], object]) -> None:
        self.connection.open_stream(self.ref, on_close)

    def item(self, body: object) -> None:
        self.connection.send(self.ref, "item", body)

    def finish(self, body: object) -> None:
        self.connection.close_stream(self.ref)
        self.connection.send(self.ref, "ok", body)

    def fail(self, error: WarlockdError) -> None:
        self.connection.close_stream(self.ref)
        self.connection.send_line(error_line(self.ref, error))
