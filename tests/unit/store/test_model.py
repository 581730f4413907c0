"""Every task store agrees with a plain dictionary through a random mix of changes."""

import math
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from tests.support.stores import PAYLOAD, listed, new_batch, new_task
from warlockd.engine import lifecycle
from warlockd.model import Status
from warlockd.steps import finish
from warlockd.store.changes import Conflict, Insert, Update
from warlockd.store.records import SLOT, TIME, Lane, Pool, size_of

WAITS = (SLOT, TIME, "a gate", "another gate")


class Model:
    """The tasks in the order of their age, and the ended runs of each."""

    def __init__(self, tasks=(), runs=()):
        self.tasks, self.runs = dict(tasks), dict(runs)

    def apply(self, change):
        """Returns whether it fits."""
        task_id = change.task.id
        stored = self.tasks.get(task_id)
        fits = not stored if isinstance(change, Insert) else bool(stored) and stored.state == change.old.state
        if fits:
            self.tasks[task_id] = change.task
            if change.run:
                self.runs[task_id] = [change.run, *self.runs.get(task_id, [])]
        return fits

    def waiting(self, waiting_for, lane):
        return [task for task in self.tasks.values() if (task.waiting_for, task.lane) == (waiting_for, lane)]


def random_fields(chance, now):
    return {
        "owner": chance.randrange(2),
        "tag": chance.choice([None, "tag"]),
        "priority": chance.randrange(3),
        "start_at": float(chance.randrange(9)),
        "relative": chance.random() < 0.5,
        "waiting_for": chance.choice(WAITS),
        "changed": now,
    }


def random_change(chance, known, now):
    """It starts from a task as it once was, so it may conflict."""
    if not known or chance.random() < 0.3:
        return Insert(new_task(**random_fields(chance, now)), PAYLOAD)
    old = chance.choice(known[-20:])
    if chance.random() < 0.1:
        return Insert(replace(old, runs=0, status=Status.CANCELLED, start_at=None, waiting_for=None), PAYLOAD)
    if old.status is Status.RUNNING:
        status = chance.choice([Status.COMPLETE, Status.ERROR])
        run = replace(lifecycle.current_run(old), finished=now, status=status, output=str(now))
        return Update(old, replace(old, status=status, changed=now), run)
    if old.status.is_over:
        return Update(old, replace(lifecycle.renewed(old, 5.0, now), waiting_for=TIME))
    if chance.random() < 0.3:
        return Update(old, replace(old, waiting_for=chance.choice(WAITS)))
    return Update(old, lifecycle.begun(old, now))


def assert_agrees(store, model):
    tasks = list(model.tasks.values())
    assert listed(store, 7) == [task.id for task in sorted(tasks, key=lambda task: task.changed)][::-1]
    counts, sizes = Counter(), Counter()
    for task in tasks:
        assert (store.get(task.id), store.runs(task, 99)) == (task, model.runs.get(task.id, []))
        counts[task.owner, task.status] += 1
        sizes[task.owner, task.status] += size_of(task, PAYLOAD)
    assert {total[:2]: total[3:] for total in store.totals()} == {
        key: (counts[key], sizes[key]) for key in counts
    }
    assert store.oldest_end() == min((task.changed for task in tasks if task.status.is_over), default=None)
    assert set(store.gates()) == {task.waiting_for for task in tasks} - {SLOT, TIME, None}
    for lane in (Lane(Pool.TASKS, 0), Lane(Pool.TASKS, 1)):
        delayed = sorted(model.waiting(TIME, lane), key=lambda task: task.start_at)
        assert store.due(lane, 4, 999) == [task for task in delayed if task.start_at <= 4]
        for waiting_for in WAITS:
            line = sorted(model.waiting(waiting_for, lane), key=lambda task: (-task.priority, task.start_at))
            assert store.count(waiting_for, lane, 999) == len(line)
            assert (lane in store.lanes(waiting_for)) == bool(line)
            assert waiting_for == TIME or store.first(waiting_for, lane, 5) == line[:5]
            assert not line or store.earliest(waiting_for, lane).start_at == min(
                task.start_at for task in line
            )


@pytest.mark.parametrize("seed", range(5))
def test_a_store_agrees_with_the_model(store, seed):
    chance, model, known = random.Random(seed), Model(), []
    for turn in range(1, 300):
        now, roll = float(turn), chance.random()
        changes = [random_change(chance, known, now) for _ in range(chance.randint(1, 3))]
        if roll < 0.45:
            store.record(*changes)
            known += [change.task for change in changes if model.apply(change)]
        elif roll < 0.85:
            trial = Model(model.tasks, model.runs)
            if all(map(trial.apply, changes)):
                store.commit(*changes)
                model, known = trial, known + [change.task for change in changes]
            else:
                with pytest.raises(Conflict):
                    store.commit(*changes)
        elif roll < 0.9:
            batch = new_batch(3, **random_fields(chance, now))
            finish(store.insert_batch(batch))
            known += [replace(batch.task, id=task_id) for task_id in batch.ids]
            model.tasks.update((task.id, task) for task in known[-3:])
        elif roll < 0.94:
            while store.drop_finished(None, now - 9, math.inf):
                pass
            for task in list(model.tasks.values()):
                if task.status.is_over and task.changed <= now - 9:
                    del model.tasks[task.id]
                    model.runs.pop(task.id, None)
            known = [task for task in known if task.id in model.tasks]
        else:
            chance.choice([store.flush, store.reopen])()
        if turn % 23 == 0:
            assert_agrees(store, model)
