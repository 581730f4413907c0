"""What the documented rules promise of one schedule, and of one task. It shares no code with the daemon."""

import math
from typing import NamedTuple

BOOT_DELAY, RETRY_DELAY = 10, 20
PERIODS = {"* * * * *": 60, "@every 90s": 90, "*/5 * * * *": 300, "@hourly": 3600}


class Settings(NamedTuple):
    when: str
    overlap: str
    catchup: bool
    catchup_max_age: int
    catchup_buffer: int
    catchup_rerun_interrupted: bool


class Schedule:
    """Exact, but that it allows two outcomes for time which passes again after the clock was set back."""

    def __init__(self, now):
        self.settings = None
        self.paused = False
        self.running = []
        self.must_start = set()
        self.may_start = set()
        self.waiting = None
        self.reached = now
        """Occurrences up to this time are behind it."""
        self.met = set()
        self.started = set()
        self.recorded = None
        """The latest due time that the history covers. None if it has none."""
        self.interrupted = None
        """The due time of the execution that the history has as cut off."""
        self.last_started = None
        self.is_history_in_doubt = False
        self.latest = None

    def last_due(self, now):
        return now // PERIODS[self.settings.when] * PERIODS[self.settings.when]

    def configure(self, settings, now, is_up):
        is_retimed = not self.settings or settings.when != self.settings.when
        self.settings = settings
        if is_up and is_retimed:
            self.waiting, self.latest, self.reached = None, None, now
            self.record(self.last_due(now))
        self.let_waiting_go()

    def record(self, due):
        self.recorded, self.interrupted = (self.settings.when, due), None

    def set_paused(self, paused):
        self.paused = paused
        if paused and self.waiting is not None:
            self.record(self.waiting)
            self.waiting = None

    def daemon_starts(self, now, is_enabled):
        settings, due, self.reached = self.settings, self.last_due(now), now
        when, recorded = self.recorded or (None, None)
        is_rerun = recorded == due and self.interrupted is not None and settings.catchup_rerun_interrupted
        if not is_enabled:
            return
        if self.is_history_in_doubt:
            self.may_start.add((due, True))
            if settings.catchup_rerun_interrupted:
                self.may_start.add((self.last_started, True))
                self.started -= {due, self.last_started}
        elif when != settings.when or recorded > now:
            self.record(due)
        elif recorded < due or (is_rerun and settings.catchup and not self.paused):
            gap = due + PERIODS[when] - (now + BOOT_DELAY)
            own = self.interrupted if is_rerun else due
            is_fresh = now - own <= (settings.catchup_max_age or math.inf)
            if settings.catchup and not self.paused and is_fresh and gap > settings.catchup_buffer:
                self.must_start.add((own, True))
                self.started -= {own} if is_rerun else set()
            self.record(due)

    def daemon_stops(self):
        if self.latest in self.running:
            self.interrupted = self.latest.due
        self.running, self.waiting, self.latest, self.may_start = [], None, None, set()

    def clock_reads(self, now):
        due, before, self.reached = self.last_due(now), self.reached, now
        if now < before:
            self.is_history_in_doubt = True
        elif due <= before:
            return
        elif due in self.met:
            self.may_start |= {(due, False), (self.waiting, False)}
            self.waiting, self.is_history_in_doubt = None, True
        else:
            self.met.add(due)
            self.fall_due(due, now)

    def fall_due(self, due, now):
        settings = self.settings
        is_stale = now - due > (settings.catchup_max_age or math.inf)
        if self.paused or is_stale:
            self.record(due)
        elif self.may_start and self.running:
            self.may_start.add((due, False))  # One that passed again may be waiting, and take it along.
            self.waiting, self.is_history_in_doubt = None, True
        elif self.waiting is None and self.running and settings.overlap == "skip":
            self.record(due)
        else:
            self.waiting = due
            self.let_waiting_go()

    def let_waiting_go(self):
        if self.waiting is not None and (not self.running or self.settings.overlap == "allow"):
            self.must_start.add((self.waiting, False))
            self.waiting = None

    def run_started(self, run, latest_time):
        start = run.due, run.catchup
        assert run.due <= latest_time, f"early: {run}"
        assert run.due not in self.started, f"twice: {run}"
        assert not self.running or self.settings.overlap == "allow", f"overlapping: {run}"
        assert not self.paused, f"paused: {run}"
        assert start in self.must_start | self.may_start, f"uncalled for: {run}"
        self.must_start.discard(start)
        self.started.add(run.due)
        self.met.add(run.due)
        self.running.append(run)
        self.latest, self.last_started = run, run.due
        when, recorded = self.recorded or (None, None)
        is_covered = when == self.settings.when and run.due < recorded <= latest_time
        self.record(recorded if is_covered else run.due)

    def run_ended(self, run):
        self.running.remove(run)
        self.let_waiting_go()


class Task:
    """Delays count in `elapsed`, which is the wall clock but for its steps back."""

    def __init__(self, form, seconds, wall, elapsed, options):
        self.options = options
        self.period = seconds if form == "every" else None
        self.at = wall + seconds if form == "at" else None
        self.due = self.ready = elapsed + seconds
        self.slack = 0
        """How much later it may be, since the clock was set back where the daemon could not see it."""
        self.status = "pending"
        self.attempts = 0
        self.run = None
        self.is_overwritten = False

    @property
    def keeps_its_tag(self):
        return self.status in ("pending", "running") and not self.is_overwritten

    def overwrite(self):
        self.is_overwritten = True
        if not self.run:
            self.status = "cancelled"

    def may_start(self, wall, elapsed):
        return self.status == "pending" and (elapsed >= self.ready if self.at is None else wall >= self.at)

    def is_overdue(self, wall, elapsed):
        return self.may_start(wall, elapsed - self.slack)

    def run_started(self, run, wall, elapsed):
        assert self.status == "pending", f"twice: {run} of a task that is {self.status}"
        assert self.may_start(wall, elapsed), f"early: {run}"
        assert run.attempt == self.attempts + 1, f"miscounted: {run}"
        if self.period and not self.attempts:
            missed = (elapsed - self.due) // self.period * self.period
            self.slack += missed if self.slack else 0
            self.due += 0 if self.slack else missed
        self.status, self.attempts, self.run = "running", run.attempt, run

    def run_ended(self, status, elapsed):
        self.status, self.run, self.at = "pending", None, None
        if self.is_overwritten:
            self.status = status
        elif status == "interrupted" and self.options["rerun_interrupted"]:
            self.ready = elapsed
        elif status in ("error", "interrupted") and self.attempts <= self.options["retries"]:
            self.ready = elapsed + RETRY_DELAY
        elif self.period and status != "cancelled":
            self.due = self.ready = self.due + self.period
            self.attempts = 0
        else:
            self.status = status
