"""The C library, for calls that an app's Python may lack."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)


def memory_file(*, inheritable: bool = False) -> int:
    fd: int = libc.memfd_create(b"warlockd", 0 if inheritable else 1)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def has_handler(signal: int) -> bool:
    """Whether the signal is caught or ignored. Unlike `signal.getsignal`, this sees what C code has set."""
    action = (ctypes.c_void_p * 64)()  # A `struct sigaction` begins with its handler.
    libc.sigaction(signal, None, action)
    return bool(action[0])
