"""Following steps of the wall clock without rewriting any task.

A task that waits for a delay must keep the time that it had left when the clock is set back. So each step
begins a new *epoch*. An unfinished task is stored with the number of the epoch that it was written in, and
its times are moved by that epoch's offset when it is read.

One offset would do, but for a clock that is wrongly set forward and then put right. The tasks from before
the mistake did not follow it, so they must not follow the correction, while those from in between must.
"""

from collections.abc import Container
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from warlockd.model import Status
from warlockd.store.records import Task

FIXED = 0
"""The epoch of a time of day, which no step moves."""

_RECENT_EPOCHS = 64


class Epoch(NamedTuple):
    """What the steps since an epoch's end mean for its tasks."""

    offset: float = 0
    lead: float = 0
    """How far the clock has been set forward since. A step back undoes this first."""


class Clocks(Struct):
    """The epochs that unfinished tasks may have been written in."""

    current: int = FIXED + 1
    earlier: dict[int, Epoch] = field(default_factory=dict)
    set_back: float = 0
    """The sum of all steps back. Added to the wall clock, it gives a time that only goes forward."""

    def offset(self, epoch: int) -> float:
        if epoch in (self.current, FIXED):
            return 0
        known = epoch if epoch in self.earlier else min((n for n in self.earlier if n > epoch), default=None)
        return 0 if known is None else self.earlier[known].offset

    def stepped(self, seconds: float, in_use: Container[int]) -> "Clocks":
        """After one more step. Old epochs are forgotten, but for those that delayed tasks are in."""
        earlier = {
            number: Epoch(offset + min(0, lead + seconds), max(0, lead + seconds))
            for number, (offset, lead) in {**self.earlier, self.current: Epoch()}.items()
            if number in in_use or number > self.current - _RECENT_EPOCHS
        }
        return Clocks(self.current + 1, earlier, self.set_back - min(0, seconds))


def shifted(task: Task, seconds: float) -> Task:
    """An unfinished task after a step: a delay keeps its rest, a run its length and an interval its pace."""
    moved = replace(task, changed=task.changed + seconds)
    if task.status is Status.RUNNING:
        moved.started = task.started and task.started + seconds
        moved.due += min(0, seconds) if task.period else 0
    elif task.relative and task.start_at is not None:
        moved.start_at = task.start_at + seconds
        moved.due += 0 if task.kind.is_scheduled else seconds  # An occurrence is known by its due time.
    return moved
