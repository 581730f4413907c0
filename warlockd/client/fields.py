"""Checks the arguments of a client's methods, and converts them to the fields of a request."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta

from warlockd.client.results import Json
from warlockd.errors import InvalidTask
from warlockd.model import parse_duration

Duration = float | timedelta


def task_filter(
    status: str | Iterable[str] | None,
    tag: str | None,
    app: str | None,
    queue: str | None,
    since: datetime | None,
    until: datetime | None,
) -> Json:
    where: Json = {"tag": tag, "app": app, "queue": queue}
    if status is not None:
        where["status"] = [status] if isinstance(status, str) else list(status)
    for name, time in (("since", since), ("until", until)):
        where[name] = None if time is None else to_timestamp(name, time)
    return {name: value for name, value in where.items() if value is not None}


def to_seconds(name: str, value: Duration) -> float:
    try:
        return parse_duration(value.total_seconds() if isinstance(value, timedelta) else value)
    except ValueError as error:
        raise InvalidTask(f"{name} {value!r:.50}: {error}") from None


def to_timestamp(name: str, time: datetime) -> float:
    if not isinstance(time, datetime):
        raise InvalidTask(f"{name} must be a datetime, not a {type(time).__name__}")
    if time.utcoffset() is None:
        raise InvalidTask(
            f"{name} {time.isoformat()} has no time zone: pass an aware datetime, such as now(UTC)"
        )
    return time.timestamp()
