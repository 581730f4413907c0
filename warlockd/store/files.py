"""What both stores do with their files."""

import contextlib
import itertools
import os
import time

_COMPANIONS = ("-journal", "-wal", "-shm")


def aside_name(path: str, reason: str = "corrupt") -> str:
    """An earlier file of that name is never replaced: the timestamp is raised instead."""
    names = (f"{path}.{reason}-{timestamp}" for timestamp in itertools.count(int(time.time())))
    return next(name for name in names if not os.path.lexists(name))


def move_aside(path: str) -> str:
    """Renames a damaged SQLite file to `<path>.corrupt-<timestamp>`, and returns that name."""
    aside = aside_name(path)
    # These go first: one that was left behind would be replayed into the next file.
    for suffix in _COMPANIONS:
        with contextlib.suppress(FileNotFoundError):
            os.rename(path + suffix, aside + suffix)
    os.rename(path, aside)
    return aside
