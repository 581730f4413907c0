"""The environments that tasks inherit from their callers, each stored once.

A payload names its environment by a digest, and the task's row has the number of the environment's row. That
column is indexed, so one search shows whether any task still needs it. There is no count to keep right.

An environment's size is part of the size of just one of its tasks, its *bearer*, and so counts once against
the owner's limits. When the bearer goes, the newest of the others takes over.
"""

import sqlite3
from collections.abc import Callable, Iterable

from warlockd.store.sqlite.checksums import insert_sealed, seal, unseal

_MAX_REMEMBERED = 1000


class Environments:
    """The table of environments, as one connection sees it until its next rollback."""

    def __init__(self, connection: sqlite3.Connection, is_staged: Callable[[int], bool]) -> None:
        self.whole: dict[str, int] = {}
        """The rows that were last seen undamaged, by digest. Most new tasks name one."""
        self._connection = connection
        self._execute = connection.execute
        self._is_staged = is_staged

    def read(self, digest: str) -> bytes | None:
        row = self._execute("SELECT data FROM environments WHERE digest = ?", (digest,)).fetchone()
        if row and (data := unseal(digest, row[0])) is not None:
            return bytes(data)
        self.whole.pop(digest, None)  # The next task that brings it then mends it.
        return None

    def store(self, digest: str, data: bytes | None) -> int | None:
        """Returns the number of its row, if it has one. Call `settle` once a task has that number."""
        query = "SELECT number, data FROM environments WHERE digest = ?"
        row: tuple[int | None, object] = self._execute(query, (digest,)).fetchone() or (None, None)
        number, stored = row
        if data is None or stored == seal(digest, data):
            return number
        if number is None:
            number = self._execute("SELECT ifnull(max(number), 0) + 1 FROM environments").fetchone()[0]
        self.discharge(number)
        insert_sealed(self._connection, "environments", (number, digest, None), digest, data)
        return number

    def remember(self, digest: str, number: int) -> None:
        if len(self.whole) >= _MAX_REMEMBERED:
            self.whole.clear()
        self.whole[digest] = number

    def discharge(self, number: int) -> None:
        """Takes its size off its bearer, before either of them is rewritten."""
        if (found := self._find(number)) and found[1]:
            self._charge(found[1], -found[2])
            self._execute("UPDATE environments SET bearer = NULL WHERE number = ?", (number,))

    def settle(
        self, numbers: Iterable[int | None], before_deleting: Callable[[int], object] = lambda size: None
    ) -> None:
        """Deletes those that no task needs any more, and gives a bearer to the others if they lack one."""
        for number in numbers:
            if number is None or not (found := self._find(number)):
                continue
            digest, bearer, size = found
            if bearer:
                continue
            query = "SELECT max(seq) FROM tasks WHERE environment = ?"
            if (heir := self._execute(query, (number,)).fetchone()[0]) is None:
                before_deleting(size)
                self._execute("DELETE FROM environments WHERE number = ?", (number,))
                self.whole.pop(digest, None)
                continue
            # The totals leave out a batch that is not yet whole. It settles this as it ends, either way.
            bearer = None if self._is_staged(heir) else heir
            self._execute("UPDATE environments SET bearer = ? WHERE number = ?", (bearer, number))
            if bearer:
                self._charge(bearer, size)

    def _find(self, number: int) -> tuple[str, int | None, int] | None:
        """Its digest, its bearer unless that task has gone or has another environment, and its size."""
        bearer = "SELECT seq FROM tasks WHERE seq = bearer AND +environment = number"
        query = f"SELECT digest, ({bearer}), ifnull(length(data), 0) FROM environments WHERE number = ?"
        found: tuple[str, int | None, int] | None = self._execute(query, (number,)).fetchone()
        return found

    def _charge(self, seq: int, size: int) -> None:
        self._execute("UPDATE tasks SET size = size + ? WHERE seq = ?", (size, seq))
