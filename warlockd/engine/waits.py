"""Which runs are waiting for which tasks."""

from collections.abc import Callable, Iterable, Iterator

from warlockd.model import Status
from warlockd.store.records import TIME, Task

_Likeness = tuple[object, ...]


class Wait:
    """A run's open requests for the end of one task: either those with a timeout, or those without."""

    __slots__ = ("groups", "is_timed", "likeness", "requests", "run_id", "task")

    def __init__(self, run_id: str, groups: "_Groups", task: Task, *, is_timed: bool) -> None:
        self.run_id = run_id
        self.groups = groups
        """All waits of its run. The task's next run has the same id, but other groups."""
        self.task = task
        """As it stands now."""
        self.is_timed = is_timed
        self.requests = 0
        self.likeness: _Likeness = ()
        """The key of its group."""


_Groups = dict[_Likeness, dict[Wait, None]]


class Waits:
    """The open waits, by run and by awaited task.

    A run may wait for a whole batch at once. So its waits are kept in *groups*, whose tasks are all running,
    or all not due, or all due in one project and under one queue's cap or none. The first of a group then
    speaks for the rest. A reload that adds a cap only makes some wait for that first one.
    """

    def __init__(self, is_capped: Callable[[str], bool]) -> None:
        self._is_capped = is_capped
        self.by_run: dict[str, _Groups] = {}
        """A run that is over is deleted here at once. Its waits leave `by_task` as their requests close."""
        self.by_task: dict[str, dict[tuple[str, bool], Wait]] = {}

    def add(self, run_id: str, task: Task, *, is_timed: bool) -> Wait:
        """Counts one request, which must be given to `discard` once."""
        groups, waits = self.by_run.setdefault(run_id, {}), self.by_task.setdefault(task.id, {})
        if not (wait := waits.get((run_id, is_timed))) or wait.groups is not groups:
            wait = waits[run_id, is_timed] = Wait(run_id, groups, task, is_timed=is_timed)
            self._enter_group(wait)
        wait.requests += 1
        return wait

    def discard(self, wait: Wait) -> None:
        wait.requests -= 1
        if wait.requests:
            return
        _leave_group(wait)
        if not wait.groups and self._is_live(wait):
            del self.by_run[wait.run_id]
        waits, key = self.by_task.get(wait.task.id, {}), (wait.run_id, wait.is_timed)
        if waits.get(key) is wait:
            del waits[key]
            if not waits:
                del self.by_task[wait.task.id]

    def for_task(self, task_id: str) -> list[Wait]:
        return list(filter(self._is_live, self.by_task.get(task_id, {}).values()))

    def notice(self, task: Task) -> None:
        """A task has changed."""
        for wait in self.for_task(task.id):
            _leave_group(wait)
            wait.task = task
            self._enter_group(wait)

    def groups_of(self, run_id: str) -> Iterator[Iterable[Task]]:
        for group in self.by_run.get(run_id, {}).values():
            yield (wait.task for wait in group)

    def _is_live(self, wait: Wait) -> bool:
        return self.by_run.get(wait.run_id) is wait.groups

    def _enter_group(self, wait: Wait) -> None:
        task = wait.task
        if is_due(task):
            wait.likeness = (
                self._is_capped(task.queue) and task.queue,
                task.app,
                task.project,
                task.main_project,
            )
        else:
            wait.likeness = (task.status is Status.RUNNING,)
        wait.groups.setdefault(wait.likeness, {})[wait] = None


def _leave_group(wait: Wait) -> None:
    del wait.groups[wait.likeness][wait]
    if not wait.groups[wait.likeness]:
        del wait.groups[wait.likeness]


def is_due(task: Task) -> bool:
    return task.status is Status.PENDING and task.waiting_for != TIME
