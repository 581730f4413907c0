"""Starting a program as another user, and signalling a process without mistaking it for another."""

import contextlib
import fcntl
import os
import resource
import select
import signal
from collections.abc import Mapping, Sequence
from typing import NoReturn

from warlockd.host.credentials import Account
from warlockd.host.libc import libc, pidfd_open, pidfd_send_signal

_PR_SET_PDEATHSIG = 1
_PR_CAP_AMBIENT, _CLEAR_ALL = 47, 4
_INHERITED_FILE_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)


def raise_file_limit() -> None:
    """Raises this process's limit on descriptors to the maximum. What it spawns gets the old limit."""
    hard = _INHERITED_FILE_LIMIT[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def restore_file_limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[
        1
    ]  # The hard limit may have been lowered since start-up.
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(_INHERITED_FILE_LIMIT[0], hard), hard))


def spawn(
    argv: Sequence[str], env: Mapping[str, str], fds: Sequence[int], account: Account | None, nice: int
) -> int:
    """Starts a program with `fds` as its descriptors 0, 1, 2 and so on, and no others.

    Unlike `subprocess`, it does not wait for the exec, which a user's file system could stall.
    If the exec fails, the child says why on its descriptor 2 and exits with 127.
    """
    parent, open_fds = os.getpid(), set(map(int, os.listdir("/proc/self/fd")))
    # A signal that reached the child before the exec would be written to the parent's wake-up pipe.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        if pid := os.fork():
            return pid
        _exec_in_child(argv, env, fds, open_fds, account, nice, parent)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _exec_in_child(
    argv: Sequence[str],
    env: Mapping[str, str],
    fds: Sequence[int],
    open_fds: set[int],
    account: Account | None,
    nice: int,
    parent: int,
) -> NoReturn:
    step = "arrange the descriptors"
    try:
        # Close the others first, since the parent may have used its last descriptor.
        _close(open_fds - {0, 1, 2, *fds})
        out_of_the_way = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, len(fds)) for fd in fds]
        for target, fd in enumerate(out_of_the_way):
            os.dup2(fd, target)
        _close({*fds, *out_of_the_way} - set(range(len(fds))))
        os.setsid()
        restore_file_limit()
        step = f"set process.nice to {nice}"
        if nice:  # With 0, keep the daemon's niceness: the child may have no right to lower it.
            os.setpriority(os.PRIO_PROCESS, 0, nice)
        if account:
            step = f"become the user {account.name}"
            os.setgroups(account.groups)
            os.setresgid(account.gid, account.gid, account.gid)
            os.setresuid(account.uid, account.uid, account.uid)
        libc.prctl(_PR_CAP_AMBIENT, _CLEAR_ALL, 0, 0, 0)
        # A change of user clears the parent-death signal, so set it afterwards.
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if os.getppid() == parent:
            for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            step = f"run {argv[0]}"
            os.execvpe(argv[0], list(argv), env)
    except Exception as error:
        os.write(2, os.fsencode(f"cannot {step}: {getattr(error, 'strerror', error)}\n"))
    finally:
        os._exit(127)


def _close(fds: set[int]) -> None:
    for fd in fds:
        libc.close(fd)  # `os.close` would raise for the listing's own descriptor, which is already closed.


class PinnedProcess:
    """A process that someone else forked, held by a pidfd so that its pid cannot come to mean another."""

    def __init__(self, pid: int, parent: int, uid: int) -> None:
        """Raises ProcessLookupError unless `pid` is a child of `parent` that belongs to `uid`."""
        self.pid = pid
        self._fd = pidfd_open(pid)
        try:
            with open(f"/proc/{pid}/status", "rb", buffering=0) as file:
                status = file.read(1024)
            pidfd_send_signal(self._fd, 0)  # If the process still exists, the status was its own.
            if b"\nPPid:\t%d\n" % parent not in status or b"\nUid:\t%d\t" % uid not in status:
                raise ProcessLookupError(f"process {pid} is not the runner that it was said to be")
        except BaseException:
            self.close()
            raise

    def has_exited(self) -> bool:
        """Whether the process has ended, even if its parent has not reaped it yet."""
        poll = select.poll()
        poll.register(self._fd, select.POLLIN)
        return bool(poll.poll(0))

    def signal_group(self, number: int) -> None:
        """Signals the process, and the group that it leads."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            pidfd_send_signal(self._fd, 0)
            if os.getpgid(self.pid) == self.pid:
                os.killpg(self.pid, number)
            else:
                pidfd_send_signal(self._fd, number)

    def close(self) -> None:
        os.close(self._fd)
