"""What a process prints: passed on as it comes, logged line by line, and kept within a limit."""

import codecs
import contextlib
import fcntl
import os
import time
from collections.abc import Callable

from warlockd.host.log import Fields, Log
from warlockd.host.loop import Loop, Timer
from warlockd.model import Level, format_size

MAX_KEPT = 2**20

_HALF = MAX_KEPT // 2 - 64
_MAX_LINE = 8192
_MIN_LINE_COST = 32
"""A line counts as at least this many bytes, or the prefixes of `yes` would be forty times the limit."""
_FLOOD_READ = 2**18
_FLOOD_PAUSE = 0.004
_FLOOD_SHARE = 0.05
_Decoder = codecs.getincrementaldecoder("utf-8")


class Output:
    """Reads a process's output pipe. Lines go to the log behind `speaker`, and all text to `on_text`.

    Past `log_limit` bytes, if that is not 0, no more is logged. The pipe is then read in large pieces with
    pauses between them, so that a flood takes only a small share of the daemon's time.
    """

    def __init__(
        self,
        loop: Loop,
        log: Log,
        speaker: str,
        fields: Fields,
        on_text: Callable[[str], object] | None = None,
        log_limit: int = 0,
    ) -> None:
        self._log_limit = log_limit
        self._logged = 0
        self._pause_timer: Timer | None = None
        self._on_text = on_text
        self._loop = loop
        self._log = log
        self._speaker = speaker
        self._fields = fields
        self._fd: int | None = None
        self._decoder: codecs.IncrementalDecoder | None = None
        self._partial_line = ""
        self._kept = bytearray()
        self._size = 0

    @property
    def text(self) -> str:
        """The whole output, or its start and its end if it is longer than `MAX_KEPT`."""
        if self._size <= MAX_KEPT:
            return self._kept.decode()
        start, end = (part.decode(errors="ignore") for part in (self._kept[:_HALF], self._kept[-_HALF:]))
        return f"{start}\n[... {self._size - 2 * _HALF} bytes left out ...]\n{end}"

    def attach(self, fd: int) -> None:
        self._fd = fd
        self._loop.watch(fd, self._on_readable)

    def detach(self) -> None:
        """Reads what the pipe holds now and no more, since a process that cannot be killed may write on."""
        if self._fd is not None:
            self._loop.unwatch(self._fd)
            self._read(fcntl.fcntl(self._fd, fcntl.F_GETPIPE_SZ))
            self._fd = None
        if self._pause_timer:
            self._pause_timer.close()
            self._pause_timer = None
        if self._decoder:
            self._append(self._decoder.decode(b"", final=True))
            self.quote(Level.INFO, [self._partial_line] if self._partial_line else [])
            self._partial_line = ""

    def close(self) -> None:
        """Drops `on_text`, which usually refers back to this object's owner and so makes a cycle."""
        self._on_text = None

    def quote(self, level: Level, lines: list[str]) -> None:
        if level < self._log.level or self._is_past_limit:
            return
        for count, line in enumerate(lines if self._log_limit else ()):
            self._logged += max(len(line.encode()) + 1, _MIN_LINE_COST)
            if self._logged > self._log_limit:
                self._log.quote(level, self._speaker, lines[:count], self._fields)
                limit = f"log.run_limit = {format_size(self._log_limit)}"
                message = f"The output of {self._speaker} is not logged from here on: it reached {limit}"
                self._log.log(Level.WARN, message, self._fields)
                return
        self._log.quote(level, self._speaker, lines, self._fields)

    @property
    def _is_past_limit(self) -> bool:
        return self._logged > self._log_limit

    def _watch(self) -> None:
        if self._fd is not None:
            self._loop.watch(self._fd, self._on_readable)

    def _on_readable(self) -> None:
        assert self._fd is not None
        if self._size and self._log_limit and max(self._size, self._logged) > self._log_limit:
            self._read_flood(self._fd)
        elif self._log.hold_back(self._watch):
            self._loop.unwatch(self._fd)
        elif not self._read(32768):
            self._loop.unwatch(self._fd)
            self._fd = None

    def _read_flood(self, fd: int) -> None:
        self._loop.unwatch(fd)
        if not self._pause_timer:
            self._pause_timer = Timer(self._loop, self._watch)
            with contextlib.suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _FLOOD_READ)
        began = time.thread_time()
        if self._read(_FLOOD_READ):
            self._pause_timer.set(max(_FLOOD_PAUSE, (time.thread_time() - began) / _FLOOD_SHARE))

    def _read(self, size: int) -> bool:
        """Returns False once every writer has closed the pipe."""
        assert self._fd is not None
        try:
            data = os.read(self._fd, size)
        except BlockingIOError:
            return True
        if data:
            self._decoder = self._decoder or _Decoder(errors="replace")
            self._append(self._decoder.decode(data))
        return bool(data)

    def _append(self, text: str) -> None:
        if not text:
            return
        data = text.encode()
        self._size += len(data)
        self._kept += data
        if len(self._kept) > 2 * MAX_KEPT:
            del self._kept[_HALF:-_HALF]
        if self._on_text:
            self._on_text(text)
        if self._log.level > Level.INFO or self._is_past_limit:
            self._partial_line = ""
            return
        lines = (self._partial_line + text).replace("\r\n", "\n").split("\n")
        if max(map(len, lines)) > _MAX_LINE:
            lines = [
                line[at : at + _MAX_LINE] for line in lines for at in range(0, len(line) or 1, _MAX_LINE)
            ]
        self._partial_line = lines.pop()
        self.quote(Level.INFO, lines)
