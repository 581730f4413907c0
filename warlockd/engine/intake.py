"""Taking in what clients submit: their limits, tags, identical intervals and batches."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import chain

from msgspec import Raw
from msgspec.structs import replace

from warlockd.config.resolved import Config
from warlockd.engine import lifecycle
from warlockd.engine.projects import awaited_project, main_project_for
from warlockd.engine.queue import Queue
from warlockd.engine.retention import Retention
from warlockd.errors import DuplicateTag, InvalidTask, Unavailable
from warlockd.host.clock import Clock
from warlockd.model import MAIN_APP
from warlockd.steps import Steps, pieces
from warlockd.store.changes import Batch, Conflict, Insert, Update, weight_of
from warlockd.store.interface import TaskStore
from warlockd.store.records import Payload, Pool, Task, Total, size_of

MAX_UNFINISHED = 1_000_000
MAX_UNFINISHED_SIZE = 2**30

Prepare = Callable[[Task, Payload, bytes | None], AbstractContextManager[None]]
"""Gets a process ready for a task, and lets it begin as the block ends, unless that raises.

The third argument is the environment that the task inherits, which the store does not have yet.
"""

_RESEND_PAUSE = 0.02


class Intake:
    """Each method raises InvalidTask, DuplicateTag or Unavailable, and then nothing has changed."""

    def __init__(
        self, store: TaskStore, queue: Queue, retention: Retention, config: Callable[[], Config], clock: Clock
    ) -> None:
        self._store = store
        self._queue = queue
        self._retention = retention
        self._config = config
        self._now = clock.wall
        self._arriving: dict[str, Total] = {}
        """The batches that are being stored, each by its first id."""
        self._allowances: dict[int, float] = {}
        """The bytes that a user who is far from the limits may add before being counted again."""

    def submit(
        self,
        task: Task,
        payload: Payload,
        overwrite: bool,
        prepare: Prepare,
        environment: bytes | None = None,
    ) -> str:
        """Returns the task's id, or that of an identical interval."""
        if task.series and (twin := self._live_twin(task)):
            self._refresh(twin, payload, environment)
            return twin.id
        queue, now = self._queue, self._now()
        changes: list[Insert | Update] = []
        for holder in self._tag_holders(task, overwrite) if task.tag else ():
            changes.append(Update(holder, lifecycle.overwritten(holder, now)))
        self._check_quota(
            task.owner, 1 - len(changes), size_of(task, b"") + weight_of(payload) + len(environment or b"")
        )
        if task.app not in ("", MAIN_APP):
            task.main_project = main_project_for(task.app, self._config())
        try:
            if not queue.would_start(task, now):
                changes.append(Insert(queue.dispatcher.placed(task, now), payload, None, environment))
                self._store.commit(*changes)
                queue.follow(changes)
                return task.id
            # It starts before the sync: a kill keeps the commit, and a power cut comes before the answer.
            task = lifecycle.begun(task, now)
            with prepare(task, payload, environment):
                self._store.commit(*changes, Insert(task, payload, None, environment))
        except (Conflict, Unavailable) as error:
            raise self._refusal(error) from None
        if changes:
            queue.follow(changes)
        queue.slots.take(task, now)
        queue.seat(task, payload, late=0)
        return task.id

    def submit_batch(self, batch: Batch) -> Steps[None]:
        """Stores all of its tasks or none, however it ends."""
        first, owner = batch.ids[0], batch.task.owner
        size = (size_of(batch.task, replace(batch.payload, params=Raw(b"0"))) - 1) * len(batch.ids)
        size += len(batch.environment or b"")
        for piece in chain(pieces(batch.params, 50_000), pieces(batch.params_types, 50_000)):
            size += sum(map(len, piece))
            yield
        while first in self._arriving:  # The client has sent it again, and the first try is not over yet.
            yield _RESEND_PAUSE
        self._check_quota(owner, len(batch.ids), size)
        task = self._queue.dispatcher.placed(batch.task, self._now(), len(batch.ids))
        task.main_project = main_project_for(task.app, self._config())
        self._arriving[first] = Total(owner, task.status, task.app, len(batch.ids), size)
        try:
            yield from self._store.insert_batch(batch._replace(task=task))
        except (Conflict, Unavailable) as error:
            raise self._refusal(error) from None
        finally:
            del self._arriving[first]
            self._retention.review_soon()  # If the batch was cut short, its pieces must be deleted.
        self._queue.dispatcher.notice(self._store.get(first) or task, count=len(batch.ids))

    def stored_before(self, task_id: str) -> Task | None:
        """The task with this id, for a request that may be a resend."""
        self._store.confirm()
        return self._queue.get(task_id)

    def retry(self, task: Task) -> str:
        """Gives a finished task a new execution. Returns its id, or that of an identical interval."""
        if twin := self._live_twin(task):
            return twin.id
        self._tag_holders(task, overwrite=False)
        self._check_quota(task.owner, 1, 0)
        self._queue.commit(Update(task, lifecycle.renewed(task, self._now(), self._now())))
        return task.id

    def _refusal(self, error: Conflict | Unavailable) -> Exception:
        """What to tell a client whose tasks the store has refused."""
        self._retention.review_soon()  # Retention may be able to make room.
        return (
            InvalidTask("that id is in use: choose ids at random") if isinstance(error, Conflict) else error
        )

    def _live_twin(self, task: Task) -> Task | None:
        """An unfinished interval that is identical to this one."""
        for other in self._store.unfinished_in_series(task.series) if task.series else ():
            if self._are_rivals(task, other):
                self._store.confirm()
                return self._queue.get(other.id)
        return None

    def _refresh(self, interval: Task, new: Payload, environment: bytes | None) -> None:
        """Has an interval's next runs inherit from the process that has registered it again."""
        old = self._store.payload(interval)
        digest = new.inherited and new.inherited.environment
        if old and (old.inherited != new.inherited or (digest and not self._store.environment(digest))):
            update = Update(interval, interval, None, replace(old, inherited=new.inherited), environment)
            try:
                self._store.commit(update)
            except Conflict:
                raise Unavailable("the task store has just been rebuilt: try again") from None
            if interval.id in self._queue.running:
                self._queue.follow([update])

    def _tag_holders(self, task: Task, overwrite: bool) -> list[Task]:
        """There is one at most, unless several projects' tasks have met under one config."""
        others = self._store.unfinished_with_tag(task.tag, task.owner) if task.tag else ()
        holders = [self._queue.get(other.id) or other for other in others if self._are_rivals(task, other)]
        if holders and not overwrite:
            raise DuplicateTag(
                f"the unfinished task {holders[0].id} has the tag {task.tag!r}: cancel it, or set overwrite",
                holders[0].id,
            )
        return holders

    def _are_rivals(self, task: Task, other: Task) -> bool:
        """Whether `other` goes on, and is of the same user, app and project. Only those share tags."""
        config = self._config()
        return (
            (other.pool, other.owner, other.app) == (Pool.TASKS, task.owner, task.app)
            and lifecycle.has_future(other)
            and awaited_project(other, config) == awaited_project(task, config)
        )

    def _check_quota(self, owner: int, count: int, size: int) -> None:
        self._allowances[owner] = self._allowances.get(owner, 0) - max(count, size)
        if self._allowances[owner] > 0:
            return
        for total in (*self._store.totals(owner), *self._arriving.values()):
            if total.owner == owner and not total.status.is_over:
                count, size = count + total.tasks, size + total.size
        check_count(count)
        if size > MAX_UNFINISHED_SIZE:
            limit = f"{MAX_UNFINISHED_SIZE / 2**30:g} GiB"
            raise InvalidTask(f"a user's unfinished tasks may take up {limit}: cancel some, or wait")
        if count < MAX_UNFINISHED / 2 and size < MAX_UNFINISHED_SIZE / 2:
            self._allowances[owner] = min(MAX_UNFINISHED / 2, MAX_UNFINISHED_SIZE / 1000)


def check_count(count: int) -> None:
    if count > MAX_UNFINISHED:
        raise InvalidTask(f"a user may have {MAX_UNFINISHED:,} unfinished tasks: cancel some, or wait")
