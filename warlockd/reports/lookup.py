"""Finds the task or schedule that a typed id or tag means, and explains when there is none."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, cast

from warlockd.client.blocking import Client
from warlockd.client.results import Task
from warlockd.errors import InvalidTask, UnknownTask
from warlockd.model import Status
from warlockd.reports import phrases
from warlockd.reports.holders import UNFINISHED, has_own_task, tasks_of_holder

if TYPE_CHECKING:
    from warlockd.replies import DaemonStatus, Schedule, ScheduleDetail

FAILED = [status for status in Status if status.is_failure]

Refused = Sequence[Mapping[str, str | None]]
"""The mistakes for which part of the config is refused, as `DaemonStatus` lists them."""

_MAX_TAGS_COMPARED = 500


def fetch_status(client: Client) -> DaemonStatus:
    return cast("DaemonStatus", client.status())


def fetch_schedules(client: Client) -> list[Schedule]:
    return cast("list[Schedule]", client.schedules())


def fetch_schedule(client: Client, name: str) -> ScheduleDetail:
    return cast("ScheduleDetail", client.why(name))


def find_task(client: Client, id_or_tag: str) -> Task:
    """Returns the task. A tag means the unfinished task that has it, or else the latest one."""
    if tagged := tasks_named(client, id_or_tag, 1):
        return client.get(tagged[0].id)
    try:
        return client.get(id_or_tag)
    except UnknownTask as error:
        if schedule := find_schedule(client, id_or_tag):
            name = schedule["name"]
            raise UnknownTask(f"no run of {name} is on record: `warlockd why {name}` says why") from None
        raise with_advice(error, id_or_tag, _known_tags(client), fetch_status(client)["refused"]) from None


def find_schedule(client: Client, name: str) -> ScheduleDetail | None:
    with contextlib.suppress(UnknownTask):
        return fetch_schedule(client, name)
    return None


def schedule_meant(client: Client, name: str) -> ScheduleDetail | None:
    """The schedule of this name, unless a task of the caller's own holds that tag."""
    schedule = find_schedule(client, name)
    return None if schedule and has_own_task(client, name) else schedule


def tasks_named(client: Client, tag: str, limit: int) -> list[Task]:
    """The executions of a schedule, or the tasks with a tag: unfinished ones first, then the latest."""
    if not tag:
        return []
    if not (schedule := schedule_meant(client, tag)):
        return tasks_of_holder(client, tag, limit)
    if not schedule["tag"]:
        return get_each(client, execution_ids(schedule))[::-1][:limit]
    tag, app = schedule["tag"], schedule["app"]
    found = [
        *client.tasks(limit=limit, status=UNFINISHED, tag=tag, app=app),
        *client.tasks(limit=limit, tag=tag, app=app),
    ]
    return list({task.id: task for task in found}.values())[:limit]


def execution_ids(schedule: Schedule) -> list[str]:
    """The ids of a schedule's executions, oldest first: the recent ones, and then the unfinished ones."""
    return [*(result["task_id"] for result in schedule["recent"]), *schedule["active"]]


def get_each(client: Client, ids: Iterable[str]) -> list[Task]:
    """Returns the tasks with these ids, leaving out any that have expired."""
    found = []
    for task_id in ids:
        with contextlib.suppress(UnknownTask):
            found.append(client.get(task_id))
    return found


@contextlib.contextmanager
def advising(client: Client, name: str) -> Iterator[None]:
    """Adds the likely cause to an UnknownTask that is raised for the schedule `name`."""
    try:
        yield
    except UnknownTask as error:
        refused = fetch_status(client)["refused"]
        if not left_out_for(name, refused) and (task := _task_called(client, name)):
            raise UnknownTask(_not_a_schedule(name, task)) from None
        names = [schedule["name"] for schedule in fetch_schedules(client)]
        raise with_advice(error, name, names, refused) from None


def _task_called(client: Client, id_or_tag: str) -> Task | None:
    with contextlib.suppress(InvalidTask, UnknownTask):
        return next(iter(tasks_named(client, id_or_tag, 1)), None) or client.get(id_or_tag)
    return None


def _not_a_schedule(name: str, task: Task) -> str:
    short = phrases.short(task.id)
    what = "an interval" if task.kind == "interval" else "a task"
    if task.kind in ("occurrence", "catchup", "manual"):
        what = f"an execution of {task.name}"
    cancel = "" if task.status.is_over else f", and `warlockd cancel {short}` ends it"
    return f"{name!r} is {what}, not a configured schedule: `warlockd show {short}` describes it{cancel}"


def with_advice(error: UnknownTask, name: str, known: Iterable[str], refused: Refused) -> UnknownTask:
    from warlockd.reports.nearest import nearest

    if causes := left_out_for(name, refused):
        return UnknownTask(
            "\n".join([f"the schedule {name!r} is left out for a mistake in the config:", *causes])
        )
    if near := nearest(name, known):
        return UnknownTask(f"{name!r} is not known here. Did you mean {near!r}?")
    doubts = [str(problem["text"]) for problem in refused if problem["key"] is None]
    preface = ["It may be in the part of the config that is refused:"] if doubts else []
    return UnknownTask("\n".join([str(error), *preface, *doubts]))


def left_out_for(name: str, refused: Refused) -> list[str]:
    """The mistakes in the config that keep a schedule of this name from being loaded."""
    if not refused:
        return []
    from warlockd.schedule.names import key_of_tag

    return [
        str(problem["text"]) for problem in refused if problem["key"] == key_of_tag(name, str(problem["app"]))
    ]


def tag_advice(client: Client, tag: str | None) -> str:
    """A sentence to add when a filter matched nothing. It is empty unless the tag looks mistyped."""
    if not tag or client.tasks(limit=1, tag=tag):
        return ""
    from warlockd.reports.nearest import nearest

    near = nearest(tag, _known_tags(client))
    return f" Did you mean --tag {near!r}?" if near and near != tag else ""


def _known_tags(client: Client) -> list[str]:
    tagged = [task.name for task in client.tasks(limit=_MAX_TAGS_COMPARED) if task.tag]
    return [*tagged, *(schedule["name"] for schedule in fetch_schedules(client))]
