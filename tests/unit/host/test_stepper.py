import pytest

from warlockd.host.clock import Clock
from warlockd.host.loop import Loop
from warlockd.host.stepper import Stepper


@pytest.fixture
def seen():
    return []


@pytest.fixture
def loop(seen, monkeypatch):
    monkeypatch.setattr("warlockd.host.stepper._SECONDS_PER_TURN", 0)
    loop = Loop(Clock(), seen.append)
    yield loop
    loop.close()


def count_to(last, seen):
    try:
        for number in range(last):
            seen.append(number)
            yield
        return 1 / last
    finally:
        seen.append("finally")


def test_steps_that_do_not_fit_are_taken_in_later_turns(loop, seen):
    loop.turn_enders.append(lambda: seen.append("end"))
    Stepper(loop, count_to(2, seen)).advance()
    while "finally" not in seen:
        loop.turn()
    assert seen == [0, 1, "end", "finally", "end"]


def test_an_exception_is_raised(loop):
    with pytest.raises(ZeroDivisionError):
        Stepper(loop, count_to(0, [])).advance()


def test_work_that_waits_is_left_alone_meanwhile(loop, seen):
    def wait():
        yield 1000
        seen.append("resumed")

    Stepper(loop, wait()).advance()
    loop.turn(block=False)
    assert not seen
