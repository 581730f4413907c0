"""Reaping the daemon's children, and removing the processes and cgroups that they leave."""

import os
import signal
from collections.abc import Callable

from warlockd.host.cgroups import Cgroup
from warlockd.host.loop import Loop, Timer
from warlockd.runner import orphans

_RETRY_SECONDS = 1.0


class Reaper:
    """The one caller of `waitpid`. It makes the daemon a subreaper, so no orphan of a run gets away."""

    def __init__(self, loop: Loop) -> None:
        self._on_exit: dict[int, Callable[[int], object]] = {}
        # A script that ends in `exec warlockd run` passes its children on, and those must not be killed.
        self._spared = set(orphans.children())
        self._has_orphans = False
        self._busy_cgroups: list[Cgroup] = []
        self._retry_timer = Timer(loop, self._retry)
        orphans.adopt_orphans()
        loop.on_signal(signal.SIGCHLD, self._reap)

    @property
    def has_processes(self) -> bool:
        return bool(self._on_exit) or self._has_orphans

    def watch(self, pid: int, on_exit: Callable[[int], object]) -> None:
        """Calls `on_exit` with the child's exit code, which is negative for a signal."""
        self._on_exit[pid] = on_exit

    def spare(self, pids: set[int]) -> None:
        """Keeps `kill_orphans` from these children."""
        self._spared |= pids

    def kill_orphans(self) -> None:
        """Kills the children that nobody watches. Each death may orphan more, so each SIGCHLD repeats it."""
        try:
            self._has_orphans = bool(orphans.kill_children(spared=self._on_exit.keys() | self._spared))
        except OSError:  # Listing /proc needs a descriptor, and none is left.
            self._has_orphans = True
            self._retry_timer.ensure(_RETRY_SECONDS)

    def remove_cgroup(self, cgroup: Cgroup) -> None:
        """Removes the cgroup now, or kills its processes and removes it once they are gone."""
        if not cgroup.remove():
            cgroup.kill()
            self._busy_cgroups.append(cgroup)
            self._retry_timer.ensure(_RETRY_SECONDS)

    def _reap(self) -> None:
        while orphans.has_children():
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            self._spared.discard(pid)
            if on_exit := self._on_exit.pop(pid, None):
                on_exit(os.waitstatus_to_exitcode(status))
        if self._has_orphans:
            self.kill_orphans()

    def _retry(self) -> None:
        self._busy_cgroups = [cgroup for cgroup in self._busy_cgroups if not cgroup.remove()]
        if self._busy_cgroups:
            self._retry_timer.set(_RETRY_SECONDS)
        if self._has_orphans:
            self.kill_orphans()
