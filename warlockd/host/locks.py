"""Telling whether another daemon is using a path. A lock ends with its holder, so none goes stale."""

import contextlib
import fcntl
import os
import socket
import stat

from warlockd.errors import WarlockdError
from warlockd.protocol import use_address

_MAX_PID_FILE = 32


class PidLock:
    """A lock file that holds its owner's pid."""

    def __init__(self, path: str, guarded: str, mode: int = 0o600) -> None:
        """Raises WarlockdError, and disturbs nothing, if another process holds the lock."""
        self._path = path
        while True:
            self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode)
            status = os.fstat(self._fd)
            if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_PID_FILE:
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
            os.close(self._fd)  # The last holder removed the file after this process opened it.
        with contextlib.suppress(OSError):  # A full disk may refuse the pid, but the lock still works.
            os.ftruncate(self._fd, 0)
            os.write(self._fd, b"%d\n" % os.getpid())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if os.fstat(self._fd).st_nlink:  # If this file was deleted, the path may now be another's.
                os.unlink(self._path)
        os.close(self._fd)


def lock_folder(path: str) -> int:
    """Returns a descriptor that holds the lock. Unlike a lock file, this needs no write and no clean-up."""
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
            return True  # A listener exists, though it is too busy to accept or refuses this user.
        except OSError:
            return False
    return True


def _taken(guarded: str, holder: str) -> WarlockdError:
    return WarlockdError(
        f"another warlockd (pid {holder}) is already running with {guarded}: "
        "stop it, or give this one its own"
    )
