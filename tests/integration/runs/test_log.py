"""The log, when its reader is slow or away."""

import os

import pytest

from warlockd.host.clock import Clock
from warlockd.host.log import Log
from warlockd.host.loop import Loop
from warlockd.model import Level


class MovableClock(Clock):
    now = 0.0

    def monotonic(self):
        return self.now


@pytest.fixture
def loop():
    loop = Loop(MovableClock(), pytest.fail)
    yield loop
    loop.close()


@pytest.fixture
def reader(tmp_path):
    os.mkfifo(tmp_path / "log")
    with open(os.open(tmp_path / "log", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        yield reader


@pytest.fixture
def log(loop, reader, tmp_path):
    """It has been given 5,000 lines, which is more than it holds."""
    log = Log(loop, Level.INFO)
    log.use_file(str(tmp_path / "log"))
    for _ in range(5000):
        log.quote(Level.INFO, "task", ["x" * 1000])
    log.flush()
    yield log
    reader.close()
    log.close()


def would_sleep(loop):
    loop.turn(block=False)
    return not loop._epoll.poll(0)


def test_a_run_is_held_back_for_a_second_and_no_longer(loop, log):
    resumed = []
    assert log.hold_back(lambda: resumed.append(True))
    assert would_sleep(loop) and not resumed
    loop.clock.now += 1
    assert would_sleep(loop) and resumed
    assert not log.hold_back(resumed.clear)


def test_every_line_is_written_or_counted_once_the_reader_is_back(loop, log, reader):
    log.log(Level.ERROR, "the daemon's own")
    text = b""
    while chunk := reader.read(2**16):
        text += chunk
        loop.turn(block=False)
    *quoted, own, apology = text.decode().splitlines()
    assert own.endswith("the daemon's own") and f"Dropped {5000 - len(quoted)} lines" in apology
    assert would_sleep(loop)


def test_a_reader_that_leaves_frees_the_runs_and_lets_the_loop_sleep(loop, log, reader):
    resumed = []
    log.hold_back(lambda: resumed.append(True))
    reader.close()
    assert would_sleep(loop) and resumed
