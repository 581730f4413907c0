import math

from warlockd.host.clock import Clock
from warlockd.host.loop import Loop, Timer


def test_a_turn_ender_can_ask_for_one_more_turn():
    seen, delays = [], [0.001, 0, math.inf]
    loop = Loop(Clock(), seen.append)
    loop.turn_enders.append(lambda: delays and loop.wake_after(delays.pop(0)))
    loop.turn(block=False)
    loop.turn()
    loop.turn()
    assert not delays
    Timer(loop, lambda: seen.append("timer")).set(0.01)
    loop.turn()
    loop.close()
    assert seen == ["timer"]
