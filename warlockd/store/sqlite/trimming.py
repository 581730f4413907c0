"""Deleting history to make room, one short piece at a time."""

import math
from collections.abc import Callable
from itertools import islice, takewhile

from warlockd.model import Status
from warlockd.store.interface import Place
from warlockd.store.records import Selection, Task
from warlockd.store.sqlite import listing, runs
from warlockd.store.sqlite.environments import BLOCK, Use
from warlockd.store.sqlite.erasure import Eraser
from warlockd.store.sqlite.failures import Damage
from warlockd.store.sqlite.indexes import Key
from warlockd.store.sqlite.tables import Tables

_FINISHED = tuple(status for status in Status if status.is_over)
_ROWS_PER_PIECE = 250
_BYTES_PER_PIECE = 4 * 2**20
_EXPENDABLE = (
    "SELECT task, number, size FROM runs WHERE owner = ? AND expendable = ? ORDER BY finished LIMIT ?"
)


class _Budget:
    """How much more one piece may delete."""

    def __init__(self, eraser: Eraser, size: float) -> None:
        self._eraser = eraser
        self._size, self._rows = min(size, _BYTES_PER_PIECE), _ROWS_PER_PIECE

    @property
    def is_spent(self) -> bool:
        return self._size <= 0 or self._rows <= 0

    def pass_over(self) -> None:
        self._rows -= 1

    def spend(self, size: object) -> None:
        """Comes before each deletion."""
        if not isinstance(size, int):
            raise Damage("a size is not a number")
        self._eraser.before_deleting(size)
        self._size, self._rows = self._size - size, self._rows - 1


def history_sizes(tables: Tables) -> dict[int, int]:
    query = "SELECT owner, total(size) FROM totals WHERE status NOT IN ('pending', 'running') GROUP BY owner"
    return {owner: int(size) for owner, size in tables.execute(query)}


def oldest_end(tables: Tables, after: Place | None) -> float | None:
    oldest = next(listing.places(tables, Selection(status=_FINISHED), after or (), descending=False), None)
    return oldest[0] if oldest else None


def drop_earlier_runs(tables: Tables, eraser: Eraser, owner: int, size: float) -> bool:
    found = tables.execute(_EXPENDABLE, (owner, "run", _ROWS_PER_PIECE)).fetchall()
    _drop_runs(tables, found, _Budget(eraser, size))
    return bool(found)


def drop_outputs(tables: Tables, eraser: Eraser, owner: int, size: float) -> bool:
    found = tables.execute(_EXPENDABLE, (owner, "output", _ROWS_PER_PIECE)).fetchall()
    budget = _Budget(eraser, size)
    for seq, number, _ in takewhile(lambda _: not budget.is_spent, found):
        runs.drop_output(tables.connection, seq, number, budget.spend)
    return bool(found)


def drop_finished(tables: Tables, eraser: Eraser, owner: int | None, until: float, size: float) -> bool:
    found, budget = _ended(tables, owner, until, None), _Budget(eraser, size)
    environments = {_drop_task(tables, seq, budget) for _, seq in found if not budget.is_spent}
    tables.environments.settle(environments, eraser.before_deleting)
    return bool(found)


def drop_expired(
    tables: Tables, eraser: Eraser, until: float, after: Place | None, is_kept: Callable[[Task], bool]
) -> Place | None:
    budget, environments = _Budget(eraser, math.inf), set()
    for changed, seq in takewhile(lambda _: not budget.is_spent, _ended(tables, None, until, after)):
        if (task := tables.task_at(seq)) and is_kept(task):
            after = changed, seq
            budget.pass_over()
        else:
            environments.add(_drop_task(tables, seq, budget))
    tables.environments.settle(environments, eraser.before_deleting)
    return after


def _ended(tables: Tables, owner: int | None, until: float, after: Place | None) -> list[Key]:
    oldest = listing.places(tables, Selection(owner=owner, status=_FINISHED), after or (), descending=False)
    return list(islice(takewhile(lambda key: key[0] <= until, oldest), _ROWS_PER_PIECE))


def _drop_task(tables: Tables, seq: int, budget: _Budget) -> Use:
    """Returns its use of an environment, which the caller must settle."""
    query = "SELECT size, environment FROM tasks WHERE seq = ? AND status NOT IN ('pending', 'running')"
    row: tuple[int, int | None] | None = tables.execute(query, (seq,)).fetchone()
    if not row:
        raise Damage("its indexes disagree")
    # A task with very many runs takes several pieces. Its latest run goes only with the task itself.
    query = "SELECT task, number, size FROM runs WHERE task = ? ORDER BY number LIMIT ?"
    its_runs = tables.execute(query, (seq, _ROWS_PER_PIECE + 1)).fetchall()
    _drop_runs(tables, its_runs[:-1], budget)
    if not budget.is_spent:
        _drop_runs(tables, its_runs[-1:], budget)
        budget.spend(row[0])
        tables.execute("DELETE FROM tasks WHERE seq = ?", (seq,))
        tables.execute("DELETE FROM payloads WHERE task = ?", (seq,))
    return row[1], seq // BLOCK


def _drop_runs(tables: Tables, found: list[tuple[int, int, int]], budget: _Budget) -> None:
    for seq, number, size in takewhile(lambda _: not budget.is_spent, found):
        budget.spend(size)
        if not tables.execute("DELETE FROM runs WHERE task = ? AND number = ?", (seq, number)).rowcount:
            raise Damage("its indexes disagree")
