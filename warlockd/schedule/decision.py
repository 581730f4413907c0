"""What became of one occurrence of a schedule, and why."""

import enum
from typing import Literal, NamedTuple


class Reason(enum.StrEnum):
    """Why, for programs. These codes are stored, and clients read them, so none may be renamed."""

    # The rules of catch-up, in the order in which they are tried.
    NO_HISTORY = "no_history"
    WHEN_CHANGED = "when_changed"
    HISTORY_IN_FUTURE = "history_in_future"
    OPTED_OUT = "opted_out"
    ALREADY_HANDLED = "already_handled"
    TOO_OLD = "too_old"
    NEXT_IS_FIRST = "next_is_first"
    WITHIN_BUFFER = "within_buffer"
    CATCH_UP = "catch_up"

    DUE = "due"
    PAUSED = "paused"
    OVERLAP = "overlap"
    CALLED_OFF = "called_off"
    STOPPED = "stopped"
    CLOCK_SET_BACK = "clock_set_back"
    CATCHUP_OFF = "catchup_off"
    NO_USER = "no_user"
    ONE_OFF = "one_off"
    SAME_IDENTITY = "same_identity"


class Decision(NamedTuple):
    """An occurrence's fate. The daemon stores the latest of each schedule, and `plan` foretells them."""

    at: float
    """When the run starts, or when it was decided that there is none."""
    due: float
    kind: Literal["run", "catchup", "skip", "baseline"]
    code: Reason
    reason: str
    """The same for people: a clause in lower case."""
    missed: bool = False
    """Whether the occurrence fell while no daemon was running."""
