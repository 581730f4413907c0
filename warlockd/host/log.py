"""The daemon's log. It never blocks, and nobody's text can pass for a line of the daemon's own."""

import os
from collections.abc import Mapping, Sequence

from warlockd.host import links
from warlockd.host.loop import Callback, Loop, Timer
from warlockd.host.sinks import Sink, StreamSink, standard_sink
from warlockd.model import Level, printable

Fields = Mapping[str, str]

_NO_FIELDS: Fields = {}
_MAX_LINE = 16384
_CONGESTED = 256 * 2**10
_FULL = 2 * 2**20
_TIMEOUT = 1.0


def fields_for(tag: str | None, app: str, task_id: str | None = None, user: str = "") -> dict[str, str]:
    """The journal's fields for a line about a schedule or a task."""
    named = {"WARLOCKD_TAG": tag, "WARLOCKD_APP": app, "WARLOCKD_TASK_ID": task_id, "WARLOCKD_USER": user}
    return {name: printable(value[:4096]) for name, value in named.items() if value}


class Log:
    """Buffers lines until the sink takes them.

    While the sink is slow, `hold_back` leaves output in the runs' pipes, which slows the runs that print. If
    the sink takes nothing for a second, the log drops their lines instead, and later says how many.
    """

    def __init__(self, loop: Loop, level: Level) -> None:
        self.level = level
        self._loop = loop
        self._sink: Sink = standard_sink()
        self._file_fd: int | None = None
        self._open_error: str | None = None
        self._dropped = 0
        self._waiting: list[Callback] = []
        self._is_stalled = False
        self._is_watched = False
        self._stall_timer = Timer(loop, self._on_stall)

    @property
    def error(self) -> str | None:
        """Why lines are being lost, or are going to a file that has been rotated away."""
        if self._sink.error:
            return f"The log cannot be written: {self._sink.error}."
        return self._open_error

    def use_file(self, path: str) -> None:
        """Opens the file, or opens it again once it has been rotated."""
        try:
            fd = links.open_file(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
        except OSError as error:
            self._open_error = f"The log file cannot be opened again: {error.strerror}."
            raise
        self._open_error = None
        self.flush()
        self._close_sink()
        self._sink, self._file_fd = StreamSink(fd), fd

    def log(self, level: int, message: str, fields: Fields = _NO_FIELDS) -> None:
        if level >= self.level:
            message = message[:_MAX_LINE]
            self._add(level, [message if message.isprintable() else printable(message)], fields)

    def quote(self, level: Level, speaker: str, lines: Sequence[str], fields: Fields = _NO_FIELDS) -> None:
        """Logs lines that another process wrote, each prefixed with `speaker`."""
        if level < self.level or not lines:
            return
        if self._sink.held > _FULL:
            self._dropped += len(lines)
        else:
            self._add(level, [f"{speaker} | {printable(line[:_MAX_LINE])}" for line in lines], fields)

    def hold_back(self, resume: Callback) -> bool:
        """Whether a run's output should stay in its pipe for now. If so, `resume` is called later."""
        if self._sink.held < _CONGESTED or self._is_stalled:
            return False
        self._waiting.append(resume)
        return True

    def flush(self) -> None:
        held = self._sink.held
        if not held:
            return
        self._sink.flush()
        if not (self._sink.held or self._is_watched or self._waiting or self._dropped):
            return  # The sink took everything, as it did the last time.
        if self._sink.held < held:
            self._is_stalled = False
            self._stall_timer.cancel()
        if self._sink.held < _CONGESTED:
            self._resume_readers()
        if self._sink.held:
            if not self._is_stalled:
                self._stall_timer.ensure(_TIMEOUT)
        elif self._dropped:
            dropped, self._dropped = self._dropped, 0
            self.log(Level.WARN, f"Dropped {dropped} lines while nothing was reading the log")
            self._sink.flush()
        if not self._sink.held:
            self._unwatch()
        elif not self._is_watched:
            self._loop.watch(self._sink.fd, None, self.flush)
            self._is_watched = True

    def close(self) -> None:
        self._sink.drain(_TIMEOUT)
        self._close_sink()

    def _add(self, level: int, lines: Sequence[str], fields: Fields) -> None:
        # The daemon's own lines have room that a run's output cannot take.
        if self._sink.held > 2 * _FULL:
            self._dropped += len(lines)
        else:
            self._sink.add(self._loop.clock.wall(), level, lines, fields)
        if self._sink.held > _CONGESTED and not self._is_watched:
            self.flush()

    def _on_stall(self) -> None:
        self._is_stalled = True
        self._resume_readers()

    def _resume_readers(self) -> None:
        while self._waiting:
            self._waiting.pop()()

    def _unwatch(self) -> None:
        self._loop.unwatch(self._sink.fd)
        self._is_watched = False

    def _close_sink(self) -> None:
        self._unwatch()
        self._resume_readers()
        if self._file_fd is not None:
            os.close(self._file_fd)
            self._file_fd = None
