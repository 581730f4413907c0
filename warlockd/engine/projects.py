"""Which project a task belongs to. A daemon may be started with one project's config, and later another's."""

from typing import NamedTuple

from warlockd.config.resolved import Config
from warlockd.model import MAIN_APP
from warlockd.store.records import Task


class Origin(NamedTuple):
    """The fields of a task that say which config it was stored under."""

    app: str
    project: str
    main_project: str


def awaited_project(task: Task | Origin, config: Config) -> str | None:
    """The project that a task was stored for, if the config is another project's."""
    if task.project and (app := config.apps.get(task.app)):
        return task.project if task.project != app.project else None
    # An app that is gone from its own project's config has been removed, and its tasks fail.
    return task.main_project if task.main_project and task.main_project != config.main.project else None


def main_project_for(app: str, config: Config) -> str:
    """What `Task.main_project` is for a new task of this app."""
    return "" if app in ("", MAIN_APP) else config.main.project
