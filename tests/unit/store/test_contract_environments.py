"""What every task store must do with environments. These tests use nothing but the interface."""

import math
import random

import pytest
from msgspec import Raw
from msgspec.structs import replace

from tests.support.stores import (
    PAYLOAD,
    add,
    add_inheriting,
    environment_of,
    inheriting,
    new_task,
    run_to_end,
)
from warlockd.engine import lifecycle
from warlockd.protocol import new_ids
from warlockd.steps import finish
from warlockd.store.changes import Batch, Conflict, Insert, Update

BULK = 1_000_000
"""So large that the tasks' own sizes vanish beside it."""
FIRST, SECOND, THIRD = (b'{"A":"%b"}' % (letter * BULK) for letter in (b"1", b"2", b"3"))


def is_stored(store, environment):
    return store.environment(inheriting(environment).inherited.environment) == environment


def counted(store):
    """How many environments the totals include."""
    return sum(total.size for total in store.totals(0)) // BULK


def batch_of(count, environment):
    return Batch(new_task(), inheriting(environment), new_ids(count), [Raw(b"[]")] * count, (), environment)


def drop(store, task_id):
    run_to_end(store, task_id)
    store.flush()
    assert store.drop_finished(None, math.inf, math.inf) and not store.get(task_id)


def test_an_environment_counts_once_and_goes_with_the_last_task_that_has_it(store):
    tasks, other = [add_inheriting(store, FIRST) for _ in range(4)], add_inheriting(store, SECOND)
    store.reopen()
    tasks.append(add_inheriting(store, FIRST))
    for task in (tasks[0], tasks[4], tasks[2], tasks[3], tasks[1]):
        assert environment_of(store, task) == FIRST and counted(store) == 2
        drop(store, task.id)
    assert not is_stored(store, FIRST) and counted(store) == 1 and environment_of(store, other) == SECOND
    assert environment_of(store, add_inheriting(store, FIRST)) == FIRST


def test_the_environment_of_finished_tasks_is_history(store):
    run_to_end(store, add_inheriting(store, FIRST).id)
    store.flush()
    assert store.history_sizes()[0] > BULK and all(total.status.is_over for total in store.totals())


def test_a_commit_that_fails_leaves_no_environment_and_does_not_spoil_the_next(store):
    store.commit(Insert(taken := new_task(), PAYLOAD))
    with pytest.raises(Conflict):
        store.commit(Insert(new_task(), inheriting(FIRST), environment=FIRST), Insert(taken, PAYLOAD))
    assert not is_stored(store, FIRST)
    assert environment_of(store, add_inheriting(store, FIRST)) == FIRST


@pytest.mark.parametrize("is_running", [False, True])
def test_a_refresh_replaces_the_environment_and_erases_the_old_one_if_it_was_not_shared(store, is_running):
    task, sharer = add_inheriting(store, FIRST, period=60), add_inheriting(store, SECOND)
    if is_running:
        store.commit(Update(task, task := lifecycle.begun(task, 20)))
    store.commit(Update(task, task, None, inheriting(SECOND), SECOND))
    assert environment_of(store, task) == SECOND and not is_stored(store, FIRST) and counted(store) == 1
    store.commit(Update(sharer, sharer, None, inheriting(THIRD), THIRD))
    assert environment_of(store, task) == SECOND and counted(store) == 2
    store.commit(Update(task, task, None, PAYLOAD))
    assert not is_stored(store, SECOND) and counted(store) == 1 and store.owes_erasure


@pytest.mark.parametrize("ending", ["whole", "abandoned", "killed"])
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_batch_keeps_its_environment_for_just_as_long_as_it_needs_it(store, ending, is_shared):
    earlier = add_inheriting(store, FIRST)
    steps = store.insert_batch(batch := batch_of(1100, FIRST))
    next(steps)
    later = is_shared and add_inheriting(store, FIRST)
    drop(store, earlier.id)
    if ending == "whole":
        finish(steps)
        assert environment_of(store, store.get(batch.ids[-1])) == FIRST
    else:
        store.reopen() if ending == "killed" else steps.close()
    while store.tidy():
        pass
    assert is_stored(store, FIRST) == counted(store) == (ending == "whole" or bool(later))


def test_each_needed_environment_is_kept_and_counted_once_through_any_mix_of_changes(store):
    choose, held = random.Random(1), {}
    for _ in range(50):
        environment, step = choose.choice([FIRST, SECOND, THIRD]), choose.random()
        if step < 0.2 or not held:
            held[add_inheriting(store, environment).id] = environment
        elif step < 0.3:
            finish(store.insert_batch(batch := batch_of(2, environment)))
            held |= dict.fromkeys(batch.ids, environment)
        elif step < 0.55:
            task = store.get(choose.choice(list(held)))
            store.commit(Update(task, replace(task), None, inheriting(environment), environment))
            held[task.id] = environment
        else:
            drop(store, task_id := choose.choice(list(held)))
            del held[task_id]
        add(store, choose.choice([1, 70]), owner=1)
        stored = {each for each in (FIRST, SECOND, THIRD) if is_stored(store, each)}
        assert stored == set(held.values()) and counted(store) == len(stored)
