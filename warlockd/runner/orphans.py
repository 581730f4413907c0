"""Finding and killing all the descendants of a process.

The daemon, each fork server and each runner are subreapers: an orphan below one becomes its child, and not
init's. So neither `setsid` nor a double fork gets a process out of reach. Killing the children of a subreaper
until it has none kills all its descendants.
"""

import _signal  # type: ignore[import-not-found]
import os

from .libc import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT


def adopt_orphans() -> None:
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def on_parent_death(signal: int) -> None:
    libc.prctl(_PR_SET_PDEATHSIG, signal, 0, 0, 0)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, _PEEK)
    except ChildProcessError:
        return False
    return True


def children() -> dict[int, bool]:
    """Maps each child's pid to whether it is alive. Not every kernel lists children, so try every pid."""
    found = {}
    for name in os.listdir("/proc"):
        if name.isdigit():
            try:
                found[int(name)] = os.waitid(os.P_PID, int(name), _PEEK) is None
            except ChildProcessError:
                continue
    return found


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


def end_descendants() -> None:
    while killed := kill_children():
        for pid in killed:
            os.waitpid(pid, 0)
