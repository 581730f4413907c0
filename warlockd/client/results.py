"""The values that a client returns. Times are aware datetimes, in UTC."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from warlockd.model import Status

Json = dict[str, Any]


class Task(NamedTuple):
    """A task as it stood when it was asked for. For an interval, the outcome is its latest execution's."""

    id: str
    tag: str | None
    action: str
    status: Status
    due: datetime
    started: datetime | None
    finished: datetime | None
    attempts: int
    exit_code: int | None
    """Negative for a death by signal."""
    result: Any
    error: str | None
    output: str
    kind: str
    """One of task, interval and handler. For an execution of a schedule: occurrence, catchup or manual."""
    name: str
    """The task's tag as the command line spells it, or else its action."""
    app: str | None
    user: str
    queue: str | None
    priority: int
    period: float | None
    submitted: datetime
    next_run: datetime | None
    cpu: float | None
    memory: int | None


class Run(NamedTuple):
    """One finished run of a task."""

    number: int
    execution: int
    attempt: int
    status: Status
    due: datetime
    started: datetime
    finished: datetime
    exit_code: int | None
    result: Any
    error: str | None
    output: str
    cpu: float | None
    memory: int | None


class Event(NamedTuple):
    """Something that a run triggered, or that the daemon announced about a task."""

    name: str
    data: Any
    task_id: str


_TIMES = ("due", "started", "finished", "submitted", "next_run")


def _values(names: tuple[str, ...], view: Json) -> list[Any]:
    view["status"] = Status(view["status"])
    for name in _TIMES:
        if view.get(name) is not None:
            view[name] = datetime.fromtimestamp(view[name], UTC)
    return [view[name] for name in names]


def read_task(view: Json) -> Task:
    return Task._make(_values(Task._fields, view))


def read_run(view: Json) -> Run:
    return Run._make(_values(Run._fields, view))


def read_event(item: Json) -> Event:
    return Event(item["name"], item["data"], item["task_id"])
