"""Whether a fork server still matches the files on disk.

A fork server records a stamp for each file that it has read. A runner compares the stamps before it starts a
job. If one differs, the daemon retires the fork server and gives the job to a new one.
"""

import os
import sys
import time

Stamps = dict[str, list[int]]

STALE = [-1]
"""A stamp that no file ever has."""


def stamp(path: str) -> list[int]:
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def stamp_identity(path: str) -> list[int]:
    """A stamp that changes when the path leads to another file, but not when the file is written."""
    return stamp(path)[:2]


def stamp_interpreter() -> Stamps:
    """Stamps the interpreter and its package folders, whose `.pth` files it reads only as it starts."""
    folders = [folder for folder in sys.path if folder.endswith("-packages")]
    return {path: stamp(path) for path in (sys.executable, *folders)}


def stamp_sources(files: list[str], read_since: int) -> Stamps:
    """A file that has changed since `read_since` may have been imported before the change: it is stale."""
    stamps, now = {file: stamp(file) for file in files}, time.time_ns()
    return {file: STALE if seen and read_since < seen[4] <= now else seen for file, seen in stamps.items()}


def are_current(stamps: Stamps) -> bool:
    for path, seen in stamps.items():
        if (stamp_identity(path) if len(seen) == 2 else stamp(path)) != seen:
            return False
    return True
