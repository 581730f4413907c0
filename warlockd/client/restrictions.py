"""Reads this thread's umask and `no_new_privs`, for neither of which Python has a plain call.

/proc has both, but reading it would be a third of a submission's work. So a process that submits often
asks the kernel directly, where that is safe.
"""

from __future__ import annotations

import os
import posix  # eventlet and gevent replace the functions of `os` with slower ones.
import sys
from collections.abc import Callable
from functools import cache

from warlockd.errors import Unavailable

_PR_GET_NO_NEW_PRIVS = 39

_last_umask: int | None = None


def read() -> tuple[int, bool]:
    global _last_umask
    # The first call does not pay for importing ctypes.
    if _last_umask is not None and len(sys._current_frames()) == 1 and (prctl := _find_prctl()):
        found = _swap_umask(), prctl(_PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 0
    else:
        found = _read_proc() or _without_proc()
    _last_umask = found[0]
    return found


def _without_proc() -> tuple[int, bool]:
    """With no way to tell, the run must not gain a privilege."""
    prctl = _find_prctl()
    return _swap_umask(), not prctl or prctl(_PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 0


def _swap_umask() -> int:
    """Only setting the umask returns it, and that affects every thread. Usually this sets what it was."""
    guess = 0o077 if _last_umask is None else _last_umask
    if (umask := os.umask(guess)) != guess:
        os.umask(umask)
    return umask


@cache
def _find_prctl() -> Callable[..., int] | None:
    try:
        import ctypes

        return ctypes.PyDLL(None).prctl
    except (ImportError, OSError, AttributeError):
        return None


def _read_proc() -> tuple[int, bool] | None:
    try:
        descriptor = posix.open("/proc/thread-self/status", os.O_RDONLY)
    except (FileNotFoundError, PermissionError):
        return None
    except OSError as error:
        raise Unavailable(f"cannot read this process's umask: {error.strerror}") from None
    try:
        status = posix.read(descriptor, 4096)
        while (privileges := status.find(b"\nNoNewPrivs:\t", 0, -1)) < 0:  # A user may be in many groups.
            if not (more := posix.read(descriptor, 2**16)):
                return None
            status += more
    finally:
        posix.close(descriptor)
    if (mask := status.find(b"\nUmask:\t")) < 0:
        return None
    return int(status[mask + 8 : mask + 12], 8), status.startswith(b"\nNoNewPrivs:\t1", privileges)
