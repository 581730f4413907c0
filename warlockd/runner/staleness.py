"""Whether a template still stands for the files on disk. One that does not is replaced."""

import os
import sys
import time

Stamps = dict[str, list[int]]


def stamp(path: str) -> list[int]:
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def stamp_identity(path: str) -> list[int]:
    """Changes when the path comes to mean another file, but not when that file is written."""
    return stamp(path)[:2]


def stamp_interpreter() -> Stamps:
    """The interpreter, and its package folders, which it reads `.pth` files from only as it starts."""
    folders = [folder for folder in sys.path if folder.endswith("-packages")]
    return {path: stamp(path) for path in (sys.executable, *folders)}


def stamp_sources(files: list[str], read_since: int) -> Stamps:
    """A file that has changed since `read_since` may have been read before that, so it never matches."""
    stamps, now = {file: stamp(file) for file in files}, time.time_ns()
    return {file: [-1] if seen and read_since < seen[4] <= now else seen for file, seen in stamps.items()}


def are_current(stamps: Stamps) -> bool:
    for path, seen in stamps.items():
        if (stamp_identity(path) if len(seen) == 2 else stamp(path)) != seen:
            return False
    return True
