"""The changes that the engine can ask of a task store."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from warlockd.store.records import Payload, Run, ScheduleState, Task

_WORTH_SPARING = 2**14
_encode = msgspec.json.Encoder().encode


class Insert(NamedTuple):
    """A new task. It conflicts with one that has its id, or holds its occurrence."""

    task: Task
    payload: Payload
    run: Run | None = None
    environment: bytes | None = None
    """The JSON of the environment that the payload names. It may be left out if another task has it."""


class Update(NamedTuple):
    """A task's next state, and the run that ends with it.

    It conflicts unless the stored task is still in the state of `old`.
    """

    old: Task
    task: Task
    run: Run | None = None
    payload: Payload | None = None
    """Replaces the payload, unless this starts or ends a run. It also restores a task that damage took."""
    environment: bytes | None = None
    """As in an `Insert`."""


class ForgetSchedule(NamedTuple):
    """Deletes the state of a schedule that is no longer configured."""

    key: str


class ClockStep(NamedTuple):
    """The wall clock has jumped by `seconds`, and reads `now`. `clocks.py` says what follows."""

    seconds: float
    now: float


Change = Insert | Update | ScheduleState | ForgetSchedule | ClockStep


class Batch(NamedTuple):
    """New tasks that differ from `task` and `payload` only in their ids and params."""

    task: Task
    payload: Payload
    ids: Sequence[str]
    params: Sequence[Raw]
    params_types: Sequence[Raw] = ()
    """Empty if all the params are plain."""
    environment: bytes | None = None
    """As in an `Insert`."""


class Conflict(Exception):
    """A change does not fit what is stored."""


def weight_of(payload: Payload) -> int:
    """About the size of its JSON, without the cost of copying large arguments."""
    size = len(payload.params) + len(payload.kwargs)
    if size < _WORTH_SPARING:
        return len(_encode(payload))
    return size + len(_encode(replace(payload, params=Raw(b"0"), kwargs=Raw(b"0"))))
