"""What templates and runners tell the daemon. They run as the user, so every word is checked."""

from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from warlockd.protocol import MAX_DEPTH, nests_deeper

T = TypeVar("T")
Pid = Annotated[int, Meta(gt=0, lt=2**31)]
Text = Annotated[str, Meta(max_length=500_000)]


class _Report(Struct, tag_field="op", tag=str.lower, gc=False):
    pass


class Ready(_Report):
    refusal: str = ""


class Forked(_Report):
    pid: Pid


class Unforked(_Report):
    reason: str


class Exited(_Report):
    pid: Pid
    code: Annotated[int, Meta(ge=-64, le=255)]
    cpu: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    memory: Annotated[int, Meta(ge=0, le=2**60)] | None = None


class Swept(_Report):
    pid: Pid
    count: int


class Stale(_Report):
    """The template no longer matches the files on disk, so the job was not begun."""


class Alone(_Report):
    """The runner is about to exit, and has no descendant."""


class Returned(_Report):
    result: Raw = Raw()
    refusal: Text | None = None


class Raised(_Report):
    error: Text
    suspects: Annotated[list[str], Meta(max_length=7)] = []
    """The resource limits that would cause such an error."""


class Log(_Report):
    level: int
    message: Text


class Trigger(_Report):
    name: Annotated[str, Meta(min_length=1, max_length=1200)]
    data: Raw = Raw(b"null")


FROM_TEMPLATE = msgspec.json.Decoder(Ready | Forked | Unforked | Exited | Swept)
FROM_RUNNER = msgspec.json.Decoder(Stale | Alone | Returned | Raised | Log | Trigger)


def decode(decoder: "msgspec.json.Decoder[T]", line: bytes, wrapping: int = 1) -> T:
    """Raises ValueError. `wrapping` is how many levels of nesting are the message's own."""
    if nests_deeper(line, MAX_DEPTH + wrapping):
        raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH}")
    try:
        if not line.isascii():
            line.decode()  # msgspec does not look inside what it passes on raw.
        return decoder.decode(line)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
