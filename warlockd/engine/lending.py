"""A run that waits for a task lends it its slot, and its place in a queue.

Runs that use one slot, or one place, in turn make up a *share*. It begins with the run that took the slot in
the ordinary way. Another task may join only while every member is waiting, and only if they are waiting for
it: directly, or through the runs that they wait for, or through the holders of a gate that keeps an awaited
task back. So a chain of any length takes one slot, and one run of it works at a time.

A wait can end early, by its timeout or its connection. Then two members work at once. The share counts as one
slot for each of them, so that its pool starts nothing in their place, and it lends nothing until all wait
again. It lasts until its last member has ended, whichever that is.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from warlockd.engine import gates
from warlockd.engine.admission import Slots
from warlockd.engine.dispatcher import Dispatcher
from warlockd.engine.waits import Wait, is_due
from warlockd.errors import InvalidTask
from warlockd.model import Status
from warlockd.store.interface import TaskStore
from warlockd.store.records import TIME, Lane, Task

MAX_CHAIN = 250
"""Each run of a chain is a process, so a recursion with no end must be stopped before it fills the host."""

_NEWEST_EXECUTIONS = 100


class _HasTask(Protocol):
    @property
    def task(self) -> Task: ...


class Claim(NamedTuple):
    """What a run is charged for: a slot, a place in a gate, or both."""

    lane: Lane | None
    gate: str | None


class Share:
    """The runs that use one claim in turn."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.members: dict[str, Claim] = {}
        """By id, what each would be charged for if it were not a member."""
        self.working = 0
        self.charged = 0


class Lending:
    """Keeps the shares, finds the tasks that may join them, and refuses a wait that could never end."""

    def __init__(
        self,
        store: TaskStore,
        slots: Slots,
        dispatcher: Dispatcher,
        running: Mapping[str, _HasTask],
        now: Callable[[], float],
    ) -> None:
        self.seats: dict[str, Share] = {}
        """The share of a slot that each run is in, if any."""
        self.places: dict[str, Share] = {}
        """The same for places in queues."""
        self._store = store
        self._slots = slots
        self._dispatcher = dispatcher
        self._waits = dispatcher.waits
        self._running = running
        self._now = now

    def begin_wait(self, run: Task, task: Task, *, is_timed: bool) -> Wait:
        """A running task begins to wait for an unfinished one. Raises InvalidTask if that is hopeless."""
        self._check(run, task)
        if run.id not in self.seats:
            self._join(self.seats, Share(_seat_of(run)), run.id, _seat_of(run))
        if run.queue and run.id not in self.places:
            self._join(self.places, Share(_place_of(run)), run.id, _place_of(run))
        was_working = run.id not in self._waits.by_run
        wait = self._waits.add(run.id, task, is_timed=is_timed)
        if was_working:
            self._recount(run.id)
        self._dispatcher.check_waits()
        return wait

    def end_wait(self, wait: Wait) -> None:
        """Its run may have ended already."""
        self._waits.discard(wait)
        if wait.run_id not in self._waits.by_run:
            self._recount(wait.run_id)

    def leave(self, task_id: str) -> None:
        """A run is over. It is charged as any other again, so that it can give up its slot as any other."""
        self._waits.by_run.pop(task_id, None)
        for shares in (self.seats, self.places):
            if share := shares.pop(task_id, None):
                self._charge(share.members.pop(task_id), 1)
                self._settle(share)

    def reload(self) -> None:
        """For when tasks may have changed behind the engine's back."""
        for waits in list(self._waits.by_task.values()):
            task = next(iter(waits.values())).task
            self._waits.notice(self._store.get(task.id) or replace(task, status=Status.CANCELLED))

    def choose(self, now: float) -> list[Task]:
        """Lets a task join each idle share that has one to lend to. The caller starts them."""
        offers: dict[str, tuple[Task, list[Share]]] = {}
        for share in dict.fromkeys([*self.seats.values(), *self.places.values()]):
            for task in () if share.working else self._awaited_by(share):
                offers.setdefault(task.id, (task, []))[1].append(share)
        chosen = []
        for task, shares in offers.values():
            idle = [share for share in shares if not share.working]
            seat = next((share for share in idle if share.claim.lane), None)
            place = next((share for share in idle if share.claim == _place_of(task)), None)
            if not self._suffices(task, seat, place, now):
                continue
            task = self._store.get(task.id) or task  # A step of the clock may have moved its times.
            if (task.start_at or now) > now:
                self._dispatcher.move(task, TIME)
                continue
            self._slots.take(task, now)
            if seat:
                self._join(self.seats, seat, task.id, _seat_of(task))
            if place:
                self._join(self.places, place, task.id, _place_of(task))
            chosen.append(task)
        return chosen

    def _suffices(self, task: Task, seat: Share | None, place: Share | None, now: float) -> bool:
        """Whether a task can start with these loans. With none, it takes its turn like any other."""
        lent = (_seat_of(task).gate if seat else None, place.claim.gate if place else None)
        has_slot = seat or (place and self._slots.pools.room_at(task.lane) <= now)
        return bool(has_slot) and all(gate in lent for gate in self._slots.closed_gates(task))

    def _awaited_by(self, share: Share) -> Iterator[Task]:
        """Tasks that its members wait for, and that lack at most a slot and a place. The nearest is first."""
        seen, todo = set(share.members), deque(share.members)
        while todo:
            for group in self._groups_of(todo.popleft()):
                for task in group:
                    if task.status is Status.RUNNING:
                        ahead, is_ready = {task.id}, False
                    elif not is_due(task) or self._slots.is_foreign(task):
                        break
                    else:
                        closed = self._slots.closed_gates(task)
                        ahead = {each for gate in closed for each in self._slots.holders.get(gate, ())}
                        is_ready = not any(map(_is_exclusive, closed))
                    todo += ahead - seen
                    seen |= ahead
                    if is_ready:
                        yield task
                        break

    def _groups_of(self, task_id: str) -> Iterator[Iterable[Task]]:
        if task_id in self._running:
            yield from self._waits.groups_of(task_id)
        elif task := self._store.get(task_id):  # An execution that awaits a retry holds its schedule.
            yield [task]

    def _check(self, run: Task, task: Task) -> None:
        if task.id == run.id:
            raise InvalidTask("a run cannot wait for its own task: the wait would never end")
        if task.id in self._held_up_by(run):
            cause = "follows this run, whose tag it has" if task.tag and task.tag == run.tag else None
            raise InvalidTask(
                f"the task {task.id} {cause or 'cannot end before this run does'}: the wait would never end"
            )
        seat = self.seats.get(run.id)
        if seat and len(seat.members) >= MAX_CHAIN and task.status is Status.PENDING:
            raise InvalidTask(f"at most {MAX_CHAIN} runs can wait for each other in a chain")

    def _held_up_by(self, run: Task) -> set[str]:
        """The tasks that cannot end before this run does. A wait with a timeout holds up nothing for ever."""
        found, todo = {run.id}, [run]
        while todo:
            task = todo.pop()
            waits = self._waits.for_task(task.id)
            waiters = [self._running[wait.run_id].task for wait in waits if not wait.is_timed]
            for other in (*waiters, *self._followers_of(task)):
                if other.id not in found:
                    found.add(other.id)
                    todo.append(other)
        return found

    def _followers_of(self, task: Task) -> Iterator[Task]:
        """The pending tasks that must let this one go first, for its tag or its schedule."""
        if task.kind.is_scheduled:
            others = self._store.unfinished_in_series(task.series or "", _NEWEST_EXECUTIONS)
        else:
            others = self._store.unfinished_with_tag(task.tag, task.owner) if task.tag else []
        for other in others:
            closed = self._slots.closed_gates(other) if other.status is Status.PENDING else []
            if any(task.id in self._slots.holders[gate] for gate in filter(_is_exclusive, closed)):
                yield other

    def _join(self, shares: dict[str, Share], share: Share, task_id: str, own: Claim) -> None:
        shares[task_id], share.members[task_id] = share, own
        self._settle(share)
        self._charge(own, -1)

    def _recount(self, task_id: str) -> None:
        """A run has begun to wait, or is working again."""
        for share in filter(None, (self.seats.get(task_id), self.places.get(task_id))):
            self._settle(share)

    def _settle(self, share: Share) -> None:
        share.working = sum(member not in self._waits.by_run for member in share.members)
        due = max(1, share.working) if share.members else 0
        self._charge(share.claim, due - share.charged)
        share.charged = due

    def _charge(self, claim: Claim, count: int) -> None:
        if count and claim.lane:
            self._slots.pools.charge(claim.lane, count, self._now())
        if count and claim.gate:
            self._slots.correct(claim.gate, count)
        if count < 0:
            self._dispatcher.check_room(claim.gate)


def _seat_of(task: Task) -> Claim:
    """A schedule's slot counts towards that schedule's half, whoever is using it."""
    return Claim(task.lane, f"{gates.SHARE}{task.series}" if task.kind.is_scheduled else None)


def _place_of(task: Task) -> Claim:
    return Claim(None, gates.QUEUE + task.queue)


def _is_exclusive(gate: str) -> bool:
    """Whether its place is never lent, because two runs must not overlap."""
    return gate.startswith((gates.TAG, gates.SCHEDULE))
