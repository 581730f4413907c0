"""Jobs that leave much behind."""

import os
import sys
import time


def chatter(size, result=0):
    """Prints `size` bytes in long lines, and returns a text of `result` bytes."""
    sys.stdout.write(("x" * 9999 + "\n") * (size // 10_000))
    return "r" * result


def chatter_and_fail(size):
    chatter(size)
    raise SystemExit(1)


def return_when_told(path, size):
    while not os.path.exists(path):
        time.sleep(0.01)
    return "r" * size
