"""The recorded changes that have not been committed yet."""

from collections.abc import Sequence

from msgspec.structs import replace

from warlockd.store.changes import Change, Insert, Update, weight_of
from warlockd.store.records import Kind, Run, ScheduleState

MAX_BUFFERED = 32 * 2**20

_CHANGE_WEIGHT = 1000
_LARGE_RUN = 2**14
_DROPPED = "the result and the output of this run were lost, since the disk had no room for them"


class WriteBuffer:
    """Usually one turn's changes. While the disk refuses writes, it holds all of them since."""

    def __init__(self) -> None:
        self.changes: list[Change] = []
        self.size = 0
        self._limit = MAX_BUFFERED

    @property
    def is_full(self) -> bool:
        return self.size > self._limit

    def add(self, change: Change) -> int:
        """Returns the change's weight."""
        # A schedule alters its state in place, and a replay must see what was recorded.
        self.changes.append(replace(change) if isinstance(change, ScheduleState) else change)
        self.size += (weight := weight_of_change(change))
        return weight

    def clear(self) -> None:
        self.changes, self.size, self._limit = [], 0, MAX_BUFFERED

    def may_be_overtaken_by(self, changes: Sequence[Change]) -> bool:
        """Whether they only cancel tasks of which the buffer knows nothing. That is how a user frees room."""
        ended = [each.task.id for each in changes if isinstance(each, Update) and each.task.status.is_over]
        changed = {change.task.id for change in self.changes if isinstance(change, Insert | Update)}
        return len(ended) == len(changes) and changed.isdisjoint(ended)

    def drop_large_parts(self) -> bool:
        """As a last resort, keeps only how each run ended. Returns whether anything was dropped."""
        has_dropped = False
        for place, change in enumerate(self.changes):
            if isinstance(change, Update) and (run := change.run) and _size_of_run(run) > _LARGE_RUN:
                error = "\n".join(filter(None, [(run.error or "")[-1000:], _DROPPED]))
                run = replace(run, error=error, output="", result=None, result_types=None)
                self.changes[place] = change._replace(run=run)
                has_dropped = True
        return has_dropped

    def shrink(self) -> int:
        """Forgets tasks that the disk never had, and returns how many. Nobody was promised those.

        Schedules go on for ever while the disk is full, and memory does not. What goes is their finished
        executions, and if that is not enough, the calls of the error handler for them.
        """
        inserted = {change.task.id: change.task for change in self.changes if isinstance(change, Insert)}
        ended = {
            change.task.id
            for change in self.changes
            if isinstance(change, Update) and change.task.status.is_over
        }
        forgotten = ended & inserted.keys()
        self._forget(forgotten)
        if self.size > MAX_BUFFERED / 2:
            calls = [task.id for task in inserted.values() if task.kind is Kind.HANDLER]
            forgotten.update(calls[len(calls) // 2 + 1 :])  # The first failures say the most.
            self._forget(forgotten)
        self._limit = max(MAX_BUFFERED, 2 * self.size)
        return len(forgotten)

    def _forget(self, task_ids: set[str]) -> None:
        states = {change.key: change for change in self.changes if isinstance(change, ScheduleState)}
        self.changes = [
            change
            for change in self.changes
            if not (isinstance(change, Insert | Update) and change.task.id in task_ids)
            and not (isinstance(change, ScheduleState) and change is not states[change.key])
        ]
        self.size = sum(map(weight_of_change, self.changes))


def weight_of_change(change: Change) -> int:
    """Roughly the bytes that a change holds."""
    if not isinstance(change, (Insert, Update)):
        return _CHANGE_WEIGHT
    weight = _CHANGE_WEIGHT + len(change.environment or b"")
    if change.payload:
        weight += weight_of(change.payload)
    return weight + _size_of_run(run) if (run := change.run) else weight


def _size_of_run(run: Run) -> int:
    return len(run.error or "") + len(run.output) + len(run.result or b"") + len(run.result_types or b"")
