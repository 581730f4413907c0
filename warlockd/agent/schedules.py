"""One configured schedule while the daemon runs: its executions, its overlap rule, and its memory."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import msgspec

from warlockd.agent import lifecycle
from warlockd.agent.log import fields_for
from warlockd.agent.orders import encode_action
from warlockd.agent.shared import Shared
from warlockd.agent.supervisor import Supervisor
from warlockd.agent.tracking import Tracker
from warlockd.errors import InvalidTask, WarlockdError
from warlockd.host.loop import Timer
from warlockd.model import Level, Status, format_duration
from warlockd.protocol import new_ids
from warlockd.schedule import catchup, record
from warlockd.schedule.entry import Entry
from warlockd.schedule.zones import format_time
from warlockd.store.records import Change, Kind, Mark, Result, Run, ScheduleState, Task, Work

_RECENT_RESULTS = 20
_LATE = 60


class Note(NamedTuple):
    """The latest thing that was decided about a schedule, for `warlockd why`."""

    at: float
    due: float
    kind: str
    """One of run, catchup, manual, skip and baseline."""
    reason: str


class Surroundings(Protocol):
    shared: Shared
    supervisor: Supervisor
    tracker: Tracker
    executions: dict[str, "Execution"]

    def line_up(self, execution: "Execution") -> None: ...


class Execution:
    """It lives in memory alone until it starts, so one that never does was simply missed."""

    def __init__(self, schedule: "Schedule", task: Task, work: Work, ready_at: float) -> None:
        self.schedule = schedule
        self.task = task
        self.work = work
        self.ready_at = ready_at
        self.is_lined_up = False
        self.retry_timer: Timer | None = None

    def run_ended(self, task: Task, run: Run, retry_delay: float | None) -> ScheduleState:
        self.task = task
        if retry_delay is None:
            self.schedule.finish(self, run.exit_code)
        else:
            self.schedule.retry_later(self, retry_delay)
        return self.schedule.state


class Schedule:
    def __init__(self, home: Surroundings, entry: Entry, state: ScheduleState) -> None:
        self.entry = entry
        self.state = state
        self.next_due: float | None = None
        self.last_due: float | None = None
        self.note: Note | None = None
        self.known_since = home.shared.now()
        self._timer: Timer | None = None
        self._timer_time = 0.0
        self.executions: tuple[Execution, ...] = ()
        self._home = home
        self._marked: Execution | None = None

    @property
    def is_tracked(self) -> bool:
        return self.entry.when.recurs and self.state.key == self.entry.key

    def owner(self) -> int:
        """Raises PermissionDenied if its user no longer exists."""
        shared = self._home.shared
        return shared.access.uid_of(self.entry.user or shared.config.apps[self.entry.app].user)

    @property
    def next_start(self) -> float | None:
        if self._timer and self._timer.is_set:
            return self._timer_time
        return None if self.next_due is None else self.next_due + self.entry.offset

    def after(self, delay: float, callback: Callable[[], object]) -> None:
        """For an @reboot run or a catch-up."""
        self._timer, self._timer_time = (
            Timer(self._home.shared.loop, callback),
            self._home.shared.now() + delay,
        )
        self._timer.set(delay)

    def cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def call_off_waiting(self) -> None:
        """Drops the occurrences that have not started. What has begun goes on."""
        for execution in self.executions:
            if not execution.task.runs and execution.task.kind is not Kind.MANUAL:
                self.cancel(execution)

    def set_paused(self, paused: bool) -> None:
        self.state.paused = paused
        if paused:
            self.call_off_waiting()

    def fall_due(self, due: float, kind: Kind = Kind.OCCURRENCE) -> None:
        now, entry = self._home.shared.now(), self.entry
        self.cancel_timer()  # A catch-up that a regular occurrence has overtaken.
        self.last_due = due
        ready_at = due + entry.offset if kind is Kind.OCCURRENCE else now
        max_age = entry.catchup.max_age
        waiting = next((each for each in self.executions if not each.task.runs), None)
        if self.state.paused:
            self._skip(due, "it is paused", Level.INFO)
        elif max_age and entry.when.recurs and now - ready_at > max_age:
            self._skip(due, f"it is older than the catch-up window of {max_age:.15g} seconds")
        elif waiting and waiting.task.kind is not Kind.MANUAL:
            self._say(
                Level.NOTICE, f"is due again at {self._time(due)} and has not started: one run serves both"
            )
            waiting.task.due = due
        elif waiting or (self.executions and entry.overlap == "skip"):
            self._skip(due, "its last execution is still running (overlap)")
        else:
            try:
                self._add(self._draft(new_ids(1)[0], kind, due, ready_at))
            except WarlockdError as error:
                self._skip(due, str(error), Level.ERROR)

    def run_now(self, task_id: str) -> None:
        is_busy = self.executions and self.entry.overlap == "skip"
        if is_busy or any(not each.task.runs for each in self.executions if self.entry.overlap == "queue"):
            raise InvalidTask(
                f"{self.entry.name} has the unfinished execution {self.executions[-1].task.id}, and its "
                f"overlap is {self.entry.overlap}: wait for that, or cancel it"
            )
        now = self._home.shared.now()
        execution = self._draft(task_id, Kind.MANUAL, now, now)
        self._home.shared.store.commit(Change(execution.task, execution.work))
        self._add(execution)

    def begin(self, execution: Execution) -> None:
        """Records that a run starts, and takes its slot."""
        shared, now = self._home.shared, self._home.shared.now()
        task = execution.task = lifecycle.begun(execution.task, now)
        late = now - execution.ready_at
        if late >= _LATE:
            self._say(Level.WARN, f"starts {format_duration(late)} late")
        if task.attempts == 1:
            self._note_start(execution, late)
        shared.store.record(Change(task, execution.work), self.state)
        self._home.supervisor.admit(task, execution.work, late, execution)

    def retry_later(self, execution: Execution, delay: float) -> None:
        execution.ready_at = self._home.shared.now() + delay
        execution.retry_timer = Timer(self._home.shared.loop, lambda: self._home.line_up(execution))
        execution.retry_timer.set(delay)

    def cancel(self, execution: Execution) -> None:
        """Ends an execution that is not running."""
        if execution.retry_timer:
            execution.retry_timer.cancel()
        task = execution.task = lifecycle.cancelled(execution.task, self._home.shared.now())
        self.finish(execution, None)
        if not task.runs and task.kind is not Kind.MANUAL:
            self._skip(task.due, "it was called off before it started")
        self._home.supervisor.end_without_run(execution.task, self.state)

    def finish(self, execution: Execution, exit_code: int | None) -> None:
        task, state = execution.task, self.state
        del self._home.executions[task.id]
        self.executions = tuple(each for each in self.executions if each is not execution)
        if task.started is not None:
            result = Result(task.id, task.status, task.changed, max(0, task.changed - task.started))
            state.recent = (*state.recent[1 - _RECENT_RESULTS :], result)
        if task.status is Status.COMPLETE:
            state.last_success = task.changed
        if execution is self._marked and state.mark:
            status = record.CANCELLED if task.status is Status.INTERRUPTED else task.status
            self._marked = None
            self._mark(
                msgspec.structs.replace(state.mark, status=status, finished=task.changed, exit_code=exit_code)
            )
        if self.executions and not self.executions[0].task.runs:
            self._home.line_up(self.executions[0])

    def _draft(self, task_id: str, kind: Kind, due: float, ready_at: float) -> Execution:
        entry, now = self.entry, self._home.shared.now()
        task = Task(
            id=task_id,
            kind=kind,
            owner=self.owner(),
            app=entry.app,
            action=str(entry.action),
            submitted=now,
            due=due,
            changed=now,
            tag=entry.tag,
            queue=entry.queue or "",
            series=self.state.key,
        )
        work = Work(
            encode_action(entry.action),
            msgspec.Raw(msgspec.json.encode(entry.params)),
            env=dict(entry.env),
            timeout=entry.timeout,
            retries=entry.retries,
            rlimits=dict(entry.rlimits),
        )
        return Execution(self, task, work, ready_at)

    def _add(self, execution: Execution) -> None:
        must_wait = self.executions and self.entry.overlap == "queue"
        self.executions += (execution,)
        self._home.executions[execution.task.id] = execution
        if not must_wait:
            self._home.line_up(execution)

    def _note_start(self, execution: Execution, late: float) -> None:
        task, entry, now = execution.task, self.entry, self._home.shared.now()
        if task.kind is Kind.MANUAL:
            self.note = Note(now, task.due, "manual", "it was started by hand")
            return
        if task.kind is Kind.CATCHUP:
            message = catchup.running_message(entry, task.due)
            self._home.shared.log.log(Level.NOTICE, message, fields_for(entry.tag, entry.app, task.id))
            self.note = Note(now, task.due, "catchup", "it was missed while the daemon was not running")
        else:
            lateness = f", and started {format_duration(late)} late" if late >= 1 else ""
            self.note = Note(now, task.due, "run", f"it fell due{lateness}")
        self._marked = execution
        self._mark(Mark(entry.when.text, task.due, record.RUNNING, now, catchup=task.kind is Kind.CATCHUP))

    def _skip(self, due: float, reason: str, level: Level = Level.NOTICE) -> None:
        self.note = Note(self._home.shared.now(), due, "skip", reason)
        self._say(level, f"skips its execution at {self._time(due)}, because {reason}")
        # It was not missed. An execution that is under way stands in for it, and keeps its own status.
        if self._marked and self.state.mark:
            self._mark(msgspec.structs.replace(self.state.mark, due=due))
        else:
            self._mark(Mark(self.entry.when.text, due, record.SKIPPED))
        if self.is_tracked and self._home.tracker.history:
            self._home.shared.store.record(self.state)

    def _mark(self, mark: Mark) -> None:
        self.state.mark = mark
        # The expression may have been edited during the run. The history then has a new baseline.
        if self.is_tracked and mark.when == self.entry.when.text:
            self._home.tracker.write(self.entry, mark)

    def _say(self, level: Level, predicate: str) -> None:
        entry = self.entry
        self._home.shared.log.log(
            level, f"Schedule '{entry.name}' {predicate}", fields_for(entry.tag, entry.app)
        )

    def _time(self, timestamp: float) -> str:
        return format_time(timestamp, self.entry.when.timezone)
