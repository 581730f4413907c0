"""Finding pending tasks by what they wait for."""

import heapq
import math
from collections.abc import Iterator
from itertools import islice

from warlockd.store.records import SLOT, TIME, Lane, Pool, Task
from warlockd.store.sqlite import indexes
from warlockd.store.sqlite.failures import Damage
from warlockd.store.sqlite.indexes import WAITING, Key
from warlockd.store.sqlite.tables import Tables

_MAX_PRIORITIES = 50


def gates(tables: Tables) -> list[str]:
    return [name for name, *_ in _heads(tables, (), 1) if name not in (TIME, SLOT)]


def lanes(tables: Tables, waiting_for: str) -> list[Lane]:
    found = [key[:2] for key in _heads(tables, (waiting_for,), 2)]
    if any(pool not in list(Pool) for pool, _ in found):
        raise Damage("a task is in an unknown pool")
    return [Lane(Pool(pool), owner) for pool, owner in found]


def first(tables: Tables, waiting_for: str, lane: Lane, count: int) -> list[Task]:
    keys = _scan(tables, (waiting_for, *lane), count)
    return [_load(tables, waiting_for, lane, key) for key in islice(keys, count)]


def count(tables: Tables, waiting_for: str, lane: Lane, most: int) -> int:
    return sum(1 for _ in islice(_scan(tables, (waiting_for, *lane), 16), most))


def earliest(tables: Tables, waiting_for: str, lane: Lane) -> Task | None:
    keys = _heads(tables, (waiting_for, *lane), 1)
    if waiting_for == TIME:
        key = min(keys, key=lambda key: key[1] + tables.clocks.offset(key[0]), default=None)
    else:
        firsts = list(islice(keys, _MAX_PRIORITIES))
        if len(firsts) == _MAX_PRIORITIES:  # The lowest priorities are those that starve.
            lasts = indexes.heads(
                tables.connection, tables.staged, WAITING, (waiting_for, *lane), 1, descending=True
            )
            for rank, *_ in islice(lasts, _MAX_PRIORITIES):
                firsts += [(rank, *key) for key in islice(_scan(tables, (waiting_for, *lane, rank), 1), 1)]
        key = min(firsts, key=lambda key: key[1], default=None)
    return _load(tables, waiting_for, lane, key) if key else None


def due(tables: Tables, lane: Lane, now: float, count: int) -> list[Task]:
    """Half from each end, so that a huge batch which fell due does not hold up what fell due after it."""

    def of_epoch(epoch: int, descending: bool) -> Iterator[Key]:
        offset = tables.clocks.offset(epoch)
        after = (math.nextafter(now - offset, math.inf),) if descending else ()
        prefix = (TIME, *lane, epoch)
        for wake, seq in indexes.scan(
            tables.connection, tables.staged, WAITING, prefix, after, descending=descending, fetch=2
        ):
            if wake + offset > now:
                return
            yield wake + offset, seq

    epochs = [key[0] for key in _heads(tables, (TIME, *lane), 1)]
    keys = list(islice(heapq.merge(*(of_epoch(epoch, False) for epoch in epochs)), count + 1))
    if len(keys) > count:
        latest = heapq.merge(*(of_epoch(epoch, True) for epoch in epochs), reverse=True)
        keys = [*keys[: count - count // 2], *islice(latest, count // 2)]
    return [_load(tables, TIME, lane, key) for key in keys]


def _scan(tables: Tables, prefix: Key, fetch: int) -> Iterator[Key]:
    return indexes.scan(tables.connection, tables.staged, WAITING, prefix, fetch=fetch)


def _heads(tables: Tables, prefix: Key, width: int) -> Iterator[Key]:
    return indexes.heads(tables.connection, tables.staged, WAITING, prefix, width)


def _load(tables: Tables, waiting_for: str, lane: Lane, key: Key) -> Task:
    # A task that the index has in the wrong place could never be moved, and would be first for ever.
    query = (
        "SELECT id, record, changed FROM tasks WHERE id = (SELECT id FROM tasks WHERE seq = ?1) AND +seq = ?1"
    )
    row = tables.execute(query, key[-1:]).fetchone()
    task = tables.load(row[1]) if row else None
    if not task or (task.id, task.waiting_for, task.pool, task.owner) != (row[0], waiting_for, *lane):
        raise Damage("its indexes disagree")
    tables.expect_change(key[-1], row[2], task)
    return task
