"""What the engine asks of a task store. `tests/unit/store/test_contract.py` holds each store to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from warlockd.steps import Steps
from warlockd.store.changes import Batch, Change
from warlockd.store.records import Lane, Payload, Run, ScheduleState, Selection, Task, Total

KEPT_EXECUTIONS = 100
"""The runs of a task's earlier executions are dropped as new ones end."""

OUTPUT_DROPPED = "[... the output was dropped to make room ...]\n"

Cursor = tuple[float, int, int]
"""Where a listing has got to. Only the store that made it knows what it means."""

Place = tuple[float, int]
"""Where a finished task stands in the order of their ends."""


class Space(NamedTuple):
    """The room on a store's disk, in bytes."""

    free: int
    reserve: int
    """What new tasks may not take, so that the store can always cancel, finish and delete."""
    internal: int = 0
    """The part of `free` that is inside the store, and of no use to other files."""


class TaskStore(ABC):
    """Fetches and stores, and decides nothing.

    No method takes longer as the store grows, unless it says so. Any may raise Unavailable, except `record`,
    `adopt`, `erase` and `close`. Reads see every change that was made, even if it is not on the disk yet.

    Text must be Unicode, except in a run's error and output, where a lone surrogate is stored spelt out.
    """

    @property
    @abstractmethod
    def error(self) -> str | None:
        """Why it cannot be written, while that is so. `flush` tries again."""

    @property
    @abstractmethod
    def generation(self) -> int:
        """Goes up when tasks may have changed behind the engine's back, as in a rebuild after damage."""

    @property
    @abstractmethod
    def owes_erasure(self) -> bool:
        """Whether its files may still have something that was deleted. `erase` sees to that."""

    bytes_written = 0
    """Roughly how much it has been given since it was opened."""

    # Writing

    @abstractmethod
    def commit(self, *changes: Change) -> None:
        """Stores changes that may only take effect if they are stored: all of them, or none.

        They survive a kill once this returns. Raises Conflict or Unavailable.
        """

    @abstractmethod
    def record(self, *changes: Change) -> None:
        """Stores what has happened anyway, with the next commit or `flush`. One that conflicts is skipped.

        While the disk refuses them, the changes wait in memory.
        """

    @abstractmethod
    def insert_batch(self, batch: Batch) -> Steps[None]:
        """Commits any number of tasks. No read sees one of them until the last step, and then all."""

    @abstractmethod
    def adopt(self, projects: Mapping[str, tuple[str, str]]) -> None:
        """Gives the tasks from a format that named no project the `project` and `main_project` of their app.

        Only the first call after the upgrade does anything, and that takes a moment for each task.
        """

    @abstractmethod
    def flush(self) -> bool:
        """Ends a turn: what was stored now survives a power cut. Returns whether there was anything.

        Raises Unavailable if commits that have returned may be lost.
        """

    @abstractmethod
    def confirm(self) -> None:
        """Raises Unavailable if earlier commits may be lost. A resend is only acknowledged after this."""

    @abstractmethod
    def close(self) -> None: ...

    # Single tasks

    @abstractmethod
    def get(self, task_id: str) -> Task | None: ...

    @abstractmethod
    def starting_with(self, prefix: str, owner: int | None) -> list[Task]:
        """Up to five, which is enough to show that a prefix of an id is not unique."""

    @abstractmethod
    def payload(self, task: Task) -> Payload | None:
        """None if it has been damaged."""

    @abstractmethod
    def environment(self, digest: str) -> bytes | None:
        """The JSON of an environment that a stored payload names. None if it has been damaged."""

    @abstractmethod
    def runs(self, task: Task, count: int, before: int | None = None, *, brief: bool = False) -> list[Run]:
        """Its ended runs, newest first. A brief one has the end of its error, and no output or result."""

    @abstractmethod
    def unfinished_with_tag(self, tag: str, owner: int) -> list[Task]: ...

    @abstractmethod
    def unfinished_in_series(self, series: str, newest: int | None = None) -> list[Task]:
        """Oldest first. It takes a moment for each, unless it is limited to the `newest` few."""

    @abstractmethod
    def has_occurrence(self, series: str, due: float) -> bool: ...

    # Pending tasks, by what they wait for

    @abstractmethod
    def gates(self) -> list[str]:
        """Every gate that a task waits for. It takes a moment for each."""

    @abstractmethod
    def lanes(self, waiting_for: str) -> list[Lane]: ...

    @abstractmethod
    def first(self, waiting_for: str, lane: Lane, count: int) -> list[Task]:
        """The next in line for a slot or a gate: by priority, then `start_at`, then age."""

    @abstractmethod
    def earliest(self, waiting_for: str, lane: Lane) -> Task | None:
        """The one with the earliest `start_at`, among the 50 highest and the 50 lowest priorities."""

    @abstractmethod
    def count(self, waiting_for: str, lane: Lane, most: int) -> int: ...

    @abstractmethod
    def due(self, lane: Lane, now: float, count: int) -> list[Task]:
        """Tasks whose time has come. Of more than `count`, it gives the earliest and some of the latest."""

    # Many tasks

    @abstractmethod
    def totals(self, owner: int | None = None) -> list[Total]: ...

    @abstractmethod
    def page(
        self, selection: Selection, count: int, after: Cursor | None
    ) -> tuple[list[Task], Cursor | None]:
        """Up to `count` tasks, the most recently changed first, and the next page's cursor if there is one.

        A task that changes between two pages is still listed, and only once.
        """

    @abstractmethod
    def latest_change(self) -> float:
        """The wall clock's reading when a task last changed status, or 0."""

    # Schedules

    @abstractmethod
    def schedule_states(self, keys: Sequence[str] | None = None) -> dict[str, ScheduleState]:
        """Those with these keys, or else all."""

    @abstractmethod
    def scheduled_series(self) -> list[str]:
        """The keys of the schedules that have unfinished executions. It takes a moment for each."""

    # Making room. Each `drop_` method does one short piece of work, oldest first, and stops once `size`
    # bytes have gone. It returns whether it found anything. They work while the disk is full.

    @abstractmethod
    def space(self) -> Space: ...

    @abstractmethod
    def history_sizes(self) -> dict[int, int]:
        """For each user, the bytes of all runs and of the finished tasks."""

    @abstractmethod
    def oldest_end(self, after: Place | None = None) -> float | None:
        """When the oldest finished task past that place ended."""

    @abstractmethod
    def drop_earlier_runs(self, owner: int, size: float) -> bool:
        """Deletes runs after which another of the same task has ended."""

    @abstractmethod
    def drop_outputs(self, owner: int, size: float) -> bool:
        """Replaces the output of tasks' latest runs by `OUTPUT_DROPPED`."""

    @abstractmethod
    def drop_finished(self, owner: int | None, until: float, size: float) -> bool:
        """Deletes tasks that ended by that time."""

    @abstractmethod
    def drop_expired(
        self, until: float, after: Place | None, is_kept: Callable[[Task], bool]
    ) -> Place | None:
        """Deletes tasks past `after` that ended by that time, unless they are kept.

        Returns the place of the last that was kept, or else `after`. The next piece goes on from there.
        """

    @abstractmethod
    def tidy(self) -> bool:
        """Does a piece of the store's own upkeep. Returns whether there was any."""

    @abstractmethod
    def erase(self) -> None:
        """Removes the last copies of what was deleted, if the disk allows.

        Each call costs a few syncs. A large store takes several calls.
        """
