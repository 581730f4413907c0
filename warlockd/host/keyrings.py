"""The kernel's session keyring, which a process shares with its parent even after a change of user."""

import ctypes
import os

from warlockd.host.libc import libc

_NUMBERS_64 = {"x86_64": 250, "ppc": 271, "s390": 280, "sparc": 283, "mips": 5241, "alpha": 441}
_NUMBERS_32 = {"x86_64": 288, "i": 288, "arm": 311, "aarch64": 311, "ppc": 271, "mips": 4282, "parisc": 266}
_GENERIC_NUMBER = 219
_JOIN_SESSION_KEYRING, _LINK = 1, 8
_SESSION_KEYRING, _USER_KEYRING = -3, -4


def join_new_keyring(*, with_users_keys: bool = False) -> None:
    """Gives this process an empty session keyring, or one that leads to its user's keys as a login's does.

    It does nothing where keyrings are missing or forbidden, as they are in many containers.
    """
    if _keyctl(_JOIN_SESSION_KEYRING, 0) >= 0 and with_users_keys:
        _keyctl(_LINK, _USER_KEYRING, _SESSION_KEYRING)


def _keyctl(*arguments: int) -> int:
    """The C library has no wrapper for this call, and its number depends on the architecture."""
    numbers, machine = _NUMBERS_64 if ctypes.sizeof(ctypes.c_long) == 8 else _NUMBERS_32, os.uname().machine
    number = next((numbers[name] for name in numbers if machine.startswith(name)), _GENERIC_NUMBER)
    result: int = libc.syscall(*map(ctypes.c_long, (number, *arguments)))
    return result
