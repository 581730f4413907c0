"""The C library, for calls that an app's Python may lack."""

import ctypes
import os
from _socket import MSG_DONTWAIT, MSG_PEEK

libc = ctypes.CDLL(None, use_errno=True)
exit_with_handlers = ctypes.PYFUNCTYPE(None, ctypes.c_int)(("exit", libc))
"""C's `exit`, which runs the handlers and static destructors of libraries. They may need the GIL."""
_byte = (ctypes.c_char * 1)()


def memory_file(*, inheritable: bool = False) -> int:
    fd: int = libc.memfd_create(b"warlockd", 0 if inheritable else 1)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def has_input(socket: int) -> bool:
    """Whether a read would return at once."""
    return bool(libc.recv(socket, _byte, 1, MSG_PEEK | MSG_DONTWAIT) >= 0)


def has_handler(signal: int) -> bool:
    """Whether the signal is caught or ignored. Unlike `signal.getsignal`, this sees what C code has set."""
    action = (ctypes.c_void_p * 64)()  # A `struct sigaction` begins with its handler.
    libc.sigaction(signal, None, action)
    return bool(action[0])
