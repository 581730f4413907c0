"""Submitted tasks: taking them in, starting them in turn, and cancelling them."""

import contextlib
import math
from collections import deque
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from warlockd.daemon.shared import Shared
from warlockd.daemon.supervisor import Supervisor
from warlockd.engine import lifecycle
from warlockd.engine.backlog import Backlog
from warlockd.errors import DuplicateTag, Unavailable
from warlockd.execution.fork_server import GRACE
from warlockd.host.loop import Timer, WallTimer
from warlockd.model import Level, Status
from warlockd.store.records import Change, Payload, Selection, Submission, Task
from warlockd.store.sqlite.catalogue import Catalogue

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
        self._shifts: deque[tuple[float, float, float]] = deque()
        """Steps back that the store has yet to follow, as the arguments of `shift_pending`."""
        self._lead, self._lead_since = 0.0, -math.inf
        """How far the clock has been stepped forward, and what it read before the last such step."""
        self._held: dict[str, tuple[str, float]] = {}
        """For each task that waits for a run with its tag to end: that run's id, and its own time."""
        # Waking is enough: every turn of the loop ends with `dispatch`.
        self._alarm = WallTimer(shared.loop, lambda: None)
        self._pause = Timer(shared.loop, lambda: None)
        shared.loop.step_listeners.append(self._follow_step)
        self._store.database.on_replaced = self._follow_replacement

    def recover(self) -> None:
        """Takes over from the last daemon, which may have died, or lived by a clock that was ahead."""
        latest, _ = Catalogue(self._store.database).page(Selection(status=(Status.PENDING,)), 1, None)
        cut_off = self._store.orphaned_tasks()
        ahead = max((task.changed - self._shared.now() for task in latest + cut_off), default=0)
        if ahead >= _SMALLEST_SHIFT:
            cut_off = [lifecycle.shifted(task, -ahead) for task in cut_off]
            self._shifts.append((-ahead, -math.inf, 0))
            with contextlib.suppress(Unavailable):  # `dispatch` tries again.
                self._load()
        self._supervisor.recover(cut_off)

    def submit(self, new: Submission, overwrite: bool) -> list[str]:
        """Returns the ids. Raises DuplicateTag, InvalidTask or Unavailable, and then nothing has changed."""
        task = new.task
        if self._shifts:
            self._load()  # Or the new task would be moved with the old.
        if task.series and (twin := self._store.live_interval(task.series, task.owner)):
            return [twin.id]
        now = self._shared.now()
        holder = self._holder(task, overwrite)
        replaced = holder and lifecycle.cancelled(holder, now)
        if len(new.ids) == 1 and self._may_start_at_once(task, now):
            # It starts before the sync: a kill keeps the commit, and a power cut comes before the answer.
            task = lifecycle.begun(task, now)
            commit = partial(self._store.submit, Submission(task, *new[1:]), replaced)
            self._supervisor.start_upon(commit, task, new.work)
        else:
            self._store.submit(new, replaced)
            self._backlog.note(task)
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
            self._store.flush()
            if self._held:
                self._release_held()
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
        slots, now = self._supervisor.slots, self._shared.now()
        while pending := self._backlog.take(now, slots.has_room_for_task, slots.by_owner.__getitem__):
            if predecessor := self._running_with_tag(pending):
                self._hold(pending, predecessor, now)
                continue
            task = lifecycle.begun(pending, now)
            work = self._store.claim(task) or Payload({})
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
            and not self._running_with_tag(task)
        )

    def _running_with_tag(self, task: Task) -> str | None:
        others = (each.task for each in self._supervisor.running.values()) if task.tag else ()
        for other in others:
            if (other.tag, other.owner) == (task.tag, task.owner) and not other.kind.is_scheduled:
                return other.id
        return None

    def _hold(self, task: Task, predecessor: str, now: float) -> None:
        """Takes it out of its lane's way. The new time is for the case that we die before that run ends."""
        self._store.commit(Change(replace(task, start_at=now + 2 * GRACE)))
        self._held[task.id] = predecessor, task.start_at or now

    def _release_held(self) -> None:
        for task_id, (predecessor, start_at) in list(self._held.items()):
            if predecessor not in self._supervisor.running:
                if (task := self._store.get(task_id)) and task.start_at is not None:
                    task.start_at = min(start_at, self._shared.now())
                    self._store.commit(Change(task))
                    self._backlog.note(task)
                del self._held[task_id]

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
        if seconds > 0:
            self._lead, self._lead_since = self._lead + seconds, self._shared.now() - seconds
        elif seconds <= -_SMALLEST_SHIFT:
            # What was waiting before a step forward did not follow it, so must not follow its undoing.
            rest = min(0, seconds + self._lead)
            self._shifts.append((seconds, self._lead_since, rest))
            self._lead, self._lead_since = max(0, seconds + self._lead), self._lead_since + rest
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
            self._store.flush()
            strays = (task for task in self._store.orphaned_tasks() if task.status is Status.RUNNING)
            self._supervisor.recover([task for task in strays if task.id not in self._supervisor.running])
            self._is_recovered = True
        while self._shifts:
            self._store.shift_pending(*self._shifts[0])
            self._shifts.popleft()
        self._backlog.load()
        self._is_loaded = True
