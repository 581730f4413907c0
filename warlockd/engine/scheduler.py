"""The configured schedules: taking them up at the start and at a reload, and firing each on time."""

import contextlib
import heapq
import math
from collections import Counter, deque
from collections.abc import Callable
from operator import attrgetter

from msgspec.structs import replace

from warlockd.config.resolved import Config
from warlockd.engine import lifecycle
from warlockd.engine.history import Tracker
from warlockd.engine.lifecycle import Ending
from warlockd.engine.occurrences import PAUSED, Occurrences
from warlockd.engine.outage import account_for_outage
from warlockd.engine.queue import Observer, Queue
from warlockd.engine.schedule_states import ScheduleStates, schedule_key
from warlockd.engine.schedules import BootRun, Schedule
from warlockd.engine.timeline import Timeline
from warlockd.engine.users import Users
from warlockd.errors import Unavailable
from warlockd.host.clock import Clock
from warlockd.host.log import Log
from warlockd.model import Level, Status, format_duration
from warlockd.schedule import catchup, record
from warlockd.schedule.catchup import Ruling
from warlockd.schedule.decision import Decision, Reason
from warlockd.schedule.entry import Entry
from warlockd.steps import Steps, finish, pieces
from warlockd.store.changes import Update
from warlockd.store.interface import TaskStore
from warlockd.store.records import Payload, ScheduleState, Task

_MAX_PER_TURN = 50
_SCHEDULES_PER_STEP = 50
_SCHEDULES_PER_SORT = 25_000
_STOPPED = "it was still waiting to start when the daemon stopped"


class Scheduler(Observer):
    """Keeps the schedules, and tells `Occurrences` when one is due, or its task has started or ended."""

    def __init__(
        self,
        store: TaskStore,
        queue: Queue,
        config: Callable[[], Config],
        users: Users,
        clock: Clock,
        log: Log,
    ) -> None:
        self.tracker = Tracker(store, config, clock, log)
        self.occurrences = Occurrences(store, queue, self.tracker, config, users, clock, log)
        self.schedules: dict[str, Schedule] = {}
        self.started_at = math.inf
        self._store = store
        self._states = ScheduleStates(store, config, log)
        self._queue = queue
        self._config = config
        self._clock = clock
        self._log = log
        self._keys_by_tag: dict[str, list[str]] = {}
        self._removed: dict[str, Schedule] = {}
        """Those that still have executions, and may come back, as when a file is deleted and written."""
        self._timeline = Timeline()
        self._boot_runs: list[tuple[float, int, Schedule]] = []
        """A heap by the monotonic clock, since no step of the wall clock shortens `task.boot_delay`."""
        self._to_aim: deque[Schedule] = deque()
        """Those that have yet to look ahead from `_stepped_to`, since the clock was set back to there."""
        self._stepped_to = 0.0

    @property
    def delay(self) -> float:
        """Seconds until there is something to do."""
        if not self.schedules or self._queue.is_stopping:
            return math.inf
        return 0 if self._to_aim else min(self._boot_delay(), self._timeline.next_time - self._clock.wall())

    def with_tag(self, tag: str) -> list[Schedule]:
        """In any app. A schedule that has no tag goes by its name, or by its command."""
        return [self.schedules[key] for key in self._keys_by_tag.get(tag, ()) if key in self.schedules]

    def of_series(self, series: str | None) -> Schedule | None:
        """The configured schedule that has these executions."""
        schedule = self.schedules.get(schedule_key(series or ""))
        return schedule if schedule and schedule.key == series else None

    def start(self, interrupted: list[Task]) -> None:
        """`interrupted` is what the last daemon died with."""
        config, entries = self._config(), finish(self._configured())
        states = self._states.load(entries, self.occurrences.boot_id)
        unfinished = self._take_over_executions(entries, states)
        now = self.started_at = self._clock.wall()
        busy = set(unfinished.values())
        for key, entry in entries.items():
            state = states[key]
            if state.mark and state.mark.task_id not in unfinished:
                state.mark.task_id = None
            schedule = self.schedules[key] = Schedule(entry, state, now, may_have_tasks=state.key in busy)
            if entry.when.at_boot and not self.occurrences.is_done_for_boot(schedule):
                schedule.boot_run = BootRun(now + config.boot_delay + entry.offset)
        for task in interrupted:
            # Its history stays as `running`, which is how the catch-up rules know of a daemon's death.
            if task.status.is_over and (found := self.of_series(task.series)):
                found.remember(task)
                self._store.record(found.state)
        tracked = [schedule.entry for schedule in self.schedules.values() if schedule.is_tracked]
        records = {}
        for ruling in self.tracker.start(tracked, states, now):
            self._follow(schedule := self.schedules[ruling.entry.key], ruling)
            records[schedule.key] = ruling.record
        changed = set(account_for_outage(self.schedules.values(), records, now, self._log))
        self._store.record(
            *(each.state for each in self.schedules.values() if self._label(each) or each in changed)
        )
        for schedule in filter(None, map(self.of_series, busy)):
            self.occurrences.review(schedule)
        lag = self._clock.monotonic() - self._clock.wall()
        for place, schedule in enumerate(self.schedules.values()):
            self._timeline.update(schedule)
            if schedule.boot_run:
                heapq.heappush(self._boot_runs, (schedule.boot_run.at + lag, place, schedule))

    def reload(self) -> Steps[str]:
        """Takes up the config's schedules, leaving the unchanged ones alone. Returns what changed."""
        with self.tracker.gathering():
            return (yield from self._reload())

    def _reload(self) -> Steps[str]:
        entries = yield from self._configured()
        changes: dict[str, list[str]] = {"added": [], "changed": [], "removed": []}
        had_history = bool(self.tracker.history)
        self.tracker.follow_config()
        yield
        in_order, unsaved = {}, []
        for piece in pieces(entries.items(), _SCHEDULES_PER_STEP):
            for key, entry in piece:
                old = self.schedules.get(key)
                if not old or (old.entry is not entry and old.entry != entry):
                    changes["changed" if old else "added"].append(entry.name)
                if self._take_up(key, entry, had_history):
                    unsaved.append(self.schedules[key])
                in_order[key] = self.schedules[key]
            yield
        for keys in pieces([*self._removed, *self.schedules], _SCHEDULES_PER_STEP):
            for key in keys:
                if key in self.schedules and key not in entries:
                    changes["removed"].append(self.schedules[key].entry.name)
                    self._retire(self.schedules[key])
                    removed = self._removed[key] = self.schedules.pop(key)
                    removed.unwatch()
                    unsaved.append(removed)
                if key in self._removed and not self.occurrences.executions(self._removed[key], 1):
                    del self._removed[key]
            yield
        self.schedules = in_order
        yield from self._save(unsaved)
        for key in self._store.scheduled_series():
            if schedule := self._find(key):
                self.occurrences.review(schedule)
            yield
        return "; ".join(f"{verb} {_abridge(names)}" for verb, names in changes.items() if names)

    def fire(self) -> None:
        """Inserts the tasks that are due, up to what one turn should do."""
        if not self.schedules or self.delay > 0:
            return
        now = self._clock.wall()
        for _ in range(min(len(self._to_aim), _MAX_PER_TURN)):
            schedule = self._to_aim.popleft()
            if self.of_series(schedule.key) is schedule and (schedule.next_regular_start or math.inf) > now:
                schedule.aim(self._stepped_to)
                self._timeline.update(schedule)
        for _ in range(_MAX_PER_TURN):
            regular, boot = self._timeline.next_time - now, self._boot_delay()
            if min(regular, boot) > 0:
                break
            if boot <= regular:
                schedule = heapq.heappop(self._boot_runs)[2]
                if schedule.boot_run:
                    self.occurrences.boot(schedule, schedule.boot_run)
            else:
                schedule = self._timeline.first()
                try:
                    self.occurrences.fire(schedule, now)
                finally:
                    self._timeline.update(schedule)

    def follow_step(self, seconds: float) -> None:
        direction = "back" if seconds < 0 else "forward"
        self._log.log(Level.NOTICE, f"The clock has moved {direction} by {format_duration(abs(seconds))}")
        for _, _, schedule in self._boot_runs:
            if run := schedule.boot_run:
                schedule.boot_run = BootRun(run.at + seconds, run.missed)
        if seconds < 0:
            self._to_aim, self._stepped_to = deque(self.schedules.values()), self._clock.wall()

    def close(self) -> None:
        """An execution that awaits a retry has not been cut off, so the history says how its run ended."""
        with contextlib.suppress(Unavailable):
            for schedule in filter(None, map(self.of_series, self._store.scheduled_series())):
                mark = schedule.state.mark
                task = self._store.get(mark.task_id) if mark and mark.task_id else None
                if mark and task and task.status is Status.PENDING and schedule.is_tracked:
                    self.tracker.write(
                        schedule.entry, replace(mark, status=record.ERROR, finished=task.changed)
                    )
        self.tracker.close()

    def started(self, task: Task, payload: Payload, late: float) -> None:
        if task.kind.is_scheduled and (schedule := self._find(task.series)):
            self.occurrences.started(schedule, task, late)

    def ended(self, ending: Ending, payload: Payload | None) -> None:
        if ending.task.kind.is_scheduled and (schedule := self._find(ending.task.series)):
            self.occurrences.ended(schedule, ending)

    def _boot_delay(self) -> float:
        return self._boot_runs[0][0] - self._clock.monotonic() if self._boot_runs else math.inf

    def _find(self, series: str | None) -> Schedule | None:
        key = schedule_key(series or "")
        schedule = self.schedules.get(key) or self._removed.get(key)
        return schedule if schedule and schedule.key == series else None

    def _label(self, schedule: Schedule) -> bool:
        """Notes whose the schedule's state is. Returns whether that is a change."""
        was, schedule.state.project = schedule.state.project, self._config().projects[schedule.entry.app]
        return was != schedule.state.project

    def _take_over_executions(
        self, entries: dict[str, Entry], states: dict[str, ScheduleState]
    ) -> dict[str, str]:
        """Returns the series of each task that goes on: retries, and what `run-now` promised.

        An occurrence that never started was simply missed. It gives up its due time, and is left to catch-up.
        """
        unfinished = {}
        for series in self._store.scheduled_series():
            key = schedule_key(series)
            state = states[key] if key in states and states[key].key == series else None
            for task in self._store.unfinished_in_series(series):
                if task.is_waiting_occurrence:
                    missed = lifecycle.cancelled(task, self._clock.wall())
                    self._queue.record(Update(task, replace(missed, occurrence=None)))
                    if state and not entries[key].when.recurs:  # No rule of catch-up speaks of it.
                        state.decision = Decision(missed.changed, task.due, "skip", Reason.STOPPED, _STOPPED)
                        self._store.record(state)
                else:
                    unfinished[task.id] = series
        return unfinished

    def _follow(self, schedule: Schedule, ruling: Ruling) -> None:
        """Acts on what the catch-up rules decided at the start."""
        if ruling.rule is Reason.ALREADY_HANDLED and ruling.record["handled_through"] > ruling.latest:
            schedule.progress.aim(ruling.record["handled_through"])  # Its jitter has been raised.
        if ruling.run_at is not None:
            schedule.await_catchup(ruling.run_at, ruling.due, ruling.latest)
        decision, state, last = ruling.decision, schedule.state, schedule.state.decision
        if decision and decision.kind != "skip":
            state.decision = decision
        # A ruling on an interrupted execution replaces a later skip only if that execution caused it.
        elif decision and not (last and last.due > decision.due and last.code is not Reason.OVERLAP):
            state.decision = (
                decision._replace(code=Reason.PAUSED, reason=PAUSED) if state.paused else decision
            )
            self._store.record(state)

    def _take_up(self, key: str, entry: Entry, had_history: bool) -> bool:
        """Returns whether the schedule's state or its history is to be saved."""
        schedule = self.schedules.get(key)
        is_same = schedule and schedule.entry is entry and had_history == bool(self.tracker.history)
        if schedule and is_same and schedule.state.project == self._config().projects[entry.app]:
            return False
        now = self._clock.wall()
        is_added, is_retimed = not schedule, not schedule or schedule.entry.when != entry.when
        if not schedule:
            if schedule := self._removed.pop(key, None):
                schedule.aim(now)
            else:
                state = self._states.find(key, entry)
                schedule = Schedule(entry, state, now, may_have_tasks=state != ScheduleState(state.key))
            self.schedules[key] = schedule
        if schedule.entry.when != entry.when:
            self._retire(schedule)
            schedule.retime(entry, now)
        has_new_offset = schedule.entry.jitter != entry.jitter
        schedule.entry = entry
        if is_retimed:
            watch = schedule.state.watch
            if entry.when.once_per_boot and not (watch and entry.when.is_written(*watch[:2])):
                schedule.state.boot = self.occurrences.boot_id  # It has come too late for this boot.
            schedule.watch_from(now - entry.offset)
        has_moved = self._label(schedule)
        if is_retimed or has_new_offset:
            self._timeline.update(schedule)
        if schedule.is_tracked:
            self.tracker.claim(entry, has_moved=has_moved and had_history and not is_added)
        return has_moved or is_retimed or had_history != bool(self.tracker.history)

    def _save(self, schedules: list[Schedule]) -> Steps[None]:
        """Goes in the order of the keys, so that each write changes only a few pages of its file."""
        for many in pieces(schedules, _SCHEDULES_PER_SORT):
            for few in pieces(sorted(many, key=attrgetter("state.key")), _SCHEDULES_PER_STEP):
                self._store.record(*(schedule.state for schedule in few))
                for schedule in few:
                    if schedule.is_tracked and self.of_series(schedule.key):
                        self.tracker.take_up(schedule.entry, self._clock.wall())
                yield

    def _retire(self, schedule: Schedule) -> None:
        schedule.boot_run = None
        self._timeline.remove(schedule)
        self.occurrences.call_off(schedule)

    def _configured(self) -> Steps[dict[str, Entry]]:
        """By key. Schedules that share an identity all run, so the later ones get a number."""
        config, twins = self._config(), Counter[str]()
        entries: dict[str, Entry] = {}
        keys_by_tag: dict[str, list[str]] = {}
        # Recurring schedules come first, since only they can use the history that goes with the plain key.
        for recurs in (True, False):
            for piece in pieces(config.schedules, 200):
                for entry in (entry for entry in piece if entry.when.recurs == recurs):
                    if (key := entry.key) in entries:
                        twins[key] += 1
                        key = f"{key}#{twins[key] + 1}"
                        if recurs and config.catchup:
                            self._log.log(*catchup.same_identity_warning(entry))
                    entries[key] = entry
                    for alias in entry.aliases:
                        keys_by_tag.setdefault(alias, []).append(key)
                yield
        self._keys_by_tag = keys_by_tag
        return entries


def _abridge(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
