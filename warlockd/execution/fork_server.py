"""The daemon's end of a template: asking it for runners, and hearing of their exits."""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import termios
from collections import deque
from importlib.util import find_spec
from typing import TYPE_CHECKING, Protocol

import msgspec

import warlockd
from warlockd.execution import messages
from warlockd.execution.output import Output
from warlockd.execution.specs import ProcessSpec
from warlockd.host.cgroups import Cgroup, CgroupTree
from warlockd.host.log import Log, fields_for
from warlockd.host.loop import Loop, Timer
from warlockd.host.processes import PinnedProcess, spawn
from warlockd.model import Level
from warlockd.protocol import MAX_MESSAGE
from warlockd.runner.libc import memory_file

if TYPE_CHECKING:
    from warlockd.execution.runs import LiveRun

GRACE = 5.0
"""Seconds from asking a process to end until SIGKILL."""

_PACKAGE = os.path.dirname(warlockd.__file__)


class Owner(Protocol):
    loop: Loop
    log: Log
    cgroups: CgroupTree | None

    def mark_dirty(self, template: "ForkServer") -> None: ...
    def postpone(self, template: "ForkServer", reason: object) -> None: ...
    def remove_later(self, cgroup: Cgroup) -> None: ...


class Runner:
    """The daemon's end of a runner. It exists from the moment that its fork is ordered."""

    def __init__(self, channel: int, output: int) -> None:
        self.channel = channel
        self.output = output
        self.process: PinnedProcess | None = None
        self.cgroup: Cgroup | None = None
        self.run: LiveRun | None = None

    def signal(self, number: int) -> None:
        if self.cgroup and number == signal.SIGKILL:
            self.cgroup.kill()
        if self.process:
            self.process.signal_group(number)

    def has_unread(self) -> bool:
        """Whether some of its job is still in the channel."""
        return any(fcntl.ioctl(self.channel, termios.TIOCOUTQ, bytes(4)))


class ForkServer:
    def __init__(self, owner: Owner, process_spec: ProcessSpec) -> None:
        self.process_spec = process_spec
        self.pid: int | None = None
        self.spawned_at = 0.0
        self.waiting: deque[LiveRun] = deque()
        self.is_ready = False
        self.is_retired = False
        self._owner = owner
        self._channel: socket.socket | None = None
        self._output_fd: int | None = None
        self._output = Output(owner.loop, owner.log, "template", fields_for(None, process_spec.app))
        self._ordered: deque[Runner] = deque()
        self._spares: deque[Runner] = deque()
        self._runners: dict[int, Runner] = {}
        self._sweeps: deque[int] = deque()
        self._keeps_spares = True
        self._last_call = Timer(owner.loop, lambda: self.signal(signal.SIGKILL))

    @property
    def runs(self) -> "list[LiveRun]":
        return [runner.run for runner in self._runners.values() if runner.run]

    @property
    def is_idle(self) -> bool:
        return not self.waiting and len(self._runners) == len(self._spares)

    @property
    def last_words(self) -> str:
        return self._output.text.strip()[-4000:]

    def accept(self, run: "LiveRun") -> None:
        self.waiting.append(run)
        self._keeps_spares = True
        self._hand_over()

    def withdraw(self, run: "LiveRun") -> None:
        self.waiting.remove(run)
        self._owner.mark_dirty(self)

    def provide(self, spares: int) -> None:
        """Sees to a runner for each waiting run, and that many more. Raises OSError if the host has none."""
        if self.pid is None:
            self._spawn()
        # Few at a time, since the channel's buffer is small and a template that is stuck reads nothing.
        wanted = min(len(self.waiting) + (spares if self._keeps_spares else 0) - len(self._spares), 16)
        while self.is_ready and self._channel and len(self._ordered) < wanted:
            self._order_fork(self._channel)

    def sweep(self, pid: int) -> None:
        """Has what a runner left behind killed. The run hears when it is all gone."""
        self._sweeps.append(pid)
        self._order_sweeps()

    def release(self, runner: Runner) -> None:
        """Lets go of a runner. One that is still waiting for a job then exits."""
        os.close(runner.channel)
        os.close(runner.output)
        if runner.process:
            del self._runners[runner.process.pid]
            runner.process.close()
        if runner.cgroup and not runner.cgroup.remove():
            self._owner.remove_later(runner.cgroup)
        self._owner.mark_dirty(self)

    def signal(self, number: int) -> None:
        if self.pid:
            os.kill(self.pid, number)  # It is our child and unreaped, so the pid is still its own.

    def dismiss(self) -> None:
        """Closes its channel and those of its spares, at which it ends them and exits."""
        if self.pid:
            self.signal(signal.SIGCONT if self.is_ready else signal.SIGKILL)
            self._last_call.ensure(GRACE)
        if self._channel:
            self._owner.loop.unwatch(self._channel.fileno())
            self._channel.close()
            self._channel = None
        while self._ordered or self._spares:
            self.release((self._ordered or self._spares).pop())

    def buried(self) -> None:
        """Takes in its last reports, once its process has been reaped."""
        self.pid, self.is_retired = 0, True
        self._listen()
        self.dismiss()
        self._last_call.cancel()
        self._output.detach()
        if self._output_fd is not None:
            os.close(self._output_fd)

    def _spawn(self) -> None:
        process_spec = self.process_spec
        cloudpickle = find_spec("cloudpickle")
        assert cloudpickle and cloudpickle.origin
        setup = {
            "directory": process_spec.directory,
            "path": process_spec.path,
            "env_file": process_spec.env_file,
            "overrides": dict(process_spec.overrides),
            "preload": process_spec.preload,
            "by_value": process_spec.by_value,
            "supplied": {
                "warlockd": os.path.dirname(_PACKAGE),
                "cloudpickle": os.path.dirname(os.path.dirname(cloudpickle.origin)),
            },
            "max_message": MAX_MESSAGE,
            "stamps": {},
        }
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            channel, output, fds = self._connect(socket.SOCK_SEQPACKET, ours, theirs)
            nothing = theirs.enter_context(open(os.devnull, "rb", buffering=0))
            setup_file = theirs.enter_context(open(memory_file(), "wb", buffering=0))
            setup_file.write(msgspec.json.encode(setup))
            self.pid = spawn(
                [process_spec.python, f"{_PACKAGE}/runner/start.py"],
                process_spec.environment(),
                [nothing.fileno(), fds[1], fds[1], fds[0], setup_file.fileno()],
                process_spec.account if process_spec.account.uid != os.geteuid() else None,
                process_spec.nice,
            )
            ours.pop_all()
        self._channel, self._output_fd = channel, output
        self.spawned_at = self._owner.loop.clock.monotonic()
        self._output.attach(output)
        self._owner.loop.watch(channel.fileno(), self._listen)

    def _order_fork(self, template: socket.socket) -> None:
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            channel, output, fds = self._connect(socket.SOCK_STREAM, ours, theirs)
            template.sendmsg([b"fork"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("2i", *fds))])
            ours.pop_all()
        self._ordered.append(Runner(channel.detach(), output))

    def _order_sweeps(self) -> None:
        with contextlib.suppress(OSError):  # If the channel is full, the rest go as answers come.
            while self._channel and self._sweeps:
                self._channel.send(b"sweep %d" % self._sweeps[0])
                self._sweeps.popleft()

    def _connect(
        self, kind: int, ours: contextlib.ExitStack, theirs: contextlib.ExitStack
    ) -> tuple[socket.socket, int, tuple[int, int]]:
        """A channel and an output pipe: our end of each, then both of theirs.

        The daemon makes them, because reading a descriptor of a user's choosing could block.
        """
        near, far = socket.socketpair(socket.AF_UNIX, kind)
        ours.callback(near.close)
        theirs.callback(far.close)
        reader, writer = os.pipe()
        ours.callback(os.close, reader)
        theirs.callback(os.close, writer)
        near.setblocking(False)
        os.set_blocking(reader, False)
        if self.process_spec.account.uid != os.geteuid():
            os.fchown(writer, self.process_spec.account.uid, -1)  # Or opening /dev/stdout would be refused.
        return near, reader, (far.fileno(), writer)

    def _listen(self) -> None:
        for _ in range(256):
            if not self._channel:
                return
            try:
                message = self._channel.recv(16384)
                report = messages.decode(messages.FROM_TEMPLATE, message) if message else None
            except BlockingIOError:
                return
            except ConnectionResetError:
                continue  # It died with orders unread. What it had reported comes next.
            except ValueError as error:
                self._owner.log.log(Level.ERROR, f"Killing the template of {self.process_spec}: {error}")
                self.signal(signal.SIGKILL)
                report = None
            if report is None:
                # One that is on its way out is left time to give its own exit status.
                self.is_retired = True
                self._owner.loop.unwatch(self._channel.fileno())
                self._owner.mark_dirty(self)
                self._last_call.ensure(GRACE)
                return
            self._hear(report)
            self._order_sweeps()

    def _hear(self, report: object) -> None:
        match report:
            case messages.Ready(refusal):
                self.is_ready = True
                self._owner.mark_dirty(self)
                if refusal:
                    self._owner.log.log(
                        Level.ERROR,
                        f"Refused app.preload of {self.process_spec}, "
                        f"so each run imports for itself: {refusal}",
                    )
            case messages.Forked(pid) if self._ordered and pid not in self._runners:
                self._adopt(self._ordered.popleft(), pid)
            case messages.Unforked(reason) if self._ordered:
                self.release(self._ordered.popleft())
                self._owner.postpone(self, reason)
            case messages.Exited(pid) if runner := self._runners.get(pid):
                if runner.run:
                    runner.run.exited(report)
                else:
                    self._keeps_spares = False  # Or spares that die at birth would be forked without end.
                    self._spares.remove(runner)
                    self.release(runner)
            case messages.Swept(pid, count) if (runner := self._runners.get(pid)) and runner.run:
                runner.run.swept(count)

    def _adopt(self, runner: Runner, pid: int) -> None:
        try:
            runner.process = PinnedProcess(pid, self.pid or 0, self.process_spec.account.uid)
            self._runners[pid] = runner
            if self._owner.cgroups:
                runner.cgroup = self._owner.cgroups.enclose(pid)
        except OSError as error:
            self.release(runner)
            self._keeps_spares = False
            if not self.is_retired:
                self._owner.postpone(self, error.strerror or error)
        else:
            self._spares.append(runner)
            self._hand_over()

    def _hand_over(self) -> None:
        while self.waiting and self._spares and not self.is_retired:
            runner = self._spares.popleft()
            runner.run = self.waiting.popleft()
            runner.run.begin(runner)
        self._owner.mark_dirty(self)
