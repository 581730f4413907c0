"""One configured schedule while the daemon runs: its executions, its overlap rule, and its memory."""

from collections.abc import Callable, Iterator
from typing import Protocol

from msgspec.structs import replace

from warlockd.daemon.occurrences import draft, owner_of
from warlockd.daemon.shared import Shared
from warlockd.daemon.supervisor import Supervisor
from warlockd.daemon.tracking import Tracker
from warlockd.engine import lifecycle
from warlockd.errors import InvalidTask, WarlockdError
from warlockd.host.log import fields_for
from warlockd.host.loop import Timer
from warlockd.model import Level, Status, format_duration
from warlockd.protocol import new_ids
from warlockd.schedule import catchup, record
from warlockd.schedule.catchup import Ruling
from warlockd.schedule.decision import Decision, Reason
from warlockd.schedule.entry import Entry
from warlockd.schedule.progress import Progress
from warlockd.schedule.zones import format_time
from warlockd.store.records import Change, Kind, Mark, Payload, Result, Run, ScheduleState, Task

_RECENT_RESULTS = 20
_LATE = 60
_PAUSED = "it is paused"


class Surroundings(Protocol):
    shared: Shared
    supervisor: Supervisor
    tracker: Tracker
    executions: dict[str, "Execution"]

    def line_up(self, execution: "Execution") -> None: ...


class Execution:
    """It lives in memory alone until it starts, so one that never does was simply missed."""

    def __init__(self, schedule: "Schedule", task: Task, work: Payload, ready_at: float) -> None:
        self.schedule = schedule
        self.task = task
        self.work = work
        self.ready_at = ready_at
        self.is_lined_up = False
        self.retry_timer: Timer | None = None

    @property
    def is_waiting_occurrence(self) -> bool:
        return not self.task.runs and self.task.kind is not Kind.MANUAL

    def run_ended(self, task: Task, run: Run, retry_delay: float | None) -> ScheduleState:
        self.task = task
        if retry_delay is None:
            self.schedule.finish(self, run.exit_code)
        else:
            self.schedule.retry_later(self, retry_delay)
        return self.schedule.state


class Schedule:
    def __init__(self, home: Surroundings, entry: Entry, state: ScheduleState, now: float) -> None:
        self.entry = entry
        self.state = state
        self.note: Decision | None = None
        self.executions: tuple[Execution, ...] = ()
        self._home = home
        self._timer: Timer | None = None
        self._timer_time = 0.0
        self._marked: Execution | None = None
        """The execution that `state.mark` describes, until it is over."""
        self._begin_anew(now)

    @property
    def is_tracked(self) -> bool:
        return self.entry.when.recurs and self.state.key == self.entry.key

    def owner(self) -> int:
        """Raises PermissionDenied if its user no longer exists."""
        return owner_of(self._home.shared, self.entry)

    @property
    def next_regular_start(self) -> float | None:
        due = self.progress.next_due
        return None if due is None else due + self.entry.offset

    @property
    def next_start(self) -> float | None:
        return self._timer_time if self._timer and self._timer.is_set else self.next_regular_start

    def aim(self, now: float) -> None:
        """Looks ahead from now, with no regard for what is overdue."""
        self.progress.aim(now - self.entry.offset)

    def update(self, entry: Entry, now: float) -> None:
        """Takes up an edit. What has begun goes on as it was, and what waits will run as edited."""
        if entry.when != self.entry.when:
            self.retire()
            self.entry, self._marked, self.state.mark = entry, None, None
            self._begin_anew(now)
        self.entry = entry
        for execution in self._waiting_occurrences():
            task = execution.task
            try:
                execution.task, execution.work = self._draft(task.id, task.kind, task.due)
            except WarlockdError:
                self.cancel(execution)
        self._line_up_waiting()

    def retire(self) -> None:
        self.cancel_timer()
        self._call_off_waiting()

    def boot(self, delay: float) -> None:
        now, offset = self._home.shared.now, self.entry.offset
        self._after(delay + offset, lambda: self._fall_due(now() - offset))

    def follow(self, ruling: Ruling) -> None:
        """Acts on what the catch-up rules decided at the start."""
        if ruling.rule is Reason.ALREADY_HANDLED and ruling.record["handled_through"] > ruling.latest:
            self.progress.aim(ruling.record["handled_through"])  # Its jitter has been raised.
        if ruling.run_at is not None:
            self._handled_through = ruling.latest
            self._after(ruling.run_at - self._home.shared.now(), lambda: self._catch_up(ruling.due))
            self.note = ruling.decision
        elif ruling.is_new_baseline:
            self.note = ruling.decision
        elif ruling.write or ruling.record["status"] in record.INTERRUPTED:
            reason = _PAUSED if self.state.paused else ruling.reason
            self.note = Decision(ruling.now, ruling.due, "skip", ruling.rule, reason, True)

    def fire(self, now: float) -> None:
        """Its next start has come. After a suspend or a step of the clock, only the latest overdue runs."""
        due = self.progress.take(now - self.entry.offset)
        if self.progress.claim(due) and not self._home.tracker.has_run(self.state.key, due):
            self._fall_due(due)
        else:
            self._skip(
                due,
                Reason.CLOCK_SET_BACK,
                "it fell due once already, before the clock was set back",
                Level.INFO,
            )

    def cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def set_paused(self, paused: bool) -> None:
        self.state.paused = paused
        if paused:
            self._call_off_waiting()

    def run_now(self, task_id: str) -> None:
        if self._is_full:
            raise InvalidTask(
                f"{self.entry.name} has the unfinished execution {self.executions[-1].task.id}, and its "
                f"overlap is {self.entry.overlap}: wait for that, or cancel it"
            )
        now = self._home.shared.now()
        task, work = self._draft(task_id, Kind.MANUAL, now)
        self._home.shared.store.commit(Change(task, work))
        self._add(task, work, now)

    def may_begin(self, execution: Execution) -> bool:
        has_begun = execution.task.runs > 0
        is_its_turn = has_begun or self.entry.overlap == "allow" or self.executions[:1] == (execution,)
        return is_its_turn and not execution.task.status.is_over

    def begin(self, execution: Execution) -> None:
        """Records that a run starts, and takes its slot."""
        shared, now = self._home.shared, self._home.shared.now()
        if not self._has_same_owner(execution):
            self.say(Level.WARN, f"has another user now, so its execution {execution.task.id} ends here")
            self.cancel(execution)
            return
        task = execution.task = lifecycle.begun(execution.task, now)
        late = now - execution.ready_at
        if late >= _LATE:
            self.say(Level.WARN, f"starts {format_duration(late)} late")
        if task.attempts == 1 and task.kind is not Kind.MANUAL:
            self._note_start(execution, late)
        shared.store.record(Change(task, execution.work), self.state)
        self._home.supervisor.admit(task, execution.work, late, execution)

    def retry_later(self, execution: Execution, delay: float) -> None:
        def line_up() -> None:
            execution.ready_at = self._home.shared.now()
            self._home.line_up(execution)

        execution.retry_timer = Timer(self._home.shared.loop, line_up)
        execution.retry_timer.set(delay)

    def cancel(self, execution: Execution) -> None:
        """Ends an execution that is not running."""
        if execution.retry_timer:
            execution.retry_timer.cancel()
        task = execution.task = lifecycle.cancelled(execution.task, self._home.shared.now())
        self.finish(execution, None)
        if execution.is_waiting_occurrence:
            self._skip(task.due, Reason.CALLED_OFF, "it was called off before it started")
        self._home.supervisor.end_without_run(execution.task, self.state)

    def finish(self, execution: Execution, exit_code: int | None) -> None:
        task, state = execution.task, self.state
        del self._home.executions[task.id]
        self.executions = tuple(each for each in self.executions if each is not execution)
        self.remember(task)
        if execution is self._marked and state.mark:
            status = record.CANCELLED if task.status is Status.INTERRUPTED else task.status
            self._marked = None
            self._mark(replace(state.mark, status=status, finished=task.changed, exit_code=exit_code))
        self._line_up_waiting()

    def remember(self, task: Task) -> None:
        """Adds an execution that is over to the recent results."""
        if task.started is not None:
            result = Result(task.id, task.status, task.changed, max(0, task.changed - task.started))
            self.state.recent = (*self.state.recent[1 - _RECENT_RESULTS :], result)
        if task.status is Status.COMPLETE:
            self.state.last_success = task.changed

    def say(self, level: Level, predicate: str) -> None:
        entry = self.entry
        self._home.shared.log.log(
            level, f"Schedule '{entry.name}' {predicate}", fields_for(entry.tag, entry.app)
        )

    @property
    def _is_full(self) -> bool:
        """Whether its overlap rule has no room for another execution."""
        if self.entry.overlap == "queue":
            return any(not each.task.runs for each in self.executions)
        return self.entry.overlap == "skip" and bool(self.executions)

    def _has_same_owner(self, execution: Execution) -> bool:
        """A retry must not hand the former user the settings of the new one."""
        try:
            return self.owner() == execution.task.owner
        except WarlockdError:
            return False

    def _begin_anew(self, now: float) -> None:
        entry, mark = self.entry, self.state.mark
        self.known_since = now
        self.progress = Progress(entry.when, now - entry.offset, mark.handled_through if mark else None)
        self._handled_through = 0.0

    def _after(self, delay: float, callback: Callable[[], object]) -> None:
        self._timer = Timer(self._home.shared.loop, callback)
        self._timer.set(delay)
        self._timer_time = self._home.shared.now() + delay

    def _catch_up(self, due: float) -> None:
        if due > self._home.shared.now():
            self.note = None
            self.say(Level.NOTICE, f"needs no catch-up: the clock is now before {self._time(due)}")
        elif self._home.tracker.history and self.entry.catchup.wanted:
            self.progress.claim(due)
            self._fall_due(due, Kind.CATCHUP)
        else:
            self._skip(due, Reason.CATCHUP_OFF, "catch-up has been turned off")

    def _fall_due(self, due: float, kind: Kind = Kind.OCCURRENCE) -> None:
        now, entry = self._home.shared.now(), self.entry
        self.cancel_timer()  # A catch-up that a regular occurrence has overtaken.
        ready_at = due + entry.offset if kind is Kind.OCCURRENCE else now
        if self.state.paused:
            self._skip(due, Reason.PAUSED, _PAUSED, Level.INFO)
        elif entry.when.recurs and 0 < entry.catchup.max_age < now - ready_at:
            self._skip(due, Reason.TOO_OLD, catchup.too_old_reason(entry))
        elif waiting := next(self._waiting_occurrences(), None):
            self.say(
                Level.NOTICE, f"is due again at {self._time(due)} and has not started: one run serves both"
            )
            waiting.task.due, waiting.task.kind = due, kind
        elif self._is_full:
            self._skip(due, Reason.OVERLAP, "its last execution is still running (overlap)")
        else:
            try:
                self._add(*self._draft(new_ids(1)[0], kind, due), ready_at)
            except WarlockdError as error:
                self._skip(due, Reason.NO_USER, str(error), Level.ERROR)

    def _waiting_occurrences(self) -> Iterator[Execution]:
        return (each for each in self.executions if each.is_waiting_occurrence)

    def _call_off_waiting(self) -> None:
        for execution in self._waiting_occurrences():
            self.cancel(execution)

    def _draft(self, task_id: str, kind: Kind, due: float) -> tuple[Task, Payload]:
        return draft(self._home.shared, self.entry, self.state.key, task_id, kind, due)

    def _add(self, task: Task, work: Payload, ready_at: float) -> None:
        execution = self._home.executions[task.id] = Execution(self, task, work, ready_at)
        self.executions += (execution,)
        self._line_up_waiting()

    def _line_up_waiting(self) -> None:
        for execution in self.executions:
            if not execution.task.runs and self.may_begin(execution):
                self._home.line_up(execution)

    def _note_start(self, execution: Execution, late: float) -> None:
        task, entry, now = execution.task, self.entry, self._home.shared.now()
        if task.kind is Kind.CATCHUP:
            message = catchup.running_message(entry, task.due)
            self._home.shared.log.log(Level.NOTICE, message, fields_for(entry.tag, entry.app, task.id))
            self.note = Decision(
                now, task.due, "catchup", Reason.CATCH_UP, "it was missed while the daemon was not running"
            )
        else:
            lateness = f", and started {format_duration(late)} late" if late >= 1 else ""
            self.note = Decision(now, task.due, "run", Reason.DUE, f"it fell due{lateness}")
        self._marked = execution
        mark = Mark(entry.when.text, task.due, record.RUNNING, now, catchup=task.kind is Kind.CATCHUP)
        self._mark(replace(mark, handled_through=self._handle(task.due)))

    def _skip(self, due: float, code: Reason, reason: str, level: Level = Level.NOTICE) -> None:
        self.note = Decision(self._home.shared.now(), due, "skip", code, reason, due < self.known_since)
        self.say(level, f"skips its execution at {self._time(due)}, because {reason}")
        # It was not missed. An execution that is under way keeps the record, unless the clock went back.
        mark, through = self.state.mark, self._handle(due)
        if not (self._marked and mark and mark.due <= through):
            self._marked, mark = None, Mark(self.entry.when.text, due, record.SKIPPED)
        self._mark(replace(mark, handled_through=through))
        self._home.shared.store.record(self.state)

    def _handle(self, due: float) -> float:
        """The latest occurrence dealt with, now that this one is. A rerun comes after later ones."""
        is_past = self._handled_through <= self._home.shared.now()
        self._handled_through = max(due, self._handled_through) if is_past else due
        return self._handled_through

    def _mark(self, mark: Mark) -> None:
        self.state.mark = mark
        if self.is_tracked:
            self._home.tracker.write(self.entry, mark)

    def _time(self, timestamp: float) -> str:
        return format_time(timestamp, self.entry.when.timezone)
