"""Small tasks for the tests."""

import json
import os
import signal
import time

import warlockd


def nothing():
    pass


def echo(*params, **kwargs):
    return [list(params), kwargs]


def add(a, b):
    return a + b


async def add_later(a, b):
    import asyncio

    await asyncio.sleep(0)
    return a + b


def say(text="hello"):
    print(text)


def fail(message="boom"):
    raise ValueError(message)


def fail_until(attempt):
    if warlockd.current().attempt < attempt:
        raise ValueError("not yet")
    return warlockd.current().attempt


def environment():
    return dict(os.environ)


def note(path, what=None):
    """Appends a line of JSON, which outlives any daemon."""
    with open(path, "a") as file:
        file.write(json.dumps(warlockd.current().task_id if what is None else what) + "\n")


def hang():
    print(f"hanging as {os.getpid()}")
    while True:
        signal.pause()


def hang_stubbornly():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    hang()


def wait_for_file(path):
    print(f"waiting as {os.getpid()}")
    while not os.path.exists(path):
        time.sleep(0.005)


class Till:
    def __init__(self):
        self.rate = 2

    def convert(self, amount):
        return amount * self.rate

    @staticmethod
    def total(*amounts):
        return sum(amounts)

    @classmethod
    def name(cls):
        return cls.__name__
