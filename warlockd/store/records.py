"""What the task store holds: tasks, their payloads, their runs, and what is remembered of each schedule.

These are stored as JSON. A field may be added at the end, with a default. Any other change needs a migration.
"""

import enum
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct, field

from warlockd.model import MAIN_APP, Action, Command, Status, split_name
from warlockd.schedule.decision import Decision
from warlockd.schedule.missed import Missed, Watch
from warlockd.schedule.project import Project

TIME = "time"
"""What a task waits for until its `start_at`."""
SLOT = "slot"
"""What a task waits for once it is ready. Anything else that it can wait for is the name of a gate."""

ROW_OVERHEAD = 300
"""Roughly the bytes that a task or a run takes beside its texts."""


class Pool(enum.IntEnum):
    """Which slots a task takes. Where two want the same place in a queue, the lower goes first."""

    SCHEDULES = 0
    HANDLERS = 1
    TASKS = 2


_UNSCHEDULED_POOLS = {"task": Pool.TASKS, "interval": Pool.TASKS, "handler": Pool.HANDLERS}


class Kind(enum.StrEnum):
    """How a task came about."""

    TASK = "task"
    INTERVAL = "interval"
    HANDLER = "handler"
    OCCURRENCE = "occurrence"
    CATCHUP = "catchup"
    MANUAL = "manual"

    def __init__(self, value: str) -> None:
        self.pool = _UNSCHEDULED_POOLS.get(value, Pool.SCHEDULES)
        self.is_scheduled = self.pool is Pool.SCHEDULES
        """Whether it is an execution of a configured schedule."""


class Context(Struct, frozen=True, forbid_unknown_fields=True):
    """Where a caller's own code runs."""

    python: str
    directory: str
    path: tuple[str, ...] = ()


class Submitter(Struct, frozen=True):
    """Who sent a task. Their permission is checked again when it starts."""

    uid: int
    gid: int
    granted: tuple[int, ...] = ()
    """Allowed groups that the submitting process had without the user database listing them."""


class Inherited(Struct, frozen=True):
    """What a task in its caller's own context takes from the process that submitted it."""

    environment: str | None
    """The digest under which the store keeps the variables. None starts from a clean environment."""
    umask: int
    no_new_privs: bool


class Payload(Struct, omit_defaults=True):
    """What a task does. Only `inherited` changes once the task has run. None leaves a setting to the app."""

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
    inherits_user: bool = False
    """Whether its schedule names no user, and so runs as whoever the app does."""
    params_types: Raw = Raw(b"null")
    """The types of those values in `params` that JSON lacks. Only the client and the runner read them."""
    kwargs_types: Raw = Raw(b"null")
    inherited: Inherited | None = None
    grace: float | None = None
    retry_timeouts: bool = False
    preload: tuple[str, ...] = ()
    """Modules that its fork server imports, beside those of its app."""
    stdin: str | None = None
    success_codes: tuple[int, ...] = (0,)
    leave_running: bool = False


def encode_action(action: Action) -> dict[str, Any]:
    """An action as a payload holds it, and as a runner wants it."""
    if isinstance(action, Command):
        return {"command": action.command}
    module, attributes = split_name(action)
    return {"module": module, "attributes": attributes}


class Lane(NamedTuple):
    """One user's tasks in one pool. They start by priority, and then by `start_at`."""

    pool: Pool
    owner: int


_lane = lru_cache(4096)(Lane)  # Finding one is much quicker than making it.


class Task(Struct, array_like=True, gc=False):
    """A task as it stands at one moment. Each change makes a new object."""

    id: str
    kind: Kind
    owner: int
    app: str
    """Empty for the caller's own context."""
    action: str
    """The action's name for people. The payload has what runs."""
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
    """When its next run may start. None unless it is pending."""
    relative: bool = False
    """Whether `start_at` came from a delay, and so moves when the clock is set back."""
    cancelling: bool = False
    execution: int = 1
    attempts: int = 0
    """The runs of its latest execution."""
    runs: int = 0
    started: float | None = None
    waiting_for: str | None = None
    """`TIME`, `SLOT` or a gate. None unless it is pending."""
    occurrence: float | None = None
    """The due time that it holds in its series. No two tasks hold the same."""
    may_overlap: bool = False
    """Whether it may start beside an earlier execution of its schedule."""
    project: str = ""
    """The `app.path` of its app when it was stored. Empty if none was set."""
    main_project: str = ""
    """For a task of a drop-in, the main file's `app.path` at that time."""
    replaced: bool = False
    """Whether its tag has passed to another task while it is running. This run is then its last."""

    @property
    def qualified_tag(self) -> str | None:
        """Its tag as the command line spells it."""
        is_in_drop_in = self.kind.is_scheduled and self.app != MAIN_APP
        return f"{self.app}/{self.tag}" if self.tag and is_in_drop_in else self.tag

    @property
    def pool(self) -> Pool:
        return self.kind.pool

    @property
    def lane(self) -> Lane:
        return _lane(self.kind.pool, self.owner)

    @property
    def state(self) -> tuple[object, ...]:
        """What an update expects to find unchanged."""
        return self.status, self.waiting_for, self.execution, self.runs, self.cancelling

    @property
    def is_waiting_occurrence(self) -> bool:
        """Whether a schedule inserted it by itself, and it has never started."""
        return not self.runs and self.kind in (Kind.OCCURRENCE, Kind.CATCHUP)


def size_of(task: Task, payload: Payload | bytes) -> int:
    """The bytes that a task counts for against its user's limits. Its runs are counted apart."""
    body = payload if isinstance(payload, bytes) else msgspec.json.encode(payload)
    return len(body) + len(task.action) + 3 * len(task.tag or "") + ROW_OVERHEAD


class Run(Struct, array_like=True, gc=False):
    """One process's attempt at a task. It is stored as it ends. Until then, the task is its record."""

    number: int
    execution: int
    attempt: int
    due: float
    started: float
    finished: float | None = None
    status: Status = Status.RUNNING
    exit_code: int | None = None
    cpu: float | None = None
    memory: int | None = None
    error: str | None = None
    output: str = ""
    result: bytes | None = None
    """JSON."""
    result_types: bytes | None = None
    """JSON, or None if the result is plain."""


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
    task_id: str | None = None
    """The execution that it describes, until that is over."""

    def __post_init__(self) -> None:
        self.handled_through = max(self.due, self.handled_through)


class Result(Struct, array_like=True, gc=False):
    """How one execution of a schedule ended."""

    task_id: str
    status: Status
    finished: float
    seconds: float


class ScheduleState(Struct, omit_defaults=True):
    """What is remembered of a schedule from one start of the daemon to the next."""

    key: str
    paused: bool = False
    last_success: float | None = None
    recent: tuple[Result, ...] = ()
    mark: Mark | None = None
    decision: Decision | None = None
    """The fate of its latest occurrence."""
    project: Project | None = None
    watch: Watch | None = None
    missed: Missed | None = None
    missed_total: int = 0
    boot: str | None = None
    """The last boot of the host for which an `@boot` has been dealt with."""


class Selection(Struct, kw_only=True, forbid_unknown_fields=True):
    """Which tasks to list. The times are those of a task's last change."""

    owner: Annotated[int, Meta(ge=0, lt=2**32)] | None = None
    status: tuple[Status, ...] = ()
    tag: str | None = None
    app: str | None = None
    queue: str | None = None
    since: float | None = None
    until: float | None = None

    def matches(self, task: Task) -> bool:
        return (
            self.owner in (None, task.owner)
            and (not self.status or task.status in self.status)
            and self.tag in (None, task.tag)
            and self.app in (None, task.app)
            and self.queue in (None, task.queue)
            and (self.since is None or task.changed >= self.since)
            and (self.until is None or task.changed <= self.until)
        )


class Total(NamedTuple):
    """How many tasks one user has with one status in one app, and their size in bytes."""

    owner: int
    status: Status
    app: str
    tasks: int
    size: int
