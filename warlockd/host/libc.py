"""The C library, for calls that Python lacks. Builds for old systems, such as conda's, lack even pidfds."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)

_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BLOCK = 2**19
"""Larger than any buffer for a read, since mapping a block costs two system calls."""


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def return_large_blocks() -> None:
    """Has malloc give each large block back to the kernel as it is freed.

    glibc starts out that way, but raises its threshold to the largest block that it has seen, up to 32 MiB.
    Later blocks then come from the heap, where one small allocation above them keeps them all resident.
    Setting the threshold turns that off. musl has no `mallopt`, and returns large blocks by itself.
    """
    if mallopt := getattr(libc, "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
        # At the default of 128 KiB, the heap would grow and shrink for each buffer that a read allocates.
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BLOCK)


def pidfd_open(pid: int) -> int:
    return checked(libc.syscall(_SYS_PIDFD_OPEN, pid, 0))


def pidfd_send_signal(pidfd: int, number: int) -> None:
    checked(libc.syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0))
