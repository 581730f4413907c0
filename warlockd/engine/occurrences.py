"""What becomes of each occurrence of a schedule: it is inserted as a task, or it is skipped for a reason.

From then on the queue treats the task like any other. The schedule only hears of its start and its end, to
keep its history.
"""

from collections.abc import Callable

from msgspec import Raw
from msgspec.structs import replace

from warlockd import values
from warlockd.config.resolved import Config
from warlockd.engine.history import Tracker
from warlockd.engine.lifecycle import Ending
from warlockd.engine.projects import awaited_project
from warlockd.engine.queue import Queue
from warlockd.engine.schedules import BootRun, Schedule
from warlockd.engine.users import Users
from warlockd.errors import InvalidTask, PermissionDenied
from warlockd.host.boot import boot_id
from warlockd.host.clock import Clock
from warlockd.host.log import Log, fields_for
from warlockd.model import MAIN_APP, Level, Status, format_duration
from warlockd.protocol import new_ids
from warlockd.schedule import catchup
from warlockd.schedule.decision import Decision, Reason
from warlockd.schedule.entry import Entry
from warlockd.schedule.zones import format_time
from warlockd.store.changes import Insert, Update
from warlockd.store.interface import TaskStore
from warlockd.store.records import Kind, Mark, Payload, Task, encode_action

PAUSED = "it is paused"

_LATE = 60
_NEWEST = 100
"""Where overlap is allowed, retries can pile up. The overlap rules need only the latest executions."""
_LEVELS = {Reason.PAUSED: Level.INFO, Reason.CLOCK_SET_BACK: Level.INFO, Reason.NO_USER: Level.ERROR}


def is_full(entry: Entry, executions: list[Task]) -> bool:
    """Whether the overlap rule leaves no room for another execution beside these unfinished ones."""
    if entry.overlap == "queue":
        return any(not task.runs for task in executions)
    return entry.overlap == "skip" and bool(executions)


class Occurrences:
    """Makes the tasks of schedules, and records what became of them."""

    def __init__(
        self,
        store: TaskStore,
        queue: Queue,
        tracker: Tracker,
        config: Callable[[], Config],
        users: Users,
        clock: Clock,
        log: Log,
    ) -> None:
        self.boot_id = boot_id()
        self._store = store
        self._queue = queue
        self._tracker = tracker
        self._config = config
        self._users = users
        self._now = clock.wall
        self._log = log

    def owner_of(self, schedule: Schedule) -> int | None:
        """None if its user no longer exists."""
        try:
            return self._owner(schedule.entry)
        except PermissionDenied:
            return None

    def is_done_for_boot(self, schedule: Schedule) -> bool:
        return schedule.entry.when.once_per_boot and schedule.state.boot == (self.boot_id or "")

    def executions(self, schedule: Schedule, newest: int | None = None) -> list[Task]:
        """The unfinished ones, oldest first."""
        return self._store.unfinished_in_series(schedule.key, newest) if schedule.may_have_tasks else []

    def fire(self, schedule: Schedule, now: float) -> None:
        """Its next start has come. After a suspend or a step of the clock, only the latest overdue runs."""
        due = schedule.progress.take(now - schedule.entry.offset)
        if schedule.progress.claim(due) and not self._store.has_occurrence(schedule.key, due):
            self._fall_due(schedule, due, Kind.OCCURRENCE)
        else:
            self._skip(
                schedule,
                due,
                Reason.CLOCK_SET_BACK,
                "it fell due once already, before the clock was set back",
            )

    def boot(self, schedule: Schedule, run: BootRun) -> None:
        """The delay of its run at the start, or of its catch-up, has passed."""
        schedule.boot_run = None
        if run.missed is None:
            self._fall_due(schedule, self._now() - schedule.entry.offset, Kind.OCCURRENCE)
        elif run.missed > self._now():
            schedule.state.decision = None
            time = format_time(run.missed, schedule.entry.when.timezone)
            self.say(schedule, Level.NOTICE, f"needs no catch-up: the clock is now before {time}")
        elif self._tracker.history and schedule.entry.catchup.wanted:
            schedule.progress.claim(run.missed)
            self._fall_due(schedule, run.missed, Kind.CATCHUP)
        else:
            self._skip(schedule, run.missed, Reason.CATCHUP_OFF, "catch-up has been turned off")

    def run_now(self, schedule: Schedule, task_id: str) -> None:
        entry, executions, now = schedule.entry, self.executions(schedule, _NEWEST), self._now()
        if is_full(entry, executions):
            raise InvalidTask(
                f"{entry.name} has the unfinished execution {executions[-1].id}, and its "
                f"overlap is {entry.overlap}: wait for that, or cancel it"
            )
        self._queue.commit(self._draft(schedule, task_id, Kind.MANUAL, now, now))

    def set_paused(self, schedule: Schedule, paused: bool) -> bool:
        """Returns whether that is a change."""
        if paused == schedule.state.paused:
            self._store.confirm()
            return False
        self._store.commit(replace(schedule.state, paused=paused))
        schedule.state.paused = paused
        if paused:
            self.call_off(schedule)
        return True

    def call_off(self, schedule: Schedule) -> None:
        """Cancels the occurrence that waits, if one does."""
        self._queue.cancel([task for task in self.executions(schedule) if task.is_waiting_occurrence])

    def review(self, schedule: Schedule) -> None:
        """Takes up an edit. What has begun goes on as it was, and an occurrence that waits runs as edited."""
        may_overlap, owner = schedule.entry.overlap == "allow", self.owner_of(schedule)
        for task in self.executions(schedule):
            if task.is_waiting_occurrence and owner is not None:
                new = self._draft(schedule, task.id, task.kind, task.due, task.start_at or task.due)
                edited = replace(
                    new.task, submitted=task.submitted, changed=task.changed, occurrence=task.occurrence
                )
                self._queue.record(Update(task, edited, payload=new.payload))
            elif task.status is Status.PENDING and self._disowned(schedule, task):
                self._check_owner(schedule, task)
            elif not task.runs and task.may_overlap != may_overlap:
                self._queue.record(Update(task, replace(task, may_overlap=may_overlap)))

    def started(self, schedule: Schedule, task: Task, late: float) -> None:
        entry, now = schedule.entry, self._now()
        if late >= _LATE:
            self.say(schedule, Level.WARN, f"starts {format_duration(late)} late")
        if (missed := schedule.state.missed) and not missed.has_run_since and task.attempts == 1:
            schedule.state.missed = missed._replace(has_run_since=True)
            self._store.record(schedule.state)
        if task.attempts > 1 or task.kind is Kind.MANUAL:
            return
        if task.kind is Kind.CATCHUP:
            message = catchup.running_message(entry, task.due)
            self._log.log(Level.NOTICE, message, self._fields(schedule, task.id))
            reason = "it was missed while the daemon was not running"
            decision = Decision(now, task.due, "catchup", Reason.CATCH_UP, reason, missed=True)
        else:
            lateness = f", and started {format_duration(late)} late" if late >= 1 else ""
            decision = Decision(now, task.due, "run", Reason.DUE, f"it fell due{lateness}")
        self._use_up_boot(schedule)
        self._save(schedule, schedule.note_start(task, decision))

    def ended(self, schedule: Schedule, ending: Ending) -> None:
        task = ending.task
        if not task.status.is_over:
            self._check_owner(schedule, task)
        elif task.is_waiting_occurrence:
            self._skip(schedule, task.due, Reason.CALLED_OFF, "it was called off before it started")
        else:
            self._save(schedule, schedule.note_end(task, ending.run.exit_code if ending.run else None))

    def say(self, schedule: Schedule, level: Level, predicate: str) -> None:
        self._log.log(level, f"Schedule '{schedule.entry.name}' {predicate}", self._fields(schedule))

    def _fields(self, schedule: Schedule, task_id: str | None = None) -> dict[str, str]:
        owner = self.owner_of(schedule)
        user = "" if owner is None else self._users.name_of(owner)
        return fields_for(schedule.entry.tag, schedule.entry.app, task_id, user)

    def _fall_due(self, schedule: Schedule, due: float, kind: Kind) -> None:
        entry, now, executions = schedule.entry, self._now(), self.executions(schedule, _NEWEST)
        schedule.boot_run = None  # A regular occurrence overtakes a catch-up that is still to come.
        start_at = due + entry.offset if kind is Kind.OCCURRENCE else now
        # The rerun of an interrupted occurrence leaves the claim with the task that was interrupted.
        is_rerun = kind is Kind.CATCHUP and self._store.has_occurrence(schedule.key, due)
        occurrence = None if is_rerun or entry.when.at_boot else due
        if schedule.state.paused:
            self._skip(schedule, due, Reason.PAUSED, PAUSED)
        elif entry.when.recurs and 0 < entry.catchup.max_age < now - start_at:
            self._skip(schedule, due, Reason.TOO_OLD, catchup.too_old_reason(entry))
        elif waiting := next((task for task in executions if task.is_waiting_occurrence), None):
            time = format_time(due, entry.when.timezone)
            self.say(
                schedule, Level.NOTICE, f"is due again at {time} and has not started: one run serves both"
            )
            self._queue.record(Update(waiting, replace(waiting, due=due, kind=kind, occurrence=occurrence)))
        elif is_full(entry, executions) and not entry.when.at_boot:  # An `@reboot` has no later chance.
            self._skip(schedule, due, Reason.OVERLAP, "its last execution is still running (overlap)")
        else:
            try:
                self._queue.record(
                    self._draft(schedule, new_ids(1)[0], kind, due, min(start_at, now), occurrence)
                )
            except PermissionDenied as error:
                self._skip(schedule, due, Reason.NO_USER, str(error))

    def _skip(self, schedule: Schedule, due: float, code: Reason, reason: str) -> None:
        time = format_time(due, schedule.entry.when.timezone)
        self.say(
            schedule, _LEVELS.get(code, Level.NOTICE), f"skips its execution at {time}, because {reason}"
        )
        decision = Decision(self._now(), due, "skip", code, reason, missed=due < schedule.known_since)
        self._use_up_boot(schedule)
        self._save(schedule, schedule.note_skip(decision))

    def _use_up_boot(self, schedule: Schedule) -> None:
        """This is stored with the start or the skip, so a kill neither repeats the run nor loses it."""
        if schedule.entry.when.once_per_boot:
            schedule.state.boot = self.boot_id

    def _save(self, schedule: Schedule, new_mark: Mark | None) -> None:
        self._store.record(schedule.state)
        if new_mark and schedule.is_tracked:
            self._tracker.write(schedule.entry, new_mark)

    def _disowned(self, schedule: Schedule, task: Task) -> str | None:
        """What the schedule has changed since the task was made, so that the task cannot go on."""
        if self.owner_of(schedule) != task.owner:
            return "user"
        return "app.path" if awaited_project(task, self._config()) else None

    def _check_owner(self, schedule: Schedule, task: Task) -> None:
        """Cancels a pending task that another user would get, or that would hold up its schedule for ever."""
        if what := self._disowned(schedule, task):
            self.say(schedule, Level.WARN, f"has another {what} now, so its execution {task.id} ends here")
            self._queue.cancel([task])

    def _owner(self, entry: Entry) -> int:
        return self._users.owner_of(entry.user or self._config().settings_of(entry.app).user)

    def _draft(
        self,
        schedule: Schedule,
        task_id: str,
        kind: Kind,
        due: float,
        start_at: float,
        occurrence: float | None = None,
    ) -> Insert:
        entry, now, config = schedule.entry, self._now(), self._config()
        schedule.may_have_tasks = True
        params, types = values.encode(entry.params)
        task = Task(
            id=task_id,
            kind=kind,
            owner=self._owner(entry),
            app=entry.app,
            action=str(entry.action),
            submitted=now,
            due=due,
            changed=now,
            tag=entry.tag,
            queue=entry.queue or "",
            series=schedule.key,
            start_at=start_at,
            relative=True,
            occurrence=occurrence,
            may_overlap=entry.overlap == "allow",
            project=config.settings_of(entry.app).project,
            main_project="" if entry.app == MAIN_APP else config.main.project,
        )
        payload = Payload(
            encode_action(entry.action),
            Raw(params.encode()),
            params_types=Raw((types or "null").encode()),
            env=dict(entry.env),
            timeout=entry.timeout,
            retries=entry.retries,
            rlimits=dict(entry.rlimits),
            inherits_user=entry.user is None,
            grace=entry.grace,
            retry_timeouts=entry.retry_timeouts,
            stdin=entry.stdin,
            success_codes=entry.success_codes,
            leave_running=entry.leave_running,
        )
        return Insert(task, payload)
