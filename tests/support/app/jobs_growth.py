"""Jobs that leave much behind."""

import sys


def chatter(size, result=0):
    """Prints `size` bytes in long lines, and returns a text of `result` bytes."""
    sys.stdout.write(("x" * 9999 + "\n") * (size // 10_000))
    return "r" * result


def chatter_and_fail(size):
    chatter(size)
    raise SystemExit(1)
