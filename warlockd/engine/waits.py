"""Which runs are waiting for which tasks."""

from collections.abc import Iterable, Iterator

from warlockd.model import Status
from warlockd.store.records import TIME, Task

_Likeness = tuple[object, ...]


class Wait:
    """One open request of a run, for the end of a task."""

    __slots__ = ("is_timed", "run_id", "task")

    def __init__(self, run_id: str, task: Task, *, is_timed: bool) -> None:
        self.run_id = run_id
        self.task = task
        """As it stands now."""
        self.is_timed = is_timed


class Waits:
    """The open waits, by run and by awaited task.

    A run may wait for a whole batch at once. So its waits are kept in *groups*, whose tasks are all running,
    or all not due, or all due in one queue of one project. The first of a group then speaks for the rest.
    """

    def __init__(self) -> None:
        self.by_run: dict[str, dict[_Likeness, dict[Wait, None]]] = {}
        self.by_task: dict[str, dict[Wait, None]] = {}

    def add(self, wait: Wait) -> None:
        self.by_task.setdefault(wait.task.id, {})[wait] = None
        self.by_run.setdefault(wait.run_id, {}).setdefault(_likeness(wait.task), {})[wait] = None

    def discard(self, wait: Wait) -> None:
        if wait not in self.by_task.get(wait.task.id, ()):
            return
        groups, likeness = self.by_run[wait.run_id], _likeness(wait.task)
        del self.by_task[wait.task.id][wait], groups[likeness][wait]
        if not self.by_task[wait.task.id]:
            del self.by_task[wait.task.id]
        if not groups[likeness]:
            del groups[likeness]
        if not groups:
            del self.by_run[wait.run_id]

    def discard_all_of(self, run_id: str) -> None:
        for wait in [wait for group in self.by_run.get(run_id, {}).values() for wait in group]:
            self.discard(wait)

    def notice(self, task: Task) -> None:
        """A task has changed."""
        for wait in list(self.by_task.get(task.id, ())):
            self.discard(wait)
            wait.task = task
            self.add(wait)

    def groups_of(self, run_id: str) -> Iterator[Iterable[Task]]:
        for group in self.by_run.get(run_id, {}).values():
            yield (wait.task for wait in group)


def is_due(task: Task) -> bool:
    return task.status is Status.PENDING and task.waiting_for != TIME


def _likeness(task: Task) -> _Likeness:
    if is_due(task):
        return task.queue, task.app, task.project, task.main_project
    return (task.status is Status.RUNNING,)
