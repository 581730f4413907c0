"""What fork servers and runners report to the daemon. They run as the user, so every field is validated."""

from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from warlockd.protocol import MAX_DEPTH, nests_deeper

T = TypeVar("T")
Pid = Annotated[int, Meta(gt=0, lt=2**31)]
Text = Annotated[str, Meta(max_length=500_000)]


class _Report(Struct, tag_field="op", tag=str.lower, gc=False):
    """A JSON object whose `op` is the name of its class in lower case."""


class Ready(_Report):
    """The fork server has imported the app, and takes requests."""

    refusal: str = ""
    """Why the preload was refused, if it was."""


class Forked(_Report):
    """The oldest request for a fork has produced this runner."""

    pid: Pid


class ForkFailed(_Report):
    """The oldest request for a fork has failed."""

    reason: str


class Exit(_Report, kw_only=True):
    """How a run's process ended. A negative code is a signal."""

    code: Annotated[int, Meta(ge=-64, le=255)]
    cpu: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    memory: Annotated[int, Meta(ge=0, le=2**60)] | None = None


class Exited(Exit):
    """The fork server has reaped a runner."""

    pid: Pid


class Left(Exit):
    """A run that has `leave_running` is over. Its keeper stays with whatever the run started."""


class Swept(_Report):
    """The fork server has killed the `count` processes that a runner left."""

    pid: Pid
    count: int


class Stale(_Report):
    """The fork server no longer matches the files on disk, so the runner did not start the job."""


class Site(_Report):
    """The runner has had to set a Django site up, in a way that a preload can repeat."""


class Alone(_Report):
    """The runner is about to exit, and has no descendant."""


class Unwound(_Report):
    """SIGTERM has ended the task, and the runner exits once it has cleaned up."""


class Returned(_Report):
    """The task returned a value. `refusal` says why the value could not be sent as JSON."""

    result: Raw = Raw()
    types: Raw = Raw()
    refusal: Text | None = None


class Raised(_Report):
    """The task raised an exception."""

    error: Text
    suspects: Annotated[list[str], Meta(max_length=7)] = []
    """The resource limits that would cause such an error."""


class Log(_Report):
    """The task called `current().log`."""

    level: int
    message: Text


class Trigger(_Report):
    """The task called `current().trigger`."""

    name: Annotated[str, Meta(min_length=1, max_length=1200)]
    data: Raw = Raw(b"null")
    types: Raw = Raw()


FROM_FORK_SERVER = msgspec.json.Decoder(Ready | Forked | ForkFailed | Exited | Swept)
FROM_RUNNER = msgspec.json.Decoder(Stale | Site | Alone | Returned | Raised | Unwound | Left | Log | Trigger)


def decode(decoder: "msgspec.json.Decoder[T]", line: bytes, depth: int | None = None) -> T:
    """Raises ValueError. `depth` is how deeply the line nests, if the caller has measured that."""
    limit = MAX_DEPTH + 1  # The message itself is one level.
    if len(line) > limit and (nests_deeper(line, limit) if depth is None else depth > limit):
        raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH}")
    try:
        if not line.isascii():
            line.decode()  # msgspec does not check that a `Raw` field is valid UTF-8.
        return decoder.decode(line)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
