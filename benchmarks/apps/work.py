"""The tasks that every contender runs."""

import os
import struct
import time


def stamp(pipe, due=0.0):
    """Its first line reads the clock. The rest tells the benchmark."""
    now = time.time()
    fd = os.open(pipe, os.O_WRONLY)
    os.write(fd, struct.pack("dd", now, due))
    os.close(fd)


def nothing():
    pass


def echo(value):
    return value


def chatter(lines):
    for number in range(lines):
        print("this is line", number)
