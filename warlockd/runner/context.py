"""What `warlockd.current()` returns: the facts of a run, and its channel to the daemon."""

import _thread
import errno
import json
import os

from .. import values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from datetime import datetime
    from typing import Any

    from .inputs import Job

OWN_EVENTS = ("task.started", "task.retrying", "task.finished")

_LEVELS = {"debug": 10, "info": 20, "notice": 25, "warn": 30, "warning": 30, "error": 40}


class Run:
    """The run in progress. A task gets it from `warlockd.current()`."""

    task_id: str
    tag: str | None
    attempt: int
    """1 for the first run of an execution, 2 for its first retry."""
    catchup: bool
    """Whether the run makes up for an occurrence that was missed."""

    def __init__(self, max_message: int) -> None:
        self._max_message = max_message
        self._renew_lock()
        os.register_at_fork(after_in_child=self._renew_lock)

    @property
    def due(self) -> "datetime":
        """When the run was due, in UTC. For a catch-up, this is the time of the missed occurrence."""
        from datetime import UTC, datetime

        return datetime.fromtimestamp(self._due, UTC)

    def log(self, message: object, level: str | int = "info") -> None:
        """Writes to the daemon's log. `level` is a name such as "warn", or one of `logging`'s numbers."""
        number = _LEVELS.get(level.lower()) if isinstance(level, str) else int(level)
        if number is None:
            raise ValueError(f"{level!r} is not a log level: choose from debug, info, notice, warn, error")
        self._send(self._encode({"op": "log", "level": number, "message": _text(str(message)[:65536])}))

    def trigger(self, event: str, data: object = None) -> None:
        """Sends an event, with data such as an argument may hold, to the clients that subscribe to it."""
        if not isinstance(event, str) or not 0 < len(event) <= 200:
            raise ValueError("an event's name is a string of 1 to 200 characters")
        if event in OWN_EVENTS:
            raise ValueError(f"only the daemon sends {event}: choose another name")
        head = f'"op":"trigger","name":{_encoder.encode(_text(event))},"data"'
        self._send(self._encode_value(head, *values.encode(data)))

    def _connect(self, channel: int) -> None:
        self._channel = channel
        self._channel_inode = os.fstat(channel).st_ino

    def _load(self, job: "Job") -> None:
        self.task_id, self.tag, self.attempt = job["id"], job["tag"], job["attempt"]
        self.catchup = job["catchup"]
        self._due: float = job["due"]

    def _encode(self, message: "dict[str, Any]") -> bytes:
        return self._to_line(_encoder.encode(message))

    def _encode_value(self, head: str, plain: str, types: str | None) -> bytes:
        """`head` is the message's other members, and the key of the value."""
        return self._to_line(f'{{{head}:{plain},"types":{types}}}' if types else f"{{{head}:{plain}}}")

    def _to_line(self, text: str) -> bytes:
        line = text.encode()
        if len(line) > self._max_message:
            raise ValueError(f"it is over the limit of {self._max_message >> 20} MiB")
        return line + b"\n"

    def _renew_lock(self) -> None:
        self._lock = _thread.RLock()  # The lock is re-entrant because a signal handler may log too.

    def _send(self, line: bytes) -> None:
        if os.fstat(self._channel).st_ino != self._channel_inode:
            raise OSError(errno.EBADF, "the run has closed its channel to the daemon")
        # The first lock keeps threads apart, and the file lock keeps forked children apart.
        with self._lock:
            os.lockf(self._channel, os.F_LOCK, 0)
            try:
                rest = memoryview(b"\n" + line)  # The last writer may have been killed in mid-line.
                while rest:
                    rest = rest[os.write(self._channel, rest) :]
            finally:
                os.lockf(self._channel, os.F_ULOCK, 0)


_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _text(text: str) -> str:
    """Escapes what UTF-8 cannot encode, such as the surrogates in a badly encoded file name."""
    return text.encode(errors="backslashreplace").decode()
