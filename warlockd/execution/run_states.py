"""A run's states, and every move between them.

    WAITING -> ASSIGNED -> RUNNING -> SWEEPING -> RELEASED -> ENDED

That is the usual way, and most runs skip SWEEPING. A stop or a timeout leads through STOPPING or KILLED,
unless it finds that the run has already finished. A run with `grace` is OVERDUE before its timeout, and one
with `leave_running` is LEAVING in place of SWEEPING. A run whose runner never started the job goes from
RELEASED back to WAITING.
"""

from enum import StrEnum, auto


class State(StrEnum):
    """Where a run stands."""

    WAITING = auto()
    """The run is queued for a runner."""
    WITHDRAWN = auto()
    """The run was stopped while it was queued. It ends on a timer, so `stop` never calls the observer."""
    ASSIGNED = auto()
    """A runner has the job, but may not start it yet."""
    RUNNING = auto()
    """The runner has been told to start."""
    OVERDUE = auto()
    """The runner was sent SIGTERM ahead of its timeout, and may still complete."""
    FINISHING = auto()
    """The runner has exited or is sending its result, and the fork server has yet to report the exit."""
    STOPPING = auto()
    """The runner was sent SIGTERM, and has a grace period."""
    KILLED = auto()
    """The runner was sent SIGKILL, and the fork server has yet to report the exit."""
    SWEEPING = auto()
    """The runner has exited, and the fork server is killing the processes that it left."""
    LEAVING = auto()
    """The keeper has reported the exit. The run ends on a timer, since its channel is still being read."""
    RELEASED = auto()
    """The run has no process and no place in a queue. It ends or is queued again at once."""
    ENDED = auto()
    """The observer has the outcome."""


class Event(StrEnum):
    """What can happen to a run."""

    ASSIGN = auto()
    """A runner is free."""
    START = auto()
    """The run is not held, or no longer."""
    STOP = auto()
    NEAR_TIMEOUT = auto()
    """Only the run's `grace` is left of its time."""
    TIMEOUT = auto()
    FOUND_FINISHED = auto()
    """Takes the place of STOP or TIMEOUT when the runner has already exited or begun its last report."""
    GRACE_OVER = auto()
    EXITED = auto()
    """The fork server has reported the runner's exit."""
    EXITED_ALONE = auto()
    """Takes the place of EXITED when the runner is known to have left no process."""
    LEFT = auto()
    """The run is over, and what it started is to live on."""
    SWEPT = auto()
    """The fork server has killed all that the runner left."""
    FORK_SERVER_DIED = auto()
    REQUEUE = auto()
    """No runner started the job, and another may try."""
    END = auto()


class Action(StrEnum):
    """What the run does as it makes a move."""

    SEND_JOB = auto()
    SEND_START = auto()
    WITHDRAW = auto()
    WARN = auto()
    TERMINATE = auto()
    KILL = auto()
    AWAIT_EXIT = auto()
    SWEEP = auto()
    KILL_FORK_SERVER = auto()
    AWAIT_TURN = auto()
    LEAVE = auto()
    RELEASE = auto()
    ENQUEUE = auto()
    REPORT = auto()


Move = tuple[State, Action]

_ON_EXIT: dict[Event, Move] = {
    Event.EXITED: (State.SWEEPING, Action.SWEEP),
    Event.EXITED_ALONE: (State.RELEASED, Action.RELEASE),
    Event.FORK_SERVER_DIED: (State.RELEASED, Action.RELEASE),
}
_UNDER_WAY: dict[Event, Move] = {
    Event.STOP: (State.STOPPING, Action.TERMINATE),
    Event.TIMEOUT: (State.KILLED, Action.KILL),
    Event.FOUND_FINISHED: (State.FINISHING, Action.AWAIT_EXIT),
    Event.LEFT: (State.LEAVING, Action.AWAIT_TURN),
    **_ON_EXIT,
}

MOVES: dict[State, dict[Event, Move]] = {
    State.WAITING: {
        Event.ASSIGN: (State.ASSIGNED, Action.SEND_JOB),
        Event.STOP: (State.WITHDRAWN, Action.WITHDRAW),
        Event.NEAR_TIMEOUT: (State.WITHDRAWN, Action.WITHDRAW),
        Event.TIMEOUT: (State.WITHDRAWN, Action.WITHDRAW),
        Event.FORK_SERVER_DIED: (State.RELEASED, Action.RELEASE),
    },
    State.WITHDRAWN: {
        Event.GRACE_OVER: (State.RELEASED, Action.RELEASE),
    },
    State.ASSIGNED: {
        Event.START: (State.RUNNING, Action.SEND_START),
        Event.STOP: (State.STOPPING, Action.TERMINATE),
        Event.TIMEOUT: (State.KILLED, Action.KILL),
        **_ON_EXIT,
    },
    State.RUNNING: {
        Event.NEAR_TIMEOUT: (State.OVERDUE, Action.WARN),
        **_UNDER_WAY,
    },
    State.OVERDUE: _UNDER_WAY,
    State.FINISHING: {
        Event.GRACE_OVER: (State.KILLED, Action.KILL),
        Event.LEFT: (State.LEAVING, Action.AWAIT_TURN),
        **_ON_EXIT,
    },
    State.STOPPING: {
        Event.TIMEOUT: (State.KILLED, Action.KILL),
        Event.GRACE_OVER: (State.KILLED, Action.KILL),
        **_ON_EXIT,
    },
    State.KILLED: {
        Event.GRACE_OVER: (State.KILLED, Action.KILL_FORK_SERVER),
        **_ON_EXIT,
    },
    State.SWEEPING: {
        Event.SWEPT: (State.RELEASED, Action.RELEASE),
        Event.GRACE_OVER: (State.SWEEPING, Action.KILL_FORK_SERVER),
        Event.FORK_SERVER_DIED: (State.RELEASED, Action.RELEASE),
    },
    State.LEAVING: {
        Event.GRACE_OVER: (State.RELEASED, Action.LEAVE),
        **_ON_EXIT,
    },
    State.RELEASED: {
        Event.REQUEUE: (State.WAITING, Action.ENQUEUE),
        Event.END: (State.ENDED, Action.REPORT),
    },
    State.ENDED: {},
}
"""The next state and the action, by state and event. A state ignores the events that it does not list."""
