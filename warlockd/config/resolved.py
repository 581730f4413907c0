"""The configuration as the daemon uses it: merged, checked, with absolute paths and no gaps."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from warlockd.model import MAIN_APP, Action, Level
from warlockd.schedule.entry import Entry


@dataclass(frozen=True)
class Problem:
    """One thing wrong in one file."""

    file: str
    message: str
    """The setting's path, its value and the cure."""
    app: str = MAIN_APP
    key: str | None = None
    """The history key of the schedule that was left out. None: any of the app's may be missing."""

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"

    def view(self) -> dict[str, str | None]:
        """As clients see it."""
        return {"app": self.app, "key": self.key, "text": str(self)}


@dataclass(frozen=True)
class RetryPolicy:
    retries: int
    delay: float
    backoff: float


@dataclass(frozen=True)
class App:
    name: str
    file: str | None
    path: str
    """Symbolic links are kept, so that repointing one reaches the next run."""
    path_is_set: bool
    python: str
    user: str | None
    """None is the daemon's own."""
    env: Mapping[str, str]
    env_file: str | None
    bootstrap: Action | None
    preload: tuple[str, ...]
    timeout: float
    rlimits: Mapping[str, int]
    nice: int
    retry: RetryPolicy
    error_handler: Action | None
    """Its own only: the main file's is not copied here."""
    schedules: tuple[Entry, ...]
    origins: tuple[str, ...] = field(default=(), compare=False)
    """Where each schedule's action is written, such as `schedule[2].action`."""


@dataclass(frozen=True)
class Config:
    file: str | None
    system: bool
    environment: str
    timezone: str
    log_level: Level
    log_file: str | None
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
    """By name. The main file's is always there."""
    problems: tuple[Problem, ...]
    """What was left out, or not applied, and why."""
    warnings: tuple[Problem, ...]
    """What the rules set aside without it being an error, such as a second schedule with one tag."""

    @property
    def main(self) -> App:
        return self.apps[MAIN_APP]

    def settings_of(self, app: str) -> App:
        """Whose timeout, retries and limits apply. A caller's own context has the main file's."""
        return self.apps.get(app) or self.main

    @property
    def schedules(self) -> list[Entry]:
        return [entry for app in self.apps.values() for entry in app.schedules]
