"""The environments that tasks inherit from their callers, each stored once.

A payload names its environment by a digest, and the task's row has the number of the environment's row. An
index on that column would cost each submission one more page to write. In its place, `environment_uses` lists
the *blocks* of neighbouring rows in which an environment is used, which few submissions change. It shows
whether any task still needs the environment, so there is no count to keep right.

An environment's size is part of the size of just one of its tasks, its *bearer*, and so counts once against
the owner's limits. When the bearer goes, the newest of the others takes over.
"""

import sqlite3
from collections.abc import Callable, Iterable

from warlockd.store.sqlite.checksums import insert_sealed, seal, unseal
from warlockd.store.sqlite.failures import Damage

BLOCK = 128
"""How many rows make a block. This is part of the format."""
Use = tuple[int | None, int]
"""The number of an environment, if there is one, and the block of a task that has or had it."""

_MAX_REMEMBERED = 1000


class Environments:
    """The table of environments, as one connection sees it until its next rollback."""

    def __init__(self, connection: sqlite3.Connection, is_staged: Callable[[int], bool]) -> None:
        self.ready: dict[tuple[str, int], int] = {}
        """By digest and block, the numbers that a new task can take with no more ado."""
        self._connection = connection
        self._execute = connection.execute
        self._is_staged = is_staged

    def read(self, digest: str) -> bytes | None:
        row = self._execute("SELECT data FROM environments WHERE digest = ?", (digest,)).fetchone()
        if row and (data := unseal(digest, row[0])) is not None:
            return bytes(data)
        self.ready.clear()  # The next task that brings it then mends it.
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

    def remember(self, digest: str, block: int, number: int) -> None:
        if len(self.ready) >= _MAX_REMEMBERED:
            self.ready.clear()
        self.ready[digest, block] = number

    def discharge(self, number: int) -> None:
        """Takes its size off its bearer, before either of them is rewritten."""
        if (found := self._find(number)) and found[0]:
            self._charge(found[0], -found[1])
            self._execute("UPDATE environments SET bearer = NULL WHERE number = ?", (number,))

    def settle(
        self, uses: Iterable[Use], before_deleting: Callable[[int], object] = lambda size: None
    ) -> None:
        """Follows up on tasks that have got an environment, lost one, or been deleted.

        An environment that no task needs any more is deleted. Any other gets a bearer, if it lacks one.
        """
        numbers = set()
        for number, block in uses:
            if number is None:
                continue
            numbers.add(number)
            if self._newest_in(number, block):
                self._execute("INSERT OR IGNORE INTO environment_uses VALUES (?, ?)", (number, block))
            else:
                self._execute("DELETE FROM environment_uses WHERE number = ? AND block = ?", (number, block))
                self.ready.clear()
        for number in numbers:
            if (found := self._find(number)) and not found[0]:
                self._hand_on(number, found[1], before_deleting)

    def _hand_on(self, number: int, size: int, before_deleting: Callable[[int], object]) -> None:
        query = "SELECT block FROM environment_uses WHERE number = ? ORDER BY block DESC LIMIT 1"
        if not (last := self._execute(query, (number,)).fetchone()):
            before_deleting(size)
            self._execute("DELETE FROM environments WHERE number = ?", (number,))
            return
        if not isinstance(last[0], int) or not (heir := self._newest_in(number, last[0])):
            raise Damage("its indexes disagree")
        # The totals leave out a batch that is not yet whole. It settles this as it ends, either way.
        bearer = None if self._is_staged(heir) else heir
        self._execute("UPDATE environments SET bearer = ? WHERE number = ?", (bearer, number))
        if bearer:
            self._charge(bearer, size)

    def _newest_in(self, number: int, block: int) -> int | None:
        query = (
            "SELECT seq FROM tasks WHERE seq BETWEEN ? AND ? AND environment = ? ORDER BY seq DESC LIMIT 1"
        )
        row = self._execute(query, (block * BLOCK, block * BLOCK + BLOCK - 1, number)).fetchone()
        return int(row[0]) if row else None

    def _find(self, number: int) -> tuple[int | None, int] | None:
        """Its bearer unless that task has gone or has another environment, and its size."""
        bearer = "SELECT seq FROM tasks WHERE seq = bearer AND environment = number"
        query = f"SELECT ({bearer}), ifnull(length(data), 0) FROM environments WHERE number = ?"
        found: tuple[int | None, int] | None = self._execute(query, (number,)).fetchone()
        return found

    def _charge(self, seq: int, size: int) -> None:
        self._execute("UPDATE tasks SET size = size + ? WHERE seq = ?", (size, seq))
