"""The daemon's side of the history: keeping it true, and deciding by it at the start."""

import contextlib
import os
from collections.abc import Iterable, Mapping

from warlockd.agent.log import fields_for
from warlockd.agent.shared import Shared
from warlockd.host.loop import Timer
from warlockd.model import Level
from warlockd.schedule import catchup, record
from warlockd.schedule.catchup import Decision
from warlockd.schedule.entry import Entry
from warlockd.store.history import History
from warlockd.store.records import Mark, ScheduleState

_RETRY_SECONDS = 1.0


class Tracker:
    def __init__(self, shared: Shared) -> None:
        self.history: History | None = None
        """None while catch-up is off, or the file cannot be used."""
        self._shared = shared
        self._flush_timer = Timer(shared.loop, self._flush)

    @property
    def trouble(self) -> str | None:
        if self.history:
            return "The schedule history cannot be written just now." if self.history.behind else None
        return catchup.DISABLED_MESSAGE if self._shared.config.catchup else None

    def start(self, entries: list[Entry], states: Mapping[str, ScheduleState], now: float) -> list[Decision]:
        """Prunes the history, and applies the rules to each tracked schedule."""
        config, log = self._shared.config, self._shared.log
        history = self._open()
        if not history:
            return []
        with history.batch():
            history.prune({entry.key for entry in entries} | self._keys_in_doubt(history))
            records = history.all()
            for entry in entries:
                state = states.get(entry.key)
                if state and state.mark and self._is_ahead(state.mark, entry, records.get(entry.key)):
                    self.write(entry, state.mark)
                    records[entry.key] = history.get(entry.key) or {}
            decisions = catchup.decide_all(entries, records, now, config.boot_delay, config.stagger)
            for decision in decisions:
                self._carry_out(history, decision)
        history.compact()
        self._flush_later()
        count = sum(decision.run_at is not None for decision in decisions)
        if count:
            log.log(Level.NOTICE, catchup.scheduled_message(count))
        return decisions

    def reload(self, entries: Iterable[Entry], changed: Iterable[Entry]) -> None:
        """A reload catches nothing up: what is new to the daemon is handled as of now."""
        history = self.history
        if bool(history) != self._shared.config.catchup:
            history, changed = self._open(), entries
        if not history:
            return
        with history.batch():
            for entry in changed:
                now = self._shared.now()
                decision = catchup.decide(entry, history.get(entry.key), now, now)
                if decision.rule.value <= catchup.Rule.HISTORY_IN_FUTURE.value:
                    self._carry_out(history, decision)
                elif decision.record["due"] < decision.due:
                    history.baseline(entry, decision.due)
        self._flush_later()

    def batch(self) -> contextlib.AbstractContextManager[object]:
        return self.history.batch() if self.history else contextlib.nullcontext()

    def write(self, entry: Entry, mark: Mark) -> None:
        if history := self.history:
            with history.batch():
                if mark.started is not None:
                    history.mark_started(entry, mark.due, mark.catchup, mark.started)
                if mark.finished is not None:
                    history.mark_finished(entry, mark.status, mark.exit_code, mark.finished)
                if mark.started is None:
                    history.baseline(entry, mark.due, mark.status)
            self._flush_later()

    def close(self) -> None:
        if self.history:
            self.history.close()
            self.history = None

    def _open(self) -> History | None:
        """With catch-up off it empties the history, so that turning it on again runs nothing."""
        config, log = self._shared.config, self._shared.log
        if not self.history and (config.catchup or os.path.exists(config.history_file)):
            self.history = History.open(config.history_file, log, write=True)
        if self.history and not config.catchup:
            self.history.prune(())
            self.close()
        if config.catchup and not self.history:
            log.log(Level.ERROR, catchup.DISABLED_MESSAGE)
        return self.history

    def _keys_in_doubt(self, history: History) -> set[str]:
        """A schedule that was left out for a mistake in its file keeps its history."""
        keys = [problem.key for problem in self._shared.config.problems]
        return set(history.all()) if None in keys else {key for key in keys if key}

    def _is_ahead(self, mark: Mark, entry: Entry, written: record.Record | None) -> bool:
        """Whether the task store knows more of an execution than could be written to the history."""
        if (
            not written
            or not mark.when == written["when"] == entry.when.text
            or mark.due > self._shared.now()
        ):
            return False
        has_since_ended = mark.finished is not None and written["status"] in record.INTERRUPTED
        return bool(
            mark.due > written["due"]
            or (mark.due == written["due"] and has_since_ended and mark.status != written["status"])
        )

    def _carry_out(self, history: History, decision: Decision) -> None:
        log = self._shared.log
        if decision.rule is not catchup.Rule.NO_HISTORY or log.level <= Level.DEBUG:
            for level, message in decision.messages:
                log.log(level, message, fields_for(decision.entry.tag, decision.entry.app))
        if status := decision.write:
            history.baseline(decision.entry, decision.due, status)

    def _flush_later(self) -> None:
        # Inside a batch, whether the write works is not known yet.
        self._flush_timer.ensure(0)

    def _flush(self) -> None:
        if self.history and not self.history.flush():
            self._flush_timer.set(_RETRY_SECONDS)
