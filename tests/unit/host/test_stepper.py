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
    stepper = Stepper(loop, count_to(2, seen), seen.append)
    stepper.advance()
    while stepper.is_paused:
        loop.turn()
    assert seen == [0, 1, "end", "finally", 0.5, "end"]


def test_an_exception_is_passed_on_or_else_raised(loop, seen):
    Stepper(loop, count_to(0, []), None, seen.append).advance()
    assert isinstance(seen[0], ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        Stepper(loop, count_to(0, [])).advance()


def test_cancelled_work_is_closed_and_gives_no_result(loop, seen):
    stepper = Stepper(loop, count_to(2, seen), seen.append)
    stepper.advance()
    stepper.cancel()
    loop.turn(block=False)
    assert seen == [0, "finally"]


def test_work_that_waits_is_left_alone_meanwhile(loop, seen):
    def wait():
        yield 1000
        seen.append("resumed")

    stepper = Stepper(loop, wait())
    stepper.advance()
    loop.turn(block=False)
    assert stepper.is_paused and not seen
