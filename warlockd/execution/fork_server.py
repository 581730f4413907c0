"""The daemon's end of a fork server: asking it for runners, and reading its reports about them."""

import os
import signal
import socket
from collections import deque
from collections.abc import Callable

from warlockd.execution import messages
from warlockd.execution.fork_server_states import MOVES, NEVER_READY, Action, Event, State
from warlockd.execution.outcome import describe_exit
from warlockd.execution.output import Output
from warlockd.execution.reaper import Reaper
from warlockd.execution.runners import Lost, Runner
from warlockd.execution.spawning import request_fork, spawn_fork_server
from warlockd.execution.specs import ProcessSpec
from warlockd.host.cgroups import Cgroup, CgroupTree
from warlockd.host.log import Log, fields_for
from warlockd.host.loop import Loop, Timer
from warlockd.host.processes import PinnedProcess
from warlockd.host.scopes import move_to_scope
from warlockd.model import Level

GRACE = 5.0
"""Seconds from asking a process to end until SIGKILL."""

_SPARES = 1
_MAX_FORK_REQUESTS = 16
"""The channel's buffer is small, and a fork server that is stuck reads nothing."""
_MAX_REPORTS = 1024
"""A fork server that writes without end must not hold the loop."""


class ForkServer:
    """One fork server process and its runners. `fork_server_states` has its states and moves."""

    def __init__(
        self,
        loop: Loop,
        log: Log,
        cgroups: CgroupTree | None,
        reaper: Reaper,
        spec: ProcessSpec,
        on_change: "Callable[[ForkServer], object]",
        on_shortage: "Callable[[ForkServer, object], object]",
    ) -> None:
        """`on_change` is called when the state or the runners change, and `on_shortage` when a fork fails."""
        self.spec = spec
        self.state = State.NEW
        self.spawned_at = 0.0
        self._loop = loop
        self._log = log
        self._cgroups = cgroups
        self._reaper = reaper
        self._on_change = on_change
        self._on_shortage = on_shortage
        self._pid = 0
        self._channel: socket.socket | None = None
        self._output_fd: int | None = None
        self._output = Output(loop, log, "fork server", fields_for(None, spec.app))
        self._requested: deque[tuple[int, int]] = deque()
        """The channel and the output pipe of each runner that has been asked for and not yet forked."""
        self._runners: dict[int, Runner] = {}
        self._spares: deque[Runner] = deque()
        self._spares_wanted = _SPARES
        self._keepers: set[int] = set()
        """The pids of the runners that `leave` was called for, until they exit."""
        self._unsent: deque[bytes] = deque()
        self._grace_timer = Timer(loop, lambda: self._move(Event.GRACE_OVER))

    @property
    def has_runs(self) -> bool:
        return len(self._runners) > len(self._spares)

    def spawn(self) -> int:
        """Returns the pid, whose exit must be passed to `on_exit`. Raises OSError."""
        self._pid, self._channel, self._output_fd = spawn_fork_server(self.spec)
        self.spawned_at = self._loop.clock.monotonic()
        self._output.attach(self._output_fd)
        self._loop.watch(self._channel.fileno(), self.read_reports)
        self._move(Event.SPAWNED)
        return self._pid

    def request_runners(self, waiting: int) -> None:
        """Asks for a runner for each of that many waiting runs, and for a spare. Raises OSError."""
        wanted = min(waiting + self._spares_wanted - len(self._spares), _MAX_FORK_REQUESTS)
        while self.state is State.READY and self._channel and len(self._requested) < wanted:
            self._requested.append(request_fork(self._channel, self.spec))

    def take_spare(self) -> Runner | None:
        """The caller must give the runner a listener, and `release` it in the end."""
        if not self._spares or self.state is not State.READY:
            return None
        self._spares_wanted = _SPARES
        return self._spares.popleft()

    def sweep(self, runner: Runner) -> None:
        """Has the processes that an exited runner left killed. Its listener then gets `Swept`."""
        self._unsent.append(b"sweep %d" % runner.process.pid)
        self._send_unsent()

    def leave(self, runner: Runner) -> None:
        """Lets a keeper and its descendants outlive their run, the fork server and the daemon."""
        if runner.cgroup and self._cgroups:
            has_company = any(pid != runner.process.pid for pid in runner.cgroup.members())
            left, runner.cgroup = self._cgroups.set_free(runner.cgroup), None
            if has_company and self._cgroups.path.endswith(".service"):
                self._move_out_of_unit(left)
        self._keepers.add(runner.process.pid)
        self._unsent.append(b"leave %d" % runner.process.pid)
        self._send_unsent()

    def release(self, runner: Runner) -> None:
        """Closes all that the daemon holds of a runner. A runner that still waits for a job then exits."""
        del self._runners[runner.process.pid]
        runner.listener = None
        _close_all(runner.channel, runner.output)
        runner.process.close()
        if runner.cgroup:
            self._reaper.remove_cgroup(runner.cgroup)
        self._on_change(self)

    def retire(self) -> None:
        self._move(Event.RETIRE)

    def on_unused(self) -> None:
        self._move(Event.UNUSED)

    def resume(self) -> None:
        """A run has its fork server's user, and so can stop it. That must not save the run's processes."""
        self._signal(signal.SIGCONT)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def on_exit(self, code: int) -> str | None:
        """Ends the runs that have a runner. Returns why the app could not start, if it never did."""
        self._pid = 0
        self.read_reports()
        self._reaper.spare(self._keepers)
        last_state = self.state
        self._move(Event.REAPED)
        if code or last_state is not State.CLOSING:
            self._reaper.kill_orphans()  # The fork server's descendants are now the daemon's children.
        reason = f"its fork server {'was ' if code < 0 else ''}{describe_exit(code)}"
        for runner in list(self._runners.values()):
            if runner.listener:
                runner.listener(Lost(reason))
        if last_state not in NEVER_READY:
            return None
        last_output = self._output.text.strip()[-4000:]
        return last_output if code > 0 and last_output else reason

    def read_reports(self) -> None:
        for _ in range(_MAX_REPORTS):
            if not self._channel:
                return
            try:
                message = self._channel.recv(16384)
                report = messages.decode(messages.FROM_FORK_SERVER, message) if message else None
            except BlockingIOError:
                return
            except ConnectionResetError:
                continue  # The fork server died with requests unread. Its last reports follow this error.
            except ValueError as error:
                self._log.log(Level.ERROR, f"Killing the fork server of {self.spec}: {error}")
                self.kill()
                report = None
            if report is None:
                self._loop.unwatch(self._channel.fileno())
                self._move(Event.DISCONNECTED)
                return
            self._handle(report)
            if self._unsent:
                self._send_unsent()

    def _move(self, event: Event) -> None:
        if not (move := MOVES[self.state].get(event)):
            return
        self.state, action = move
        match action:
            case Action.AWAIT_EXIT:
                self._grace_timer.ensure(GRACE)  # Killing the process now would hide its own exit status.
            case Action.CLOSE:
                self.resume()
                self._close_channels()
                self._grace_timer.ensure(GRACE)
            case Action.KILL:
                self.kill()
            case Action.CLEAN_UP:
                self._clean_up()
        self._on_change(self)

    def _handle(self, report: object) -> None:
        match report:
            case messages.Forked(pid) if self._requested and pid not in self._runners:
                self._add_spare(pid, *self._requested.popleft())
            case messages.Exited(pid=pid) | messages.Swept(pid) if runner := self._runners.get(pid):
                if runner.listener:
                    runner.listener(report)
                elif isinstance(report, messages.Exited):
                    # Spares that die as they start would be forked without end, so wait for the next run.
                    self._spares_wanted = 0
                    self._spares.remove(runner)
                    self.release(runner)
            case messages.Exited(pid=pid):
                self._keepers.discard(pid)
            case messages.ForkFailed(reason) if self._requested:
                _close_all(*self._requested.popleft())
                self._on_shortage(self, reason)
            case messages.Ready(refusal):
                self._move(Event.REPORTED_READY)
                if refusal:
                    self._log.log(
                        Level.ERROR,
                        f"Refused app.preload of {self.spec}, so each run imports for itself: {refusal}",
                    )

    def _add_spare(self, pid: int, channel: int, output: int) -> None:
        try:
            runner = Runner(PinnedProcess(pid, self._pid, self.spec.account.uid), channel, output)
        except OSError as error:
            _close_all(channel, output)
            self._report_shortage(error)
            return
        self._runners[pid] = runner
        try:
            runner.cgroup = self._cgroups.enclose(pid) if self._cgroups else None
        except OSError as error:
            self.release(runner)
            self._report_shortage(error)
            return
        self._spares.append(runner)
        self._on_change(self)

    def _report_shortage(self, error: OSError) -> None:
        self._spares_wanted = 0
        if self._pid and self.state is State.READY:
            self._on_shortage(self, error.strerror or error)

    def _move_out_of_unit(self, left: Cgroup) -> None:
        def on_exit(failure: object) -> None:
            if failure:
                message = "What a run left running will end with the daemon's unit, since systemd-run failed"
                self._log.log(Level.WARN, f"{message}: {failure}", fields_for(None, self.spec.app))

        try:
            self._reaper.watch(move_to_scope(left), lambda code: on_exit(code and describe_exit(code)))
        except OSError as error:
            on_exit(error.strerror)

    def _send_unsent(self) -> None:
        while self._channel and self._unsent:
            try:
                self._channel.send(self._unsent[0])
            except OSError:
                return  # If the channel is full, the next report brings another try.
            self._unsent.popleft()

    def _signal(self, number: int) -> None:
        if self._pid:
            os.kill(self._pid, number)  # The process is an unreaped child, so its pid cannot be reused.

    def _close_channels(self) -> None:
        """The fork server exits when its channel closes, and so does each spare."""
        if self._channel:
            self._loop.unwatch(self._channel.fileno())
            self._channel.close()
            self._channel = None
        while self._requested:
            _close_all(*self._requested.pop())
        while self._spares:
            self.release(self._spares.pop())

    def _clean_up(self) -> None:
        self._close_channels()
        self._output.detach()
        if self._output_fd is not None:
            os.close(self._output_fd)
        self._grace_timer.close()


def _close_all(*fds: int) -> None:
    for fd in fds:
        os.close(fd)
