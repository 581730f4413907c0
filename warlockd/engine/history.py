"""Keeping `schedule.db` true, and deciding by it at the start what is caught up."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from warlockd.config.resolved import Config
from warlockd.host.clock import Clock
from warlockd.host.log import Log, fields_for
from warlockd.model import MAIN_APP, Level
from warlockd.schedule import catchup, record
from warlockd.schedule.catchup import Ruling
from warlockd.schedule.decision import Reason
from warlockd.schedule.entry import CatchupPolicy, Entry
from warlockd.schedule.record import Record
from warlockd.schedule.words import count
from warlockd.store.history import History
from warlockd.store.interface import TaskStore
from warlockd.store.records import Mark, ScheduleState

_RETRY_SECONDS = 1.0
_RECORDS_PER_WRITE = 1000


class Tracker:
    """Copies schedules' marks to the history. What it is told in one turn is written at `flush`."""

    def __init__(self, store: TaskStore, config: Callable[[], Config], clock: Clock, log: Log) -> None:
        self.history: History | None = None
        """None while catch-up is off, or the file cannot be used."""
        self.retry_at = math.inf
        """When to try a failed write again, on the monotonic clock."""
        self._store = store
        self._config = config
        self._clock = clock
        self._log = log
        self._file: History | None = None
        self._held = contextlib.ExitStack()
        self._has_news = False
        self._is_gathering = False

    @property
    def error(self) -> str | None:
        if self.history:
            return "The schedule history cannot be written just now." if self.history.behind else None
        return catchup.DISABLED_MESSAGE if self._config().catchup else None

    def start(self, entries: list[Entry], states: Mapping[str, ScheduleState], now: float) -> list[Ruling]:
        """Prunes the history, and applies the rules to each tracked schedule."""
        history = self.follow_config()
        if not history:
            return []
        for entry in entries:
            history.claim(entry.key, self._config().projects[entry.app])
        records, foreign = history.all(), self._foreign_keys(history)
        history.prune({entry.key for entry in entries} | self._keys_in_doubt(records) | foreign)
        if foreign:
            self._log.log(Level.INFO, f"Keeping {count(len(foreign), 'history record')} of other projects")
        for entry in entries:
            state, written = states.get(entry.key), records.get(entry.key)
            if state and state.mark and written and _is_ahead(state.mark, written, entry, now):
                self.write(entry, state.mark)
                records[entry.key] = history.get(entry.key) or written
            if state and state.mark and state.mark.task_id and written:
                # Its execution awaits a retry. It is still under way, and the rules must not run it again.
                self.write(entry, state.mark)
                records[entry.key] = {**records[entry.key], "status": record.ERROR}
        # While it is paused, a schedule misses nothing.
        paused, opt_out = {key for key, state in states.items() if state.paused}, CatchupPolicy(wanted=False)
        entries = [replace(entry, catchup=opt_out) if entry.key in paused else entry for entry in entries]
        rulings = self._decide(history, entries, records, now)
        for ruling in rulings:
            self._carry_out(history, ruling)
        history.compact()
        if total := sum(ruling.rule is Reason.CATCH_UP for ruling in rulings):
            self._log.log(Level.NOTICE, catchup.scheduled_message(total))
        return rulings

    def take_up(self, entry: Entry, now: float) -> None:
        """For a schedule that a reload has added or retimed. A reload catches nothing up."""
        if history := self.history:
            ruling = catchup.decide(entry, history.get(entry.key), now, now)
            if ruling.is_new_baseline:
                self._carry_out(history, ruling)
            elif ruling.is_behind:
                history.baseline(entry, ruling.latest)

    def claim(self, entry: Entry, *, has_moved: bool) -> None:
        """Gives a schedule its project's record. One whose `app.path` a reload has changed keeps its own."""
        if history := self.history:
            (history.label if has_moved else history.claim)(entry.key, self._config().projects[entry.app])

    def write(self, entry: Entry, mark: Mark) -> None:
        if not (history := self.history):
            return
        self._has_news = True
        if mark.started is None:
            history.baseline(entry, mark.due, mark.status, through=mark.handled_through)
        elif mark.finished is None:
            history.mark_started(entry, mark.due, mark.catchup, mark.started, through=mark.handled_through)
        else:
            # A reload may have moved the record on during the run.
            through = max(mark.handled_through, (history.get(entry.key) or {}).get("handled_through", 0))
            history.mark_started(entry, mark.due, mark.catchup, mark.started, through=through)
            history.mark_finished(entry, mark.status, mark.exit_code, mark.finished)

    @contextlib.contextmanager
    def gathering(self) -> Iterator[None]:
        """Inside it, baselines are written many at a time, and not with a sync in each turn."""
        self._is_gathering = True
        try:
            yield
        finally:
            self._is_gathering = False

    def flush(self) -> None:
        if not self._file:
            return
        now = self._clock.monotonic()
        is_gathering = (
            self._is_gathering and self._file.unwritten < _RECORDS_PER_WRITE and self.retry_at == math.inf
        )
        is_pausing = is_gathering or now < self.retry_at < math.inf
        if self._has_news or not is_pausing:
            self._has_news = False
            self.retry_at = math.inf if self._file.flush() else now + _RETRY_SECONDS

    def close(self) -> None:
        self._held.close()
        self.history = self._file = None

    def follow_config(self) -> History | None:
        """With catch-up off it deletes the project's records, so that turning it on again runs nothing."""
        config, log = self._config(), self._log
        if not self._file and (config.catchup or os.path.exists(config.history_file)):
            self._file = History.open(config.history_file, log, write=True)
            if self._file:
                self._held.enter_context(self._file)
                self._held.enter_context(self._file.batch())
        if config.catchup and not self._file:
            log.log(Level.ERROR, catchup.DISABLED_MESSAGE)
        if self._file and not config.catchup and self._file.clear(keep=self._foreign_keys(self._file)):
            log.log(Level.NOTICE, "Emptying the schedule history, since catch-up is off")
        self.history = self._file if config.catchup else None
        return self.history

    def _foreign_keys(self, history: History) -> set[str]:
        owns = cache(self._config().owns)
        return {key for key, project in history.projects().items() if not owns(project)}

    def _keys_in_doubt(self, records: Mapping[str, Record]) -> set[str]:
        """A schedule that may have been left out for a mistake in its file keeps its history."""
        config = self._config()
        unnamed = [problem for problem in config.problems if problem.key is None]
        if any(problem.app == MAIN_APP and problem.file != config.file for problem in unnamed):
            return set(records)  # conf.d itself could not be read.
        apps = {None, *(problem.app for problem in unnamed)}
        keys = {key for key in records if record.app_of(key, records[key]) in apps} if unnamed else set()
        return keys | {problem.key for problem in config.problems if problem.key}

    def _decide(
        self, history: History, entries: list[Entry], records: dict[str, Record], now: float
    ) -> list[Ruling]:
        config = self._config()
        rulings = catchup.decide_all(entries, records, now, config.boot_delay, config.stagger)
        # A clock that went back made a new baseline, which has forgotten what ran after it.
        forgotten = [
            (each.entry, each.due)
            for each in rulings
            if each.rule is Reason.CATCH_UP
            and not each.was_interrupted
            and self._store.has_occurrence(each.entry.key, each.due)
        ]
        for entry, due in forgotten:
            history.baseline(entry, due)
            records[entry.key] = record.handled(entry, due, record.BASELINE)
        return self._decide(history, entries, records, now) if forgotten else rulings

    def _carry_out(self, history: History, ruling: Ruling) -> None:
        log = self._log
        if ruling.rule is not Reason.NO_HISTORY or log.level <= Level.DEBUG:
            for level, message in ruling.messages:
                log.log(level, message, fields_for(ruling.entry.tag, ruling.entry.app))
        if status := ruling.write:
            history.baseline(ruling.entry, ruling.due, status, through=ruling.latest)


def _is_ahead(mark: Mark, written: Record, entry: Entry, now: float) -> bool:
    """Whether the task store knows more of an execution than could be written to the history."""
    is_same = all(entry.when.is_written(text, written["timezone"]) for text in (mark.when, written["when"]))
    if not is_same or mark.handled_through > now:
        return False
    has_since_ended = written["status"] in record.INTERRUPTED and mark.status != record.RUNNING
    known, on_file = (mark.handled_through, mark.due), (written["handled_through"], written["due"])
    return known > on_file or (known == on_file and has_since_ended)
