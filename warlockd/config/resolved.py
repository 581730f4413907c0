"""The configuration as the daemon uses it: merged and checked, with absolute paths and defaults."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from warlockd.model import MAIN_APP, Action, Level, printable
from warlockd.schedule.entry import Entry
from warlockd.schedule.project import Project


class Problem(NamedTuple):
    """One thing wrong in one file."""

    file: str
    message: str
    """The setting's path, its value and the cure."""
    app: str = MAIN_APP
    key: str | None = None
    """The history key of the schedule that was left out, or None if any of the app's may be missing."""

    def __str__(self) -> str:
        return printable(f"{self.file}: {self.message}")

    def view(self) -> dict[str, str | None]:
        """The problem as clients see it."""
        return {"app": self.app, "key": self.key, "text": str(self)}


@dataclass(frozen=True)
class RetryPolicy:
    """How often a failed run is tried again, and after what delays."""

    retries: int
    delay: float
    backoff: float
    max_delay: float = 86400


@dataclass(frozen=True)
class App:
    """One file's schedules, and the interpreter, folder, user and limits that its runs get."""

    name: str
    file: str | None
    path: str
    """The runs' working directory. Links are not resolved, so repointing one affects the next run."""
    path_is_set: bool
    python: str
    user: str | None
    """None means the daemon's own user."""
    env: Mapping[str, str]
    env_file: str | None
    umask: int | None
    """None means the daemon's own."""
    bootstrap: Action | None
    preload: tuple[str, ...]
    timeout: float
    grace: float
    rlimits: Mapping[str, int]
    nice: int
    retry: RetryPolicy
    error_handler: Action | None
    """The app's own handler. The main file's is not copied here."""
    schedules: tuple[Entry, ...]
    origins: tuple[str, ...] = field(default=(), compare=False)
    """Where each schedule's action is written, such as `schedule[2].action`."""

    @property
    def project(self) -> str:
        """Whose tasks and history these are: `app.path` as written, or nothing if it is not set."""
        return self.path if self.path_is_set else ""


@dataclass(frozen=True)
class Config:
    """The daemon's own settings and its apps. A reload replaces it as a whole."""

    file: str | None
    system: bool
    environment: str
    timezone: str
    log_level: Level
    log_file: str | None
    run_log_limit: int
    """The most bytes of one run's output that are logged. 0 is no limit."""
    socket_path: str
    allow_users: tuple[str, ...]
    allow_groups: tuple[str, ...]
    runtime_path: str
    limit: int
    schedule_limit: int
    exit_wait: float
    queues: Mapping[str, int]
    boot_delay: float
    keep: float
    catchup: bool
    stagger: float
    history_file: str
    apps: Mapping[str, App]
    """The apps by name. The main file's app is always among them."""
    problems: tuple[Problem, ...]
    """What was left out, or not applied, and why."""
    warnings: tuple[Problem, ...]
    """What was ignored without being an error, such as a second schedule with the same tag."""

    @cached_property
    def main(self) -> App:
        return self.apps[MAIN_APP]

    @cached_property
    def projects(self) -> Mapping[str, Project]:
        """What each app's schedules write on their state and history."""
        home = self.main.project or os.path.dirname(self.file or "")
        return {
            name: Project(name, app.project or self.main.project, home) for name, app in self.apps.items()
        }

    def owns(self, stored: Project | None) -> bool:
        """Whether this config may delete what a schedule has left. None names no project."""
        if stored and stored.path and (present := self.projects.get(stored.app)):
            return stored.path == present.path
        return stored is None or stored.home == self.projects[MAIN_APP].home

    def settings_of(self, app: str) -> App:
        """The app whose timeout, retries and limits apply. A task without an app gets the main file's."""
        return self.apps.get(app) or self.main

    @property
    def schedules(self) -> list[Entry]:
        return [entry for app in self.apps.values() for entry in app.schedules]
