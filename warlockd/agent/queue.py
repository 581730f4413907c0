"""Submitted tasks: taking them in, starting them in turn, and cancelling them."""

import contextlib
from collections.abc import Sequence
from functools import partial

from warlockd.agent import lifecycle
from warlockd.agent.backlog import Backlog
from warlockd.agent.shared import Shared
from warlockd.agent.supervisor import Supervisor
from warlockd.agent.templates import GRACE
from warlockd.errors import DuplicateTag, Unavailable
from warlockd.host.loop import Timer, WallTimer
from warlockd.model import Level, Status
from warlockd.store.catalogue import Catalogue
from warlockd.store.records import Change, Selection, Submission, Task, Work

_RETRY_SECONDS = 1.0
_SMALLEST_SHIFT = 1.0


class Queue:
    def __init__(self, shared: Shared, supervisor: Supervisor, backlog: Backlog) -> None:
        self.trouble: str | None = None
        """Why no task can be started, while that is so."""
        self._shared = shared
        self._store = shared.store
        self._supervisor = supervisor
        self._backlog = backlog
        self._is_loaded = False
        self._is_recovered = True
        self._unapplied_shift = 0.0
        self._successors: dict[str, str] = {}
        """By the id of a run that is being cancelled, the task that has taken over its tag."""
        # Waking is enough: every turn of the loop ends with `dispatch`.
        self._alarm = WallTimer(shared.loop, lambda: None)
        self._pause = Timer(shared.loop, lambda: None)
        shared.loop.step_listeners.append(self._follow_step)
        self._store.database.on_replaced = self._follow_replacement

    def recover(self) -> None:
        """Takes over from the last daemon, which may have died, or lived by a clock that was ahead."""
        latest, _ = Catalogue(self._store.database).page(Selection(status=(Status.PENDING,)), 1, None)
        cut_off = self._store.left_in_hand()
        ahead = max((task.changed - self._shared.now() for task in latest + cut_off), default=0)
        if ahead >= _SMALLEST_SHIFT:
            cut_off = [lifecycle.shifted(task, -ahead) for task in cut_off]
            self._unapplied_shift = -ahead
            with contextlib.suppress(Unavailable):  # `dispatch` tries again.
                self._load()
        self._supervisor.recover(cut_off)

    def submit(self, new: Submission, overwrite: bool) -> list[str]:
        """Returns the ids. Raises DuplicateTag, InvalidTask or Unavailable, and then nothing has changed."""
        task = new.task
        if self._unapplied_shift:
            self._load()  # Or the new task would be moved with the old.
        if task.series and (twin := self._store.live_interval(task.series, task.owner)):
            return [twin.id]
        now = self._shared.now()
        holder = self._holder(task, overwrite)
        replaced = holder and lifecycle.cancelled(holder, now)
        if predecessor := self._running_with_tag(task):
            # It waits for that process to go. The time is for the case that we die before it does.
            task.start_at = max(task.due, now + 2 * GRACE)
        if len(new.ids) == 1 and not predecessor and self._may_start_at_once(task, now):
            # It starts before the sync: a kill keeps the commit, and a power cut comes before the answer.
            task = lifecycle.begun(task, now)
            commit = partial(self._store.submit, Submission(task, *new[1:]), replaced)
            self._supervisor.start_upon(commit, task, new.work)
        else:
            self._store.submit(new, replaced)
            self._backlog.note(task)
        if predecessor:
            self._successors[predecessor] = task.id
        if replaced:
            self._carry_out_cancellation(replaced)
        return new.ids

    def cancel(self, tasks: Sequence[Task]) -> None:
        now, current = self._shared.now(), map(self.as_it_stands, tasks)
        cancelled = [lifecycle.cancelled(task, now) for task in current if not task.status.is_over]
        self._store.commit(*map(Change, cancelled))
        for task in cancelled:
            self._carry_out_cancellation(task)

    def retry(self, task: Task) -> None:
        """Gives a finished task a new execution."""
        self._holder(task, overwrite=False)
        self._store.check_room(task.owner, 1, 0)
        renewed = lifecycle.renewed(task, self._shared.now(), self._shared.now())
        self._store.commit(Change(renewed))
        self._backlog.note(renewed)

    def as_it_stands(self, task: Task) -> Task:
        running = self._supervisor.running.get(task.id)
        return running.task if running else self._store.as_recorded(task)

    def dispatch(self) -> None:
        """Claims as many tasks as there are slots for. They start once the claim is synced."""
        if self._pause.is_set:
            return
        try:
            self._store.settle()
            if not self._supervisor.is_stopping:
                self._claim_due()
        except Unavailable as error:
            if str(error) != self.trouble:
                self._shared.log.log(Level.ERROR, f"Submitted tasks must wait: {error}")
            self.trouble = str(error)
            self._pause.set(_RETRY_SECONDS)
        else:
            self.trouble = None

    def _claim_due(self) -> None:
        if not self._is_loaded:
            self._load()
        if self._successors:
            self._release_successors()
        slots, now = self._supervisor.slots, self._shared.now()
        while pending := self._backlog.take(now, slots.has_room_for_task, slots.by_owner.__getitem__):
            task = lifecycle.begun(pending, now)
            work = self._store.claim(task) or Work({})
            self._supervisor.admit(task, work, late=now - max(pending.start_at or now, pending.changed))
        self._alarm.set(self._backlog.next_time)

    def _may_start_at_once(self, task: Task, now: float) -> bool:
        has_room = self._supervisor.slots.has_room_for_task
        return (
            task.due <= now
            and self._is_loaded
            and not self._supervisor.is_stopping
            and has_room(task.queue)
            and not self._backlog.has_due(now, has_room)
        )

    def _running_with_tag(self, task: Task) -> str | None:
        others = (each.task for each in self._supervisor.running.values()) if task.tag else ()
        for other in others:
            if (other.tag, other.owner) == (task.tag, task.owner) and not other.kind.is_scheduled:
                return other.id
        return None

    def _release_successors(self) -> None:
        for predecessor in self._successors.keys() - self._supervisor.running.keys():
            task = self._store.get(self._successors[predecessor])
            if task and task.status is Status.PENDING and not task.runs:
                task.start_at = task.due
                self._store.commit(Change(task))
                self._backlog.note(task)
            del self._successors[predecessor]

    def _holder(self, task: Task, overwrite: bool) -> Task | None:
        holder = self._store.holder_of(task.tag, task.owner) if task.tag else None
        if holder and not overwrite:
            raise DuplicateTag(
                f"the unfinished task {holder.id} has the tag {task.tag!r}: cancel it, or set overwrite",
                holder.id,
            )
        return holder and self.as_it_stands(holder)

    def _carry_out_cancellation(self, task: Task) -> None:
        if task.id in self._supervisor.running:
            self._supervisor.stop(task)
        else:
            self._supervisor.announce_end(task)

    def _follow_step(self, seconds: float) -> None:
        self._supervisor.shift(seconds)
        if seconds <= -_SMALLEST_SHIFT:
            self._unapplied_shift += seconds
            self._is_loaded = False
            # Now, before this turn stores anything by the new time. If it fails, `dispatch` tries again.
            with contextlib.suppress(Unavailable):
                self._load()

    def _follow_replacement(self) -> None:
        self._is_loaded = self._is_recovered = False
        self._pause.set(0)

    def _load(self) -> None:
        if not self._is_recovered:
            # What was salvaged may be marked as running with no process to end it.
            self._store.settle()
            strays = (task for task in self._store.left_in_hand() if task.status is Status.RUNNING)
            self._supervisor.recover([task for task in strays if task.id not in self._supervisor.running])
            self._is_recovered = True
        if self._unapplied_shift:
            self._store.shift_pending(self._unapplied_shift)
            self._unapplied_shift = 0
        self._backlog.load()
        self._is_loaded = True
