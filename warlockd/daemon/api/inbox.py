"""Cutting the bytes that a client sends into lines."""

from warlockd.errors import InvalidTask
from warlockd.protocol import MAX_MESSAGE


class Inbox:
    """One connection's unserved input. It keeps nothing of a line that is over the limit."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._searched = 0
        self._is_skipping = False

    @property
    def may_have_line(self) -> bool:
        return self._searched < len(self.data)

    def next_line(self) -> bytes | None:
        """None if no line is complete. Raises InvalidTask, once, as soon as a line is too long."""
        end = self.data.find(b"\n", self._searched)
        length = end if end >= 0 else len(self.data)
        if length > MAX_MESSAGE and not self._is_skipping:
            self._is_skipping = True
            raise InvalidTask(f"the request is over the limit of {MAX_MESSAGE >> 20} MiB")
        if end < 0:
            if self._is_skipping:
                self.data.clear()
            self._searched = len(self.data)
            return None
        line = b"" if self._is_skipping else bytes(memoryview(self.data)[:end])
        del self.data[: end + 1]
        self._searched, self._is_skipping = 0, False
        return line

    def clear(self) -> None:
        self.data.clear()
        self._searched = 0
