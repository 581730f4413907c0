"""Who is at the other end of a socket, and what the user database says of them."""

import array
import ctypes
import errno
import grp
import math
import os
import pwd
import socket
from typing import NamedTuple

from warlockd.host.libc import libc
from warlockd.protocol import peer_credentials

_SO_PEERGROUPS = {"sparc64": 0x3D, "parisc": 0x4034}.get(os.uname().machine, 59)
_DAY = 86400


class Peer(NamedTuple):
    """The ids that a client's process had when it connected, as the kernel reports them."""

    uid: int
    gid: int
    groups: frozenset[int]


class Account(NamedTuple):
    """What it takes to run a process as a user."""

    uid: int
    gid: int
    groups: tuple[int, ...]
    name: str
    home: str


class _Shadow(ctypes.Structure):
    """An entry of the shadow database. Its numbers are days, and -1 where they are not set."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("name", "password")),
        *((name, ctypes.c_long) for name in ("changed", "min_age", "max_age", "warn", "inactive", "expires")),
    )


def identify(connection: socket.socket) -> Peer:
    _, uid, gid = peer_credentials(connection)
    # socket.getsockopt stops at 256 groups. The first call, with no room, only learns the size.
    size = ctypes.c_uint(0)
    arguments = connection.fileno(), socket.SOL_SOCKET, _SO_PEERGROUPS
    if libc.getsockopt(*arguments, None, ctypes.byref(size)) and ctypes.get_errno() != errno.ERANGE:
        raise OSError(ctypes.get_errno(), "cannot read the groups of a client")
    groups = ctypes.create_string_buffer(size.value)
    if libc.getsockopt(*arguments, groups, ctypes.byref(size)):
        raise OSError(ctypes.get_errno(), "cannot read the groups of a client")
    return Peer(uid, gid, frozenset([gid, *array.array("I", groups.raw)]))


def find_account(user: str | int) -> Account | None:
    """The account with that name or uid."""
    try:
        entry = pwd.getpwnam(user) if isinstance(user, str) else pwd.getpwuid(user)
    except KeyError:
        return find_account(int(user)) if isinstance(user, str) and user.isdecimal() else None
    groups = tuple(sorted(os.getgrouplist(entry.pw_name, entry.pw_gid)))
    return Account(entry.pw_uid, entry.pw_gid, groups, entry.pw_name, entry.pw_dir)


def nameless_account(uid: int, gid: int) -> Account:
    """Makes an account for a uid that the user database lacks, as is usual in a container."""
    return Account(uid, gid, (gid,), str(uid), "/")


def find_group(name: str) -> int | None:
    try:
        return grp.getgrnam(name).gr_gid
    except KeyError:
        return int(name) if name.isdecimal() else None


def expiry_of(name: str) -> float:
    """The time from which the account is disabled, by its date or by a password that is long overdue.

    A locked password does not disable an account: services have one, and cron runs their jobs.
    """
    libc.getspnam.restype = ctypes.POINTER(_Shadow)
    if not (found := libc.getspnam(os.fsencode(name))):
        return math.inf
    entry = found.contents
    days = [entry.expires] if entry.expires >= 0 else []
    if entry.changed > 0 and entry.max_age >= 0 and entry.inactive >= 0:
        days.append(entry.changed + entry.max_age + entry.inactive + 1)
    return min(days, default=math.inf) * _DAY


def database_version() -> list[tuple[int, int, int]]:
    """A value that changes when a local user or group does. A time alone could miss two quick edits."""
    version = []
    for path in ("/etc/passwd", "/etc/group", "/etc/shadow"):
        try:
            file = os.stat(path)
        except OSError:
            continue
        version.append((file.st_ctime_ns, file.st_ino, file.st_size))
    return version
