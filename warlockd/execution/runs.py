"""One run, from waiting for a runner until nothing of it is left.

    waiting --begin--> working --exited--> sweeping --swept--> over

A timeout or a stop can come in any state. A runner that never began the job sends it back to waiting.
"""

import os
import signal
from collections.abc import Callable
from typing import Protocol

import msgspec

from warlockd.execution import messages
from warlockd.execution.fork_server import GRACE, ForkServer, Runner
from warlockd.execution.outcome import Outcome, explain_failure
from warlockd.execution.output import Output
from warlockd.execution.specs import RunSpec
from warlockd.host.log import Log
from warlockd.host.loop import Loop, Timer
from warlockd.model import Level, Status, format_duration
from warlockd.protocol import MAX_MESSAGE
from warlockd.runner.context import OWN_EVENTS

_MAX_FALSE_STARTS = 5
_GO = b"!"
_encode = msgspec.json.Encoder().encode


class Observer(Protocol):
    @property
    def output(self) -> Output: ...
    def triggered(self, name: str, data: msgspec.Raw) -> None: ...
    def warn(self, message: str) -> None: ...
    def ended(self, outcome: Outcome) -> None: ...


class LiveRun:
    def __init__(
        self,
        loop: Loop,
        log: Log,
        order: RunSpec,
        observer: Observer,
        place: "Callable[[LiveRun], None]",
        is_held: bool,
    ) -> None:
        """The runner of a run that is held reads the job and gets ready, but waits for `let_go`."""
        self._is_held = is_held
        self.order = order
        self.template: ForkServer | None = None
        self._ordered_at = loop.clock.monotonic()
        self._loop = loop
        self._observer = observer
        self._log = log
        self._place = place
        self._runner: Runner | None = None
        self._unsent = memoryview(b"")
        self._heard = bytearray()
        self._returned: bytes | None = None
        self._raised: messages.Raised | None = None
        self._end: messages.Exited | None = None
        self._is_alone = False
        self._false_starts = 0
        self._never_began = False
        self._stop_reason: tuple[Status, str] | None = None
        self._timeout = Timer(loop, self._time_out)
        self._escalation = Timer(loop, self._kill)
        if order.timeout:
            self._timeout.set(order.timeout)

    def begin(self, runner: Runner) -> None:
        assert self.template
        self._runner = runner
        if self._stop_reason:
            return  # It was stopped in this very turn, and the kill is on its way.
        # A template that is younger than this run has today's code, however often the files change.
        verify = self.template.spawned_at <= self._ordered_at
        self._unsent = memoryview(_encode({**self.order.job, "verify": verify}) + b"\n")
        if self._is_held:
            self._write()
        else:
            self.let_go()

    def let_go(self) -> None:
        self._is_held = False
        if self._runner:
            self._unsent = memoryview(b"".join((self._unsent, _GO)))
            self._send()
            self._observer.output.attach(self._runner.output)

    def stop(self, status: Status, reason: str, grace: float = GRACE) -> None:
        """SIGTERM now, and SIGKILL after the grace period."""
        if self._stop_reason or (self._end and not self._never_began):
            return
        self._stop_reason = status, reason
        if self._end:
            return
        self._escalation.set(grace if self._runner else 0)
        if self._runner:
            self._runner.signal(signal.SIGTERM)
            self._runner.signal(signal.SIGCONT)

    def exited(self, end: messages.Exited) -> None:
        assert self._runner and self.template
        if self._end:
            return
        self._end = end
        self._timeout.cancel()
        for _ in range(64):
            if not self._listen():
                break
        cgroup = self._runner.cgroup
        if (self._is_alone and end.code >= 0 and not self._stop_reason) and (not cgroup or cgroup.remove()):
            self._conclude()
        else:
            self.template.sweep(end.pid)
            self._expect_confirmation()

    def swept(self, count: int) -> None:
        if not self._end:
            return
        if count and not self._stop_reason:
            self._observer.warn(
                f"left {count} {'process' if count == 1 else 'processes'} running, now killed"
            )
        self._conclude()

    def lose_template(self, reason: str) -> None:
        """Its template has died, and no word will come from there."""
        if self._runner:
            self._runner.signal(signal.SIGKILL)
            self._never_began = self._never_began or self._runner.has_unread()
            self._listen()
        elif self.template and self.template.is_ready:
            self._never_began = True
        if not self._end and not self._never_began:
            self._stop_reason = self._stop_reason or (Status.ERROR, reason)
        self._conclude()

    def _send(self) -> None:
        self._write()
        self._watch()

    def _write(self) -> None:
        assert self._runner
        try:
            self._unsent = self._unsent[os.write(self._runner.channel, self._unsent) :]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._never_began, self._unsent = True, memoryview(b"")

    def _on_readable(self) -> None:
        assert self._runner
        if self._log.hold_back(self._watch):
            self._loop.unwatch(self._runner.channel)
        else:
            self._listen()

    def _watch(self) -> None:
        if self._runner:
            self._loop.watch(self._runner.channel, self._on_readable, self._send if self._unsent else None)

    def _listen(self) -> bool:
        """Whether there may be more to hear at once."""
        assert self._runner
        try:
            data = os.read(self._runner.channel, 65536)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            self._never_began, data = True, b""  # It died with the job unread.
        if not data:
            self._loop.unwatch(self._runner.channel)
            return False
        self._heard += data
        if b"\n" in data:
            *lines, rest = bytes(self._heard).split(b"\n")
            self._heard = bytearray(rest)
            for line in filter(None, lines):
                self._hear(line)
        elif len(self._heard) > MAX_MESSAGE + 1024:
            self._heard.clear()
        return True

    def _hear(self, line: bytes) -> None:
        try:
            report = messages.decode(messages.FROM_RUNNER, line)
        except ValueError as error:
            what = "a result" if line.startswith(b'{"op":"returned"') else "a message"
            self._observer.warn(f"sent {what} that cannot be kept: {error}")
            return
        match report:
            case messages.Returned(result, refusal):
                self._returned = bytes(result) or None
                if refusal:
                    self._observer.warn(f"returned a result that cannot be kept as JSON: {refusal}")
            case messages.Alone():
                self._is_alone = True
            case messages.Raised():
                self._raised = report
            case messages.Log(level, message):
                nearest = max((known for known in Level if known <= level), default=Level.DEBUG)
                self._observer.output.quote(nearest, message.split("\n"))
            case messages.Trigger(name, data) if name not in OWN_EVENTS:
                self._observer.triggered(name, data)
            case messages.Stale() if self.template:
                self._never_began = self._is_alone = self.template.is_retired = True

    def _time_out(self) -> None:
        limit = format_duration(self.order.timeout)
        self._stop_reason = self._stop_reason or (
            Status.TIMEOUT,
            f"killed after {limit}: {self.order.timeout_setting}",
        )
        self._kill()

    def _kill(self) -> None:
        assert self.template
        if not self._runner:
            self.template.signal(signal.SIGCONT)  # If it was stopped, the next run should not wait too.
            self._conclude()
            return
        self._runner.signal(signal.SIGKILL)
        self._expect_confirmation()

    def _expect_confirmation(self) -> None:
        # A run can stop its template, which is its own user's. That must not save its descendants.
        template = self.template
        assert template
        template.signal(signal.SIGCONT)
        self._escalation.callback = lambda: template.signal(signal.SIGKILL)
        self._escalation.set(GRACE)

    def _conclude(self) -> None:
        assert self.template
        self._escalation.cancel()
        if self._runner:
            if self._runner.cgroup:
                self._runner.cgroup.kill()
            self._observer.output.detach()
            self._loop.unwatch(self._runner.channel)
            self.template.release(self._runner)
            self._runner = None
        else:
            self.template.withdraw(self)
        if self._never_began and not self._stop_reason and self._false_starts < _MAX_FALSE_STARTS:
            self._start_again()
            return
        self._timeout.cancel()
        self._observer.ended(self._judge())

    def _start_again(self) -> None:
        self._false_starts += 1
        self._end, self._never_began, self._is_alone = None, False, False
        self._heard.clear()
        self._escalation.callback = self._kill
        if self.order.timeout:
            self._timeout.ensure(self.order.timeout)
        self._place(self)

    def _judge(self) -> Outcome:
        outcome = Outcome(Status.ERROR, output=self._observer.output.text)
        if end := self._end:
            outcome.exit_code, outcome.cpu, outcome.memory = end.code, end.cpu, end.memory
        if self._stop_reason:
            outcome.status, outcome.error = self._stop_reason
        elif self._never_began or not end:
            outcome.error = "could not start: one runner after another died before it took the task"
        elif end.code:
            outcome.error = explain_failure(end, self._raised, self.order.job["rlimits"])
        else:
            outcome.status, outcome.result = Status.COMPLETE, self._returned
        return outcome
