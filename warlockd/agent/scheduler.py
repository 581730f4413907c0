"""The configured schedules: when each falls due, and which execution gets the next slot."""

import contextlib
import heapq
import itertools
import math
from collections import Counter, deque
from functools import partial

from warlockd.agent.schedules import Execution, Note, Schedule
from warlockd.agent.shared import Shared
from warlockd.agent.supervisor import Supervisor
from warlockd.agent.tracking import Tracker
from warlockd.errors import Unavailable
from warlockd.host.loop import WallTimer
from warlockd.model import Level, format_duration
from warlockd.schedule import catchup, record
from warlockd.schedule.catchup import Decision
from warlockd.schedule.entry import Entry
from warlockd.store.records import Kind, ScheduleState

_CORRECTION = 3 * 3600
"""A clock that goes back by more than this was wrong before. Debian's cron draws the same line."""
_MOST_PER_TURN = 256


class Scheduler:
    def __init__(self, shared: Shared, supervisor: Supervisor) -> None:
        self.shared = shared
        self.supervisor = supervisor
        self.tracker = Tracker(shared)
        self.schedules: dict[str, Schedule] = {}
        self.executions: dict[str, Execution] = {}
        self._removed: dict[str, Schedule] = {}
        self._timeline: list[tuple[float, int, Schedule]] = []
        self._order = itertools.count()
        self._lines: dict[str, deque[Execution]] = {}
        self._alarm = WallTimer(shared.loop, self._fire)
        shared.loop.step_listeners.append(self._follow_step)

    def start(self) -> None:
        config, states = self.shared.config, {}
        entries = self._configured()
        with contextlib.suppress(Unavailable):
            states = self.shared.store.schedule_states()
            if not config.problems:
                self.shared.store.forget_schedules(list(states.keys() - entries.keys()))
        now = self.shared.now()
        for key, entry in entries.items():
            schedule = self.schedules[key] = Schedule(self, entry, states.get(key) or ScheduleState(key))
            self._aim(schedule, now)
            if entry.when.at_boot:
                schedule.after(config.boot_delay + entry.offset, partial(self._boot, schedule))
        for decision in self.tracker.start(self._tracked(), states, now):
            self._follow(decision, self.schedules[decision.entry.key])
        self._rebuild_timeline()

    def reload(self) -> str:
        """Takes up the config's schedules, leaving the unchanged ones alone. Returns what changed."""
        now, old, self.schedules = self.shared.now(), self.schedules, {}
        changes: dict[str, list[str]] = {"added": [], "changed": [], "removed": []}
        restarted = []
        for key, entry in self._configured().items():
            schedule, is_new = old.pop(key, None), False
            if schedule is None:
                is_new = True
                schedule = self._removed.pop(key, None) or Schedule(self, entry, ScheduleState(key))
            self.schedules[key], before = schedule, schedule.entry
            if is_new or before != entry:
                changes["added" if is_new else "changed"].append(entry.name)
            if is_retimed := is_new or (before.when, before.offset) != (entry.when, entry.offset):
                schedule.cancel_timer()
                schedule.call_off_waiting()
            schedule.entry = entry
            if is_retimed:
                schedule.known_since = now
                self._aim(schedule, now)
                restarted += [entry] if schedule.is_tracked else []
        for schedule in old.values():
            changes["removed"].append(schedule.entry.name)
            schedule.cancel_timer()
            schedule.call_off_waiting()
        # One that comes back, as when its file is deleted and written again, is still paused or running.
        self._removed = {
            key: each for key, each in (self._removed | old).items() if each.executions or each.state.paused
        }
        self._rebuild_timeline()
        self.tracker.reload(self._tracked(), restarted)
        return "; ".join(f"{verb} {_abridge(names)}" for verb, names in changes.items() if names)

    def line_up(self, execution: Execution) -> None:
        if not execution.is_lined_up:
            execution.is_lined_up = True
            self._lines.setdefault(execution.task.queue, deque()).append(execution)

    def dispatch(self) -> None:
        """Gives slots to the executions that have waited longest. They start once that is on disk."""
        if not self._lines or self.supervisor.is_stopping:
            return
        has_room = self.supervisor.slots.has_room_for_schedule
        with self.tracker.batch():
            while queues := [queue for queue in self._lines if has_room(queue)]:
                queue = min(queues, key=lambda queue: self._lines[queue][0].ready_at)
                execution = self._lines[queue].popleft()
                execution.is_lined_up = False
                if not self._lines[queue]:
                    del self._lines[queue]
                if not execution.task.status.is_over:
                    execution.schedule.begin(execution)

    def stop(self) -> None:
        """From now on an occurrence is missed, and left to catch-up."""
        self._timeline.clear()
        self._alarm.set(math.inf)
        for schedule in self.schedules.values():
            schedule.cancel_timer()

    def close(self) -> None:
        with self.tracker.batch():
            for execution in list(self.executions.values()):
                if execution.task.runs or execution.task.kind is Kind.MANUAL:
                    execution.schedule.cancel(execution)
        self.tracker.close()

    def _configured(self) -> dict[str, Entry]:
        """By key. Schedules that share an identity all run, so the later ones get a number."""
        seen: Counter[str] = Counter()
        entries = {}
        for entry in sorted(self.shared.config.schedules, key=lambda entry: not entry.when.recurs):
            seen[entry.key] += 1
            entries[entry.key if seen[entry.key] == 1 else f"{entry.key}#{seen[entry.key]}"] = entry
        return entries

    def _tracked(self) -> list[Entry]:
        entries, warnings = catchup.tracked(self.shared.config.schedules)
        for level, message in warnings if self.shared.config.catchup else ():
            self.shared.log.log(level, message)
        return entries

    def _follow(self, decision: Decision, schedule: Schedule) -> None:
        if decision.rule is catchup.Rule.ALREADY_HANDLED and decision.record["due"] > decision.due:
            schedule.next_due = schedule.entry.when.next(
                decision.record["due"]
            )  # Its jitter has been raised.
        if decision.run_at is not None and schedule.state.paused:
            schedule.fall_due(decision.due, Kind.CATCHUP)  # Skipped now, so that resuming cannot run it.
        elif decision.run_at is not None:
            schedule.after(
                decision.run_at - decision.now, partial(schedule.fall_due, decision.due, Kind.CATCHUP)
            )
            schedule.note = Note(decision.run_at, decision.due, "catchup", decision.reason)
        elif decision.write or decision.record["status"] in record.INTERRUPTED:
            is_new = decision.rule.value <= catchup.Rule.HISTORY_IN_FUTURE.value
            schedule.note = Note(
                decision.now, decision.due, "baseline" if is_new else "skip", decision.reason
            )

    def _boot(self, schedule: Schedule) -> None:
        schedule.fall_due(self.shared.now() - schedule.entry.offset)

    def _aim(self, schedule: Schedule, now: float) -> None:
        after, last = now - schedule.entry.offset, schedule.last_due
        if last is not None and (0 < last - after < _CORRECTION or not schedule.entry.when.recurs):
            after = max(after, last)
        schedule.next_due = schedule.entry.when.next(after)

    def _rebuild_timeline(self) -> None:
        self._timeline = [
            (schedule.next_due + schedule.entry.offset, next(self._order), schedule)
            for schedule in self.schedules.values()
            if schedule.next_due is not None and not self.supervisor.is_stopping
        ]
        heapq.heapify(self._timeline)
        self._set_alarm()

    def _set_alarm(self) -> None:
        self._alarm.set(self._timeline[0][0] if self._timeline else math.inf)

    def _fire(self) -> None:
        now = self.shared.now()
        with self.tracker.batch():
            for _ in range(_MOST_PER_TURN):
                if not self._timeline or self._timeline[0][0] > now:
                    break
                self._fire_one(heapq.heappop(self._timeline)[2], now)
        self._set_alarm()

    def _fire_one(self, schedule: Schedule, now: float) -> None:
        when, offset, due = schedule.entry.when, schedule.entry.offset, schedule.next_due
        assert due is not None
        following = when.next(due)
        if following is not None and following + offset <= now:
            # After a suspend or a step of the clock, only the latest overdue occurrence runs.
            due = max(following, when.previous(now - offset) or due)
            following = when.next(due)
        schedule.next_due = following
        if following is not None:
            heapq.heappush(self._timeline, (following + offset, next(self._order), schedule))
        if not self._has_run(schedule, due):
            schedule.fall_due(due)

    def _has_run(self, schedule: Schedule, due: float) -> bool:
        """It can have, if the clock has been set back since."""
        try:
            return self.shared.store.has_occurrence(schedule.state.key, due)
        except Unavailable:
            return False

    def _follow_step(self, seconds: float) -> None:
        direction = "back" if seconds < 0 else "forward"
        self.shared.log.log(
            Level.NOTICE, f"The clock has moved {direction} by {format_duration(abs(seconds))}"
        )
        if seconds < 0:
            now = self.shared.now()
            for schedule in self.schedules.values():
                if schedule.next_due is None or schedule.next_due + schedule.entry.offset > now:
                    self._aim(schedule, now)
            self._rebuild_timeline()


def _abridge(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")
