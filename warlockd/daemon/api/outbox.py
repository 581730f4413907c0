"""Answers on their way to a client, kept so that a large value is neither copied nor encoded for each client.

An answer is a list of parts. A long result or output is a part of its own, and stays the very object that the
handler gave. The outbox copies it, and escapes it if it is text, one chunk at a time as the socket takes it.
So 200 clients that wait for one 10 MB result cost 10 MB and a chunk each.
"""

from collections import deque

import msgspec

from warlockd.daemon.api.requests import Ref
from warlockd.errors import WarlockdError
from warlockd.protocol import VERSION

Part = bytes | str
"""Bytes are sent as they are. Text is the inside of a JSON string, and has yet to be escaped."""

_LONG = 4096
_CHUNK = 2**17
_GAP = msgspec.Raw(b"\0")
"""Marks the place of a long value in an encoded answer. JSON text never holds a NUL byte."""
_QUOTED_GAP = msgspec.Raw(b'"\0"')
_SHAREABLE = frozenset(
    {"data", "types", "error", "output"}
    | {name + suffix for name in ("params", "kwargs", "result") for suffix in ("", "_types")}
)
"""The fields whose values can be long. Looking at every field would slow a small answer by a tenth."""
_TEXT_TYPES = (str, msgspec.Raw)
_encode = msgspec.json.Encoder().encode


def error_line(ref: Ref, error: WarlockdError) -> bytes:
    detail = {"type": type(error).__name__, "message": str(error), "task_id": error.task_id}
    return _encode({"v": VERSION, "ref": ref, "error": detail}) + b"\n"


def encode_answer(ref: Ref, kind: str, body: object) -> list[Part]:
    """The parts of one line. Only the body's own values can become parts: what is nested is encoded now."""
    if not isinstance(body, dict) or _SHAREABLE.isdisjoint(body) or not (long := _long_values(body)):
        return [_encode({"v": VERSION, "ref": ref, kind: body}) + b"\n"]
    gaps = {key: _QUOTED_GAP if isinstance(value, str) else _GAP for key, value in long.items()}
    first, *others = (_encode({"v": VERSION, "ref": ref, kind: body | gaps}) + b"\n").split(b"\0")
    parts: list[Part] = [first]
    for value, following in zip((long[key] for key in body if key in long), others, strict=True):
        parts += value if isinstance(value, str) else _bytes_of(value), following
    return parts


def _long_values(body: dict[str, object]) -> dict[str, str | msgspec.Raw]:
    long = {}
    for key in _SHAREABLE.intersection(body):
        if (value := body[key]) and isinstance(value, _TEXT_TYPES) and len(value) >= _LONG:
            long[key] = value
    return long


def _bytes_of(raw: msgspec.Raw) -> bytes:
    """The bytes that `raw` wraps. `bytes(raw)` would copy them, but a Raw's pickled form names them."""
    content: object = raw.__reduce__()[1][0]
    return content if isinstance(content, bytes) else bytes(raw)


class PartPool:
    """Counts the memory of one user's unsent parts, and keeps one copy of long parts that are equal."""

    def __init__(self) -> None:
        self.size = 0
        self._shared: dict[Part, tuple[Part, int]] = {}
        """For each long part, the copy that is kept and the number of its uses."""

    def hold(self, part: Part) -> Part:
        """Returns the copy of a long part to keep until `release`."""
        part, uses = self._shared.get(part, (part, 0))
        self._shared[part] = part, uses + 1
        if not uses:
            self.size += len(part)
        return part

    def release(self, part: Part) -> None:
        if len(part) >= _LONG and (uses := self._shared.pop(part)[1] - 1):
            self._shared[part] = part, uses
        else:
            self.size -= len(part)


class Outbox:
    """One connection's unsent answers. None of them can be taken out before `commit`."""

    def __init__(self, pool: PartPool) -> None:
        self.backlog = 0
        """The length of all that is unsent, whether or not it is shared with other connections."""
        self._pool = pool
        self._uncommitted: list[Part] = []
        self._parts: deque[Part] = deque()
        self._offset = 0
        """How much of the first part has gone into chunks."""
        self._chunk = b""

    @property
    def is_sending(self) -> bool:
        """Whether committed answers are unsent, in which case the client may have half of a line."""
        return bool(self._chunk or self._parts)

    def add(self, parts: list[Part]) -> None:
        for part in parts:
            self.backlog += (size := len(part))
            if size < _LONG:
                self._pool.size += size
            else:
                part = self._pool.hold(part)
            self._uncommitted.append(part)

    def commit(self) -> None:
        self._parts += self._uncommitted
        self._uncommitted.clear()

    def peek(self) -> bytes:
        """The next bytes to send. They stay in the outbox until `consume`."""
        if self._chunk or not (parts := self._parts):
            return self._chunk
        if len(parts) == 1 and not self._offset and type(first := parts[0]) is bytes and len(first) < _LONG:
            self._pool.size -= len(parts.pop())  # A lone short answer is the common case.
            self._chunk = first
        else:
            self._chunk = self._cut_chunk()
        return self._chunk

    def consume(self, count: int) -> None:
        self._chunk = self._chunk[count:]
        self.backlog -= count

    def clear(self) -> None:
        self.commit()
        while self._parts:
            self._pool.release(self._parts.pop())
        self.backlog, self._offset, self._chunk = 0, 0, b""

    def _cut_chunk(self) -> bytes:
        slices, room = [], _CHUNK
        while self._parts and room:
            part = self._parts[0]
            piece = part[self._offset : self._offset + room]
            slices.append(piece if isinstance(piece, bytes) else _encode(piece)[1:-1])
            room -= len(piece)
            self._offset += len(piece)
            if self._offset == len(part):
                self._pool.release(self._parts.popleft())
                self._offset = 0
        chunk = b"".join(slices)
        self.backlog += len(chunk) - (_CHUNK - room)  # Escaping makes text longer.
        return chunk
