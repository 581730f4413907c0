"""What a process prints: passed on as it comes, logged line by line, and kept within a limit."""

import codecs
import fcntl
import os
from collections.abc import Callable

from warlockd.host.log import Fields, Log
from warlockd.host.loop import Loop
from warlockd.model import Level

MAX_KEPT = 2**20

_HALF = MAX_KEPT // 2 - 64
_MAX_LINE = 8192
_Decoder = codecs.getincrementaldecoder("utf-8")


class Output:
    """Reads a process's output pipe. Lines go to the log behind `speaker`, and all text to `on_text`."""

    def __init__(
        self,
        loop: Loop,
        log: Log,
        speaker: str,
        fields: Fields,
        on_text: Callable[[str], object] | None = None,
    ) -> None:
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
        self._watch()

    def detach(self) -> None:
        """Reads what the pipe holds now and no more, since a process that cannot be killed may write on."""
        if self._fd is not None:
            self._loop.unwatch(self._fd)
            self._read(fcntl.fcntl(self._fd, fcntl.F_GETPIPE_SZ))
            self._fd = None
        if self._decoder:
            self._append(self._decoder.decode(b"", final=True))
            self.quote(Level.INFO, [self._partial_line] if self._partial_line else [])
            self._partial_line = ""

    def close(self) -> None:
        """Drops `on_text`, which usually refers back to this object's owner and so makes a cycle."""
        self._on_text = None

    def quote(self, level: Level, lines: list[str]) -> None:
        self._log.quote(level, self._speaker, lines, self._fields)

    def _watch(self) -> None:
        if self._fd is not None:
            self._loop.watch(self._fd, self._on_readable)

    def _on_readable(self) -> None:
        if self._fd is not None and (self._log.hold_back(self._watch) or not self._read(32768)):
            self._loop.unwatch(self._fd)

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
        if self._log.level > Level.INFO:
            return
        lines = (self._partial_line + text).replace("\r\n", "\n").split("\n")
        if max(map(len, lines)) > _MAX_LINE:
            lines = [
                line[at : at + _MAX_LINE] for line in lines for at in range(0, len(line) or 1, _MAX_LINE)
            ]
        self._partial_line = lines.pop()
        self.quote(Level.INFO, lines)
