import math
import os
import random
import signal
import weakref

import pytest

from warlockd.host.clock import Clock
from warlockd.host.loop import Loop, Timer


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
def loop(seen, monkeypatch):
    monkeypatch.setattr("warlockd.host.loop._SECONDS_PER_PHASE", math.inf)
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


def test_each_step_of_the_wall_clock_is_reported_once(loop, seen):
    loop.step_listeners.append(seen.append)
    loop.clock.offset -= 50
    advance(loop, 100)
    assert seen == [-50]
    loop.clock.offset += 500
    advance(loop, 0)
    assert seen == [-50, 500]
    advance(loop, 10**6)
    assert len(seen) == 2


def test_the_real_clock_wakes_a_sleeping_loop(seen):
    loop = Loop(Clock(), seen.append)
    start = loop.clock.monotonic()
    Timer(loop, lambda: seen.append(loop.clock.monotonic())).set(0.01)
    while not seen:
        loop.turn()
    loop.close()
    assert seen[0] >= start + 0.01


class Owner:
    def ring(self):
        pass


def test_the_loop_keeps_nothing_of_a_cancelled_timer(loop):
    Timer(loop, list).set(1)  # An earlier deadline keeps the others from the top of the heap.
    owner = Owner()
    timer, reference = Timer(loop, owner.ring), weakref.ref(owner)
    timer.set(5000)
    timer.set(6000)
    timer.cancel()
    del owner, timer
    assert reference() is None


def test_a_closed_timer_frees_its_owner_without_the_garbage_collector(loop):
    owner = Owner()
    owner.timer, reference = Timer(loop, owner.ring), weakref.ref(owner)
    owner.timer.set(1)
    owner.timer.close()
    del owner
    assert reference() is None


def test_what_ended_during_a_slow_turn_is_read_before_its_timeout_fires(loop, seen, pipes):
    (request, requester), (result, runner) = pipes

    def serve_slowly():
        os.read(request, 1)
        os.write(runner, b"x")
        loop.clock.elapsed += 10

    timeout = Timer(loop, lambda: seen.append("timeout"))
    timeout.set(1.5)
    loop.watch(request, serve_slowly)
    loop.watch(result, lambda: (seen.append(os.read(result, 1)), timeout.cancel()))
    os.write(requester, b"x")
    advance(loop, 0)
    advance(loop, 0)
    assert seen == [b"x"]


def test_a_flood_is_cut_into_turns_with_descriptors_first(loop, seen, pipes, monkeypatch):
    monkeypatch.setattr("warlockd.host.loop._SECONDS_PER_PHASE", 0)
    for reader, writer in pipes:
        os.write(writer, b"x")
        loop.watch(reader, lambda reader=reader: seen.append(os.read(reader, 1)))
    for number in range(3):
        Timer(loop, lambda number=number: seen.append(number)).set(0)
    loop.turn_enders.append(lambda: seen.append("end"))
    loop.turn()
    loop.turn()
    os.write(pipes[0][1], b"y")
    loop.turn()
    loop.turn()
    assert seen == [b"x", "end", b"x", 0, "end", b"y", 1, "end", 2, "end"]


def test_a_timer_without_delay_fires_in_the_turn_of_the_event_that_set_it(loop, seen, pipes):
    def on_writable():
        loop.clock.elapsed += 1
        Timer(loop, lambda: seen.append("timer")).set(0)

    loop.watch(pipes[0][1], None, on_writable)
    loop.turn()
    assert seen == ["timer"]


def test_unread_data_is_not_taken_for_a_hangup(loop, seen, pipes):
    for (reader, writer), (other, _) in zip(pipes, reversed(pipes), strict=True):
        os.write(writer, b"x")
        loop.watch(reader, lambda other=other: loop.watch_hangup(other, lambda: seen.append("hangup")))
    loop.turn()
    assert seen == []
