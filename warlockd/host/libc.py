"""The C library, for calls that Python lacks. Builds for old systems, such as conda's, lack even pidfds."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)

_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def pidfd_open(pid: int) -> int:
    return checked(libc.syscall(_SYS_PIDFD_OPEN, pid, 0))


def pidfd_send_signal(pidfd: int, number: int) -> None:
    checked(libc.syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0))
