"""Looking across many tasks: counts, pages and ages. None of it takes longer as the store grows.

The tasks of one owner, status, app and queue are one range of an index, ordered by their last change.
Any selection is a merge of such ranges.
"""

import heapq
import math
import sqlite3
from collections.abc import Iterable

from warlockd.store.records import Selection, Task, Total
from warlockd.store.sqlite import rows
from warlockd.store.sqlite.database import Database
from warlockd.store.sqlite.rows import TASK_COLUMNS, Damage

Cursor = tuple[float, int]
"""Where a page ended: the last task's time of change, and its row."""

_RANGE = "owner = ? AND app = ? AND queue = ? AND status = ?"


class Catalogue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def totals(self, selection: Selection | None = None) -> list[Total]:
        """The ranges that hold the selection."""
        wanted = selection or Selection()
        found = self._database.read(
            "SELECT owner, app, queue, status, tasks, size FROM totals "
            "WHERE (?1 IS NULL OR owner = ?1) AND (?2 IS NULL OR app = ?2) AND (?3 IS NULL OR queue = ?3)",
            [wanted.owner, wanted.app, wanted.queue],
        )
        totals = (self._database.load(Total, row) for row in found)
        return [total for total in totals if not wanted.status or total.status in wanted.status]

    def page(
        self, selection: Selection, count: int, after: Cursor | None
    ) -> tuple[list[Task], Cursor | None]:
        """The most recently changed first, and the cursor for the next page if there is one."""
        changed, seq = after or (math.inf if selection.until is None else selection.until, math.inf)
        since = -math.inf if selection.since is None else selection.since
        index, tag = ("by_change", "?5 IS NULL") if selection.tag is None else ("by_tag", "tag = ?5")
        search = f"SELECT changed, seq FROM tasks INDEXED BY {index} WHERE {_RANGE} AND {tag}"
        # Two searches, because a whole batch shares one time, and SQLite would walk through it.
        searches = (
            f"{search} AND ?7 >= ?6 AND changed = ?7 AND seq < ?8 ORDER BY seq DESC LIMIT ?9",
            f"{search} AND changed >= ?6 AND changed < ?7 ORDER BY changed DESC, seq DESC LIMIT ?9",
        )
        places: list[Cursor] = []
        for total in self.totals(selection):
            for query in searches:
                places += self._places(query, [*total[:4], selection.tag, since, changed, seq, count + 1])
            places = heapq.nlargest(count + 1, places)
            if len(places) > count:
                since = places[-1][0]  # Nothing older can be on this page.
        query = f"SELECT {TASK_COLUMNS} FROM tasks WHERE seq = ?"
        found = [row for _, seq in places[:count] for row in self._database.read(query, [seq])]
        cursor = places[count - 1] if len(places) > count else None
        return [self._database.load(Task, row) for row in found], cursor

    def oldest(self, totals: Iterable[Total], count: int) -> list[Cursor]:
        query = f"SELECT changed, seq FROM tasks WHERE {_RANGE} ORDER BY changed LIMIT ?"
        places = (place for total in totals for place in self._places(query, [*total[:4], count]))
        return heapq.nsmallest(count, places)

    def drop(self, places: list[Cursor], most_bytes: int) -> None:
        """Deletes finished tasks in the order given, until that much has gone."""

        def write(connection: sqlite3.Connection) -> None:
            left = most_bytes
            for _, seq in places:
                query = (
                    "DELETE FROM tasks WHERE seq = ? AND status NOT IN ('pending', 'running') RETURNING size"
                )
                if not (dropped := connection.execute(query, [seq]).fetchall()):
                    raise Damage("its indexes disagree")
                if (left := left - rows.load(tuple[int], dropped[0])[0]) <= 0:
                    break

        self._database.write(write)

    def _places(self, query: str, parameters: list[object]) -> list[Cursor]:
        return [self._database.load(tuple[float, int], row) for row in self._database.read(query, parameters)]
