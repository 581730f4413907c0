"""Taking up a changed config: when its files change, on SIGHUP, and on request."""

from collections.abc import Callable

from warlockd.config.changes import describe_changes, hold_back
from warlockd.config.load import ConfigSource, is_app_file
from warlockd.daemon.shared import Shared
from warlockd.host.inotify import FileWatcher
from warlockd.host.loop import Timer
from warlockd.model import Level

_SETTLE = 0.15
"""A save is several events, and a file can be missing between two of them."""
_LONGEST_SETTLE = 0.6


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
        self._failure: str | None = None
        self._watcher: FileWatcher | None = None
        try:
            self._watcher = FileWatcher(shared.loop, self._notice, is_app_file)
        except OSError as error:
            self._cannot_watch(str(error))
        self._watch()
        if source.changed():
            self._notice()

    def reload(self) -> dict[str, object]:
        shared, old = self._shared, self._shared.config
        if unfinished := self._unfinished():
            problems = [
                f"{file}: is still being written, and is applied once it is closed" for file in unfinished
            ]
            shared.log.log(Level.WARN, "; ".join(problems))
            return {"changes": "", "problems": problems, "needs_restart": []}
        self._watch()
        new, needs_restart = hold_back(old, self._source.reload())
        shared.access.config = new
        if (new.file, bool(new.problems)) != (old.file, bool(old.problems)):
            self._notice()  # Other things need watching now.
        changes = "; ".join(filter(None, [self._apply(), *describe_changes(old, new)]))
        shared.events.touch()
        log_problems(shared, "not applied: the file's last good version stays")
        if changes or not (new.problems or needs_restart):
            shared.log.log(Level.NOTICE, f"Reloaded the config: {changes or 'nothing changed'}")
        if needs_restart:
            shared.log.log(Level.WARN, f"The change of {', '.join(needs_restart)} needs a restart")
        return {"changes": changes, "problems": list(map(str, new.problems)), "needs_restart": needs_restart}

    def close(self) -> None:
        self._timer.cancel()
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def _notice(self) -> None:
        now = self._shared.loop.clock.monotonic()
        if not self._timer.is_set:
            self._first_event = now
        if now - self._first_event < _LONGEST_SETTLE:
            self._timer.set(_SETTLE)

    def _look_again(self) -> None:
        self._watch()
        if not self._unfinished() and self._source.changed():
            self.reload()

    def _unfinished(self) -> list[str]:
        """Half a file can be a valid file, with the other half's schedules missing."""
        return self._watcher.being_written() if self._watcher else []

    def _watch(self) -> None:
        if not self._watcher:
            return
        places = self._source.watched()
        # While something is wrong, the cure may be a chmod or a new folder anywhere on the way.
        failures = self._watcher.watch(places, closely=bool(self._shared.config.problems))
        if failures:
            self._cannot_watch(failures[0])
        if places != self._source.watched():
            self._notice()  # A link was repointed as we followed it.

    def _cannot_watch(self, reason: str) -> None:
        if reason != self._failure:
            self._failure = reason
            message = f"Cannot watch the config ({reason}): after changing it, run `warlockd reload`"
            self._shared.log.log(Level.WARN, message)
