"""Keeping descendants findable, and ending them. A subreaper adopts every orphan below it."""

import _signal  # type: ignore[import-not-found]
import os

from .libc import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_LOOK_ONLY = os.WEXITED | os.WNOHANG | os.WNOWAIT


def adopt_orphans() -> None:
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def on_parent_death(signal: int) -> None:
    libc.prctl(_PR_SET_PDEATHSIG, signal, 0, 0, 0)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, _LOOK_ONLY)
    except ChildProcessError:
        return False
    return True


def children() -> dict[int, bool]:
    """Each child's pid, and whether it is still alive. Not every kernel lists them, so ask of every pid."""
    found = {}
    for name in os.listdir("/proc"):
        if name.isdigit():
            try:
                found[int(name)] = os.waitid(os.P_PID, int(name), _LOOK_ONLY) is None
            except ChildProcessError:
                continue
    return found


def kill_children(spared: "Container[int]" = ()) -> dict[int, bool]:
    """Like `children`, for those that were sent SIGKILL. Their own come next: repeat until there are none."""
    killed = {}
    for pid, alive in children().items():
        if pid not in spared:
            try:
                os.kill(pid, _signal.SIGKILL)
            except PermissionError:
                continue  # It became another user, through sudo say. Only a cgroup reaches it.
            killed[pid] = alive
    return killed


def end_descendants() -> None:
    while killed := kill_children():
        for pid in killed:
            os.waitpid(pid, 0)
