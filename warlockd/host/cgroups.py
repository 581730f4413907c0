"""A cgroup for each run, where systemd has delegated a subtree to the daemon."""

import contextlib
import itertools
import os

_MOUNTS = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified")


class Cgroup:
    def __init__(self, path: str, pid: int) -> None:
        self._path = path
        os.mkdir(path)
        try:
            self._write("cgroup.procs", b"%d" % pid)
        except OSError:
            self.remove()
            raise

    def kill(self) -> None:
        """SIGKILLs every process in it, in one step that no fork can outrun."""
        with contextlib.suppress(FileNotFoundError):
            self._write("cgroup.kill", b"1")

    def remove(self) -> bool:
        """False while a process is still in it."""
        try:
            os.rmdir(self._path)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return True

    def _write(self, name: str, value: bytes) -> None:
        fd = os.open(f"{self._path}/{name}", os.O_WRONLY)
        try:
            os.write(fd, value)
        finally:
            os.close(fd)


class CgroupTree:
    def __init__(self, path: str) -> None:
        self.path = path
        self._numbers = itertools.count(1)

    @classmethod
    def delegated(cls) -> "CgroupTree | None":
        """The daemon's own cgroup, if systemd has marked it as ours to divide."""
        with contextlib.suppress(OSError), open("/proc/self/cgroup") as file:
            own = file.read().rpartition("0::")[2].strip()
            for mount in _MOUNTS:
                with contextlib.suppress(OSError):
                    if os.getxattr(mount + own, "user.delegate") == b"1" and os.access(mount + own, os.W_OK):
                        return cls(mount + own)
        return None

    def enclose(self, pid: int) -> Cgroup:
        return Cgroup(f"{self.path}/run-{os.getpid()}-{next(self._numbers)}", pid)
