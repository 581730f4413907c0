"""The number under which a user's tasks are stored.

A uid alone would hand a deleted user's tasks to whoever gets that uid next, so an owner is the uid with a
hash of the user's name above it. Root and the daemon's own user cannot be replaced in that way, and a uid
without an account has no name: each of those is its bare uid.
"""

import os
import pwd

import xxhash

_UID_BITS = 32


def owner_id(uid: int, name: str | None) -> int:
    if name is None or uid in (0, os.geteuid()):
        return uid
    return (xxhash.xxh32_intdigest(os.fsencode(name)) >> 1 | 1) << _UID_BITS | uid


def uid_in(owner: int) -> int:
    return owner & (1 << _UID_BITS) - 1


def present_owner(uid: int) -> int:
    """The owner for whoever has the uid now."""
    try:
        return owner_id(uid, pwd.getpwuid(uid).pw_name)
    except KeyError:
        return uid
