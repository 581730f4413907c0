"""The configured schedules: when each falls due, and which execution gets the next slot."""

import contextlib
import heapq
import itertools
import math
from collections import Counter, deque
from operator import attrgetter

from warlockd.daemon.schedules import Execution, Schedule
from warlockd.daemon.shared import Shared
from warlockd.daemon.supervisor import Supervisor
from warlockd.daemon.tracking import Tracker
from warlockd.errors import Unavailable
from warlockd.host.loop import WallTimer
from warlockd.model import Level, format_duration
from warlockd.schedule import catchup
from warlockd.schedule.entry import Entry
from warlockd.store.records import ScheduleState, Task

_MAX_PER_TURN = 256


class Scheduler:
    def __init__(self, shared: Shared, supervisor: Supervisor) -> None:
        self.shared = shared
        self.supervisor = supervisor
        self.tracker = Tracker(shared)
        self.schedules: dict[str, Schedule] = {}
        self.executions: dict[str, Execution] = {}
        self._removed: dict[str, Schedule] = {}
        """Those that are still running, in case they come back, as when a file is deleted and written."""
        self._timeline: list[tuple[float, int, Schedule]] = []
        self._order = itertools.count()
        self._lines: dict[str, deque[Execution]] = {}
        self._alarm = WallTimer(shared.loop, self._fire)
        self._cut_off: list[Task] = []
        """What the last daemon died with. Only until the queue has recovered can it be told apart."""
        with contextlib.suppress(Unavailable):
            self._cut_off = shared.store.orphaned_tasks()
        shared.loop.step_listeners.append(self._follow_step)

    def start(self) -> None:
        config, entries, states = self.shared.config, self._configured(), self._stored_states()
        if not config.problems:
            with contextlib.suppress(Unavailable):
                self.shared.store.forget_schedules(list(states.keys() - entries.keys()))
        now = self.shared.now()
        for key, entry in entries.items():
            schedule = self.schedules[key] = Schedule(self, entry, states.get(key) or ScheduleState(key), now)
            if entry.when.at_boot:
                schedule.boot(config.boot_delay)
        self._remember_cut_off()
        for decision in self.tracker.start(self._tracked(), states, now):
            self.schedules[decision.entry.key].follow(decision)
        self._rebuild_timeline()

    def reload(self) -> str:
        """Takes up the config's schedules, leaving the unchanged ones alone. Returns what changed."""
        now, entries, old, self.schedules = self.shared.now(), self._configured(), self.schedules, {}
        states = self._stored_states() if entries.keys() - old.keys() else {}
        changes: dict[str, list[str]] = {"added": [], "changed": [], "removed": []}
        retimed = set()
        for key, entry in entries.items():
            schedule = old.pop(key, None)
            if schedule is None or schedule.entry.when != entry.when:
                retimed.add(key)
            if schedule is None:
                changes["added"].append(entry.name)
                if schedule := self._removed.pop(key, None):
                    schedule.aim(now)
                else:
                    schedule = Schedule(self, entry, states.get(key) or ScheduleState(key), now)
            elif schedule.entry != entry:
                changes["changed"].append(entry.name)
            schedule.update(entry, now)
            self.schedules[key] = schedule
        for schedule in old.values():
            changes["removed"].append(schedule.entry.name)
            schedule.retire()
        self._removed = {key: each for key, each in (self._removed | old).items() if each.executions}
        self._rebuild_timeline()
        self._rebuild_lines()
        self.tracker.reload(self._tracked(), retimed, now)
        return "; ".join(f"{verb} {_abridge(names)}" for verb, names in changes.items() if names)

    def line_up(self, execution: Execution) -> None:
        if not execution.is_lined_up:
            execution.is_lined_up = True
            self._lines.setdefault(execution.task.queue, deque()).append(execution)

    def dispatch(self) -> None:
        """Gives slots to the executions that have waited longest. They start once that is on disk."""
        has_room = self.supervisor.slots.has_room_for_schedule
        while not self.supervisor.is_stopping and (queues := list(filter(has_room, self._lines))):
            queue = min(queues, key=lambda queue: self._lines[queue][0].ready_at)
            execution = self._lines[queue].popleft()
            execution.is_lined_up = False
            if not self._lines[queue]:
                del self._lines[queue]
            if execution.schedule.may_begin(execution):
                execution.schedule.begin(execution)
        self.tracker.flush()

    def stop(self) -> None:
        """From now on an occurrence is missed, and left to catch-up."""
        self._timeline.clear()
        self._alarm.set(math.inf)
        for schedule in self.schedules.values():
            schedule.cancel_timer()

    def close(self) -> None:
        for execution in list(self.executions.values()):
            if not execution.is_waiting_occurrence:
                execution.schedule.cancel(execution)
        self.tracker.close()

    def _configured(self) -> dict[str, Entry]:
        """By key. Schedules that share an identity all run, so the later ones get a number."""
        twins: Counter[str] = Counter()
        entries: dict[str, Entry] = {}
        for entry in sorted(self.shared.config.schedules, key=lambda entry: not entry.when.recurs):
            if entries.setdefault(entry.key, entry) is not entry:
                twins[entry.key] += 1
                entries[f"{entry.key}#{twins[entry.key] + 1}"] = entry
        return entries

    def _tracked(self) -> list[Entry]:
        entries, warnings = catchup.tracked(self.shared.config.schedules)
        if self.shared.config.catchup:
            for level, message in warnings:
                self.shared.log.log(level, message)
        return entries

    def _stored_states(self) -> dict[str, ScheduleState]:
        try:
            return self.shared.store.schedule_states()
        except Unavailable:  # The store has said what is wrong, and schedules run without it.
            return {}

    def _remember_cut_off(self) -> None:
        with contextlib.suppress(Unavailable):
            while self._cut_off:
                task = self.shared.store.get(self._cut_off.pop().id)
                if task and task.status.is_over and (schedule := self.schedules.get(task.series or "")):
                    schedule.remember(task)
                    self.shared.store.record(schedule.state)

    def _rebuild_lines(self) -> None:
        """An edit may have moved an execution to another queue."""
        waiting, self._lines = list(itertools.chain(*self._lines.values())), {}
        for execution in sorted(waiting, key=attrgetter("ready_at")):
            self._lines.setdefault(execution.task.queue, deque()).append(execution)

    def _rebuild_timeline(self) -> None:
        self._timeline = [
            (start, next(self._order), schedule)
            for schedule in self.schedules.values()
            if (start := schedule.next_regular_start) is not None and not self.supervisor.is_stopping
        ]
        heapq.heapify(self._timeline)
        self._set_alarm()

    def _set_alarm(self) -> None:
        self._alarm.set(self._timeline[0][0] if self._timeline else math.inf)

    def _fire(self) -> None:
        now = self.shared.now()
        for _ in range(_MAX_PER_TURN):
            if not self._timeline or self._timeline[0][0] > now:
                break
            schedule = heapq.heappop(self._timeline)[2]
            schedule.fire(now)
            if (start := schedule.next_regular_start) is not None:
                heapq.heappush(self._timeline, (start, next(self._order), schedule))
        self._set_alarm()

    def _follow_step(self, seconds: float) -> None:
        direction = "back" if seconds < 0 else "forward"
        self.shared.log.log(
            Level.NOTICE, f"The clock has moved {direction} by {format_duration(abs(seconds))}"
        )
        if seconds < 0:
            now = self.shared.now()
            for schedule in self.schedules.values():
                if (schedule.next_regular_start or math.inf) > now:
                    schedule.aim(now)
            self._rebuild_timeline()


def _abridge(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
