"""One run, from waiting for a runner until no process of it is left."""

from collections.abc import Callable
from typing import Protocol

import msgspec

from warlockd.execution import messages
from warlockd.execution.channel import Channel, Report
from warlockd.execution.fork_server import GRACE, ForkServer
from warlockd.execution.outcome import Outcome, judge
from warlockd.execution.output import Output
from warlockd.execution.run_states import MOVES, Action, Event, State
from warlockd.execution.runners import Lost, Runner
from warlockd.execution.specs import RunSpec
from warlockd.host.log import Log
from warlockd.host.loop import Loop, Timer
from warlockd.model import Level, Status, format_duration
from warlockd.runner.context import OWN_EVENTS

_MAX_FALSE_STARTS = 5


class Observer(Protocol):
    """What the caller of `Executor.start` provides, to learn what its run prints, sends and ends with."""

    @property
    def output(self) -> Output: ...
    def triggered(self, name: str, data: msgspec.Raw, types: msgspec.Raw | None) -> None: ...
    def warn(self, message: str) -> None: ...
    def ended(self, outcome: Outcome) -> None: ...


class LiveRun:
    """A run that the executor has been asked for. `run_states` has its states and moves.

    Methods named `_on_...` turn what has happened into an event, `_move` looks the event up, and the methods
    below it carry out the actions.

    A timer says only that time has passed. If the loop was held up, the run may have ended long before,
    with its reports still unread. So each timer, and each stop, first looks at what the run has done.
    """

    fork_server: ForkServer
    """Where the run is queued, or where its runner came from. The executor sets it."""

    def __init__(
        self,
        loop: Loop,
        log: Log,
        spec: RunSpec,
        observer: Observer,
        enqueue: "Callable[[LiveRun], object]",
        dequeue: "Callable[[LiveRun], object]",
        on_site: "Callable[[RunSpec], object]",
        is_held: bool,
    ) -> None:
        """`enqueue` and `dequeue` put the run in a queue for a runner, and take it out again."""
        self.spec = spec
        self.state = State.WAITING
        self._loop = loop
        self._log = log
        self._observer = observer
        self._enqueue = enqueue
        self._dequeue = dequeue
        self._on_site = on_site
        self._is_held = is_held
        self._created_at = loop.clock.monotonic()
        self._runner: Runner | None = None
        self._channel: Channel | None = None
        self._exit: messages.Exit | None = None
        self._is_overdue = False
        self._false_starts = 0
        self._stop_reason: tuple[Status, str] | None = None
        self._deferred_stop_reason: tuple[Status, str] | None = None
        """Why the run was to be stopped when it seemed finished. This applies if its runner never exits."""
        self._stop_grace = GRACE
        self._grace_timer: Timer | None = None
        self._timeout_timer = Timer(loop, self._on_timeout)
        self._deadline: float | None = None
        """While the timer is set for the start of the run's `grace`, when its timeout is."""
        self._set_timeout()

    def let_go(self) -> None:
        """Lets a held run start. Until then, its runner only reads the job and prepares."""
        self._is_held = False
        self._move(Event.START)

    def stop(self, status: Status, reason: str, grace: float = GRACE) -> None:
        """Sends SIGTERM now, and SIGKILL after `grace`. A run that has finished keeps its own outcome."""
        self._stop_grace = grace
        self._end_early(Event.STOP, status, reason)

    def assign(self, runner: Runner) -> None:
        self._runner = runner
        self._channel = Channel(
            self._loop, self._log, runner.channel, self._on_runner_report, self._observer.warn
        )
        runner.listener = self._on_fork_server_report
        self._move(Event.ASSIGN)

    def lose_queue(self, start_error: str | None) -> None:
        """The fork server died while this run was queued. With no `start_error`, the run tries another."""
        if start_error:
            self._stop_reason = Status.ERROR, f"could not start: {start_error}"
        self._move(Event.FORK_SERVER_DIED)

    def _set_timeout(self) -> None:
        timeout = self.spec.timeout
        if timeout and self.spec.grace:
            self._deadline = self._loop.clock.monotonic() + timeout
            self._timeout_timer.set(_time_to_warning(self.spec))
        elif timeout:
            self._timeout_timer.set(timeout)

    def _set_grace_timer(self, delay: float) -> None:
        self._grace_timer = self._grace_timer or Timer(self._loop, self._on_grace_over)
        self._grace_timer.set(delay)

    def _on_timeout(self) -> None:
        if self._deadline is None:
            reason = f"killed after {format_duration(self.spec.timeout)}: {self.spec.timeout_setting}"
            self._end_early(Event.TIMEOUT, Status.TIMEOUT, reason)
            return
        self._timeout_timer.set(self._deadline - self._loop.clock.monotonic())
        self._deadline = None
        if Event.NEAR_TIMEOUT in MOVES[self.state] and not self._has_finished():
            self._is_overdue = True
            self._move(Event.NEAR_TIMEOUT)

    def _end_early(self, event: Event, status: Status, reason: str) -> None:
        if self._has_finished():
            self._deferred_stop_reason = self._deferred_stop_reason or (status, reason)
            self._move(Event.FOUND_FINISHED)
        else:
            self._stop_reason = self._stop_reason or (status, reason)
            self._move(event)

    def _has_finished(self) -> bool:
        """A runner with a large result cannot exit until the daemon reads it, so a report counts too."""
        if not self._runner or not self._channel:
            return False
        has_exited = self._runner.process.has_exited()
        self._channel.drain()
        return self._channel.has_started and bool(has_exited or self._exit or self._channel.has_last_report)

    def _on_grace_over(self) -> None:
        state = self.state
        if self._runner:
            self.fork_server.read_reports()
        if self.state is state:
            self._move(Event.GRACE_OVER)

    def _on_runner_report(self, report: Report) -> None:
        match report:
            case messages.Log(level, message):
                nearest = max((known for known in Level if known <= level), default=Level.DEBUG)
                self._observer.output.quote(nearest, message.split("\n"))
            case messages.Trigger(name, data, types) if name not in OWN_EVENTS:
                self._observer.triggered(name, data, types or None)
            case messages.Left() if self.spec.leave_running and not self._exit:
                self._exit = report
                is_late = self._is_overdue and self._judge().status is not Status.COMPLETE
                self._move(Event.TIMEOUT if is_late or self._stop_reason else Event.LEFT)
            case messages.Site():
                self._on_site(self.spec)
            case messages.Stale():
                self.fork_server.retire()

    def _on_fork_server_report(self, report: messages.Exited | messages.Swept | Lost) -> None:
        runner, channel = self._runner, self._channel
        assert runner and channel
        match report:
            case messages.Exited() if not isinstance(self._exit, messages.Exited):
                channel.drain()
                self._exit = self._exit or report
                # The runner's claim to be alone counts only after a clean exit, and if its cgroup is empty.
                is_alone = channel.is_alone and report.code >= 0 and not self._stop_reason
                is_alone = is_alone and (not runner.cgroup or runner.cgroup.remove())
                self._move(Event.EXITED_ALONE if is_alone else Event.EXITED)
            case messages.Swept(_, count):
                if count and self.state is State.SWEEPING and not self._stop_reason and not self._is_overdue:
                    noun = "process" if count == 1 else "processes"
                    self._observer.warn(f"left {count} {noun} running, now killed")
                self._move(Event.SWEPT)
            case Lost(reason):
                runner.kill()
                channel.check_delivery()
                channel.drain()
                if channel.has_started and not self._exit:
                    self._stop_reason = self._stop_reason or (Status.ERROR, reason)
                self._move(Event.FORK_SERVER_DIED)

    def _move(self, event: Event) -> None:
        if move := MOVES[self.state].get(event):
            self.state, action = move
            _ACTIONS[action](self)

    def _send_job(self) -> None:
        assert self._channel
        # A fork server that is younger than this run has current code, however often the files change.
        self.spec.job.verify = self.fork_server.spawned_at <= self._created_at
        self._channel.queue_job(self.spec.job)
        if self._is_held:
            self._channel.write()
        else:
            self._move(Event.START)

    def _send_start(self) -> None:
        assert self._runner and self._channel
        self._channel.start()
        self._observer.output.attach(self._runner.output)

    def _withdraw(self) -> None:
        self._dequeue(self)
        self.fork_server.resume()  # If the fork server was stopped, the next run should not wait as well.
        self._set_grace_timer(0)

    def _warn(self) -> None:
        assert self._runner
        self._runner.terminate()

    def _terminate(self) -> None:
        assert self._runner
        self._runner.terminate()
        self._set_grace_timer(self._stop_grace)

    def _kill(self) -> None:
        assert self._runner
        if not self._exit and not self._runner.process.has_exited():
            self._stop_reason = self._stop_reason or self._deferred_stop_reason
        self._runner.kill()
        self._await_fork_server()

    def _sweep(self) -> None:
        assert self._runner
        self._timeout_timer.cancel()
        self.fork_server.sweep(self._runner)
        self._await_fork_server()

    def _await_fork_server(self) -> None:
        self.fork_server.resume()
        self._set_grace_timer(GRACE)

    def _kill_fork_server(self) -> None:
        self.fork_server.kill()

    def _await_turn(self) -> None:
        self._set_grace_timer(0)

    def _leave(self) -> None:
        assert self._runner
        self.fork_server.leave(self._runner)
        self._release()

    def _release(self) -> None:
        if self._grace_timer:
            self._grace_timer.close()
            self._grace_timer = None
        if self._runner and self._channel:
            if self._runner.cgroup:
                self._runner.cgroup.kill()
            self._observer.output.detach()
            self._channel.detach()
            self.fork_server.release(self._runner)
            self._runner = None
        is_over = self._stop_reason or self._is_overdue or (self._channel and self._channel.has_started)
        self._move(Event.END if is_over or self._false_starts >= _MAX_FALSE_STARTS else Event.REQUEUE)

    def _requeue(self) -> None:
        self._false_starts += 1
        self._channel = self._exit = None
        if not self._timeout_timer.is_set:
            self._set_timeout()
        self._enqueue(self)

    def _report(self) -> None:
        observer, outcome = self._observer, self._build_outcome()
        # The timers, the channel and the observer all refer back to this run. Those cycles would keep
        # megabytes of job and result until the collector ran, and an idle daemon never runs it.
        observer.output.close()
        self._timeout_timer.close()
        self._channel = None
        del self._observer, self.spec, self.fork_server
        observer.ended(outcome)

    def _judge(self) -> Outcome:
        if self._exit and self._channel and (self._channel.has_started or self._stop_reason):
            return judge(self.spec, self._exit, self._channel.ending)
        return Outcome(Status.ERROR, "could not start: one runner after another died before it took the task")

    def _build_outcome(self) -> Outcome:
        outcome = self._judge()
        outcome.output = self._observer.output.text
        if self._stop_reason:
            outcome.status, outcome.error = self._stop_reason
            outcome.result = outcome.result_types = None
        elif self._is_overdue and outcome.status is not Status.COMPLETE:
            ending = self._channel and self._channel.ending
            cause = f"{ending.error}\n" if isinstance(ending, messages.Raised) else ""
            times = [format_duration(time) for time in (_time_to_warning(self.spec), self.spec.timeout)]
            outcome.status = Status.TIMEOUT
            outcome.error = f"{cause}stopped after {times[0]} of {times[1]}: {self.spec.timeout_setting}"
        elif outcome.error and outcome.status is Status.COMPLETE:
            self._observer.warn(f"returned, but {outcome.error}")
        return outcome


def _time_to_warning(spec: RunSpec) -> float:
    """A grace that would take all of the run's time takes half, or the run could never complete."""
    return spec.timeout - spec.grace if spec.grace < spec.timeout else spec.timeout / 2


_ACTIONS: dict[Action, Callable[[LiveRun], None]] = {
    Action.SEND_JOB: LiveRun._send_job,
    Action.SEND_START: LiveRun._send_start,
    Action.WITHDRAW: LiveRun._withdraw,
    Action.WARN: LiveRun._warn,
    Action.TERMINATE: LiveRun._terminate,
    Action.KILL: LiveRun._kill,
    Action.AWAIT_EXIT: LiveRun._await_fork_server,
    Action.SWEEP: LiveRun._sweep,
    Action.KILL_FORK_SERVER: LiveRun._kill_fork_server,
    Action.AWAIT_TURN: LiveRun._await_turn,
    Action.LEAVE: LiveRun._leave,
    Action.RELEASE: LiveRun._release,
    Action.ENQUEUE: LiveRun._requeue,
    Action.REPORT: LiveRun._report,
}
