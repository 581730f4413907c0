"""The moves of a run: each state with each event, and what holds along any sequence of events."""

import random

import pytest

from warlockd.execution.run_states import MOVES, Action, Event, State

# A row is an event, and a column is a state. A cell is the next state, or "." if the event is ignored.
GRID = """
                 waiting   withdrawn assigned running   overdue   finishing stopping killed   sweeping leaving  released ended
assign           assigned  .         .        .         .         .         .        .        .        .        .        .
start            .         .         running  .         .         .         .        .        .        .        .        .
stop             withdrawn .         stopping stopping  stopping  .         .        .        .        .        .        .
near_timeout     withdrawn .         .        overdue   .         .         .        .        .        .        .        .
timeout          withdrawn .         killed   killed    killed    .         killed   .        .        .        .        .
found_finished   .         .         .        finishing finishing .         .        .        .        .        .        .
grace_over       .         released  .        .         .         killed    killed   killed   sweeping released .        .
exited           .         .         sweeping sweeping  sweeping  sweeping  sweeping sweeping .        sweeping .        .
exited_alone     .         .         released released  released  released  released released .        released .        .
left             .         .         .        leaving   leaving   leaving   .        .        .        .        .        .
swept            .         .         .        .         .         .         .        .        released .        .        .
fork_server_died released  .         released released  released  released  released released released released .        .
requeue          .         .         .        .         .         .         .        .        .        .        waiting  .
end              .         .         .        .         .         .         .        .        .        .        ended    .
"""  # noqa: E501
COLUMNS, *ROWS = (line.split() for line in GRID.strip().splitlines())
EXPECTED = {event: dict(zip(COLUMNS, cells, strict=True)) for event, *cells in ROWS}
ON_ENTRY = {
    State.WAITING: Action.ENQUEUE,
    State.WITHDRAWN: Action.WITHDRAW,
    State.ASSIGNED: Action.SEND_JOB,
    State.RUNNING: Action.SEND_START,
    State.OVERDUE: Action.WARN,
    State.LEAVING: Action.AWAIT_TURN,
    State.FINISHING: Action.AWAIT_EXIT,
    State.STOPPING: Action.TERMINATE,
    State.KILLED: Action.KILL,
    State.SWEEPING: Action.SWEEP,
    State.RELEASED: Action.RELEASE,
    State.ENDED: Action.REPORT,
}


@pytest.mark.parametrize("state", State)
def test_each_event_in_each_state(state):
    for event in Event:
        cell = EXPECTED[event][state]
        action = Action.KILL_FORK_SERVER if cell == state else ON_ENTRY.get(cell)
        if (state, event) == (State.LEAVING, Event.GRACE_OVER):
            action = Action.LEAVE
        assert MOVES[state].get(event) == (None if cell == "." else (cell, action)), event


def follow(events, state=State.WAITING):
    actions = []
    for event in events:
        if move := MOVES[state].get(event):
            state, action = move
            actions.append(action)
    return state, actions


def test_any_sequence_starts_a_runner_once_and_releases_it_before_the_end():
    chance, ends = random.Random(11), 0
    for _ in range(3000):
        state, actions = follow(chance.choices(list(Event), k=50))
        ends += state is State.ENDED
        assert actions.count(Action.REPORT) == (state is State.ENDED)
        this_try = []
        for action in actions:
            if action is Action.LEAVE:
                assert not {Action.TERMINATE, Action.KILL} & set(this_try)
                action = Action.RELEASE
            if action is Action.SEND_START:
                assert this_try == [Action.SEND_JOB]  # So nothing starts twice, or after a stop.
            elif action in (Action.TERMINATE, Action.KILL, Action.SWEEP, Action.AWAIT_EXIT):
                assert Action.SEND_JOB in this_try and Action.RELEASE not in this_try
            elif action is Action.KILL_FORK_SERVER:
                assert Action.KILL in this_try or Action.SWEEP in this_try
            elif action in (Action.ENQUEUE, Action.REPORT):
                assert this_try[-1] is Action.RELEASE and this_try.count(Action.RELEASE) == 1
            this_try = [] if action is Action.ENQUEUE else [*this_try, action]
    assert ends > 1000


@pytest.mark.parametrize("state", [each for each in State if each not in (State.RELEASED, State.ENDED)])
def test_timers_alone_end_a_run_whose_processes_say_nothing(state):
    state, actions = follow([Event.TIMEOUT, Event.GRACE_OVER, Event.GRACE_OVER], state)
    assert state is State.RELEASED or actions[-1] is Action.KILL_FORK_SERVER
