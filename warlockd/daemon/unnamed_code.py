"""Keeping root from importing the working directory's code only because it happens to stand there."""

import os
from collections.abc import Iterator

from warlockd.config.files import find_foreign_folder
from warlockd.config.resolved import App, Config, Problem
from warlockd.engine.users import ROOT
from warlockd.model import Command


def find_unnamed_code(config: Config) -> Iterator[Problem]:
    """A problem for each app that would have root import from a folder that others can change.

    An app with no `app.path` imports from the working directory, which root may not have meant to trust.
    """
    for app in config.apps.values() if os.geteuid() == ROOT else ():
        if app.path_is_set or not _imports_as_root(app):
            continue
        if weakness := find_foreign_folder(app.path, config.file):
            cause = f"root would import from the working directory, and {weakness}"
            yield Problem(app.file or "", f"app.path: {cause}: set app.path, or start elsewhere", app.name)


def _imports_as_root(app: App) -> bool:
    uses = [(entry.user or app.user, entry.action) for entry in app.schedules]
    uses += [(app.user, action) for action in (app.bootstrap, app.error_handler, *app.preload) if action]
    return any(user in (None, "root") and not isinstance(action, Command) for user, action in uses)
