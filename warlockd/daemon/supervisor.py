"""Between the engine and the executor: a process for each start, and the log and events of each run."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import msgspec
from msgspec.structs import replace

from warlockd.config.resolved import Config
from warlockd.daemon.access import Access
from warlockd.daemon.events import Event, Events
from warlockd.daemon.metrics import Metrics
from warlockd.daemon.run_log import RunLog
from warlockd.daemon.run_specs import build_run_spec
from warlockd.engine import lifecycle
from warlockd.engine.lifecycle import Ending
from warlockd.engine.queue import Observer, Queue
from warlockd.errors import WarlockdError
from warlockd.execution.executor import Executor
from warlockd.execution.outcome import Outcome
from warlockd.execution.output import Output
from warlockd.execution.runs import LiveRun
from warlockd.host.log import Log
from warlockd.host.loop import Loop, Timer
from warlockd.host.stepper import Stepper
from warlockd.model import Level, Status
from warlockd.store.records import Payload, Run, Task


class Supervised:
    """One run, as the executor reports to it."""

    def __init__(self, supervisor: "Supervisor", task: Task, payload: Payload) -> None:
        self.task = task
        self.payload = payload
        self.run: LiveRun | None = None
        self._supervisor = supervisor

    # The next two are made when they are first needed, which is after the runner has begun.
    @cached_property
    def run_log(self) -> RunLog:
        return self._supervisor._make_run_log(self.task, self.payload)

    @cached_property
    def output(self) -> Output:
        return self._supervisor._make_output(self.task, self.run_log)

    def triggered(self, name: str, data: msgspec.Raw, types: msgspec.Raw | None) -> None:
        self._supervisor._events.publish(Event(name, data, self.task.id, self.task.owner, types))

    def warn(self, message: str) -> None:
        self.run_log.say(Level.WARN, message)

    def ended(self, outcome: Outcome) -> None:
        self.run = None
        self._supervisor._on_end(self, outcome)


class Supervisor(Observer):
    """Carries out what the queue decides, and tells it how each run ended."""

    def __init__(
        self,
        queue: Queue,
        executor: Executor,
        events: Events,
        access: Access,
        config: Callable[[], Config],
        loop: Loop,
        log: Log,
        read_environment: Callable[[str], bytes | None] = lambda _: None,
    ) -> None:
        self.metrics = Metrics()
        self._queue = queue
        self._executor = executor
        self._events = events
        self._access = access
        self._config = config
        self._loop = loop
        self._log = log
        self._read_environment = read_environment
        self._runs: dict[str, Supervised] = {}
        self._unlaunched: list[Supervised] = []

    def output_of(self, task_id: str) -> str:
        """What a running task has printed so far."""
        return self._runs[task_id].output.text if task_id in self._runs else ""

    def launch(self) -> None:
        """Gives a process to each task that has started in this turn. The store has been flushed by now."""
        while self._unlaunched:
            supervised = self._unlaunched.pop(0)
            self._execute(supervised, self._read_environment)
            self._announce_start(supervised)

    @contextlib.contextmanager
    def prepare(self, task: Task, payload: Payload, environment: bytes | None = None) -> Iterator[None]:
        """For a task that starts as it is submitted. Its runner gets ready while the block stores it.

        `environment` is the one that the task inherits, which the store may not have yet.
        """
        supervised = Supervised(self, task, payload)
        self._execute(
            supervised, (lambda _: environment) if environment else self._read_environment, is_held=True
        )
        try:
            yield
        except BaseException:
            if supervised.run:
                supervised.run.stop(Status.CANCELLED, "", grace=0)
            raise
        if supervised.run:
            supervised.run.let_go()
        self._runs[task.id] = supervised

    def interrupt_all(self) -> None:
        for supervised in list(self._runs.values()):
            if supervised.run:
                supervised.run.stop(Status.INTERRUPTED, "the daemon was stopped")

    def started(self, task: Task, payload: Payload, late: float) -> None:
        self.metrics.count_start(task.owner, late)
        if prepared := self._runs.get(task.id):
            self._announce_start(prepared)
        else:
            self._runs[task.id] = Supervised(self, task, payload)
            self._unlaunched.append(self._runs[task.id])

    def cancelling(self, task: Task) -> None:
        supervised = self._runs[task.id]
        supervised.task = task
        if supervised.run:
            supervised.run.stop(Status.CANCELLED, "")

    def ended(self, ending: Ending, payload: Payload | None) -> None:
        task, run, delay = ending
        supervised = self._runs.pop(task.id, None)
        run_log = supervised.run_log if supervised else self._make_run_log(task, payload)
        if run:
            run_log.ended(run, delay)
            self.metrics.count_end(task.owner, run.status)
        else:
            run_log.say(Level.INFO, "cancelled", task.status)
        if self._events.is_watched(task.id):
            Stepper(self._loop, self._events.publish_change(task, run)).advance()
        self._publish(
            "task.finished" if ending.status else "task.retrying", task, ending.status or task.status, run
        )

    def _make_run_log(self, task: Task, payload: Payload | None) -> RunLog:
        return RunLog(self._log, task, payload, self._access.name_of(task.owner))

    def _make_output(self, task: Task, run_log: RunLog) -> Output:
        on_text, limit = partial(self._events.publish_output, task.id), self._config().run_log_limit
        return Output(self._loop, self._log, run_log.speaker, run_log.fields, on_text, limit)

    def _execute(
        self,
        supervised: Supervised,
        read_environment: Callable[[str], bytes | None],
        *,
        is_held: bool = False,
    ) -> None:
        try:
            if supervised.task.cancelling:
                raise WarlockdError("it was cancelled")
            if not supervised.payload.action:
                raise WarlockdError("its record in the task store is damaged")
            spec = build_run_spec(
                supervised.task, supervised.payload, self._config(), self._access, read_environment
            )
        except WarlockdError as error:
            # It ends in a turn of its own, like any other run.
            outcome = Outcome(Status.ERROR, f"could not start: {error}")
            Timer(self._loop, partial(supervised.ended, outcome)).set(0)
        else:
            supervised.run = self._executor.start(spec, supervised, is_held=is_held)

    def _announce_start(self, supervised: Supervised) -> None:
        supervised.run_log.started(supervised.task.attempts)
        self._publish("task.started", supervised.task, Status.RUNNING)

    def _on_end(self, supervised: Supervised, outcome: Outcome) -> None:
        task_id = supervised.task.id
        if self._runs.get(task_id) is not supervised:
            return  # Its commit failed, so it never began.
        run = replace(
            lifecycle.current_run(self._queue.running[task_id].task),
            status=outcome.status,
            exit_code=outcome.exit_code,
            cpu=outcome.cpu,
            memory=outcome.memory,
            error=outcome.error or None,
            output=outcome.output,
            result=outcome.result,
            result_types=outcome.result_types,
        )
        self._queue.finish(task_id, run)

    def _publish(self, name: str, task: Task, status: Status, run: Run | None = None) -> None:
        if self._events.subscribers:
            data = {
                "tag": task.qualified_tag,
                "app": task.app or None,
                "action": task.action,
                "status": status,
                "attempt": run.attempt if run else task.attempts,
            }
            self._events.publish(Event(name, data, task.id, task.owner))
