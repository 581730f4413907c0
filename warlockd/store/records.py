"""What the task store holds: tasks, their work, their runs, and what is remembered of each schedule."""

import enum
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Raw, Struct, field

from warlockd.model import MAIN_APP, Action, Command, Status, split_name


class Kind(enum.StrEnum):
    """How a task came about."""

    TASK = "task"
    INTERVAL = "interval"
    HANDLER = "handler"
    OCCURRENCE = "occurrence"
    CATCHUP = "catchup"
    MANUAL = "manual"

    @property
    def is_scheduled(self) -> bool:
        """Whether it is an execution of a configured schedule."""
        return self in (Kind.OCCURRENCE, Kind.CATCHUP, Kind.MANUAL)


class Context(Struct, frozen=True, forbid_unknown_fields=True):
    """Where a caller's own code runs."""

    python: str
    directory: str
    path: tuple[str, ...] = ()


class Submitter(Struct, frozen=True):
    uid: int
    gid: int
    granted: tuple[int, ...] = ()
    """Allowed groups that its process had without the user database listing them."""


class Payload(Struct, omit_defaults=True):
    """What a task does. It never changes. None leaves a setting to the app."""

    action: dict[str, Any]
    params: Raw = Raw(b"[]")
    kwargs: Raw = Raw(b"{}")
    context: Context | None = None
    env: dict[str, str] = field(default_factory=dict)
    timeout: float | None = None
    retries: int | None = None
    rerun_interrupted: bool = False
    rlimits: dict[str, int] = field(default_factory=dict)
    submitter: Submitter | None = None


def encode_action(action: Action) -> dict[str, Any]:
    """An action as a payload holds it, and as a runner wants it."""
    if isinstance(action, Command):
        return {"command": action.command}
    module, attributes = split_name(action)
    return {"module": module, "attributes": attributes}


class Lane(NamedTuple):
    """Pending tasks that differ, as far as their turn goes, only in when they may start."""

    owner: int
    queue: str
    priority: int


class Task(Struct, gc=False):
    id: str
    kind: Kind
    owner: int
    app: str
    """Empty for the caller's own context."""
    action: str
    submitted: float
    due: float
    """When its latest execution was, or is, meant to start."""
    changed: float
    tag: str | None = None
    queue: str = ""
    priority: int = 0
    period: float | None = None
    series: str | None = None
    """A schedule's key, or the fingerprint that identical intervals share."""
    status: Status = Status.PENDING
    start_at: float | None = None
    """When the queue may start its next run. None unless it is waiting there."""
    relative: bool = False
    """Whether `start_at` came from a delay, and so moves when the clock is set back."""
    cancelling: bool = False
    execution: int = 1
    attempts: int = 0
    runs: int = 0
    started: float | None = None

    @property
    def qualified_tag(self) -> str | None:
        """Its tag as the command line spells it."""
        is_in_drop_in = self.kind.is_scheduled and self.app != MAIN_APP
        return f"{self.app}/{self.tag}" if self.tag and is_in_drop_in else self.tag

    @property
    def lane(self) -> Lane:
        return Lane(self.owner, self.queue, self.priority)


class Run(Struct, gc=False):
    """A run that is over."""

    number: int
    execution: int
    attempt: int
    due: float
    started: float
    finished: float
    status: Status
    exit_code: int | None = None
    cpu: float | None = None
    memory: int | None = None
    error: str | None = None
    output: str = ""
    result: bytes | None = None
    """JSON."""


class Mark(Struct, array_like=True, gc=False):
    """The task store's copy of a schedule's last history record, for when the history lags."""

    when: str
    due: float
    status: str
    started: float | None = None
    finished: float | None = None
    exit_code: int | None = None
    catchup: bool = False
    handled_through: float = 0
    """The latest occurrence that was dealt with: `due`, unless later ones were skipped."""

    def __post_init__(self) -> None:
        self.handled_through = max(self.due, self.handled_through)


class Result(Struct, array_like=True, gc=False):
    """How one execution of a schedule ended."""

    task_id: str
    status: Status
    finished: float
    seconds: float


class ScheduleState(Struct, omit_defaults=True):
    key: str
    paused: bool = False
    last_success: float | None = None
    recent: tuple[Result, ...] = ()
    mark: Mark | None = None


class Change(NamedTuple):
    """A task as it now stands, and the run that brought it there."""

    task: Task
    work: Payload | None = None
    """Needed only where the store may not have the task yet."""
    run: Run | None = None


class Submission(NamedTuple):
    """New tasks that differ only in their ids and params. `task` and `work` are the first one's."""

    task: Task
    work: Payload
    ids: list[str]
    batch: Sequence[Raw]


class Selection(Struct, kw_only=True, forbid_unknown_fields=True):
    """Which tasks to list. The times are those of a task's last change."""

    owner: Annotated[int, Meta(ge=0, lt=2**32)] | None = None
    status: tuple[Status, ...] = ()
    tag: str | None = None
    app: str | None = None
    queue: str | None = None
    since: float | None = None
    until: float | None = None


class Total(NamedTuple):
    owner: int
    app: str
    queue: str
    status: Status
    tasks: int
    size: int
