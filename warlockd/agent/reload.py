"""Taking up a changed config: when its files change, on SIGHUP, and on request."""

import copy
import os
from collections.abc import Callable
from dataclasses import fields, replace

from warlockd.agent.shared import Shared
from warlockd.config.load import ConfigSource
from warlockd.config.resolved import Config
from warlockd.host.inotify import Watcher
from warlockd.host.loop import Timer
from warlockd.model import Level

_SETTLE = 0.15
"""A save is several events, and a file can be missing between two of them."""
_LONGEST_SETTLE = 0.6
_WRITER_PATIENCE = 30
_NEED_A_RESTART = {
    "socket_path": "socket.path",
    "runtime_path": "app.runtime_path",
    "history_file": "task.catchup.file",
    "log_file": "log.file",
}


def log_problems(shared: Shared, consequence: str) -> None:
    for problem in shared.config.problems:
        shared.log.log(Level.ERROR, f"{problem} ({consequence})")
    for warning in shared.config.warnings:
        shared.log.log(Level.WARN, str(warning))


class Reloader:
    def __init__(self, shared: Shared, source: ConfigSource, apply: Callable[[], str]) -> None:
        """`apply` has the services take up `shared.config`, and says which schedules changed."""
        self._shared = shared
        self._source = source
        self._apply = apply
        self._timer = Timer(shared.loop, self._look_again)
        self._first_event = 0.0
        self._watcher: Watcher | None = None
        try:
            self._watcher = Watcher(shared.loop, self._notice)
        except OSError as error:
            self._cannot_watch(error)
        self._watch()
        if source.changed():
            self._notice()

    def reload(self) -> dict[str, object]:
        shared, old = self._shared, self._shared.config
        self._watch()
        new = self._source.reload()
        stuck = [name for name in _NEED_A_RESTART if getattr(new, name) != getattr(old, name)]
        shared.access.config = replace(new, **{name: getattr(old, name) for name in stuck})
        changes = "; ".join(filter(None, [self._apply(), _describe_changes(old, shared.config)]))
        log_problems(shared, "not applied: the file's last good version stays")
        if changes or not new.problems:
            shared.log.log(Level.NOTICE, f"Reloaded the config: {changes or 'nothing changed'}")
        needs_restart = [_NEED_A_RESTART[name] for name in stuck]
        if needs_restart:
            shared.log.log(Level.WARN, f"The change of {', '.join(needs_restart)} needs a restart")
        return {"changes": changes, "problems": list(map(str, new.problems)), "needs_restart": needs_restart}

    def preview(self) -> Config:
        """The config that a restart would load. Raises ConfigError if there could be none."""
        return copy.copy(self._source).load()

    def close(self) -> None:
        self._timer.cancel()
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def _notice(self) -> None:
        now = self._shared.loop.clock.monotonic()
        if not self._timer.is_set:
            self._first_event = now
        if now - self._first_event < _LONGEST_SETTLE or not self._timer.is_set:
            self._timer.set(_SETTLE)

    def _look_again(self) -> None:
        # Half a file can be a valid file, with the other half's schedules missing.
        waited = self._shared.loop.clock.monotonic() - self._first_event
        if self._watcher and self._watcher.is_being_written and waited < _WRITER_PATIENCE:
            self._timer.set(_SETTLE)
            return
        self._watch()
        if self._source.changed():
            self.reload()

    def _watch(self) -> None:
        for failure in (
            self._watcher.watch(self._source.watched() | self._mounted_file()) if self._watcher else ()
        ):
            self._cannot_watch(failure)

    def _mounted_file(self) -> set[tuple[str, None]]:
        """A file that is mounted by itself, as into a container, gives its folder no event."""
        file = self._shared.config.file
        return {(file, None)} if file and os.path.exists(file) else set()

    def _cannot_watch(self, reason: object) -> None:
        message = f"Cannot watch the config ({reason}): after changing it, run `warlockd reload`"
        self._shared.log.log(Level.WARN, message)


def _describe_changes(old: Config, new: Config) -> str:
    settings = [
        field.name
        for field in fields(Config)
        if field.name not in ("apps", "problems", "warnings")
        and getattr(old, field.name) != getattr(new, field.name)
    ]
    changes = [f"changed {', '.join(settings)}"] if settings else []
    for name in sorted(old.apps.keys() | new.apps.keys()):
        before, after = old.apps.get(name), new.apps.get(name)
        if not before or not after:
            changes.append(f"{'added' if after else 'removed'} app {name}")
        elif replace(before, schedules=()) != replace(after, schedules=()):
            changes.append(f"changed the settings of app {name}")
    return "; ".join(changes)
