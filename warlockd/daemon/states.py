"""The daemon's states, and every move between them."""

import enum


class State(enum.Enum):
    """Where the daemon is between its start and its exit."""

    SERVING = "serving"
    STOPPING = "stopping"
    """It starts nothing more and waits for its runs, but still stores submissions."""
    RESTARTING = "restarting"
    """Like STOPPING, and then it starts again."""
    STOPPED = "stopped"
    READY_TO_RESTART = "ready to restart"


class Event(enum.Enum):
    """What can move the daemon to another state."""

    STOP_REQUEST = "stop request"
    RESTART_REQUEST = "restart request"
    SIGNAL = "SIGTERM or SIGINT"
    EXIT_WAIT_OVER = "process.exit_wait has passed"
    DRAINED = "no process is left"


class Effect(enum.Flag):
    """What the daemon does as it moves."""

    NONE = 0
    DRAIN = enum.auto()
    """Start nothing more, and give runs `process.exit_wait`."""
    ANNOUNCE = enum.auto()
    """Tell systemd where the daemon is heading."""
    INTERRUPT = enum.auto()
    """End the runs now."""


_MOVES = {
    (State.SERVING, Event.STOP_REQUEST): (State.STOPPING, Effect.DRAIN | Effect.ANNOUNCE),
    (State.SERVING, Event.SIGNAL): (State.STOPPING, Effect.DRAIN | Effect.ANNOUNCE),
    (State.SERVING, Event.RESTART_REQUEST): (State.RESTARTING, Effect.DRAIN | Effect.ANNOUNCE),
    (State.STOPPING, Event.SIGNAL): (State.STOPPING, Effect.INTERRUPT),
    (State.STOPPING, Event.EXIT_WAIT_OVER): (State.STOPPING, Effect.INTERRUPT),
    (State.STOPPING, Event.DRAINED): (State.STOPPED, Effect.NONE),
    (State.RESTARTING, Event.STOP_REQUEST): (State.STOPPING, Effect.ANNOUNCE),
    (State.RESTARTING, Event.SIGNAL): (State.STOPPING, Effect.ANNOUNCE | Effect.INTERRUPT),
    (State.RESTARTING, Event.EXIT_WAIT_OVER): (State.RESTARTING, Effect.INTERRUPT),
    (State.RESTARTING, Event.DRAINED): (State.READY_TO_RESTART, Effect.NONE),
}


def move(state: State, event: Event) -> tuple[State, Effect]:
    """An event that is not listed for a state changes nothing."""
    return _MOVES.get((state, event), (state, Effect.NONE))
