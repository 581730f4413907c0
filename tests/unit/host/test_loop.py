import math
import os
import random
import signal

import pytest

from warlockd.host.clock import Clock
from warlockd.host.loop import Loop, Timer, WallTimer


class StillClock(Clock):
    def __init__(self):
        self.elapsed, self.offset = 0.0, 1000.0

    def wall(self):
        return self.elapsed + self.offset

    def monotonic(self):
        return self.elapsed


@pytest.fixture
def seen():
    """What was called back, and any error that a callback raised."""
    return []


@pytest.fixture
def loop(seen):
    loop = Loop(StillClock(), seen.append)
    yield loop
    loop.close()


@pytest.fixture
def pipes():
    pairs = [os.pipe2(os.O_NONBLOCK) for _ in range(2)]
    yield pairs
    for fd in (*pairs[0], *pairs[1]):
        os.close(fd)


def advance(loop, seconds):
    loop.clock.elapsed += seconds
    loop.turn(block=False)


def test_timers_fire_once_in_order_however_they_were_set_and_cancelled(loop, seen):
    chance, deadlines = random.Random(1), {}
    timers = [Timer(loop, lambda number=number: seen.append(number)) for number in range(50)]
    for _ in range(3000):
        number, delay = chance.randrange(50), chance.uniform(0, 100)
        match chance.choice(["set", "set", "ensure", "cancel", "advance"]):
            case "set":
                timers[number].set(delay)
                deadlines[number] = loop.clock.elapsed + delay
            case "ensure":
                timers[number].ensure(delay)
                deadlines.setdefault(number, loop.clock.elapsed + delay)
            case "cancel":
                timers[number].cancel()
                deadlines.pop(number, None)
            case "advance":
                advance(loop, delay / 50)
                due = [each for each in deadlines if deadlines[each] <= loop.clock.elapsed]
                assert seen == sorted(due, key=deadlines.pop)
                seen.clear()


def test_a_timer_that_keeps_setting_itself_fires_once_a_turn(loop, seen):
    timer = Timer(loop, lambda: (seen.append("timer"), timer.set(0)))
    timer.set(0)
    loop.turn_enders.append(lambda: seen.append("end"))
    loop.turn()
    loop.turn()
    assert seen == ["timer", "end"] * 2


def test_a_callback_that_raises_stops_no_other(loop, seen):
    Timer(loop, lambda: 1 / 0).set(0)
    Timer(loop, lambda: seen.append("next")).set(0)
    loop.turn()
    assert [type(item) for item in seen] == [ZeroDivisionError, str]


def test_a_descriptor_unwatched_in_mid_turn_is_not_called(loop, seen, pipes):
    for (reader, writer), (other, _) in zip(pipes, reversed(pipes), strict=True):
        os.write(writer, b"x")
        loop.watch(reader, lambda other=other: (seen.append("read"), loop.unwatch(other)))
    loop.turn()
    assert seen == ["read"]


def test_watching_again_replaces_the_callbacks(loop, seen, pipes):
    loop.watch(pipes[0][1], None, lambda: seen.append("old"))
    loop.watch(pipes[0][1], None, lambda: seen.append("new"))
    loop.turn()
    assert seen == ["new"]


def test_a_signal_is_handled_in_the_turn(loop, seen):
    before = signal.getsignal(signal.SIGUSR1)
    loop.on_signal(signal.SIGUSR1, lambda: seen.append("signal"))
    signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)
    assert seen == []
    loop.turn()
    assert seen == ["signal"]


def test_a_wall_timer_follows_the_clock_and_is_never_early(loop, seen):
    loop.step_listeners.append(seen.append)
    timer = WallTimer(loop, lambda: seen.append("due"))
    timer.set(1100)
    loop.clock.offset -= 50
    advance(loop, 100)
    assert seen == [-50]
    loop.clock.offset += 500
    advance(loop, 0)
    assert seen == [-50, 500, "due"]
    timer.set(2000)
    timer.set(math.inf)
    advance(loop, 10**6)
    assert len(seen) == 3


def test_the_real_clock_wakes_a_sleeping_loop(seen):
    loop = Loop(Clock(), seen.append)
    start = loop.clock.monotonic()
    Timer(loop, lambda: seen.append(loop.clock.monotonic())).set(0.01)
    while not seen:
        loop.turn()
    loop.close()
    assert seen[0] >= start + 0.01
