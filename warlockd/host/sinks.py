"""Where log lines go: the journal, or a stream. Neither ever blocks."""

import contextlib
import os
import select
import socket
import time
from collections import deque
from collections.abc import Mapping, Sequence

from warlockd.model import Level

_JOURNAL_SOCKET = "/run/systemd/journal/socket"
_DAEMON_FACILITY = 3
_NAMES: dict[int, str] = {level: f"{level.name:6}" for level in Level}
_PRIORITIES: dict[int, int] = {Level.DEBUG: 7, Level.INFO: 6, Level.NOTICE: 5, Level.WARN: 4, Level.ERROR: 3}


class Sink:
    """Holds lines until `fd` takes them. The lines and the fields hold no control character."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.held = 0
        self.error: str | None = None
        """Why the last write failed, if it did."""
        self._chunks: deque[bytes] = deque()
        self._poll = select.poll()
        self._poll.register(fd, select.POLLOUT)

    def add(self, now: float, level: int, lines: Sequence[str], fields: Mapping[str, str]) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """Writes what can be written without waiting."""
        while self._chunks:
            chunk = self._chunks[0]
            try:
                written, self.error = self._write(chunk), None
            except BlockingIOError:
                return
            except OSError as error:
                written, self.error = len(chunk), error.strerror  # The log is full or gone.
            self.held -= written
            if written < len(chunk):
                self._chunks[0] = chunk[written:]
            else:
                self._chunks.popleft()

    def drain(self, timeout: float) -> None:
        """Writes everything, unless the reader stalls for that many seconds."""
        while self._chunks and self._poll.poll(timeout * 1000):
            self.flush()

    def _write(self, chunk: bytes) -> int:
        raise NotImplementedError


class StreamSink(Sink):
    """Writes lines with a time and a level to a file, a pipe or a terminal."""

    def __init__(self, fd: int) -> None:
        super().__init__(fd)
        self._second, self._stamp = 0, ""

    def add(self, now: float, level: int, lines: Sequence[str], fields: Mapping[str, str]) -> None:
        if int(now) != self._second:
            self._second, self._stamp = int(now), time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(now))
        prefix = f"{self._stamp}.{int(now % 1 * 1000):03} {_NAMES[level]} "
        text = (prefix + f"\n{prefix}".join(lines) + "\n").encode()
        self.held += len(text)
        if self._chunks and len(self._chunks[-1]) + len(text) <= select.PIPE_BUF:
            self._chunks[-1] += text  # The lines of one turn share a write.
        elif len(text) <= select.PIPE_BUF:
            self._chunks.append(text)
        else:
            for start in range(0, len(text), select.PIPE_BUF):
                self._chunks.append(text[start : start + select.PIPE_BUF])

    def _write(self, chunk: bytes) -> int:
        # Standard error is shared with other programs, so it cannot be made non-blocking.
        # A pipe that polls as writable takes PIPE_BUF bytes without blocking.
        if not self._poll.poll(0):
            raise BlockingIOError
        return os.write(self.fd, chunk)


class JournalSink(Sink):
    """Writes in the journal's native protocol, which carries a priority and fields with each line."""

    def __init__(self, address: str = _JOURNAL_SOCKET) -> None:
        self._address = address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        # The log bounds lines and fields, so that an entry fits one datagram and never needs a memfd.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 8 * 2**20)
        # Only a connected socket polls as unwritable while the journal's queue is full.
        self._socket.connect(self._address)
        super().__init__(self._socket.fileno())

    def add(self, now: float, level: int, lines: Sequence[str], fields: Mapping[str, str]) -> None:
        head = (
            f"PRIORITY={_PRIORITIES[level]}\nSYSLOG_FACILITY={_DAEMON_FACILITY}\nSYSLOG_IDENTIFIER=warlockd\n"
        )
        head += "".join(f"{name}={value}\n" for name, value in fields.items())
        for line in lines:
            self._chunks.append(entry := f"{head}MESSAGE={line}\n".encode())
            self.held += len(entry)

    def _write(self, chunk: bytes) -> int:
        try:
            return self._socket.send(chunk)
        except BlockingIOError:
            raise
        except OSError:
            self._socket.connect(self._address)  # The journal's socket was made anew.
            return self._socket.send(chunk)


def standard_sink() -> Sink:
    """The journal if standard error leads there, else standard error."""
    with contextlib.suppress(OSError):
        stream = os.fstat(2)
        if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
            return JournalSink()
        if os.isatty(2):
            # A terminal that polls as writable can still block, so open a private, non-blocking descriptor.
            return StreamSink(os.open(os.ttyname(2), os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY))
    return StreamSink(2)
