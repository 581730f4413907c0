"""A fork server's states, and every move between them.

    NEW -> STARTING -> READY -> DRAINING -> CLOSING -> EXITED

That is the usual way. FAILING and BROKEN are for a fork server that closes or garbles its channel, and
KILLED is for one that is no longer wanted before it is ready.
"""

from enum import StrEnum, auto


class State(StrEnum):
    """Where a fork server stands."""

    NEW = auto()
    """The fork server has no process yet."""
    STARTING = auto()
    """The process is importing the app."""
    READY = auto()
    """The process forks runners on request."""
    DRAINING = auto()
    """The fork server is retired: it takes no more runs, and stays until those that it has are over."""
    FAILING = auto()
    """The channel was lost before the process was ready. The queued runs fail when the process exits."""
    BROKEN = auto()
    """The channel was lost after the process was ready. The queued runs go to another fork server."""
    CLOSING = auto()
    """The daemon has closed the channel, which tells the process to exit."""
    KILLED = auto()
    """The process was sent SIGKILL before it was ready, since it was not reading its channel yet."""
    EXITED = auto()
    """The process has been reaped, or there never was one."""


class Event(StrEnum):
    """What can happen to a fork server."""

    SPAWNED = auto()
    REPORTED_READY = auto()
    RETIRE = auto()
    """The fork server's code is stale, or it has long been idle, or the daemon is stopping."""
    UNUSED = auto()
    """No run is queued at the fork server or has one of its runners."""
    DISCONNECTED = auto()
    GRACE_OVER = auto()
    REAPED = auto()


class Action(StrEnum):
    """What the daemon does as a fork server makes a move."""

    NOTHING = auto()
    AWAIT_EXIT = auto()
    CLOSE = auto()
    KILL = auto()
    CLEAN_UP = auto()


Move = tuple[State, Action]

_ON_EXIT: dict[Event, Move] = {Event.REAPED: (State.EXITED, Action.CLEAN_UP)}

MOVES: dict[State, dict[Event, Move]] = {
    State.NEW: {
        Event.SPAWNED: (State.STARTING, Action.NOTHING),
        Event.RETIRE: (State.EXITED, Action.CLEAN_UP),
        Event.UNUSED: (State.EXITED, Action.CLEAN_UP),
    },
    State.STARTING: {
        Event.REPORTED_READY: (State.READY, Action.NOTHING),
        Event.RETIRE: (State.KILLED, Action.KILL),
        Event.UNUSED: (State.KILLED, Action.KILL),
        Event.DISCONNECTED: (State.FAILING, Action.AWAIT_EXIT),
        **_ON_EXIT,
    },
    State.READY: {
        Event.RETIRE: (State.DRAINING, Action.NOTHING),
        Event.DISCONNECTED: (State.BROKEN, Action.AWAIT_EXIT),
        **_ON_EXIT,
    },
    State.DRAINING: {
        Event.UNUSED: (State.CLOSING, Action.CLOSE),
        Event.DISCONNECTED: (State.BROKEN, Action.AWAIT_EXIT),
        **_ON_EXIT,
    },
    State.FAILING: {
        Event.UNUSED: (State.KILLED, Action.KILL),
        Event.GRACE_OVER: (State.FAILING, Action.KILL),
        **_ON_EXIT,
    },
    State.BROKEN: {
        Event.UNUSED: (State.CLOSING, Action.CLOSE),
        Event.GRACE_OVER: (State.BROKEN, Action.KILL),
        **_ON_EXIT,
    },
    State.CLOSING: {
        Event.GRACE_OVER: (State.CLOSING, Action.KILL),
        **_ON_EXIT,
    },
    State.KILLED: _ON_EXIT,
    State.EXITED: {},
}
"""The next state and the action, by state and event. A state ignores the events that it does not list."""

TAKES_RUNS = frozenset({State.NEW, State.STARTING, State.READY})
"""The states in which new runs may be queued."""
NEVER_READY = frozenset({State.STARTING, State.FAILING})
"""The states in which an exit means that the app cannot start, so another fork server would do no better."""
