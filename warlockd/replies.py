"""The shape of the daemon's answers, for the code that builds them and the code that reads them.

`docs/protocol.md` says what the fields mean. Times are seconds since the epoch.
"""

from collections.abc import Sequence
from typing import Any, Generic, NotRequired, TypedDict, TypeVar

T = TypeVar("T")


class Page(TypedDict, Generic[T]):
    """One part of a listing."""

    items: list[T]
    next: object
    """Sent back as `after` for the next page. None on the last."""


class Submitted(TypedDict):
    """The answer to `submit`."""

    ids: list[str]


class TaskId(TypedDict):
    """The answer to `retry` and `run_now`."""

    id: str


class Cancelled(TypedDict):
    """The answer to `cancel`."""

    cancelled: bool


class Changed(TypedDict):
    """The answer to `pause` and `resume`."""

    changed: bool


class Outcome(TypedDict):
    """How a run ended. A task shows that of its latest run."""

    exit_code: int | None
    result: object
    error: str | None
    output: str
    cpu: float | None
    memory: int | None
    result_types: NotRequired[object]
    result_unavailable: NotRequired[bool]


class Task(Outcome):
    """A task. In a listing it has no result or output, and only the end of its error."""

    id: str
    tag: str | None
    action: str
    status: str
    due: float
    started: float | None
    finished: float | None
    attempts: int
    kind: str
    name: str
    app: str | None
    user: str
    queue: str | None
    priority: int
    period: float | None
    submitted: float
    next_run: float | None
    waiting_for: str | None


class TaskDetail(Task):
    """The answer to `get`."""

    params: object
    kwargs: object
    params_types: NotRequired[object]
    kwargs_types: NotRequired[object]


class Run(Outcome):
    """A run that has ended."""

    number: int
    execution: int
    attempt: int
    status: str
    due: float
    started: float
    finished: float | None


class RecentResult(TypedDict):
    """How one execution of a schedule ended."""

    task_id: str
    status: str
    finished: float
    seconds: float


class Missed(TypedDict):
    """Occurrences that fell while no daemon was running, and were not caught up."""

    number: int
    first: float
    last: float
    has_run_since: bool


class Schedule(TypedDict):
    """A schedule in a listing."""

    name: str
    tag: str | None
    app: str
    action: str
    when: str
    timezone: str
    description: str
    overlap: str
    paused: bool
    next: float | None
    active: list[str]
    last_success: float | None
    recent: list[RecentResult]
    missed: NotRequired[Missed | None]
    missed_total: NotRequired[int]
    done_for_boot: NotRequired[bool]


class Decision(TypedDict):
    """The fields of `warlockd.schedule.decision.Decision`."""

    at: float
    due: float
    kind: str
    code: str
    reason: str
    missed: bool


class Mark(TypedDict):
    """The task store's copy of a schedule's history record."""

    when: str
    due: float
    status: str
    started: float | None
    finished: float | None
    exit_code: int | None
    catchup: bool
    handled_through: float
    task_id: NotRequired[str | None]


class ScheduleDetail(Schedule):
    """What `warlockd why` reasons from."""

    decision: Decision | None
    catchup: bool
    record: dict[str, Any] | None
    previous: float | None
    mark: Mark | None
    known_since: float | None
    reloaded: bool
    problems: list[str]
    stopping: bool
    now: float


class Usage(TypedDict):
    """How many slots are taken, of how many."""

    used: int
    limit: int


class Slots(TypedDict):
    """The use of each pool, and of each queue that has a cap."""

    tasks: Usage
    schedules: Usage
    handlers: NotRequired[Usage]
    queues: dict[str, Usage]


class Backlog(TypedDict):
    """What is due, and waits for a slot."""

    tasks: int
    more: bool
    """Whether counting stopped at `tasks`."""
    schedules: int
    seconds: float


class NextTask(TypedDict):
    """The first submitted task that is not due yet."""

    id: str
    name: str
    next: float


class ScheduleCounts(TypedDict):
    """A schedule is failing if its last execution failed."""

    total: int
    paused: int
    failing: int
    missed: NotRequired[int]
    overdue: NotRequired[int]


class Histogram(TypedDict):
    """`counts` has one more item than `bounds`, for what lies beyond the last."""

    bounds: Sequence[float]
    counts: list[int]
    sum: float
    max: float


class DaemonStatus(TypedDict):
    """The answer to `status`."""

    version: str
    pid: int
    started: float
    now: float
    stopping: bool
    socket: str
    config: str | None
    environment: str
    timezone: str
    problems: list[str]
    refused: list[dict[str, str | None]]
    troubles: list[str]
    store_troubles: NotRequired[int]
    slots: Slots
    tasks: dict[str, int]
    backlog: Backlog
    next_task: NextTask | None
    schedules: ScheduleCounts
    failing: list[Schedule]
    missed: NotRequired[list[Schedule]]
    upcoming: list[Schedule]
    runs: dict[str, int]
    start_delay: Histogram
    loop_lag: Histogram
    """How long each turn of the daemon's loop kept everything else waiting."""


class Reloaded(TypedDict):
    """The answer to `reload`."""

    changes: str
    problems: list[str]
    needs_restart: list[str]


class Stopping(TypedDict):
    """The answer to `stop`."""

    socket: str


class Restarting(Stopping):
    """The answer to `restart`."""

    problems: list[str]
