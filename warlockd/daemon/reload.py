"""Taking up a changed config: when its files change, on SIGHUP, and on request."""

from collections.abc import Callable

from warlockd import replies
from warlockd.config.changes import describe_changes, hold_back
from warlockd.config.load import ConfigSource, is_app_file
from warlockd.config.resolved import Config
from warlockd.host.inotify import FileWatcher
from warlockd.host.log import Log
from warlockd.host.loop import Loop, Timer
from warlockd.model import Level
from warlockd.steps import Steps, finish

_SETTLE = 0.15
"""A save is several events, and a file can be missing between two of them."""
_LONGEST_SETTLE = 0.6


def log_problems(log: Log, config: Config, consequence: str) -> None:
    for problem in config.problems:
        log.log(Level.ERROR, f"{problem} ({consequence})")
    for warning in config.warnings:
        log.log(Level.WARN, str(warning))


class Reloader:
    def __init__(
        self,
        loop: Loop,
        log: Log,
        source: ConfigSource,
        config: Callable[[], Config],
        apply: Callable[[Config], Steps[str]],
    ) -> None:
        """`apply` puts a new config in force, and says which schedules changed."""
        self._loop = loop
        self._log = log
        self._config = config
        self._source = source
        self._apply = apply
        self._timer = Timer(self._loop, self._look_again)
        self._first_event = 0.0
        self._failure: str | None = None
        self._watcher: FileWatcher | None = None
        try:
            self._watcher = FileWatcher(self._loop, self._notice, is_app_file)
        except OSError as error:
            self._cannot_watch(str(error))
        self._watch()
        if source.changed():
            self._notice()

    def request(self) -> None:
        """Starts a reload that nobody waits for."""
        finish(self.reload())

    def reload(self) -> Steps[replies.Reloaded]:
        old = self._config()
        if unfinished := self._unfinished():
            problems = [
                f"{file}: is still being written, and is applied once it is closed" for file in unfinished
            ]
            self._log.log(Level.WARN, "; ".join(problems))
            return {"changes": "", "problems": problems, "needs_restart": []}
        self._watch()
        new, needs_restart = hold_back(old, self._source.reload())
        schedule_changes = yield from self._apply(new)
        if (new.file, bool(new.problems)) != (old.file, bool(old.problems)):
            self._notice()  # Other things need watching now.
        changes = "; ".join(filter(None, [schedule_changes, *describe_changes(old, new)]))
        log_problems(self._log, new, "not applied: the file's last good version stays")
        if changes or not (new.problems or needs_restart):
            self._log.log(Level.NOTICE, f"Reloaded the config: {changes or 'nothing changed'}")
        if needs_restart:
            self._log.log(Level.WARN, f"The change of {', '.join(needs_restart)} needs a restart")
        return {"changes": changes, "problems": list(map(str, new.problems)), "needs_restart": needs_restart}

    def close(self) -> None:
        self._timer.cancel()
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def _notice(self) -> None:
        now = self._loop.clock.monotonic()
        if not self._timer.is_set:
            self._first_event = now
        if now - self._first_event < _LONGEST_SETTLE:
            self._timer.set(_SETTLE)

    def _look_again(self) -> None:
        self._watch()
        if not self._unfinished() and self._source.changed():
            self.request()

    def _unfinished(self) -> list[str]:
        """Half a file can be a valid file, with the other half's schedules missing."""
        return self._watcher.being_written() if self._watcher else []

    def _watch(self) -> None:
        if not self._watcher:
            return
        places = self._source.watched()
        # While something is wrong, the cure may be a chmod or a new folder anywhere on the way.
        failures = self._watcher.watch(places, closely=bool(self._config().problems))
        if failures:
            self._cannot_watch(failures[0])
        if places != self._source.watched():
            self._notice()  # A link was repointed as we followed it.

    def _cannot_watch(self, reason: str) -> None:
        if reason != self._failure:
            self._failure = reason
            message = f"Cannot watch the config ({reason}): after changing it, run `warlockd reload`"
            self._log.log(Level.WARN, message)
