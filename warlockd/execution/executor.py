"""The executor: it gives each run a template, keeps spares ready, and reaps whatever ends."""

import os
import signal

from warlockd.execution.fork_server import ForkServer
from warlockd.execution.outcome import describe_exit
from warlockd.execution.runs import LiveRun, Observer
from warlockd.execution.specs import ProcessSpec, RunSpec
from warlockd.host.cgroups import Cgroup, CgroupTree
from warlockd.host.log import Log
from warlockd.host.loop import Loop, Timer
from warlockd.model import Level
from warlockd.runner import orphans

_SPARES = 1
_IDLE_SECONDS = 600
_MAX_IDLE = 16
_RETRY_SECONDS = 1.0
_SLOWEST_START = 60


class Executor:
    def __init__(self, loop: Loop, log: Log, cgroups: CgroupTree | None) -> None:
        self.loop = loop
        self.log = log
        self.cgroups = cgroups
        self._current: dict[ProcessSpec, ForkServer] = {}
        self._by_pid: dict[int, ForkServer] = {}
        self._needy: dict[ForkServer, None] = {}
        self._postponed: set[ForkServer] = set()
        self._idle_since: dict[ForkServer, float] = {}
        self._full_cgroups: list[Cgroup] = []
        self._is_sweeping = False
        self._idle_timer = Timer(loop, self._retire_idle)
        self._retry_timer = Timer(loop, self._retry)
        self._shortage: str | None = None
        # A script that ends in `exec warlockd run` leaves us children that are none of our business.
        self._inherited = set(orphans.children())
        orphans.adopt_orphans()
        loop.on_signal(signal.SIGCHLD, self._reap)

    @property
    def has_processes(self) -> bool:
        return bool(self._by_pid) or self._is_sweeping

    def start(self, order: RunSpec, observer: Observer, *, is_held: bool = False) -> LiveRun:
        run = LiveRun(self.loop, self.log, order, observer, self._place, is_held)
        self._place(run)
        return run

    def reconcile(self) -> None:
        """At the end of a turn, when no start is waiting on us: forks spares and dismisses templates."""
        while self._needy:
            template = next(iter(self._needy))
            try:
                self._reconcile(template)
            finally:
                del self._needy[template]

    def retire_all(self) -> None:
        """Each template ends once its runs have."""
        for template in {*self._current.values(), *self._by_pid.values()}:
            template.is_retired = True
            self.mark_dirty(template)

    def mark_dirty(self, template: ForkServer) -> None:
        self._needy[template] = None

    def postpone(self, template: ForkServer, reason: object) -> None:
        if str(reason) != self._shortage:
            self._shortage = str(reason)
            self.log.log(
                Level.ERROR, f"Cannot start a process for {template.process_spec}: {reason}. Trying again"
            )
        self._postponed.add(template)
        self._retry_timer.ensure(_RETRY_SECONDS)

    def remove_later(self, cgroup: Cgroup) -> None:
        cgroup.kill()
        self._full_cgroups.append(cgroup)
        self._retry_timer.ensure(_RETRY_SECONDS)

    def _place(self, run: LiveRun) -> None:
        process_spec = run.order.process_spec
        template = self._current.get(process_spec)
        if template is None or template.is_retired or self._is_hanging(template):
            template = self._current[process_spec] = ForkServer(self, process_spec)
        run.template = template
        template.accept(run)

    def _is_hanging(self, template: ForkServer) -> bool:
        """In its preload, say. Later runs get another, since the code may have been mended."""
        if template.is_ready or not template.pid:
            return False
        return self.loop.clock.monotonic() - template.spawned_at > _SLOWEST_START

    def _reconcile(self, template: ForkServer) -> None:
        if template.is_retired and template.is_ready:
            while template.waiting:
                self._place(template.waiting.popleft())
        self._idle_since.pop(template, None)
        if template.is_idle and (template.is_retired or not template.is_ready):
            self._dismiss(template)
            return
        if not template.is_retired and template not in self._postponed:
            try:
                template.provide(_SPARES)
            except ConnectionError:
                pass  # It has died, and SIGCHLD is on its way.
            except OSError as error:
                self.postpone(template, error.strerror)
            if template.pid:
                self._by_pid[template.pid] = template
        if template.is_idle:
            self._idle_since[template] = self.loop.clock.monotonic()
            if len(self._idle_since) > _MAX_IDLE:
                self._idle_timer.set(0)
            else:
                self._idle_timer.ensure(_IDLE_SECONDS)

    def _dismiss(self, template: ForkServer) -> None:
        template.is_retired = True
        if self._current.get(template.process_spec) is template:
            del self._current[template.process_spec]
        template.dismiss()

    def _retire_idle(self) -> None:
        now = self.loop.clock.monotonic()
        for template, since in list(self._idle_since.items()):
            if now < since + _IDLE_SECONDS and len(self._idle_since) <= _MAX_IDLE:
                self._idle_timer.set(since + _IDLE_SECONDS - now)
                return
            del self._idle_since[template]
            template.is_retired = True
            self.mark_dirty(template)

    def _retry(self) -> None:
        if not self._postponed:
            self._shortage = None
        else:
            self._retry_timer.set(_RETRY_SECONDS)
        while self._postponed:
            self.mark_dirty(self._postponed.pop())
        self._full_cgroups = [cgroup for cgroup in self._full_cgroups if not cgroup.remove()]
        if self._full_cgroups:
            self._retry_timer.set(_RETRY_SECONDS)
        if self._is_sweeping:
            self._sweep()

    def _reap(self) -> None:
        while orphans.has_children():
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            self._inherited.discard(pid)
            if template := self._by_pid.pop(pid, None):
                self._on_exit(template, os.waitstatus_to_exitcode(status))
        if self._is_sweeping:
            self._sweep()

    def _on_exit(self, template: ForkServer, code: int) -> None:
        ended_its_own = code == 0 and template.is_ready and template.is_idle
        template.buried()
        self.mark_dirty(template)
        if not ended_its_own:
            self._sweep()  # What was below it is ours now.
        fate = f"its template {'was ' if code < 0 else ''}{describe_exit(code)}"
        if not template.is_ready:
            fate = f"could not start: {template.last_words if code > 0 and template.last_words else fate}"
        for run in [*template.runs, *template.waiting]:
            run.lose_template(fate)

    def _sweep(self) -> None:
        try:
            self._is_sweeping = bool(orphans.kill_children(spared=self._by_pid.keys() | self._inherited))
        except OSError:  # There is no descriptor left to look with.
            self._is_sweeping = True
            self._retry_timer.ensure(_RETRY_SECONDS)
