"""The daemon's health: what needs attention, how busy it is, and what starts next."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from warlockd.client.blocking import Client
from warlockd.client.results import Task
from warlockd.model import Status, format_duration
from warlockd.reports import phrases
from warlockd.reports.lookup import FAILED, fetch_status, get_each
from warlockd.schedule.words import count

if TYPE_CHECKING:
    from warlockd.replies import Backlog, DaemonStatus, RecentResult, Schedule, Usage

_MAX_HEALTHY_WAIT = 60
_MAX_RUNNING = 50
_MAX_FAILED = 15


class Upcoming(NamedTuple):
    """A schedule, or a submitted task, that starts soon."""

    name: str
    start: float
    description: str
    recent: Sequence[RecentResult]


class Snapshot(NamedTuple):
    """The daemon's status, with the tasks that are running and those that failed last."""

    status: DaemonStatus
    running: list[Task]
    failed: list[Task]


def take_snapshot(client: Client) -> Snapshot:
    failed = client.tasks(status=FAILED, limit=_MAX_FAILED)
    # An interval stays pending when it fails, and so does a task that will be retried.
    failed += [task for task in client.tasks(status=Status.PENDING, limit=_MAX_FAILED) if task.error]
    running = client.tasks(status=Status.RUNNING, limit=_MAX_RUNNING)
    return Snapshot(fetch_status(client), running[::-1], sorted(failed, key=failed_at, reverse=True))


def failed_at(task: Task) -> datetime:
    return task.finished or task.started or task.submitted


def concerns(status: DaemonStatus) -> list[str]:
    """A clause for each thing that needs attention. The list is empty when all is well."""
    found = ["the daemon is stopping"] if status["stopping"] else []
    troubles = [trouble.rstrip(".") for trouble in status["troubles"]]
    of_stores = status.get("store_troubles", len(troubles))
    found += troubles[:of_stores]
    if status["problems"]:
        found.append("part of the config is refused")
    if failing := status["schedules"]["failing"]:
        found.append(f"{count(failing, 'schedule')} failing")
    if overdue := status["schedules"].get("overdue"):
        found.append(f"{count(overdue, 'schedule')} missed a run while the daemon was stopped")
    if status["backlog"]["seconds"] >= _MAX_HEALTHY_WAIT and (backlog := describe_backlog(status["backlog"])):
        found.append(backlog)
    return found + troubles[of_stores:]


def describe_backlog(waiting: Backlog) -> str | None:
    at_least = "at least " if waiting["more"] else ""
    parts = [
        at_least + count(waiting["tasks"], "task") if waiting["tasks"] else "",
        count(waiting["schedules"], "schedule") if waiting["schedules"] else "",
    ]
    if not any(parts):
        return None
    longest = format_duration(max(round(waiting["seconds"]), 1))
    return f"{' and '.join(filter(None, parts))} waiting up to {longest} for a slot"


def slot_pools(status: DaemonStatus) -> list[tuple[str, Usage]]:
    """Each set of slots, with its name."""
    slots = status["slots"]
    queues = [(f"queue {name}", pool) for name, pool in slots["queues"].items()]
    return [*main_pools(status).items(), *queues]


def main_pools(status: DaemonStatus) -> dict[str, Usage]:
    slots = status["slots"]
    handlers = {"handlers": slots["handlers"]} if "handlers" in slots else {}
    return {"tasks": slots["tasks"], "schedules": slots["schedules"], **handlers}


def upcoming(status: DaemonStatus) -> list[Upcoming]:
    """The schedules and the submitted task that start next, soonest first."""
    found = [
        Upcoming(each["name"], each["next"], each["description"], each["recent"])
        for each in status["upcoming"]
        if each["next"] is not None
    ]
    if task := status["next_task"]:
        found.append(Upcoming(task["name"], task["next"], "a submitted task", ()))
    return sorted(found, key=lambda each: each.start)


def is_failing(schedule: Schedule) -> bool:
    return bool(schedule["recent"]) and Status(schedule["recent"][-1]["status"]).is_failure


def failing_schedules(client: Client, status: DaemonStatus) -> list[tuple[Schedule, str]]:
    """Each failing schedule with the cause of its last failure, which is empty if that task has expired."""
    return [
        (schedule, "".join(map(phrases.cause, get_each(client, [schedule["recent"][-1]["task_id"]]))))
        for schedule in status["failing"]
    ]
