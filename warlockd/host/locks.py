"""Lock files that hold their owner's pid. The kernel frees the lock, so none goes stale."""

import contextlib
import fcntl
import os

from warlockd.errors import WarlockdError


class PidLock:
    def __init__(self, path: str, guarded: str, mode: int = 0o600) -> None:
        """Raises WarlockdError, and disturbs nothing, if another process holds it."""
        self._path = path
        while True:
            self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode)
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                holder = os.read(self._fd, 20).decode(errors="replace").strip() or "unknown"
                os.close(self._fd)
                raise WarlockdError(
                    f"another warlockd (pid {holder}) is already running with {guarded}: "
                    "stop it, or give this one its own"
                ) from None
            if os.fstat(self._fd).st_nlink:
                break
            os.close(self._fd)  # Its holder removed it as we came.
        with contextlib.suppress(OSError):  # The lock is what matters, and it needs no room on the disk.
            os.ftruncate(self._fd, 0)
            os.write(self._fd, b"%d\n" % os.getpid())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path)
        os.close(self._fd)
