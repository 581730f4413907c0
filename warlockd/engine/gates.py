"""The names of gates. A *gate* limits how many tasks of one kind run at once.

queue:NAME           a queue, up to its cap in `process.queues`
tag:OWNER:APP:TAG    a tag, so that a task follows the run that it overwrote
schedule:KEY         a schedule, so that an execution waits for the last one, through all of its retries
share:KEY            a schedule whose runs overlap, up to half of `process.schedule_limit`
project:ORIGIN       a project: all may pass under its own config, and none under another's
project:died:ORIGIN  a project's tasks that the last daemon died with, until its config can say what follows
"""

from functools import lru_cache

import msgspec

from warlockd.engine.projects import Origin
from warlockd.store.records import Task

QUEUE = "queue:"
TAG = "tag:"
SCHEDULE = "schedule:"
SHARE = "share:"
PROJECT = "project:"
DIED = "project:died:"

HANDLER_QUEUE = "@error_handler:"
"""Followed by an app's name. No queue of a user's can start with an @."""


def held_by(task: Task) -> list[str]:
    """The gates in which a task takes a place while it runs."""
    gates = [QUEUE + task.queue] if task.queue else []
    if task.kind.is_scheduled:
        gates += f"{SCHEDULE}{task.series}", f"{SHARE}{task.series}"
    elif task.tag:
        gates.append(f"{TAG}{task.owner}:{task.app}:{task.tag}")
    return gates


def passed_by(task: Task) -> list[str]:
    """Every gate at which a task can be parked."""
    return [*held_by(task), of_project(task)] if task.project or task.main_project else held_by(task)


def of_project(task: Task) -> str:
    return _project_gate(task.app, task.project, task.main_project)


def after_death(task: Task) -> str:
    return DIED + of_project(task).removeprefix(PROJECT)


@lru_cache
def origin_at(gate: str) -> Origin:
    """The inverse of `of_project` and `after_death`."""
    return msgspec.json.decode(gate.removeprefix(DIED).removeprefix(PROJECT), type=Origin)


@lru_cache
def _project_gate(*origin: str) -> str:
    return PROJECT + msgspec.json.encode(origin).decode()
