"""What the history remembers of one schedule, and how each event changes it."""

import math
from typing import Any

from warlockd.model import MAIN_APP, Command, parse_action, public_name
from warlockd.schedule.entry import Entry, history_key, tag_identity

Record = dict[str, Any]
"""`tag, action, when, timezone, due, handled_through, started, finished, status, exit_code, catchup`."""

BASELINE = "baseline"
SKIPPED = "skipped"
RUNNING = "running"
COMPLETE = "complete"
ERROR = "error"
TIMEOUT = "timeout"
CANCELLED = "cancelled"
STATUSES = (BASELINE, SKIPPED, RUNNING, COMPLETE, ERROR, TIMEOUT, CANCELLED)
INTERRUPTED = (RUNNING, CANCELLED)
"""The statuses that a stopped daemon leaves on an execution that it cut off."""


def handled(
    entry: Entry, due: float, status: str, earlier: Record | None = None, through: float = 0
) -> Record:
    """The record once an occurrence is dealt with. The details of the last real execution stay.

    `through` is the last of any later occurrences that were skipped, and so were not missed.
    """
    earlier = earlier or {}
    return {
        "tag": None if entry.tag is None else entry.name,
        "action": str(entry.action),
        "when": entry.when.text,
        "timezone": entry.when.timezone,
        "due": _tidy(due),
        "handled_through": _tidy(max(due, through)),
        "started": earlier.get("started"),
        "finished": earlier.get("finished"),
        "status": _checked(status),
        "exit_code": earlier.get("exit_code"),
        "catchup": earlier.get("catchup", False),
    }


def started(entry: Entry, due: float, catchup: bool, now: float, through: float = 0) -> Record:
    return handled(entry, due, RUNNING, {"started": _tidy(now), "catchup": bool(catchup)}, through)


def finished(earlier: Record | None, status: str, exit_code: int | None, now: float) -> Record:
    if earlier is None:
        raise ValueError("an execution cannot finish before it is marked as started")
    return earlier | {"finished": _tidy(now), "status": _checked(status), "exit_code": exit_code}


def name_of(record: Record) -> str:
    """What the log may call the schedule."""
    if record["tag"]:
        return str(record["tag"])
    try:
        return public_name(parse_action(record["action"]))
    except ValueError:
        return public_name(Command(record["action"]))


def app_of(key: str, record: Record) -> str | None:
    """None where it cannot be told, since only a tag carries the app's name."""
    if record["tag"] is None:
        return None
    tag: str = record["tag"]
    return MAIN_APP if key == history_key(tag_identity(MAIN_APP, tag)) else tag.partition("/")[0]


def _tidy(timestamp: float) -> float:
    return int(timestamp) if timestamp == math.floor(timestamp) else timestamp


def _checked(status: str) -> str:
    if status not in STATUSES:
        raise ValueError(f"{status!r} is not a status: choose from {', '.join(STATUSES)}")
    return status
