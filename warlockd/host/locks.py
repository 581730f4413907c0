"""Telling whether a place is taken. The kernel frees a lock with its holder, so none goes stale."""

import contextlib
import fcntl
import os
import socket
import stat

from warlockd.errors import WarlockdError
from warlockd.protocol import use_address

_LONGEST_PID_FILE = 32


class PidLock:
    """A lock file that holds its owner's pid."""

    def __init__(self, path: str, guarded: str, mode: int = 0o600) -> None:
        """Raises WarlockdError, and disturbs nothing, if another process holds it."""
        self._path = path
        while True:
            self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode)
            status = os.fstat(self._fd)
            if not stat.S_ISREG(status.st_mode) or status.st_size > _LONGEST_PID_FILE:
                os.close(self._fd)
                raise WarlockdError(
                    f"{path} is not a pid file, and would be overwritten: choose another path"
                )
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                holder = os.read(self._fd, 20).decode(errors="replace").strip() or "unknown"
                os.close(self._fd)
                raise _taken(guarded, holder) from None
            if os.fstat(self._fd).st_nlink:
                break
            os.close(self._fd)  # Its holder removed it as we came.
        with contextlib.suppress(OSError):  # The lock is what matters, and it needs no room on the disk.
            os.ftruncate(self._fd, 0)
            os.write(self._fd, b"%d\n" % os.getpid())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if os.fstat(self._fd).st_nlink:  # Otherwise what is at the path is someone else's.
                os.unlink(self._path)
        os.close(self._fd)


def lock_folder(path: str) -> int:
    """A descriptor that holds the lock. Unlike a lock file, it cannot be deleted, and writes nothing."""
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        raise _taken(path, "unknown") from None
    return fd


def is_listening(path: str) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
        try:
            use_address(probe.connect, path)
        except (BlockingIOError, PermissionError):
            return True  # It is there, though too busy to accept, or closed to us.
        except OSError:
            return False
    return True


def _taken(guarded: str, holder: str) -> WarlockdError:
    return WarlockdError(
        f"another warlockd (pid {holder}) is already running with {guarded}: "
        "stop it, or give this one its own"
    )
