"""A cgroup for each run, where systemd has delegated a subtree to the daemon.

No controller is enabled below the daemon's cgroup, so the daemon and its templates may stay in it.
"""

import contextlib
import errno
import itertools
import os

_MOUNTS = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified")


class Cgroup:
    def __init__(self, path: str) -> None:
        self._path = path

    def add(self, pid: int) -> None:
        self._write("cgroup.procs", b"%d" % pid)

    def kill(self) -> None:
        """SIGKILLs every process in it and below it, in one step that no fork can outrun."""
        # It may be gone, and Linux before 5.14 lacks the file. The template's sweep does without.
        with contextlib.suppress(OSError):
            self._write("cgroup.kill", b"1")

    def remove(self) -> bool:
        """False while a process is still in it."""
        try:
            os.rmdir(self._path)
        except OSError as error:
            return self._remove_nested() if error.errno == errno.EBUSY else error.errno == errno.ENOENT
        return True

    def _remove_nested(self) -> bool:
        """A run may have made cgroups of its own, which hold this one even when they are empty."""
        for folder, _, _ in os.walk(self._path, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        return not os.path.exists(self._path)

    def _write(self, name: str, value: bytes) -> None:
        fd = os.open(f"{self._path}/{name}", os.O_WRONLY)
        try:
            os.write(fd, value)
        finally:
            os.close(fd)


class CgroupTree:
    def __init__(self, path: str) -> None:
        self.path = path
        self._prefix = f"run-{os.getpid()}-"
        self._numbers = itertools.count(1)
        # A restart keeps the pid and the cgroup, so systemd has had no chance to tidy up.
        for name in os.listdir(path):
            if name.startswith(self._prefix):
                leftover = Cgroup(f"{path}/{name}")
                leftover.kill()
                leftover.remove()

    @classmethod
    def delegated(cls) -> "CgroupTree | None":
        """The daemon's own cgroup, if it is ours to divide."""
        with contextlib.suppress(OSError), open("/proc/self/cgroup", errors="surrogateescape") as file:
            unified = [line[3:].rstrip("\n") for line in file if line.startswith("0::")]
            for mount, own in itertools.product(_MOUNTS, unified):
                if os.access(f"{mount}{own}/cgroup.procs", os.W_OK) and _is_delegated(mount + own):
                    return cls(mount + own)
        return None

    def enclose(self, pid: int) -> Cgroup:
        while True:
            with contextlib.suppress(FileExistsError):
                os.mkdir(path := f"{self.path}/{self._prefix}{next(self._numbers)}")
                break
        cgroup = Cgroup(path)
        try:
            cgroup.add(pid)
        except OSError:
            cgroup.remove()
            raise
        return cgroup


def _is_delegated(path: str) -> bool:
    # A user's own systemd marks nothing. The cgroup of a service that it started is that user's.
    is_user_service = "/user@" in path and os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid())
    try:
        return is_user_service or os.getxattr(path, "user.delegate") == b"1"
    except OSError:
        return False
