"""What submitted tasks and schedules have in common: a slot, a run, and all that follows from its end."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Protocol

import msgspec

from warlockd.daemon import handlers
from warlockd.daemon.events import Event
from warlockd.daemon.metrics import Metrics
from warlockd.daemon.run_log import RunLog
from warlockd.daemon.run_specs import build_run_spec
from warlockd.daemon.shared import Shared
from warlockd.daemon.slots import Slots
from warlockd.engine import lifecycle
from warlockd.engine.backlog import Backlog
from warlockd.errors import WarlockdError
from warlockd.execution.executor import Executor
from warlockd.execution.outcome import Outcome
from warlockd.execution.output import Output
from warlockd.execution.runs import LiveRun
from warlockd.host.loop import Timer
from warlockd.model import Level, Status
from warlockd.store.records import Change, Payload, Run, ScheduleState, Task


class Sponsor(Protocol):
    """The schedule that an execution belongs to."""

    def run_ended(self, task: Task, run: Run, retry_delay: float | None) -> ScheduleState: ...


class Running:
    """A task that holds a slot."""

    def __init__(
        self, shared: Shared, task: Task, work: Payload, on_end: "Callable[[Running, Outcome], None]"
    ) -> None:
        self.task = task
        self.work = work
        self.sponsor: Sponsor | None = None
        self.run: LiveRun | None = None
        self._shared = shared
        self._on_end = on_end

    # These two are made when they are first needed, which is after the runner has begun.
    @cached_property
    def run_log(self) -> RunLog:
        return RunLog(self._shared.log, self.task, self.work)

    @cached_property
    def output(self) -> Output:
        shared, run_log = self._shared, self.run_log
        return Output(shared.loop, shared.log, run_log.speaker, run_log.fields, self._printed)

    def triggered(self, name: str, data: msgspec.Raw) -> None:
        self._shared.events.publish(Event(name, data, self.task.id, self.task.owner))

    def warn(self, message: str) -> None:
        self.run_log.say(Level.WARN, message)

    def ended(self, outcome: Outcome) -> None:
        self._on_end(self, outcome)

    def _printed(self, text: str) -> None:
        for watcher in self._shared.events.watchers(self.task.id):
            watcher.printed(text)


class Supervisor:
    def __init__(self, shared: Shared, executor: Executor, backlog: Backlog) -> None:
        self.running: dict[str, Running] = {}
        self.slots = Slots(shared)
        self.metrics = Metrics()
        self.is_stopping = False
        self._shared = shared
        self._executor = executor
        self._backlog = backlog
        self._admitted: list[Running] = []

    def admit(self, task: Task, work: Payload, late: float, sponsor: Sponsor | None = None) -> None:
        """Gives a slot to a task that the store has as running. It starts at the next `launch`."""
        running = Running(self._shared, task, work, self._end)
        running.sponsor = sponsor
        self._seat(running, late)
        self._admitted.append(running)

    def launch(self) -> None:
        while self._admitted:
            running = self._admitted.pop(0)
            self._order(running)
            self._announce_start(running)

    def start_upon(self, commit: Callable[[], object], task: Task, work: Payload) -> None:
        """Starts a task once `commit` returns, and not if it raises. Its runner gets ready meanwhile."""
        running = Running(self._shared, task, work, self._end)
        self._order(running, is_held=True)
        try:
            commit()
        except BaseException:
            if running.run:
                running.run.stop(Status.CANCELLED, "", grace=0)
            raise
        if running.run:
            running.run.let_go()
        self._seat(running, late=0)
        self._announce_start(running)

    def stop(self, task: Task) -> None:
        """Ends the run of a task that the store has as being cancelled."""
        running = self.running[task.id]
        running.task = task
        if running.run:
            running.run.stop(Status.CANCELLED, "")

    def interrupt_all(self) -> None:
        for running in self.running.values():
            if running.run:
                running.run.stop(Status.INTERRUPTED, "the daemon was stopped")

    def shift(self, seconds: float) -> None:
        for running in self.running.values():
            running.task = lifecycle.shifted(running.task, seconds)

    def recover(self, tasks: Iterable[Task]) -> None:
        """Accounts for what the last daemon had in hand when it died."""
        for task in tasks:
            if task.status is Status.PENDING:
                self.end_without_run(lifecycle.cancelled(task, self._shared.now()))
            else:
                work = self._shared.store.work(task) or Payload({})
                outcome = Outcome(Status.INTERRUPTED, "the daemon died while it was running")
                self._conclude(Running(self._shared, task, work, self._end), outcome)

    def end_without_run(self, task: Task, *also: ScheduleState) -> None:
        self._shared.store.record(Change(task), *also)
        self.announce_end(task)

    def announce_end(self, task: Task) -> None:
        """For a task that was cancelled while it was pending."""
        RunLog(self._shared.log, task).say(Level.INFO, "cancelled", task.status)
        self._announce(task, None, task.status)

    def _seat(self, running: Running, late: float) -> None:
        self.running[running.task.id] = running
        self.slots.take(running.task)
        self.metrics.count_start(running.task.owner, max(0, late))

    def _order(self, running: Running, *, is_held: bool = False) -> None:
        shared, task = self._shared, running.task
        try:
            if task.cancelling:
                raise WarlockdError("it was cancelled")
            if not running.work.action:
                raise WarlockdError("its record in the task store is damaged")
            order = build_run_spec(task, running.work, shared.config, shared.access)
        except WarlockdError as error:
            # In a turn of its own, like any other end of a run.
            outcome = Outcome(Status.ERROR, f"could not start: {error}")
            Timer(shared.loop, lambda: running.ended(outcome)).set(0)
        else:
            running.run = self._executor.start(order, running, is_held=is_held)

    def _announce_start(self, running: Running) -> None:
        running.run_log.started(running.task.attempts)
        self._publish("task.started", running.task, Status.RUNNING)

    def _end(self, running: Running, outcome: Outcome) -> None:
        if self.running.get(running.task.id) is not running:
            return  # Its commit failed, so it never began.
        del self.running[running.task.id]
        self.slots.free(running.task)
        running.run = None
        self._conclude(running, outcome)

    def _conclude(self, running: Running, outcome: Outcome) -> None:
        shared, ran, now = self._shared, running.task, self._shared.now()
        run = Run(
            number=ran.runs,
            execution=ran.execution,
            attempt=ran.attempts,
            due=ran.due,
            started=ran.started or now,
            finished=now,
            status=Status.CANCELLED if ran.cancelling else outcome.status,
            exit_code=outcome.exit_code,
            cpu=outcome.cpu,
            memory=outcome.memory,
            error=outcome.error or None,
            output=outcome.output,
            result=outcome.result,
        )
        delay = lifecycle.retry_delay(shared.config.settings_of(ran.app).retry, ran, running.work, run.status)
        if delay is None:
            task = lifecycle.concluded(ran, run.status, now)
        else:
            task = lifecycle.awaiting_retry(ran, delay, now)
        running.run_log.ended(run, delay)
        self.metrics.count_end(task.owner, run.status)

        # One transaction, so that the handler hears of each failure exactly once.
        changes = [Change(task, running.work, run)]
        if delay is None and run.status.is_failure:
            changes += self._handler_calls(running, run)
        states = [running.sponsor.run_ended(task, run, delay)] if running.sponsor else []
        shared.store.record(*changes, *states)
        for change in changes:
            self._backlog.note(change.task)
        self._announce(task, run, run.status if delay is None else None)

    def _handler_calls(self, running: Running, run: Run) -> list[Change]:
        try:
            call = handlers.call_for(self._shared, running.task, run)
        except WarlockdError as error:
            running.run_log.say(Level.ERROR, f"cannot be reported to the error handler: {error}")
            return []
        return [call] if call else []

    def _announce(self, task: Task, run: Run | None, ending: Status | None) -> None:
        """`ending` is how the execution ended, if it has."""
        for watcher in self._shared.events.watchers(task.id):
            watcher.changed(task, run)
        self._publish("task.finished" if ending else "task.retrying", task, ending or task.status, run)

    def _publish(self, name: str, task: Task, status: Status, run: Run | None = None) -> None:
        if self._shared.events.subscribers:
            data = {
                "tag": task.qualified_tag,
                "app": task.app or None,
                "action": task.action,
                "status": status,
                "attempt": run.attempt if run else task.attempts,
            }
            self._shared.events.publish(Event(name, data, task.id, task.owner))
