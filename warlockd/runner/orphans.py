"""Finding and killing all the descendants of a process.

The daemon, each fork server and each runner are subreapers: an orphan below one becomes its child, and not
init's. So neither `setsid` nor a double fork gets a process out of reach. Killing the children of a subreaper
until it has none kills all its descendants.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import resource

from .libc import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

RLIMIT_LOCKS = 10
"""The limit that marks a daemon's processes. `warlockd.execution.leftovers` explains it."""

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT
_prctl = libc.prctl
_status = (ctypes.c_int * 1)()
_usage = (ctypes.c_long * 64)()


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def on_parent_death(signal: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal, 0, 0, 0)


def unmark() -> None:
    """Keeps the daemon's next start from killing this process, and those that it starts from now on."""
    hard = resource.getrlimit(RLIMIT_LOCKS)[1]
    resource.setrlimit(RLIMIT_LOCKS, (hard, hard))


def reap(pid: int) -> tuple[int, bytes]:
    """Reaps that child, or any for -1. Returns its pid, 0 if it lives, and JSON members about its exit.

    `os.wait4` would import `resource` at each call, and the app may have its own module of that name.
    """
    pid = libc.wait4(pid, _status, os.WNOHANG, _usage)
    if pid <= 0:
        return 0, b""
    user, user_micro, system, system_micro, kibibytes = _usage[:5]
    cpu = (user + system) * 1_000_000 + user_micro + system_micro
    code = os.waitstatus_to_exitcode(_status[0])
    return pid, b'"code":%d,"cpu":%de-6,"memory":%d' % (code, cpu, kibibytes * 1024)


def has_children() -> bool:
    # `os.waitid` would raise an exception, which costs a runner several pages.
    return not libc.waitid(os.P_ALL, 0, None, _PEEK)


def children() -> dict[int, bool]:
    """Maps each child's pid to whether it is alive."""
    found = {}
    for pid in _list_candidates():
        try:
            found[pid] = os.waitid(os.P_PID, pid, _PEEK) is None
        except ChildProcessError:
            continue
    return found


def _list_candidates() -> list[int]:
    """The kernel lists the children of each thread. Where it does not, any process may be one."""
    names: list[bytes] = []
    try:
        for thread in os.listdir("/proc/self/task"):
            with open(f"/proc/self/task/{thread}/children", "rb", buffering=0) as file:
                names += file.read().split()
    except (FileNotFoundError, ProcessLookupError):
        names = os.listdir(b"/proc")
    return [int(name) for name in names if name.isdigit()]


def kill_children(spared: "Container[int]" = ()) -> dict[int, bool]:
    """Sends SIGKILL, and returns the children that got it, as `children` does. Repeat until none is left."""
    killed = {}
    for pid, alive in children().items():
        if pid not in spared:
            try:
                os.kill(pid, _signal.SIGKILL)
            except PermissionError:
                continue  # The child became another user, through sudo perhaps. Only a cgroup can kill it.
            killed[pid] = alive
    return killed


def end_descendants(spared: "Container[int]" = ()) -> None:
    while killed := kill_children(spared):
        for pid in killed:
            os.waitpid(pid, 0)
