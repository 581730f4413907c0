"""Walking an index of the tasks from any point, at a cost that does not depend on how many there are.

A *key* is an index's columns followed by the row's `seq`. A whole batch has the same values in those columns,
and to get past it SQLite would read every one of its entries, even with a comparison of row values. So each
search here fixes a prefix of the key and compares only the next column, which is always one seek.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from warlockd.store.sqlite.failures import Damage

Key = tuple[Any, ...]

_LARGEST_FETCH = 256


class Index(NamedTuple):
    """An index's name, and the columns of its key."""

    name: str
    columns: tuple[str, ...]


WAITING = Index("waiting", ("waiting_for", "pool", "owner", "rank", "wake", "seq"))
BY_CHANGE = Index("by_change", ("owner", "status", "app", "changed", "seq"))
BY_TAG = Index("by_tag", ("tag", *BY_CHANGE.columns))
BY_QUEUE = Index("by_queue", ("queue", *BY_CHANGE.columns))

_TYPES = {"waiting_for": str, "wake": float, "changed": float}


def scan(
    connection: sqlite3.Connection,
    hidden: Sequence[range],
    index: Index,
    prefix: Key,
    after: Key = (),
    *,
    descending: bool = False,
    fetch: int = 1,
) -> Iterator[Key]:
    """The rest of each key that starts with `prefix`, in order, leaving out the rows in `hidden`.

    It begins past every key whose rest starts with `after`. `fetch` is how many the caller is likely to want.
    """
    types = _types(index, len(prefix))
    while True:
        query = _query(index, len(prefix), len(after), descending)
        keys = connection.execute(query, (*prefix, *after, fetch)).fetchall()
        for key in keys:
            # An index that is out of order could be walked for ever.
            if list(map(type, key)) != types or (after and (key >= after if descending else key <= after)):
                raise Damage("an index is out of order")
            if hidden and (rows := next((rows for rows in hidden if key[-1] in rows), None)):
                after = (*key[:-1], rows[0] if descending else rows[-1])
                break
            yield key
        else:
            if len(keys) == fetch:
                after, fetch = keys[-1], min(4 * fetch, _LARGEST_FETCH)
            elif len(after) > 1:
                after = after[:-1]
            else:
                return


def heads(
    connection: sqlite3.Connection,
    hidden: Sequence[range],
    index: Index,
    prefix: Key,
    width: int,
    *,
    descending: bool = False,
) -> Iterator[Key]:
    """Like `scan`, but only the first of the keys that agree in the `width` columns after the prefix."""
    after: Key = ()
    while key := next(scan(connection, hidden, index, prefix, after, descending=descending), None):
        yield key
        after = key[:width]


@lru_cache
def _types(index: Index, fixed: int) -> list[type]:
    return [_TYPES.get(column, int) for column in index.columns[fixed:]]


@lru_cache
def _query(index: Index, fixed: int, passed: int, descending: bool) -> str:
    equal = fixed + max(0, passed - 1)
    conditions = [f"{index.columns[0]} IS NOT NULL", *(f"{column} = ?" for column in index.columns[:equal])]
    if passed:
        conditions.append(f"{index.columns[equal]} {'<' if descending else '>'} ?")
    order = ", ".join(f"{column} DESC" if descending else column for column in index.columns[equal:])
    return (
        f"SELECT {', '.join(index.columns[fixed:])} FROM tasks INDEXED BY {index.name} "
        f"WHERE {' AND '.join(conditions)} ORDER BY {order} LIMIT ?"
    )
