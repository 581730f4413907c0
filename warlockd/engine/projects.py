"""Which project a task belongs to. A daemon may be started with one project's config, and later another's."""

from warlockd.config.resolved import App, Config
from warlockd.store.records import Task


def project_of(app: App) -> str:
    """What `Task.project` is for a new task of this app."""
    return app.path if app.path_is_set else ""


def awaited_project(task: Task, config: Config) -> str | None:
    """The project that a task was stored for, if the config is another project's."""
    if task.project and (app := config.apps.get(task.app)):
        return task.project if task.project != project_of(app) else None
    # An app that is gone from its own project's config has been removed, and its tasks fail.
    return task.main_project if task.main_project not in ("", project_of(config.main)) else None
