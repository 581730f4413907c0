"""From the ids, tags and filters that someone typed to the tasks and schedules that they meant."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import click

from warlockd.cli.options import parse_time
from warlockd.cli.render import phrases
from warlockd.client.blocking import Client
from warlockd.client.results import Json, Task
from warlockd.errors import InvalidTask, UnknownTask
from warlockd.model import Status

FAILED = [status for status in Status if status.is_failure]

_STATUS_WORDS = {status.value: [status] for status in Status} | {"failed": FAILED}
_TAGS_CONSIDERED = 500


def find_task(client: Client, id_or_tag: str) -> Task:
    """A tag means its unfinished task, or else its latest."""
    if tagged := tasks_named(client, id_or_tag, 1):
        return client.get(tagged[0].id)
    try:
        return client.get(id_or_tag)
    except UnknownTask as error:
        if schedule := find_schedule(client, id_or_tag):
            name = schedule["name"]
            raise UnknownTask(f"no run of {name} is on record: `warlockd why {name}` says why") from None
        raise with_advice(error, id_or_tag, _known_tags(client), client.status()["refused"]) from None


def find_schedule(client: Client, name: str) -> Json | None:
    with contextlib.suppress(UnknownTask):
        return client.why(name)
    return None


def tasks_named(client: Client, tag: str, most: int) -> list[Task]:
    """The executions of a schedule, or the tasks with a tag: unfinished ones first, then the latest."""
    if not tag:
        return []
    schedule = find_schedule(client, tag)
    if schedule and not schedule["tag"]:
        return get_each(client, execution_ids(schedule))[::-1][:most]
    tag, app = (schedule["tag"], schedule["app"]) if schedule else (tag, None)
    found = [
        *client.tasks(limit=most, status=(Status.RUNNING, Status.PENDING), tag=tag, app=app),
        *client.tasks(limit=most, tag=tag, app=app),
    ]
    return list({task.id: task for task in found}.values())[:most]


def execution_ids(schedule: Json) -> list[str]:
    """Oldest first: the recent ones, and then those that are not over."""
    return [*(result["task_id"] for result in schedule["recent"]), *schedule["active"]]


def get_each(client: Client, ids: Iterable[str]) -> list[Task]:
    """Those that are still kept."""
    found = []
    for task_id in ids:
        with contextlib.suppress(UnknownTask):
            found.append(client.get(task_id))
    return found


@contextlib.contextmanager
def advising(client: Client, name: str) -> Iterator[None]:
    """Adds the likely cause to the daemon's word that there is no such schedule."""
    try:
        yield
    except UnknownTask as error:
        refused = client.status()["refused"]
        if not left_out_for(name, refused) and (task := _task_called(client, name)):
            raise UnknownTask(_not_a_schedule(name, task)) from None
        names = [schedule["name"] for schedule in client.schedules()]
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


def with_advice(error: UnknownTask, name: str, known: Iterable[str], refused: list[Json]) -> UnknownTask:
    from warlockd.cli.nearest import nearest

    if causes := left_out_for(name, refused):
        return UnknownTask(
            "\n".join([f"the schedule {name!r} is left out for a mistake in the config:", *causes])
        )
    if near := nearest(name, known):
        return UnknownTask(f"{name!r} is not known here. Did you mean {near!r}?")
    doubts = [problem["text"] for problem in refused if problem["key"] is None]
    preface = ["It may be in the part of the config that is refused:"] if doubts else []
    return UnknownTask("\n".join([str(error), *preface, *doubts]))


def left_out_for(name: str, refused: list[Json]) -> list[str]:
    """The mistakes in the config that keep a schedule of this name from being loaded."""
    if not refused:
        return []
    from warlockd.schedule.names import key_of_tag

    return [problem["text"] for problem in refused if problem["key"] == key_of_tag(name, problem["app"])]


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Passes the command `typed_filters`, for `read_filters`: those that were given."""

    @click.option(
        "--status",
        multiple=True,
        metavar="STATUS",
        callback=_read_statuses,
        help=f"Any of {', '.join(Status)}, or failed for error, timeout and interrupted. Repeatable.",
    )
    @click.option("--tag", metavar="TAG", help="With this tag, or of this schedule.")
    @click.option("--app", metavar="NAME", help="In this configured app.")
    @click.option("--queue", metavar="NAME", help="In this queue.")
    @click.option(
        "--since", metavar="TIME", help='Changed since a time, such as 2h, 03:00 or "yesterday 18:00".'
    )
    @click.option("--until", metavar="TIME", help="Last changed before a time.")
    @functools.wraps(command)
    def with_filters(**options: Any) -> None:
        typed = {name: options.pop(name) for name in ("status", "tag", "app", "queue", "since", "until")}
        command(typed_filters={name: value for name, value in typed.items() if value is not None}, **options)

    return with_filters


def read_filters(typed: Json, report: Json) -> Json:
    filters = dict(typed)
    for name in typed.keys() & {"since", "until"}:
        moment = parse_time(typed[name], f"--{name}", report["timezone"], report["now"], backwards=True)
        filters[name] = datetime.fromtimestamp(moment, UTC)
    return filters


def tag_advice(client: Client, filters: Json) -> str:
    """For when nothing matched: a sentence, if the tag looks mistyped."""
    tag = filters.get("tag")
    if not tag or client.tasks(limit=1, tag=tag):
        return ""
    from warlockd.cli.nearest import nearest

    near = nearest(tag, _known_tags(client))
    return f" Did you mean --tag {near!r}?" if near and near != tag else ""


def _known_tags(client: Client) -> list[str]:
    tagged = [task.name for task in client.tasks(limit=_TAGS_CONSIDERED) if task.tag]
    return [*tagged, *(schedule["name"] for schedule in client.schedules())]


def _read_statuses(context: object, option: object, values: tuple[str, ...]) -> list[Status] | None:
    statuses = []
    for word in (word.strip().lower() for value in values for word in value.split(",")):
        if word not in _STATUS_WORDS:
            raise click.BadParameter(f"{word!r} is not a status: choose from {', '.join(_STATUS_WORDS)}")
        statuses += _STATUS_WORDS[word]
    return statuses or None
