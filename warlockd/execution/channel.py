"""The daemon's end of a runner's channel.

The daemon writes the job as a line of JSON, and then one byte that tells the runner to start. The runner
writes lines of JSON: log messages and events while it works, and its result or error just before it exits.
"""

import fcntl
import os
import termios
from collections.abc import Callable

import msgspec

from warlockd.execution import messages
from warlockd.execution.specs import Job
from warlockd.host.log import Log
from warlockd.host.loop import Loop
from warlockd.protocol import MAX_MESSAGE, depths
from warlockd.runner.reports import ALONE

Report = messages.Log | messages.Trigger | messages.Stale | messages.Site | messages.Left

_START = b"!"
_RETURNED, _RAISED = b'{"op":"returned"', b'{"op":"raised"'
_ONLY_ALONE = b"\n" + ALONE
"""All that most runners send, which is worth knowing by sight."""
_READ_SIZE = 65536
_MAX_READS = 64
"""A process that writes without end must not hold the loop."""
_READS_PER_TURN = 8
_encoder = msgspec.json.Encoder()


class _LongLine:
    """The start of a line that takes several reads.

    Its depth is measured piece by piece, since doing that for a whole result at once would hold the loop.
    """

    def __init__(self) -> None:
        self.text = bytearray()
        self.depth = 0
        self._unmeasured: list[bytes] = []
        self._depths = depths(iter(self._unmeasured.pop, None))

    def add(self, piece: bytes) -> None:
        if piece:
            self.text += piece
            self._unmeasured.append(piece)
            self.depth = max(self.depth, max(next(self._depths)))


class Channel:
    """Sends one job to one runner, and keeps what that runner reports about the job's end."""

    def __init__(
        self,
        loop: Loop,
        log: Log,
        fd: int,
        on_report: Callable[[Report], object],
        warn: Callable[[str], object],
    ) -> None:
        self.has_started = False
        """Whether the job may have begun. While this is false, another runner can safely be given it."""
        self.is_alone = False
        """Whether the runner has said that it leaves no process behind."""
        self.ending: messages.Returned | messages.Raised | messages.Unwound | None = None
        self._loop = loop
        self._log = log
        self._fd = fd
        self._on_report = on_report
        self._warn = warn
        self._is_open = True
        self._unsent = bytearray()
        self._partial_line: _LongLine | None = None

    @property
    def has_last_report(self) -> bool:
        """Whether the runner has sent, or has begun to send, the report that only its exit follows."""
        return bool(self.is_alone or self.ending or self._is_in_last_report)

    def queue_job(self, job: Job) -> None:
        _encoder.encode_into(job, self._unsent)
        self._unsent += b"\n"

    def start(self) -> None:
        """Tells the runner to start, sends all that is queued, and reads reports from now on."""
        self.has_started = True
        self._unsent += _START
        self.write()
        self._watch()

    def write(self) -> None:
        """Sends as much of what is queued as the socket takes."""
        try:
            del self._unsent[: os.write(self._fd, self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.has_started = False
            self._unsent.clear()

    def drain(self, reads: int = _MAX_READS) -> None:
        """Reads what the runner has sent so far, even if the log is congested."""
        for _ in range(reads):
            if not (self._is_open and self._read()):
                break

    def check_delivery(self) -> None:
        """Notes whether a runner that is being killed had read as far as the byte that starts it."""
        if self._unsent or any(fcntl.ioctl(self._fd, termios.TIOCOUTQ, bytes(4))):
            self.has_started = False

    def detach(self) -> None:
        """Stops using the descriptor, which its owner may then close."""
        if self._is_open:
            self._is_open = False
            self._loop.unwatch(self._fd)

    @property
    def _is_in_last_report(self) -> bool:
        return self._partial_line is not None and self._partial_line.text.startswith((_RETURNED, _RAISED))

    def _watch(self) -> None:
        if self._is_open:
            self._loop.watch(self._fd, self._on_readable, self._on_writable if self._unsent else None)

    def _on_writable(self) -> None:
        self.write()
        self._watch()

    def _on_readable(self) -> None:
        if self._partial_line and self._is_in_last_report:
            # A large result adds nothing to the log, and its run may be short of time.
            self.drain(_READS_PER_TURN)
        elif self._log.hold_back(self._watch):
            self._loop.unwatch(self._fd)
        else:
            self._read()

    def _read(self) -> bool:
        """Returns whether there may be more to read at once."""
        try:
            data = os.read(self._fd, _READ_SIZE)
        except BlockingIOError:
            return False
        except ConnectionResetError:  # The runner died with some of its job unread.
            self.has_started, data = False, b""
        if not data:
            self.detach()
            return False
        if data == _ONLY_ALONE and not self._partial_line:
            self.is_alone = True
            return True
        *lines, rest = data.split(b"\n")
        for line in lines:
            begun, self._partial_line = self._partial_line, None
            if begun:
                begun.add(line)
                self._handle(bytes(begun.text), begun.depth)
            elif line:
                self._handle(line)
        if rest:
            self._partial_line = self._partial_line or _LongLine()
            self._partial_line.add(rest)
            if len(self._partial_line.text) > MAX_MESSAGE + 1024:
                self._refuse(self._partial_line.text, f"it is over the limit of {MAX_MESSAGE >> 20} MiB")
                self._partial_line = None
        return True

    def _handle(self, line: bytes, depth: int | None = None) -> None:
        try:
            report = messages.decode(messages.FROM_RUNNER, line, depth)
        except ValueError as error:
            self._refuse(line, str(error))
            return
        match report:
            case messages.Alone():
                self.is_alone = True
            case messages.Returned() | messages.Raised() | messages.Unwound():
                self.ending = report
            case messages.Stale():
                self.has_started, self.is_alone = False, True
                self._on_report(report)
            case _:
                self._on_report(report)

    def _refuse(self, line: bytes | bytearray, reason: str) -> None:
        if line.startswith(_RETURNED):
            self.ending = messages.Returned(refusal=reason)
        else:
            self._warn(f"sent a message that cannot be kept: {reason}")
