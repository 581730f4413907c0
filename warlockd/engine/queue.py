"""Starting, ending and cancelling tasks. Every change of a task's status is made here."""

import math
import random
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from warlockd.config.resolved import Config
from warlockd.engine import gates, handlers, lifecycle, orphans
from warlockd.engine.admission import Slots
from warlockd.engine.alerts import Alerts
from warlockd.engine.dispatcher import Dispatcher
from warlockd.engine.lending import Lending
from warlockd.engine.lifecycle import Ending
from warlockd.engine.troubles import Troubles
from warlockd.engine.users import Users
from warlockd.errors import Unavailable, WarlockdError
from warlockd.host.clock import Clock
from warlockd.host.log import Log, fields_for
from warlockd.model import Level, Status
from warlockd.store import clocks
from warlockd.store.changes import ClockStep, Conflict, Insert, Update, weight_of
from warlockd.store.interface import TaskStore
from warlockd.store.records import Kind, Payload, Run, Task

_ROUNDS_PER_TURN = 8
_PAYLOAD_BYTES_PER_TURN = 4 * 2**20
_SMALLEST_STEP_WHILE_STOPPED = 1.0
_DAMAGED = Payload({})


class Running(Struct, gc=False):
    """A task that holds a slot. A payload with no action stands for one that is damaged."""

    task: Task
    payload: Payload
    own_config: Config | None = None
    """The last config of its project, if a reload has brought another project's since it started."""


class Observer:
    """Hears of the queue's changes as they are stored. What it records shares their transaction."""

    def started(self, task: Task, payload: Payload, late: float) -> None:
        """A run is to begin, once the store has been flushed."""

    def cancelling(self, task: Task) -> None:
        """A run is to be stopped."""

    def ended(self, ending: Ending, payload: Payload | None) -> None:
        """A run has ended, or a pending task has been cancelled."""


class Queue:
    """Applies the rules of `lifecycle.py` to the store, and tells its observers."""

    def __init__(
        self, store: TaskStore, config: Callable[[], Config], users: Users, clock: Clock, log: Log
    ) -> None:
        self.running: dict[str, Running] = {}
        self.observers: list[Observer] = []
        self.slots = Slots(config)
        self._alerts = Alerts(self.slots.pools, config, users, log)
        self.dispatcher = Dispatcher(store, self.slots, self._alerts)
        self.lending = Lending(store, self.slots, self.dispatcher, self.running, clock.wall)
        self.troubles = Troubles(store, self.dispatcher, self.slots.pools, config, clock)
        self.is_stopping = False
        """Then only those tasks start that a run is waiting for, since it could not finish without them."""
        self.is_interrupting = False
        """Then not even those start."""
        self._store = store
        self._config = config
        self._last_config = config()
        self._users = users
        self._now = clock.wall
        self._log = log
        self._generation: int | None = None
        self._store_error: str | None = None
        """As it was when the dispatcher last worked out its next time."""
        self._bytes_read = 0
        """The size of the payloads that this turn has read."""

    @property
    def next_time(self) -> float:
        """When `dispatch` next has something to do."""
        if self._generation != self._store.generation:
            return -math.inf
        if self.is_stopping:
            return math.inf if self.is_interrupting or self._store.error else self.dispatcher.next_loan_time
        return self.dispatcher.next_time if self._store_error == self._store.error else -math.inf

    def recover(self) -> list[Task]:
        """Takes over from the last daemon, which may have died, or lived by a clock that was ahead.

        Returns the tasks that it was running, as they now stand.
        """
        now = self._now()
        if (ahead := self._store.latest_change() - now) >= _SMALLEST_STEP_WHILE_STOPPED:
            self._store.record(ClockStep(-ahead, now))
        self.troubles.recover()
        return self._load()

    def follow_config(self) -> None:
        former, self._last_config = self._last_config, self._config()
        for running in self.running.values():
            running.own_config = (
                (running.own_config or former) if self.slots.is_foreign(running.task) else None
            )
        self.slots.pools.follow_config(self._config(), self._now())
        self.dispatcher.check_gates()
        if orphans.open_gates(self.dispatcher.projects, self._config()):
            self._generation = None  # Loading concludes those tasks, before anything could start them.

    def follow_step(self, seconds: float) -> None:
        self.slots.pools.follow_step(seconds)
        self._alerts.follow_step(seconds)
        self._store.record(ClockStep(seconds, self._now()))
        self.dispatcher.check_times()
        for running in self.running.values():
            task = clocks.shifted(running.task, seconds)
            # Only the store knows whether this step undoes a step forward, and so must not move an interval.
            if task.period and (stored := self._store.get(task.id)):
                task.due = stored.due
            running.task = task

    def get(self, task_id: str) -> Task | None:
        running = self.running.get(task_id)
        return running.task if running else self._store.get(task_id)

    def would_start(self, task: Task, now: float) -> bool:
        """Whether a new task would be chosen at once, because nothing is ahead of it."""
        is_due = (task.start_at or now) <= now
        return (
            is_due and self.dispatcher.has_place_for(task) and self.next_time > now and not self.is_stopping
        )

    def dispatch(self, now: float) -> None:
        """Starts as many tasks as there are slots for, up to what one turn should do."""
        if self._generation != self._store.generation:
            self._load()
        if self.is_interrupting:
            return
        dispatcher, self._bytes_read = self.dispatcher, 0
        dispatcher.promote(now)
        dispatcher.warn_of_full_pools(now)
        for _ in range(_ROUNDS_PER_TURN):
            # An awaited task goes first, or a backlog would take each place that comes free in its queue.
            if dispatcher.may_lend and not self._store.error:
                dispatcher.may_lend = False
                self._start(self.lending.choose(now), now)
            if self.is_stopping or self._bytes_read >= _PAYLOAD_BYTES_PER_TURN:
                break
            if (chosen := dispatcher.choose(now)) is None:
                break
            self._start(chosen, now)
        self._store_error = self._store.error
        dispatcher.review()

    def finish(self, task_id: str, run: Run) -> None:
        """A task's process has gone. `run` is its `lifecycle.current_run`, with the outcome filled in."""
        running, now = self.running.pop(task_id), self._now()
        self._vacate(running.task, now)
        self._end(running.task, running.payload, run, running.own_config or self._config(), now)

    def cancel(self, tasks: Sequence[Task]) -> None:
        """If the disk refuses, it raises Unavailable. Runs and schedules' tasks are cancelled even so."""
        now, durable = self._now(), []
        for listed in tasks:
            task = self.running[listed.id].task if listed.id in self.running else listed
            if task.status.is_over:
                continue
            update = Update(task, lifecycle.cancelled(task, now))
            # Stopping a run must need no disk, since the run may be what fills it.
            if task.status is Status.RUNNING or task.kind.is_scheduled:
                self.record(update)
            else:
                durable.append(update)
        try:
            if durable:
                self.commit(*durable)
        except Conflict:
            raise Unavailable("the task store has just been rebuilt: try again") from None

    def commit(self, *changes: Insert | Update) -> None:
        """Stores changes that leave tasks pending or cancel them, or raises and changes nothing."""
        placed = self._placed(changes)
        self._store.commit(*placed)
        self.follow(placed)

    def record(self, *changes: Insert | Update) -> None:
        """Like `commit`, for changes that take effect even if the disk refuses them."""
        placed = self._placed(changes)
        self._store.record(*placed)
        self.follow(placed)

    def follow(self, changes: Sequence[Insert | Update]) -> None:
        """Acts on changes that have been stored."""
        for change in changes:
            task = change.task
            self.dispatcher.notice(task, change.old if isinstance(change, Update) else None)
            if task.status is Status.CANCELLED:
                for observer in self.observers:
                    observer.ended(Ending(task), None)
            elif running := self.running.get(task.id):
                self.running[task.id] = replace(running, task=task, payload=change.payload or running.payload)
                for observer in self.observers if task.cancelling else ():
                    observer.cancelling(task)

    def seat(self, task: Task, payload: Payload, late: float) -> None:
        """Takes in a task that has its slot, and is stored as running."""
        self.running[task.id] = Running(task, payload)
        for observer in self.observers:
            observer.started(task, payload, late)

    def _placed(self, changes: Sequence[Insert | Update]) -> list[Insert | Update]:
        now = self._now()
        return [change._replace(task=self.dispatcher.placed(change.task, now)) for change in changes]

    def _vacate(self, task: Task, now: float) -> None:
        if self.lending.seats or self.lending.places:
            self.lending.leave(task.id)
        self.slots.pools.charge(task.lane, -1, now)
        self.dispatcher.check_room()

    def _hand_back(self, task: Task) -> None:
        """For a task that was chosen, and does not start after all."""
        self._vacate(task, self._now())
        self.dispatcher.notice(task, count=0)

    def _start(self, chosen: list[Task], now: float) -> None:
        if not chosen:
            return
        payloads = self._read_payloads(chosen)
        starts = [Update(task, lifecycle.begun(task, now)) for task in chosen[: len(payloads)]]
        if durable := [start for start in starts if not start.task.kind.is_scheduled]:
            try:
                self._store.commit(*durable)
            except (Unavailable, Conflict):  # The store has said what is wrong, or has just been rebuilt.
                for start in durable:
                    self._hand_back(start.old)
                    starts.remove(start)
        for start in starts:
            if start.task.kind.is_scheduled:
                self._store.record(start)
            self.dispatcher.notice(start.task, start.old)
            late = max(0, now - lifecycle.waiting_since(start.old))
            self.seat(start.task, payloads[start.task.id], late)

    def _read_payloads(self, chosen: list[Task]) -> dict[str, Payload]:
        """Of as many tasks as this turn has time for. The others are handed back, and chosen again later."""
        payloads = {}
        try:
            for task in chosen:
                if self._bytes_read >= _PAYLOAD_BYTES_PER_TURN:
                    break
                payload = payloads[task.id] = self._store.payload(task) or _DAMAGED
                self._bytes_read += weight_of(payload)
        except Unavailable:
            payloads.clear()
            raise
        finally:
            for task in chosen[len(payloads) :]:
                self._hand_back(task)
        return payloads

    def _end(self, task: Task, payload: Payload, run: Run, config: Config, now: float) -> Task:
        """`config` is that of the task's own project."""
        policy = config.settings_of(task.app).retry
        ending = lifecycle.ended(task, payload, run, policy, now, random.random())
        after, stored_run, retry_delay = ending
        if after.status is Status.PENDING:
            after = self.dispatcher.placed(after, now)
            ending = ending._replace(task=after)
        # A task that was set aside had its run stored then.
        self._store.record(
            Update(task, after) if task.waiting_for else Update(task, after, stored_run, payload)
        )
        self.dispatcher.notice(after)
        run = stored_run or run
        if task.kind is Kind.HANDLER:
            self.troubles.handler_ended(after, run.status)
        # The call is in the same transaction as the failure, so the handler hears of each exactly once.
        elif run.status.is_failure and retry_delay is None:
            self._report_failure(task, run, config)
        for observer in self.observers:
            observer.ended(ending, payload)
        return after

    def _report_failure(self, task: Task, run: Run, config: Config) -> None:
        self.troubles.failed(task)
        try:
            if call := handlers.call_for(task, run, config, self._users, self._now()):
                self.record(call)
        except WarlockdError as error:
            message = f"The failure of the task {task.id} cannot be reported to the error handler: {error}"
            self._log.log(Level.ERROR, message, fields_for(task.tag, task.app, task.id))

    def _load(self) -> list[Task]:
        """Finds out what the store holds. A task that it has as running may have no process to end it."""
        generation = self._store.generation
        self.dispatcher.load()
        self.lending.reload()
        self.slots.keep_only(self.running)
        for series in self._store.scheduled_series():
            for task in self._store.unfinished_in_series(series):
                self.dispatcher.notice(task)
        ended = []
        for task in orphans.find(self._store, self.running, self.dispatcher.projects, self._config()):
            run, now = orphans.run_of(task), self._now()
            if self.slots.is_foreign(task) and not task.cancelling:
                held = lifecycle.set_aside(task, gates.after_death(task), now)
                self._store.record(Update(task, held, replace(run, finished=now)))
                self.dispatcher.notice(held)
            else:
                ended.append(self._end(task, self._store.payload(task) or _DAMAGED, run, self._config(), now))
        self._generation = generation
        return ended
