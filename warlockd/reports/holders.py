"""Which tasks a typed tag means. A tag belongs to a user and an app together, so several may hold one."""

import os
import pwd

from warlockd.client.blocking import Client
from warlockd.client.results import Json, Task, read_task
from warlockd.errors import InvalidTask
from warlockd.model import Status, printable
from warlockd.reports import phrases

UNFINISHED = (Status.RUNNING, Status.PENDING)
SUBMITTED = ("task", "interval")
_MAX_COMPARED = 200
_MAX_LISTED = 10


def tasks_of_holder(client: Client, tag: str, limit: int) -> list[Task]:
    """One holder's tasks with the tag: unfinished ones first, then the latest.

    The holder is the app in WARLOCKD_APP, or else the caller, even if the caller's tasks with the tag are
    over and another user's are not. Raises InvalidTask if that leaves a choice.
    """
    own, app = {"owner": os.geteuid()}, os.environ.get("WARLOCKD_APP")
    choices: list[Json] = [{"app": app, **own}, {"app": app}, own, {}] if app else [own, {}]
    found = next(filter(None, (_tagged(client, {"tag": tag, **each}, limit) for each in choices)), [])
    rivals = [task for task in found if not task.status.is_over] or found
    if len(holders := {(task.user, task.app) for task in rivals}) > 1:
        raise refusal(tag, rivals, "give an id")
    return [task for task in found if (task.user, task.app) in holders][:limit]


def has_own_task(client: Client, tag: str) -> bool:
    """Whether the caller has submitted a task that holds the tag now."""
    where = {"tag": tag, "owner": os.geteuid(), "status": UNFINISHED}
    return any(task.kind in SUBMITTED for task in _list(client, where, _MAX_COMPARED))


def refusal(tag: str, tasks: list[Task], cure: str) -> InvalidTask:
    """Lists the holders among these tasks, each with its first."""
    holders = list({(task.user, task.app): task for task in reversed(tasks)}.values())
    lines = map(_describe, holders[:_MAX_LISTED])
    return InvalidTask("\n".join([f"the tag {tag!r} has {len(holders)} holders: {cure}", *lines]))


def is_caller(user: str) -> bool:
    try:
        return user == pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return user == str(os.geteuid())


def _tagged(client: Client, where: Json, limit: int) -> list[Task]:
    """The unfinished tasks that match, and then the latest."""
    limit = max(limit, _MAX_COMPARED)
    found = [*_list(client, {**where, "status": UNFINISHED}, limit), *_list(client, where, limit)]
    return list({task.id: task for task in found}.values())


def _list(client: Client, where: Json, limit: int) -> list[Task]:
    """Unlike `Client.tasks`, this takes the protocol's `owner`, so no other user's tasks crowd out root's."""
    page = client.request("tasks", where=where)
    views = page["items"]
    while page["next"] is not None and len(views) < limit:
        page = client.request("tasks", where=where, after=page["next"])
        views += page["items"]
    return list(map(read_task, views))


def _describe(task: Task) -> str:
    place = f" in the app {task.app}" if task.app else ""
    return printable(f"  {phrases.short(task.id)}  {task.user}'s{place}, {task.status}")
