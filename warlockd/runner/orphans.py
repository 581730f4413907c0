"""Finding and killing all the descendants of a process.

The daemon, each fork server and each runner are subreapers: an orphan below one becomes its child, and not
init's. So neither `setsid` nor a double fork gets a process out of reach. Killing the children of a subreaper
until it has none kills all its descendants.
"""

import _signal  # type: ignore[import-not-found]
import os
import resource
import sys

from .libc import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

RLIMIT_LOCKS = 10
"""The limit that marks a daemon's processes. `warlockd.execution.leftovers` explains it."""

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT


def adopt_orphans() -> None:
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def on_parent_death(signal: int) -> None:
    libc.prctl(_PR_SET_PDEATHSIG, signal, 0, 0, 0)


def unmark() -> None:
    """Keeps the daemon's next start from killing this process, and those that it starts from now on."""
    hard = resource.getrlimit(RLIMIT_LOCKS)[1]
    resource.setrlimit(RLIMIT_LOCKS, (hard, hard))


def wait(pid: int, options: int) -> "tuple[int, int, resource.struct_rusage]":
    """`wait4` imports `resource` at each call, and the app may have its own module of that name."""
    apps_module = sys.modules.get("resource")
    if apps_module is resource:
        return os.wait4(pid, options)
    sys.modules["resource"] = resource
    try:
        return os.wait4(pid, options)
    finally:
        del sys.modules["resource"]
        if apps_module:
            sys.modules["resource"] = apps_module


def describe_exit(status: int, usage: "resource.struct_rusage") -> bytes:
    """The members of a report about an exit, as JSON."""
    facts = (os.waitstatus_to_exitcode(status), (usage[0] + usage[1]) * 1e6 + 0.5, usage[2] * 1024)
    return b'"code":%d,"cpu":%de-6,"memory":%d' % facts


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, _PEEK)
    except ChildProcessError:
        return False
    return True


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
