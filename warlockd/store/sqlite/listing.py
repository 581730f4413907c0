"""Counting and listing tasks.

The tasks of one owner, status and app are one range of an index, in the order of their last change. `totals`
has a row for each such range, and any selection is a merge of some of them.
"""

import heapq
import math
from collections.abc import Iterator
from itertools import takewhile

import msgspec

from warlockd.store.interface import Cursor
from warlockd.store.records import Selection, Task, Total
from warlockd.store.sqlite import indexes
from warlockd.store.sqlite.failures import Damage
from warlockd.store.sqlite.indexes import Key
from warlockd.store.sqlite.tables import Tables

_TAG_BYTES_PER_PAGE = 2**19
"""A tag is the only part of a task that can be long, and each change of the task writes it twice."""


def totals(tables: Tables, owner: int | None) -> list[Total]:
    query = "SELECT owner, status, app, tasks, size FROM totals WHERE tasks"
    rows = tables.execute(query) if owner is None else tables.execute(f"{query} AND owner = ?", (owner,))
    try:
        return msgspec.convert(rows.fetchall(), list[Total])
    except msgspec.ValidationError as error:
        raise Damage(f"its counts are wrong: {error}") from None


def places(tables: Tables, selection: Selection, after: Key, *, descending: bool) -> Iterator[Key]:
    """The time of change and the row of each task that the best index allows. It may allow too many."""
    index, name = indexes.BY_CHANGE, []
    if selection.tag is not None:
        index, name = indexes.BY_TAG, [selection.tag]
    elif selection.queue:
        index, name = indexes.BY_QUEUE, [selection.queue]
    scans = [
        indexes.scan(
            tables.connection, tables.staged, index, (*name, *total[:3]), after, descending=descending
        )
        for total in totals(tables, selection.owner)
        if selection.app in (None, total.app) and (not selection.status or total.status in selection.status)
    ]
    return heapq.merge(*scans, reverse=descending)


def page(
    tables: Tables, selection: Selection, count: int, after: Cursor | None
) -> tuple[list[Task], Cursor | None]:
    moves = tables.moves
    until = math.inf if selection.until is None else math.nextafter(selection.until, math.inf)
    position: Key = after[:2] if after else (until,)
    rows: dict[int, Task | None] = {}
    last_tick, listed = moves.resume(after[2] if after else moves.tick)

    def finish(place: Key | None, tick: int) -> tuple[list[Task], Cursor | None]:
        cursor = (place[0], place[1], moves.bookmark(tick, listed)) if place else None
        return [task for task in rows.values() if task and selection.matches(task)], cursor

    for tick, (seq, old, new) in moves.since(last_tick):
        if (new, seq) < position <= (old, seq):
            listed.add(seq)
        elif (old, seq) < position <= (new, seq):
            if seq not in listed:
                rows[seq] = tables.task_at(seq)
            if len(rows) == count:
                return finish(position, tick)

    since = -math.inf if selection.since is None else selection.since
    size = 0
    for key in takewhile(lambda key: key[0] >= since, places(tables, selection, position, descending=True)):
        if key[1] in listed:
            continue
        if len(rows) == count or size > _TAG_BYTES_PER_PAGE:
            return finish(position, moves.tick)
        position = key
        task = rows[key[1]] = tables.task_at(key[1])
        size += len(task.tag or "") if task else 0
    return finish(None, moves.tick)
