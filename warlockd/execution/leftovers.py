"""Ending the processes that runs left behind when the daemon and their fork server were killed together.

Without cgroups nothing then leads to them: their parent is init, and they may have a session and an
environment of their own. So they carry a mark. The daemon sets its soft limit on file locks, which Linux has
ignored since 2.4, to a huge number that stands for its runtime folder and its pid. Every descendant inherits
that across fork and exec, at no cost, and /proc shows it.
"""

import contextlib
import os
import re
import resource
import select
import signal
import time
import zlib

from warlockd.host.libc import pidfd_open, pidfd_send_signal
from warlockd.runner.orphans import RLIMIT_LOCKS

_PID_BITS = 22
_FOLDER_BITS = 40
_TIMEOUT = 5.0
"""A process that is stuck in the kernel must not keep the daemon from starting."""


def take_over(runtime_path: str) -> int:
    """Kills what earlier daemons of this folder left, and marks what this one starts. Returns how many.

    The caller must hold the folder's lock.
    """
    folder, ended = _fingerprint(runtime_path), set[int]()
    deadline = time.monotonic() + _TIMEOUT
    # A process may fork just before it is killed, so look again until none is found.
    while time.monotonic() < deadline and (killed := _kill_marked(folder)):
        ended.update(killed)
        time.sleep(0.005)
    with contextlib.suppress(ValueError):  # An operator has set a hard limit.
        hard = resource.getrlimit(RLIMIT_LOCKS)[1]
        resource.setrlimit(RLIMIT_LOCKS, (folder << _PID_BITS | os.getpid(), hard))
    return len(ended)


def _fingerprint(folder: str) -> int:
    """The path alone would not do, since a container may have the same."""
    status = os.stat(folder)
    identity = b"%d %d %b" % (status.st_dev, status.st_ino, os.fsencode(os.path.realpath(folder)))
    return 1 << _FOLDER_BITS | (status.st_ino & 0xFF) << 32 | zlib.crc32(identity)


def _kill_marked(folder: int) -> list[int]:
    killed = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):  # The process has gone, or is another user's.
            if _is_leftover(pid, folder) and _kill(pid, folder):
                killed.append(pid)
    return killed


def _kill(pid: int, folder: int) -> bool:
    """Returns whether the process was alive. It is pinned and then checked, in case its pid was reused."""
    pidfd = pidfd_open(pid)
    try:
        exited = select.poll()
        exited.register(pidfd)
        if exited.poll(0) or not _is_leftover(pid, folder):
            return False
        pidfd_send_signal(pidfd, signal.SIGKILL)
        return True
    finally:
        os.close(pidfd)


def _is_leftover(pid: int, folder: int) -> bool:
    marked, daemon = divmod(_read_number(pid, "limits", rb"\nMax file locks +(\d+)"), 1 << _PID_BITS)
    if marked != folder or pid == os.getpid():
        return False
    # A daemon whose folder was deleted and made again may still be running, with all its runs below it.
    while pid and pid != daemon:
        pid = _read_number(pid, "status", rb"\nPPid:\t(\d+)")
    return not pid


def _read_number(pid: int, name: str, pattern: bytes) -> int:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            match = re.search(pattern, file.read(4096))
    except (FileNotFoundError, ProcessLookupError):
        return 0  # The process has gone, or /proc hides it.
    return int(match[1]) if match else 0
