"""Starting a program as another user, and signalling a process without mistaking it for another."""

import contextlib
import fcntl
import os
import resource
import select
import signal
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from warlockd.host.credentials import Account
from warlockd.host.keyrings import join_new_keyring
from warlockd.host.libc import checked, libc, pidfd_open, pidfd_send_signal

_PR_SET_PDEATHSIG = 1
_PR_SET_NO_NEW_PRIVS = 38
_PR_CAP_AMBIENT, _CLEAR_ALL = 47, 4
_INHERITED_FILE_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)


def raise_file_limit() -> None:
    """Raises this process's limit on descriptors to the maximum. What it spawns gets the old limit."""
    hard = _INHERITED_FILE_LIMIT[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def restore_file_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # It may have been lowered since start-up.
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(_INHERITED_FILE_LIMIT[0], hard), hard))


def open_fds() -> set[int]:
    """Asks the kernel, since the limit on descriptors may be far too high to count up to."""
    return set(map(int, os.listdir("/proc/self/fd")))


def close_fds(fds: set[int]) -> None:
    for fd in fds:
        libc.close(fd)  # `os.close` would raise for the listing's own descriptor, which is already closed.


class Launch(NamedTuple):
    """A program to start, and the kind of process that it gets."""

    argv: list[str]
    env: dict[str, str]
    """These take effect only at the exec, by when the process is its user's."""
    account: Account | None
    """None stays this process's user."""
    nice: int
    umask: int | None
    no_new_privs: bool
    before_exec: Callable[[dict[str, str]], dict[str, str]]
    """Called last, as the user. It may change `env`, or raise to say why the program must not start."""


def spawn(launch: Launch, fds: Sequence[int]) -> int:
    """Starts a program with `fds` as its descriptors 0, 1, 2 and so on, and no others.

    Unlike `subprocess`, it does not wait for the exec, which a user's file system could stall.
    If the exec fails, the child says why on its descriptor 2 and exits with 127.
    """
    parent, unwanted = os.getpid(), open_fds() - {0, 1, 2, *fds}
    # A signal that reached the child before the exec would be written to the parent's wake-up pipe.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        if pid := os.fork():
            return pid
        _exec_in_child(launch, fds, unwanted, parent)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _exec_in_child(launch: Launch, fds: Sequence[int], unwanted: set[int], parent: int) -> NoReturn:
    argv, env, account, nice, umask, no_new_privs, before_exec = launch
    step = "arrange the descriptors"
    try:
        # Close the others first, since the parent may have used its last descriptor.
        close_fds(unwanted)
        out_of_the_way = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, len(fds)) for fd in fds]
        for target, fd in enumerate(out_of_the_way):
            os.dup2(fd, target)
        close_fds({*fds, *out_of_the_way} - set(range(len(fds))))
        os.setsid()
        restore_file_limit()
        step = f"set process.nice to {nice}"
        if nice:  # With 0, keep the daemon's niceness: the child may have no right to lower it.
            os.setpriority(os.PRIO_PROCESS, 0, nice)
        if account:
            step = f"become the user {account.name}"
            _become(account)
        if umask is not None:
            os.umask(umask)
        if no_new_privs:
            step = "set no_new_privs"
            checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        libc.prctl(_PR_CAP_AMBIENT, _CLEAR_ALL, 0, 0, 0)
        # A change of user clears the parent-death signal, so set it afterwards.
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if os.getppid() == parent:
            for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            step = f"run {argv[0]}"
            os.execvpe(argv[0], argv, before_exec(env))
    except Exception as error:
        os.write(2, os.fsencode(f"cannot {step}: {getattr(error, 'strerror', error)}\n"))
    finally:
        os._exit(127)


def _become(account: Account) -> None:
    # Root leaves the daemon's keyring first, since a user whose quota of keys is used up could not.
    join_new_keyring()
    os.setgroups(account.groups)
    os.setresgid(account.gid, account.gid, account.gid)
    os.setresuid(account.uid, account.uid, account.uid)
    join_new_keyring(with_users_keys=True)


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
