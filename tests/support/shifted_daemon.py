"""`warlockd run` with clocks that a test can move: shifted_daemon.py CONFIG CLOCK_FILE."""

import mmap
import struct
import sys
import time

from warlockd.daemon import launch
from warlockd.host.clock import Clock


class ShiftedClock(Clock):
    """The real clocks, plus two offsets that it reads from a shared file."""

    def __init__(self, path):
        with open(path, "rb") as file:
            self._offsets = mmap.mmap(file.fileno(), 16, prot=mmap.PROT_READ)

    def wall(self):
        return time.time() + struct.unpack("dd", self._offsets)[0]

    def monotonic(self):
        return time.monotonic() + struct.unpack("dd", self._offsets)[1]


if __name__ == "__main__":
    launch.run(sys.argv[1], None, clock=ShiftedClock(sys.argv[2]))
