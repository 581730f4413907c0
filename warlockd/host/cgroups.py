"""A cgroup for each run, where systemd has delegated a subtree to the daemon.

No controller is enabled below the daemon's cgroup, so the daemon and its fork servers may stay in it.
"""

import contextlib
import errno
import itertools
import os

_MOUNTS = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified")
_MAX_MOVES = 10


class Cgroup:
    """One run's cgroup, which holds all of its processes whatever user they become."""

    def __init__(self, path: str) -> None:
        self.path = path

    def add(self, pid: int) -> None:
        self._write("cgroup.procs", b"%d" % pid)

    def members(self) -> list[int]:
        """The processes in this cgroup and below it."""
        pids: list[int] = []
        for folder, _, _ in os.walk(self.path):
            with contextlib.suppress(OSError), open(f"{folder}/cgroup.procs") as file:
                pids += map(int, file)
        return pids

    def move_to(self, other: "Cgroup") -> bool:
        """Moves every process. Returns whether none is left."""
        for _ in range(_MAX_MOVES):  # A process may fork before it is moved.
            if not (members := self.members()):
                return True
            for pid in members:
                with contextlib.suppress(OSError):
                    other.add(pid)
        return False

    def kill(self) -> None:
        """Kills every process in this cgroup and below it, in one step that no fork can outrun."""
        # The cgroup may be gone, and Linux before 5.14 lacks the file. The fork server's sweep still works.
        with contextlib.suppress(OSError):
            self._write("cgroup.kill", b"1")

    def remove(self) -> bool:
        """Returns False if a process is still in the cgroup."""
        try:
            os.rmdir(self.path)
        except OSError as error:
            return self._remove_nested() if error.errno == errno.EBUSY else error.errno == errno.ENOENT
        return True

    def _remove_nested(self) -> bool:
        """A run may have made cgroups of its own, which keep this one busy even when they are empty."""
        for folder, _, _ in os.walk(self.path, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        return not os.path.exists(self.path)

    def _write(self, name: str, value: bytes) -> None:
        fd = os.open(f"{self.path}/{name}", os.O_WRONLY)
        try:
            os.write(fd, value)
        finally:
            os.close(fd)


class CgroupTree:
    """The subtree that systemd has delegated, in which the daemon makes the runs' cgroups."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._prefix = f"run-{os.getpid()}-"
        self._numbers = itertools.count(1)
        # A restart keeps the pid and the cgroup, so systemd has not removed the last start's cgroups.
        for name in os.listdir(path):
            if name.startswith(self._prefix):
                leftover = Cgroup(f"{path}/{name}")
                leftover.kill()
                leftover.remove()

    @classmethod
    def delegated(cls) -> "CgroupTree | None":
        """Returns the daemon's own cgroup, if the daemon is allowed to make cgroups in it."""
        path = own_cgroup()
        with contextlib.suppress(OSError):
            return cls(path) if path and _is_delegated(path) else None
        return None

    def enclose(self, pid: int) -> Cgroup:
        """Moves the process into a new cgroup. Raises OSError."""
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

    def set_free(self, cgroup: Cgroup) -> Cgroup:
        """Moves a run's processes to the cgroup `left`, which the daemon never kills, and returns that."""
        left = Cgroup(f"{self.path}/left")
        with contextlib.suppress(OSError):
            os.mkdir(left.path)
        cgroup.move_to(left)
        cgroup.remove()
        return left


def own_cgroup() -> str | None:
    """The folder of this process's cgroup, if it may move processes there."""
    with contextlib.suppress(OSError), open("/proc/self/cgroup", errors="surrogateescape") as file:
        unified = [line[3:].rstrip("\n") for line in file if line.startswith("0::")]
        for mount, own in itertools.product(_MOUNTS, unified):
            if os.access(f"{mount}{own}/cgroup.procs", os.W_OK):
                return mount + own
    return None


def _is_delegated(path: str) -> bool:
    # A user's own systemd sets no attribute, but the cgroup of a service that it starts belongs to the user.
    is_user_service = "/user@" in path and os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid())
    try:
        return is_user_service or os.getxattr(path, "user.delegate") == b"1"
    except OSError:
        return False
