"""Keeping root from running or writing a file that it has not named, but a default or a link leads to."""

import os
from collections.abc import Iterator

from warlockd.config.files import existing_part, find_foreign_folder, find_weakness, trusted_writers
from warlockd.config.resolved import App, Config, Problem
from warlockd.engine.users import ROOT
from warlockd.host import links
from warlockd.model import Command, printable
from warlockd.protocol import state_folder


def find_unnamed_files(config: Config) -> Iterator[Problem]:
    """The links that would lead root astray, and the defaults that would have it trust another's folder.

    The task store is in the home by default, which `sudo -E` leaves as its user's. An app with no `app.path`
    imports from the working directory.
    """
    if os.geteuid() != ROOT:
        return
    written = {"log.file": config.log_file, "socket.path": config.socket_path}
    written |= {
        "app.runtime_path": f"{config.runtime_path}/tasks.db",
        "task.catchup.file": config.history_file,
    }
    for setting, path in written.items():
        try:
            links.resolve(path or "/")
        except OSError as error:
            yield Problem(config.file or "(no file)", printable(f"{setting}: {error.strerror}"))
    runtime = existing_part(config.runtime_path)
    is_default = config.runtime_path == state_folder() and os.path.exists(runtime)
    if is_default and (weakness := find_weakness(runtime, trusted_writers(config.file))):
        cause = f"root would keep its tasks where others can change them, since {weakness.cause}"
        yield Problem(config.file or "(no file)", f"app.runtime_path: {cause}: set it, or use sudo -H")
    for app in config.apps.values():
        if not app.path_is_set and _imports_as_root(app) and (refusal := refuse_import(app, config)):
            yield Problem(app.file or "", refusal, app.name)


def refuse_import(app: App, config: Config) -> str | None:
    """Why root may not import from the folder of an app that has no `app.path`."""
    if not os.path.isdir(app.path) or not (cause := find_foreign_folder(app.path, config.file)):
        return None
    cure = "set app.path, or start elsewhere"
    return f"app.path: root would import from the working directory, and {cause}: {cure}"


def _imports_as_root(app: App) -> bool:
    uses = [(entry.user or app.user, entry.action) for entry in app.schedules]
    uses += [(app.user, action) for action in (app.bootstrap, app.error_handler, *app.preload) if action]
    return any(user in (None, "root") and not isinstance(action, Command) for user, action in uses)
