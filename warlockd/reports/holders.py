"""Which tasks a typed tag means. A tag belongs to a user and an app together, so several may hold one."""

import os
import pwd

from warlockd.client.blocking import Client
from warlockd.client.results import Task
from warlockd.errors import InvalidTask
from warlockd.model import Status, printable
from warlockd.reports import phrases

UNFINISHED = (Status.RUNNING, Status.PENDING)
SUBMITTED = ("task", "interval")
_MAX_COMPARED = 200
_MAX_LISTED = 10


def tasks_of_holder(client: Client, tag: str, limit: int) -> list[Task]:
    """One holder's tasks with the tag: unfinished ones first, then the latest.

    The holder is the app in WARLOCKD_APP, or else the caller. Raises InvalidTask if that leaves a choice.
    """
    unfinished = client.tasks(limit=_MAX_COMPARED, status=UNFINISHED, tag=tag)
    latest = client.tasks(limit=max(limit, _MAX_COMPARED), tag=tag)
    rivals = unfinished or latest
    if app := os.environ.get("WARLOCKD_APP"):
        rivals = [task for task in rivals if task.app == app] or rivals
    rivals = [task for task in rivals if _is_caller(task.user)] or rivals
    holders = {(task.user, task.app): task for task in reversed(rivals)}
    if len(holders) > 1:
        lines = [_describe(task) for task in list(holders.values())[:_MAX_LISTED]]
        raise InvalidTask("\n".join([f"the tag {tag!r} has {len(holders)} holders: give an id", *lines]))
    found = {task.id: task for task in (*unfinished, *latest) if (task.user, task.app) in holders}
    return list(found.values())[:limit]


def has_own_task(client: Client, tag: str) -> bool:
    """Whether the caller has submitted a task that holds the tag now."""
    unfinished = client.tasks(limit=_MAX_COMPARED, status=UNFINISHED, tag=tag)
    return any(_is_caller(task.user) and task.kind in SUBMITTED for task in unfinished)


def _is_caller(user: str) -> bool:
    try:
        return user == pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return user == str(os.geteuid())


def _describe(task: Task) -> str:
    place = f" in the app {task.app}" if task.app else ""
    return printable(f"  {phrases.short(task.id)}  {task.user}'s{place}, {task.status}")
