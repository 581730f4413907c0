"""Every request that a client can make, declared once. `docs/protocol.md` describes them."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from warlockd.model import MAX_SECONDS
from warlockd.store.records import Context, Selection

Ref = Annotated[int, Meta(ge=0, le=2**62)] | Annotated[str, Meta(max_length=200)] | None
NewId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16,32}\Z")]
Name = Annotated[str, Meta(max_length=65536)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Small = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Count = Annotated[int, Meta(ge=0, lt=2**31)]
Serial = Annotated[int, Meta(ge=0, le=2**62)]
PageSize = Annotated[int, Meta(ge=1, le=200)]
Path = Annotated[str, Meta(max_length=4096)]
ModuleName = Annotated[str, Meta(max_length=1000, pattern=r"\A[\w-]+(\.[\w-]+)*\Z")]

NULL = Raw(b"null")

ADVICE = {
    "at": "a time before the year 9900",
    "env": "a mapping from text to text",
    "id": "a task's id, as text",
    "preload": "a list of up to 100 names of modules",
    "priority": "a whole number between -2**31 and 2**31 - 1",
    "retries": "a whole number, 0 or more",
    "tag": "text of 1 to 65,536 characters",
}
"""For the fields where the decoder's own words would puzzle a caller."""


class Envelope(Struct):
    """What can still be told of a request that is otherwise wrong."""

    v: float | str | bool | None = None
    ref: Ref = None


def _op_name(class_name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in class_name)[1:]


class Request(Struct, tag_field="op", tag=_op_name, kw_only=True, forbid_unknown_fields=True):
    """What every request has. Its `op` is the name of its class, in lower case with underscores."""

    v: int
    ref: Ref = None


class Inheritance(Struct, forbid_unknown_fields=True):
    """What a run in the caller's own context takes over from the calling process."""

    umask: Annotated[int, Meta(ge=0, le=0o777)]
    no_new_privs: bool = False
    environment: Raw = NULL
    """Most submissions repeat one that is known, so it is only parsed when it is new."""
    key: Annotated[str, Meta(max_length=64)] | None = None
    """The client's name for the environment, which later submissions may send in its place."""


class Source(Struct, frozen=True):
    """Where the caller has a function's code. The daemon compares these paths, and never opens them."""

    file: Path
    folder: Path
    """The entry of `sys.path` that holds the file."""
    root: tuple[int, int]
    """The device and inode of the caller's `/`."""
    project: Path | None = None
    """The nearest folder, from `folder` upwards, that looks like the top of a project."""


class Submit(Request, kw_only=True):
    """Stores one task, or a batch of them."""

    action: Any
    params: Raw = Raw(b"[]")
    batch: Raw = NULL
    """This and `ids` can be too long to decode at once, so `arguments.py` does that in steps."""
    kwargs: Raw = Raw(b"{}")
    ids: Raw = NULL
    delay: Seconds | None = None
    at: Annotated[float, Meta(ge=-MAX_SECONDS * 3, le=MAX_SECONDS * 8)] | None = None
    every: Seconds | None = None
    tag: Annotated[str, Meta(min_length=1, max_length=65536)] | None = None
    overwrite: bool = False
    timeout: Seconds | None = None
    retries: Count | None = None
    rerun_interrupted: bool = False
    priority: Small = 0
    queue: str | None = None
    rlimits: dict[str, Any] = {}
    app: Name | None = None
    context: Context | None = None
    env: dict[str, str] = {}
    params_types: Raw = NULL
    kwargs_types: Raw = NULL
    batch_types: Raw = NULL
    inherited: Inheritance | None = None
    source: Source | None = None
    grace: Seconds | None = None
    retry_timeouts: bool = False
    name: Annotated[str, Meta(min_length=1, max_length=65536)] | None = None
    preload: Annotated[tuple[ModuleName, ...], Meta(max_length=100)] = ()


class AboutTask(Request, kw_only=True):
    """A request about one task. `id` may be a unique prefix."""

    id: Name


class Get(AboutTask):
    """Asks for a task, with its arguments."""


class Awaiting(AboutTask, kw_only=True):
    """A request that stays open until its task is over. `run` is the task whose run is asking, if any."""

    run: Name | None = None


class Wait(Awaiting, kw_only=True):
    """Is answered once the task is over."""

    timeout: Seconds | None = None


class Follow(Awaiting):
    """Streams a task's output until the task is over."""


class Runs(AboutTask, kw_only=True):
    """Asks for a page of a task's ended runs."""

    after: Count | None = None


class Cancel(AboutTask):
    """Cancels a task, unless it is over."""


class Retry(AboutTask):
    """Runs a finished task again."""


class Selecting(Request, kw_only=True):
    """A request about the tasks that match. `after` is the last page's cursor."""

    where: Selection = msgspec.field(default_factory=Selection)
    after: tuple[float, Serial, Serial] | None = None


class Tasks(Selecting, kw_only=True):
    """Asks for a page of tasks."""

    limit: PageSize = 50


class CancelWhere(Selecting):
    """Cancels a page of tasks."""


class AboutSchedule(Request, kw_only=True):
    """A request about one schedule."""

    name: Name


class Schedule(AboutSchedule):
    """Asks for all that `warlockd why` needs."""


class RunNow(AboutSchedule, kw_only=True):
    """Adds an execution of a schedule. A `new_id` makes a resend safe."""

    new_id: NewId | None = None


class Pause(AboutSchedule):
    """Has a schedule skip its occurrences."""


class Resume(AboutSchedule):
    """Ends a pause."""


class Schedules(Request, kw_only=True):
    """Asks for a page of schedules."""

    after: Count = 0


class Subscribe(Request, kw_only=True):
    """Streams the events whose names match."""

    pattern: Annotated[str, Meta(max_length=200)] = "*"


class Forget(Request, kw_only=True):
    """Ends the open request whose `ref` is `stream`."""

    stream: Ref


class Ping(Request):
    """Asks which daemon is listening."""


class Status(Request):
    """Asks how the daemon is doing."""


class Reload(Request):
    """Has the daemon read its config again."""


class Stop(Request):
    """Has the daemon stop, once its runs have ended."""


class Restart(Request):
    """Has the daemon stop, and then start again in the same process."""


AnyRequest = (
    Submit
    | Get
    | Wait
    | Follow
    | Runs
    | Cancel
    | Retry
    | Tasks
    | CancelWhere
    | Schedule
    | RunNow
    | Pause
    | Resume
    | Schedules
    | Subscribe
    | Forget
    | Ping
    | Status
    | Reload
    | Stop
    | Restart
)
DECODER: "msgspec.json.Decoder[Request]" = msgspec.json.Decoder(AnyRequest)
