"""One configured schedule while the daemon runs: where it has got to, and what it remembers."""

from typing import NamedTuple

from msgspec.structs import replace

from warlockd.model import Status
from warlockd.schedule import record
from warlockd.schedule.decision import Decision
from warlockd.schedule.entry import Entry
from warlockd.schedule.missed import Missed, Watch
from warlockd.schedule.progress import Progress
from warlockd.store.records import Kind, Mark, Result, ScheduleState, Task

_RECENT_RESULTS = 20


class BootRun(NamedTuple):
    """The run of an `@reboot` or an `@boot`, or a catch-up, that waits out `task.boot_delay`."""

    at: float
    missed: float | None = None
    """The occurrence that it catches up."""


class Schedule:
    """A schedule's memory. It changes only itself: its executions are tasks, and are in the store."""

    __slots__ = (
        "_handled_through",
        "awaited",
        "boot_run",
        "entry",
        "known_since",
        "may_have_tasks",
        "progress",
        "state",
        "ticket",
    )

    def __init__(
        self, entry: Entry, state: ScheduleState, now: float, *, may_have_tasks: bool = True
    ) -> None:
        self.entry = entry
        self.state = state
        self.may_have_tasks = may_have_tasks
        """False until its first execution under this daemon, which spares a reload many queries."""
        self.boot_run: BootRun | None = None
        self.awaited: Missed | None = None
        """The occurrences that its coming catch-up stands for."""
        self.ticket: int | None = None
        """Tells its entry in the scheduler's timeline from outdated ones."""
        # The skips are what no task records. A stored one may be about another `when`, or another clock.
        last = state.decision
        if last and not (
            last.kind == "skip" and last.due <= now and entry.when.previous(last.due) == last.due
        ):
            state.decision = None
        self._begin(now)

    @property
    def key(self) -> str:
        """The series of its executions."""
        return self.state.key

    @property
    def is_tracked(self) -> bool:
        """Whether the history has a record for it. Of schedules with one identity, only the first is."""
        return self.entry.when.recurs and "#" not in self.state.key

    @property
    def next_regular_start(self) -> float | None:
        due = self.progress.next_due
        return None if due is None else due + self.entry.offset

    @property
    def next_start(self) -> float | None:
        return self.boot_run.at if self.boot_run else self.next_regular_start

    @property
    def is_overdue(self) -> bool:
        """Whether it has missed an occurrence, and has not run since."""
        missed = self.state.missed
        return bool(missed and not missed.has_run_since and not self.state.paused)

    def watch_from(self, due: float) -> None:
        """From now on, an occurrence later than this that leaves no mark has been missed."""
        self.state.watch = Watch(self.entry.when.text, self.entry.when.timezone, due)

    def unwatch(self) -> None:
        """While it is not configured, it misses nothing."""
        self.state.watch, self.state.missed = Watch("", "", 0), None

    def note_missed(self, missed: Missed) -> None:
        self.state.missed_total += missed.number
        if earlier := self.state.missed:
            missed = Missed(earlier.number + missed.number, earlier.first, missed.last)
        self.state.missed = missed

    def aim(self, now: float) -> None:
        """Looks ahead from now, with no regard for what is overdue."""
        self.progress.aim(now - self.entry.offset)

    def retime(self, entry: Entry, now: float) -> None:
        """Starts afresh with another `when`."""
        self.entry, self.state.mark, self.state.decision = entry, None, None
        self.state.missed = self.awaited = None
        self._begin(now)

    def await_catchup(self, at: float, missed: float, latest: float) -> None:
        self.boot_run, self._handled_through = BootRun(at, missed), latest

    def note_start(self, task: Task, decision: Decision) -> Mark:
        mark = self.state.mark = Mark(
            self.entry.when.text,
            task.due,
            record.RUNNING,
            started=decision.at,
            catchup=task.kind is Kind.CATCHUP,
            handled_through=self._handle(task.due, decision.at),
            task_id=task.id,
        )
        self.state.decision, self.awaited = decision, None
        return mark

    def note_skip(self, decision: Decision) -> Mark:
        """The occurrence is marked as handled, so that it is not caught up."""
        mark, through = self.state.mark, self._handle(decision.due, decision.at)
        # An execution that is under way keeps the mark, unless the clock has gone back.
        if not (mark and mark.task_id and mark.due <= through):
            mark = Mark(self.entry.when.text, decision.due, record.SKIPPED)
        mark = self.state.mark = replace(mark, handled_through=through)
        if self.awaited and decision.missed and not self.state.paused:
            self.note_missed(self.awaited)
        self.state.decision, self.awaited = decision, None
        return mark

    def note_end(self, task: Task, exit_code: int | None) -> Mark | None:
        """For an execution that is over. Returns the new mark, if the mark was about this one."""
        self.remember(task)
        if not (mark := self.state.mark) or mark.task_id != task.id:
            return None
        status = record.CANCELLED if task.status is Status.INTERRUPTED else task.status
        self.state.mark = replace(
            mark, status=status, finished=task.changed, exit_code=exit_code, task_id=None
        )
        return self.state.mark

    def remember(self, task: Task) -> None:
        """Adds an execution that is over to the recent results."""
        if task.started is not None:
            result = Result(task.id, task.status, task.changed, max(0, task.changed - task.started))
            self.state.recent = (*self.state.recent[1 - _RECENT_RESULTS :], result)
        if task.status is Status.COMPLETE:
            self.state.last_success = task.changed

    def _begin(self, now: float) -> None:
        entry, mark = self.entry, self.state.mark
        self.known_since = now
        self.progress = Progress(entry.when, now - entry.offset, mark.handled_through if mark else None)
        self._handled_through = 0.0

    def _handle(self, due: float, now: float) -> float:
        """The latest occurrence that is dealt with, now that this one is. A rerun comes after later ones."""
        self._handled_through = max(due, self._handled_through) if self._handled_through <= now else due
        return self._handled_through
