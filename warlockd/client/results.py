"""The values that a client returns. Times are aware datetimes, in UTC."""

from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from warlockd.errors import ResultUnavailable
from warlockd.model import Status
from warlockd.values import restore

Json = dict[str, Any]


class _TaskFields(NamedTuple):
    """What a `Task` unpacks to. Programs rely on the order and the number, so no field may be added."""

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


class _RunFields(NamedTuple):
    """What a `Run` unpacks to."""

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


class _Outcome:
    """The result of a task or a run, which may have been impossible to keep."""

    _missing: ResultUnavailable | None = None
    _as_sent: tuple[Any, Any] | None = None
    """The result as plain JSON, and its types, if it has any."""

    @property
    def result(self: Any) -> Any:
        """What the action returned. Raises ResultUnavailable if that could not be kept."""
        if self._missing:
            raise ResultUnavailable(str(self._missing), self._missing.task_id)
        return self[self._fields.index("result")]

    def _replace(self: Any, /, **changes: Any) -> Any:
        changed = self._make((self._asdict() | changes).values())
        vars(changed).update(vars(self))
        if "result" in changes:
            changed._missing = changed._as_sent = None
        return changed

    __replace__ = _replace


class Task(_Outcome, _TaskFields):
    """A task as it stood when it was asked for. For an interval, the outcome is its latest execution's."""

    waiting_for: str | None = None
    """What holds a pending task up, in words."""


class Run(_Outcome, _RunFields):
    """One finished run of a task."""


class Event(NamedTuple):
    """Something that a run triggered, or that the daemon announced about a task."""

    name: str
    data: Any
    task_id: str


R = TypeVar("R", Task, Run)

_TIMES = ("due", "started", "finished", "submitted", "next_run")


def _read(cls: type[R], view: Json) -> R:
    view["status"] = Status(view["status"])
    for name in _TIMES:
        if view.get(name) is not None:
            view[name] = datetime.fromtimestamp(view[name], UTC)
    plain, types = view["result"], view.get("result_types")
    reason = (view["error"] or "the result was not kept") if view.get("result_unavailable") else None
    # A listing has no results.
    if has_types := types is not None and plain is not None:
        try:
            view["result"] = restore(plain, types)
        except ValueError as error:
            view["result"], reason = None, f"the result cannot be read: {error}"
    record = cls._make([view[name] for name in cls._fields])
    if has_types:
        record._as_sent = plain, types
    if reason:
        record._missing = ResultUnavailable(reason, view.get("id"))
    return record


def read_task(view: Json) -> Task:
    task = _read(Task, view)
    if reason := view.get("waiting_for"):
        task.waiting_for = reason
    return task


def read_run(view: Json) -> Run:
    return _read(Run, view)


def read_event(item: Json) -> Event:
    try:
        data = restore(item["data"], item.get("types"))
    except ValueError:
        data = item["data"]  # One event of an unknown type must not end the stream.
    return Event(item["name"], data, item["task_id"])


def to_json(record: Task | Run) -> Json:
    """The record for printing: its result is plain JSON, with any types beside it as in the protocol."""
    members = record._asdict()
    if record._as_sent:
        members["result"], members["result_types"] = record._as_sent
    if record._missing:
        members["result_unavailable"] = True
    if isinstance(record, Task):
        members["waiting_for"] = record.waiting_for
    return members
