"""Reading SQLite's write-ahead log, to notice what SQLite passes over in silence.

It replays a log up to the first wrong checksum, and drops the rest.
"""

import struct

from warlockd.store.files import aside_name

_HEADER, _FRAME_HEADER = 32, 24
_MAX_READ = 8 * 2**20
"""Several times a usual log. It is read at each start after a kill."""

Sums = tuple[int, int]


def is_broken(log: str) -> bool:
    """Whether commits follow a wrong checksum. A kill can tear the last commit, and no other."""
    with open(log, "rb") as file:
        data = file.read(_MAX_READ)
    if len(data) <= _HEADER or not any(data[:_HEADER]):
        return False
    magic, _, page_size = struct.unpack_from(">3I", data)
    pair = struct.Struct(">2I" if magic & 1 else "<2I")
    sums = _add((0, 0), data[:24], pair)
    if sums != struct.unpack_from(">2I", data, 24):
        return True
    size, is_replayed, commits_dropped = _FRAME_HEADER + page_size, True, 0
    for start in range(_HEADER, len(data) - size + 1, size):
        frame = data[start : start + size]
        is_current = frame[8:16] == data[16:24]  # The file is reused, with a new salt each time.
        if is_replayed:
            sums = _add(sums, frame[:8] + frame[_FRAME_HEADER:], pair)
            is_replayed = is_current and sums == struct.unpack_from(">2I", frame, 16)
        commits_dropped += is_current and not is_replayed and any(frame[4:8])
    return commits_dropped > 1


def keep_copy(log: str) -> str:
    import shutil

    return shutil.copy(log, aside_name(log))


def _add(sums: Sums, data: bytes, pair: struct.Struct) -> Sums:
    first, second = sums
    for left, right in pair.iter_unpack(data):
        first = (first + left + second) & 0xFFFFFFFF
        second = (second + right + first) & 0xFFFFFFFF
    return first, second
