"""Each state of the daemon, with each event."""

import itertools

import pytest

from warlockd.daemon.states import Effect, Event, State, move

MOVES = """
SERVING     STOP_REQUEST     STOPPING          DRAIN ANNOUNCE
SERVING     RESTART_REQUEST  RESTARTING        DRAIN ANNOUNCE
SERVING     SIGNAL           STOPPING          DRAIN ANNOUNCE
SERVING     EXIT_WAIT_OVER   SERVING
SERVING     DRAINED          SERVING
STOPPING    STOP_REQUEST     STOPPING
STOPPING    RESTART_REQUEST  STOPPING
STOPPING    SIGNAL           STOPPING          INTERRUPT
STOPPING    EXIT_WAIT_OVER   STOPPING          INTERRUPT
STOPPING    DRAINED          STOPPED
RESTARTING  STOP_REQUEST     STOPPING          ANNOUNCE
RESTARTING  RESTART_REQUEST  RESTARTING
RESTARTING  SIGNAL           STOPPING          ANNOUNCE INTERRUPT
RESTARTING  EXIT_WAIT_OVER   RESTARTING        INTERRUPT
RESTARTING  DRAINED          READY_TO_RESTART
"""
EXPECTED = {
    (State[state], Event[event]): (State[after], Effect(sum(Effect[name].value for name in effects)))
    for state, event, after, *effects in map(str.split, MOVES.strip().splitlines())
}


@pytest.mark.parametrize(("state", "event"), list(itertools.product(State, Event)))
def test_each_move(state, event):
    is_final = state in (State.STOPPED, State.READY_TO_RESTART)
    assert move(state, event) == ((state, Effect.NONE) if is_final else EXPECTED[state, event])
