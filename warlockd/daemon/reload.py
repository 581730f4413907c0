"""Reloading the config: when its files change, on SIGHUP, and on request.

A reload renews the watches on the files, reads the files, has the daemon apply the result, and logs what
changed. All of that happens in steps, one reload at a time. A large config is read in a child process, since
a parser cannot be paused. A small one is read in a single step, which costs less than a fork.
"""

import contextlib
import gc
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from warlockd import replies
from warlockd.config.changes import describe_changes, hold_back
from warlockd.config.load import ConfigSource, is_app_file
from warlockd.config.resolved import Config
from warlockd.errors import Unavailable
from warlockd.host.inotify import FileWatcher
from warlockd.host.log import Log
from warlockd.host.loop import Loop, Timer
from warlockd.host.stepper import Stepper
from warlockd.model import Level
from warlockd.steps import Steps, finish, pieces

T = TypeVar("T")

_SETTLE_SECONDS = 0.15
"""Saving a file makes several events, and the file can be missing between two of them."""
_MAX_SETTLE_SECONDS = 0.6
_ITEMS_PER_STEP = 500
_STOPPING = "the daemon is stopping"


def log_problems(log: Log, config: Config, consequence: str) -> None:
    finish(_log_problems(log, config, consequence))


def _log_problems(log: Log, config: Config, consequence: str) -> Steps[None]:
    for problems in pieces(config.problems, _ITEMS_PER_STEP):
        for problem in problems:
            log.log(Level.ERROR, f"{problem} ({consequence})")
        yield
    for warnings in pieces(config.warnings, _ITEMS_PER_STEP):
        for warning in warnings:
            log.log(Level.WARN, str(warning))
        yield


def _freezing(steps: Steps[T]) -> Steps[T]:
    """Takes `steps`, and hides from the garbage collector whatever is alive after each of them.

    A full collection takes 300 ms with 50,000 schedules in view. Frozen objects are still freed when their
    last reference goes, but never as a cycle. So only a large config is frozen, after a collection.
    """
    with contextlib.closing(steps):
        while True:
            try:
                pause = next(steps)
            except StopIteration as end:
                result: T = end.value
                return result
            if not pause:
                gc.collect()
                gc.freeze()
            yield pause


class _Reading(NamedTuple):
    """What came of reading the files."""

    source: ConfigSource
    """The source, which now remembers these files. A child process returns a copy."""
    config: Config
    changes: list[str]
    problems: list[str]
    needs_restart: list[str]


def _read(source: ConfigSource, old: Config) -> _Reading:
    new, needs_restart = hold_back(old, source.reload())
    return _Reading(source, new, describe_changes(old, new), list(map(str, new.problems)), needs_restart)


class Reloader:
    """Watches the config's files, and puts their changes in force. It takes over the `ConfigSource`."""

    def __init__(
        self,
        loop: Loop,
        log: Log,
        source: ConfigSource,
        config: Callable[[], Config],
        apply: Callable[[Config], Steps[str]],
    ) -> None:
        """`config` gives the config in force. `apply` replaces that, and says which schedules changed."""
        self.is_applying = False
        """Whether a reload has begun to take effect, and so must be allowed to end."""
        self._loop = loop
        self._log = log
        self._config = config
        self._source = source
        self._apply = apply
        self._job: Steps[None] | None = None
        """The reload or preview that is under way."""
        self._queued: set[Callable[[], Steps[object]]] = set()
        self._is_stopped = False
        self._timer = Timer(loop, partial(self._start, self._reload_if_changed))
        self._first_event = 0.0
        self._watch_error: str | None = None
        self._watcher: FileWatcher | None = None
        try:
            self._watcher = FileWatcher(loop, self._on_change, is_app_file)
        except OSError as error:
            self._warn_of_watching(str(error))
        finish(self._watch())
        if source.changed():
            self._on_change()

    def request(self) -> None:
        """Starts a reload that nobody waits for."""
        self._start(self._reload)

    def reload(self) -> Steps[replies.Reloaded]:
        """Raises Unavailable if the daemon stops before the new config has begun to take effect."""
        return self._run_alone(self._reload)

    def preview(self) -> Steps[Config]:
        """What a new start would load. Raises ConfigError if the main file could not be used."""
        return self._run_alone(lambda: self._call(self._source.preview))

    def stop(self) -> None:
        """Begins no more reloads. One that `is_applying` goes on in the next turns."""
        self._is_stopped = True
        self._timer.cancel()
        if self._job and not self.is_applying:
            self._job.close()
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def close(self) -> None:
        """Stops, and takes at once all the steps that are left of a reload that `is_applying`."""
        self.stop()
        if self._job:
            finish(self._job)

    def _start(self, work: Callable[[], Steps[object]]) -> None:
        """Runs `work` in the background, unless it is waiting for its turn already."""

        def begin() -> Steps[object]:
            self._queued.remove(work)
            return work()

        def run() -> Steps[None]:
            try:
                yield from self._run_alone(begin)
            except Unavailable:
                if not self._is_stopped:
                    raise

        if work not in self._queued:
            self._queued.add(work)
            Stepper(self._loop, run()).advance()

    def _run_alone(self, work: Callable[[], Steps[T]]) -> Steps[T]:
        """Runs `work` after the job that is under way.

        A caller that has to wait takes that job's steps meanwhile. The job belongs to the reloader and not to
        its caller, so closing a caller's steps never leaves a config half applied.
        """
        results: list[T] = []
        errors: list[Exception] = []

        def run() -> Steps[None]:
            try:
                results.append((yield from work()))
            except Exception as error:
                errors.append(error)
            finally:
                self._job = None

        while self._job:
            yield next(self._job, None)
        self._job = job = run()
        while self._job is job:
            yield next(job, None)
        if not results:
            raise errors.pop() if errors else Unavailable(_STOPPING)
        return results[0]

    def _reload_if_changed(self) -> Steps[None]:
        yield from self._watch()
        if not (self._is_stopped or self._being_written()) and (yield from self._call(self._source.changed)):
            yield from self._reload()

    def _reload(self) -> Steps[replies.Reloaded]:
        if self._is_stopped:
            raise Unavailable(_STOPPING)
        yield from self._watch()
        if files := self._being_written():
            problems = [f"{file}: is still being written, and is applied once it is closed" for file in files]
            self._log.log(Level.WARN, "; ".join(problems))
            return {"changes": "", "problems": problems, "needs_restart": []}
        # The old config is freed through this list, a piece in each step. Its apps go first, from the end.
        garbage: list[object] = [*self._config().schedules, *self._config().apps.values()]
        reading = yield from self._call(partial(_read, self._source, self._config()))
        self._source, self.is_applying = reading.source, True
        try:
            changes = yield from self._put_in_force(reading)
            while garbage:
                yield
                del garbage[-_ITEMS_PER_STEP:]
        finally:
            self.is_applying = False
        return {"changes": changes, "problems": reading.problems, "needs_restart": reading.needs_restart}

    def _put_in_force(self, reading: _Reading) -> Steps[str]:
        old, new = self._config(), reading.config
        applying = self._apply(new)
        schedule_changes = yield from (applying if self._source.is_small() else _freezing(applying))
        if (new.file, bool(new.problems)) != (old.file, bool(old.problems)):
            self._on_change()  # The places to watch depend on both of these.
        changes = "; ".join(filter(None, [schedule_changes, *reading.changes]))
        yield from _log_problems(self._log, new, "not applied: the file's last good version stays")
        if changes or not (new.problems or reading.needs_restart):
            self._log.log(Level.NOTICE, f"Reloaded the config: {changes or 'nothing changed'}")
        if reading.needs_restart:
            self._log.log(Level.WARN, f"The change of {', '.join(reading.needs_restart)} needs a restart")
        return changes

    def _call(self, read: Callable[[], T]) -> Steps[T]:
        """Calls a function that reads the config's files, in a child process if that could take long."""
        if not self._source.is_small():
            from warlockd.host.offload import OffloadError, call_in_child  # Most daemons never need pickle.

            try:
                return (yield from _freezing(call_in_child(read, self._source.reusable())))
            except OffloadError as error:
                cause = f"a child process could not do it ({error})"
                self._log.log(Level.WARN, f"Clients must wait while the config is read, since {cause}")
        return read()

    def _on_change(self) -> None:
        now = self._loop.clock.monotonic()
        if not self._timer.is_set:
            self._first_event = now
        if now - self._first_event < _MAX_SETTLE_SECONDS and not self._is_stopped:
            self._timer.set(_SETTLE_SECONDS)

    def _being_written(self) -> list[str]:
        """Half of a file can be a valid file, which lacks the other half's schedules."""
        return self._watcher.being_written() if self._watcher else []

    def _watch(self) -> Steps[None]:
        if not self._watcher:
            return
        places = yield from self._source.watched()
        # While the config has a problem, the cure may be a chmod or a new folder anywhere on its path.
        failures = yield from self._watcher.watch(places, closely=bool(self._config().problems))
        if failures:
            self._warn_of_watching(failures[0])
        if places != (yield from self._source.watched()):
            self._on_change()  # A link was repointed while the watches were being added.

    def _warn_of_watching(self, cause: str) -> None:
        if cause != self._watch_error:
            self._watch_error = cause
            message = f"Cannot watch the config ({cause}): after changing it, run `warlockd reload`"
            self._log.log(Level.WARN, message)
