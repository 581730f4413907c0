"""The moves of a fork server: each state with each event, and what holds along any sequence of events."""

import random

import pytest

from warlockd.execution.fork_server_states import MOVES, NEVER_READY, TAKES_RUNS, Action, Event, State

# A row is a state, and a column is an event. A cell is the next state, or "." if the event is ignored.
GRID = """
         spawned  reported_ready retire   unused  disconnected grace_over reaped
new      starting .              exited   exited  .            .          .
starting .        ready          killed   killed  failing      .          exited
ready    .        .              draining .       broken       .          exited
draining .        .              .        closing broken       .          exited
failing  .        .              .        killed  .            failing    exited
broken   .        .              .        closing .            broken     exited
closing  .        .              .        .       .            closing    exited
killed   .        .              .        .       .            .          exited
exited   .        .              .        .       .            .          .
"""
COLUMNS, *ROWS = (line.split() for line in GRID.strip().splitlines())
EXPECTED = {state: dict(zip(COLUMNS, cells, strict=True)) for state, *cells in ROWS}
ON_ENTRY = {
    State.FAILING: Action.AWAIT_EXIT,
    State.BROKEN: Action.AWAIT_EXIT,
    State.CLOSING: Action.CLOSE,
    State.KILLED: Action.KILL,
    State.EXITED: Action.CLEAN_UP,
}


@pytest.mark.parametrize("state", State)
def test_each_event_in_each_state(state):
    for event in Event:
        cell = EXPECTED[state][event]
        action = Action.KILL if cell == state else ON_ENTRY.get(cell, Action.NOTHING)
        assert MOVES[state].get(event) == (None if cell == "." else (cell, action)), event


def test_any_sequence_cleans_up_once_and_never_revives_a_retired_fork_server():
    chance, seen = random.Random(11), set()
    for _ in range(3000):
        state, events, actions = State.NEW, [], []
        for event in chance.choices(list(Event), k=20):
            if move := MOVES[state].get(event):
                assert state in TAKES_RUNS or move[0] not in TAKES_RUNS
                state = move[0]
                seen.add(state)
                events.append(event)
                actions.append(move[1])
                assert state not in NEVER_READY or Event.REPORTED_READY not in events
        assert actions.count(Action.CLEAN_UP) == (state is State.EXITED)
        if state is State.EXITED:
            assert (Event.SPAWNED in events) == (Event.REAPED in events)
        if Action.CLOSE in actions:
            assert Event.REPORTED_READY in events and Event.UNUSED in events
    assert seen == set(State) - {State.NEW}


@pytest.mark.parametrize("state", State)
def test_a_retired_fork_server_is_killed_if_it_will_not_exit(state):
    action = None
    for event in (Event.RETIRE, Event.UNUSED, Event.GRACE_OVER):
        state, action = MOVES[state].get(event, (state, action))
    assert state in (State.KILLED, State.EXITED) or action is Action.KILL
