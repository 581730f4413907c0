"""Matching runs with runners, and deciding when fork servers start and retire."""

from collections import deque
from functools import partial

from warlockd.execution.fork_server import ForkServer
from warlockd.execution.fork_server_states import NEVER_READY, TAKES_RUNS, State
from warlockd.execution.reaper import Reaper
from warlockd.execution.runs import LiveRun, Observer
from warlockd.execution.sites import Sites
from warlockd.execution.specs import ProcessSpec, RunSpec
from warlockd.host.cgroups import CgroupTree
from warlockd.host.log import Log
from warlockd.host.loop import Loop, Timer
from warlockd.model import Level

_IDLE_SECONDS = 600
_MAX_IDLE = 16
_RETRY_SECONDS = 1.0
_MAX_START_SECONDS = 60


class Executor:
    """Starts runs. It keeps a fork server for each `ProcessSpec` in use, and a queue of runs at each.

    A run gets a spare as soon as there is one. All slower work, such as spawning and asking for forks, waits
    for `reconcile`, which keeps it off the path from a submission to its start.
    """

    def __init__(self, loop: Loop, log: Log, cgroups: CgroupTree | None) -> None:
        self._loop = loop
        self._log = log
        self._cgroups = cgroups
        self._reaper = Reaper(loop)
        self._queues: dict[ForkServer, deque[LiveRun]] = {}
        """Every fork server, with the runs that wait for one of its runners."""
        self._current: dict[ProcessSpec, ForkServer] = {}
        self._sites = Sites()
        self._dirty: dict[ForkServer, None] = {}
        self._idle_since: dict[ForkServer, float] = {}
        self._postponed: set[ForkServer] = set()
        self._logged_shortage: str | None = None
        self._idle_timer = Timer(loop, self._retire_idle)
        self._retry_timer = Timer(loop, self._retry)

    @property
    def has_processes(self) -> bool:
        return self._reaper.has_processes

    def start(self, spec: RunSpec, observer: Observer, *, is_held: bool = False) -> LiveRun:
        """A held run does not start until its `let_go` is called."""
        run = LiveRun(
            self._loop, self._log, spec, observer, self._enqueue, self._dequeue, self._sites.learn, is_held
        )
        self._enqueue(run)
        return run

    def reconcile(self) -> None:
        """Spawns and closes fork servers, and asks for runners. Call it at the end of each turn."""
        while self._dirty:
            fork_server = next(iter(self._dirty))
            try:
                self._reconcile(fork_server)
            finally:
                del self._dirty[fork_server]

    def retire_all(self) -> None:
        """Has each fork server exit once its runs are over."""
        for fork_server in list(self._queues):
            fork_server.retire()

    def _enqueue(self, run: LiveRun) -> None:
        spec = self._sites.process_spec(run.spec, self._current)
        fork_server = self._current.get(spec)
        if fork_server is None or fork_server.state not in TAKES_RUNS or self._is_hanging(fork_server):
            fork_server = self._current[spec] = ForkServer(
                self._loop, self._log, self._cgroups, self._reaper, spec, self._on_change, self._postpone
            )
            self._queues[fork_server] = deque()
        run.fork_server = fork_server
        self._queues[fork_server].append(run)
        self._on_change(fork_server)

    def _dequeue(self, run: LiveRun) -> None:
        self._queues[run.fork_server].remove(run)
        self._on_change(run.fork_server)

    def _is_hanging(self, fork_server: ForkServer) -> bool:
        """If a preload hangs, later runs get a new fork server, since the code may have been fixed."""
        if fork_server.state is not State.STARTING:
            return False
        return self._loop.clock.monotonic() - fork_server.spawned_at > _MAX_START_SECONDS

    def _on_change(self, fork_server: ForkServer) -> None:
        queue = self._queues[fork_server]
        while queue and (runner := fork_server.take_spare()):
            queue.popleft().assign(runner)
        self._dirty[fork_server] = None

    def _on_exit(self, fork_server: ForkServer, code: int) -> None:
        start_error = fork_server.on_exit(code)
        queue = self._queues[fork_server]
        while queue:
            queue.popleft().lose_queue(start_error)

    def _reconcile(self, fork_server: ForkServer) -> None:
        queue = self._queues[fork_server]
        if fork_server.state not in TAKES_RUNS and fork_server.state not in NEVER_READY:
            while queue:
                self._enqueue(queue.popleft())
        is_unused = not queue and not fork_server.has_runs
        if is_unused:
            fork_server.on_unused()
        self._idle_since.pop(fork_server, None)
        if fork_server.state is State.EXITED and is_unused:
            self._forget(fork_server)
        elif fork_server.state in TAKES_RUNS:
            if fork_server not in self._postponed:
                self._supply(fork_server, len(queue))
            if is_unused:
                self._note_idle(fork_server)

    def _supply(self, fork_server: ForkServer, waiting: int) -> None:
        try:
            if fork_server.state is State.NEW:
                self._reaper.watch(fork_server.spawn(), partial(self._on_exit, fork_server))
            fork_server.request_runners(waiting)
        except ConnectionError:
            pass  # The fork server has died, and SIGCHLD will say so.
        except OSError as error:
            self._postpone(fork_server, error.strerror)

    def _forget(self, fork_server: ForkServer) -> None:
        del self._queues[fork_server]
        self._postponed.discard(fork_server)
        if self._current.get(fork_server.spec) is fork_server:
            del self._current[fork_server.spec]

    def _note_idle(self, fork_server: ForkServer) -> None:
        self._idle_since[fork_server] = self._loop.clock.monotonic()
        if len(self._idle_since) > _MAX_IDLE:
            self._idle_timer.set(0)
        else:
            self._idle_timer.ensure(_IDLE_SECONDS)

    def _retire_idle(self) -> None:
        now = self._loop.clock.monotonic()
        for fork_server, since in list(self._idle_since.items()):
            if now < since + _IDLE_SECONDS and len(self._idle_since) <= _MAX_IDLE:
                self._idle_timer.set(since + _IDLE_SECONDS - now)
                return
            del self._idle_since[fork_server]
            fork_server.retire()

    def _postpone(self, fork_server: ForkServer, reason: object) -> None:
        """The host is short of processes, memory or descriptors, so try again in a while."""
        if str(reason) != self._logged_shortage:
            self._logged_shortage = str(reason)
            self._log.log(
                Level.ERROR, f"Cannot start a process for {fork_server.spec}: {reason}. Trying again"
            )
        self._postponed.add(fork_server)
        self._retry_timer.ensure(_RETRY_SECONDS)

    def _retry(self) -> None:
        if self._postponed:
            self._retry_timer.set(_RETRY_SECONDS)
        else:
            self._logged_shortage = None  # A whole period passed without a failure, so the shortage is over.
        while self._postponed:
            self._on_change(self._postponed.pop())
