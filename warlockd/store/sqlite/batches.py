"""Writing a batch in pieces, and publishing it at once.

A batch takes a range of row numbers, which the table `staged` lists. Reads pass over such a range, and the
totals leave it out. Publishing deletes that one entry. A range that nobody is filling any more, as after a
kill, is deleted a piece at a time.
"""

import sqlite3
from collections.abc import Iterator

from msgspec import Raw
from msgspec.structs import replace

from warlockd.store.changes import Batch
from warlockd.store.records import Payload, size_of
from warlockd.store.sqlite.checksums import insert_sealed, seal
from warlockd.store.sqlite.environments import BLOCK
from warlockd.store.sqlite.erasure import Eraser
from warlockd.store.sqlite.tables import INSERT_TASK, LARGE_PAYLOAD, Tables, conflict_or_damage, encode

_ROWS_PER_PIECE = 1000
_BYTES_PER_PIECE = 2**20
_NULL = Raw(b"null")
_PLAIN = Payload({}).params_types
"""Only the default itself is left out of a payload's JSON."""


class Staging:
    """One batch on its way into the store."""

    def __init__(self, batch: Batch, tables: Tables) -> None:
        self.rows = range(0)
        self._batch = batch
        self._size = 0
        self._environment: int | None = None
        # A step of the clock in mid-batch must not give the later rows other keys than the first.
        self._epoch = tables.clocks.current
        self._columns = tables.columns_of(batch.task)

    def pieces(self) -> Iterator[tuple[range, list[bytes]]]:
        """Places in the batch, with their encoded payloads."""
        payload, count = replace(self._batch.payload), len(self._batch.ids)
        start, size, bodies, types = 0, 0, [], self._batch.params_types
        for place in range(count):
            payload.params = self._batch.params[place]
            if types:
                payload.params_types = _PLAIN if types[place] == _NULL else types[place]
            bodies.append(body := encode(payload))
            size += len(body)
            if size >= _BYTES_PER_PIECE or len(bodies) == _ROWS_PER_PIECE or place == count - 1:
                self._size += size + size_of(self._batch.task, b"") * len(bodies)
                yield range(start, place + 1), bodies
                start, size, bodies = place + 1, 0, []

    def write(self, tables: Tables, places: range, bodies: list[bytes]) -> None:
        if places.start == 0:
            self.rows = range(tables.next_seq, tables.next_seq + len(self._batch.ids))
            tables.execute("INSERT INTO staged VALUES (?, ?)", (self.rows[0], self.rows[-1]))
            tables.staged.append(self.rows)
            tables.next_seq = self.rows.stop
            if (inherited := self._batch.payload.inherited) and inherited.environment:
                self._environment = tables.environments.store(inherited.environment, self._batch.environment)
        task, overhead = replace(self._batch.task), size_of(self._batch.task, b"")
        tasks = []
        for place, body in zip(places, bodies, strict=True):
            seq, task.id = self.rows[place], self._batch.ids[place]
            record = seal("task", encode((self._epoch, task)))
            inline = seal(task.id, body) if len(body) < LARGE_PAYLOAD else None
            tasks.append(
                (seq, task.id, overhead + len(body), record, inline, self._environment, *self._columns)
            )
            if not inline:
                insert_sealed(tables.connection, "payloads", (seq,), task.id, body)
        try:
            tables.connection.executemany(INSERT_TASK, tasks)
        except sqlite3.IntegrityError as error:
            raise conflict_or_damage(error) from None
        if places.stop == len(self.rows):
            self._publish(tables)
        blocks = range(self.rows[places[0]] // BLOCK, self.rows[places[-1]] // BLOCK + 1)
        tables.environments.settle((self._environment, block) for block in blocks)

    def _publish(self, tables: Tables) -> None:
        task = self._batch.task
        changed = task.changed + tables.clocks.offset(self._epoch)  # The clock may have been set back since.
        tables.execute(
            "INSERT INTO totals VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (owner, status, app) DO UPDATE "
            "SET tasks = tasks + excluded.tasks, size = size + excluded.size, latest = max(latest, ?6)",
            (task.owner, task.status, task.app, len(self.rows), self._size, changed),
        )
        _unstage(tables, self.rows)


def discard_piece(tables: Tables, eraser: Eraser, rows: range) -> bool:
    """Deletes some of a batch that will never be whole."""
    query = "SELECT seq, size, environment FROM tasks WHERE seq BETWEEN ? AND ? LIMIT ?"
    found = tables.execute(query, (rows[0], rows[-1], _ROWS_PER_PIECE)).fetchall()
    if not found:
        _unstage(tables, rows)
        return True
    last, total = rows[0], 0
    for seq, size, _ in found:
        last, total = seq, total + size
        if total >= _BYTES_PER_PIECE:
            break
    eraser.before_deleting(total)
    tables.execute("DELETE FROM tasks WHERE seq BETWEEN ? AND ?", (rows[0], last))
    tables.execute("DELETE FROM payloads WHERE task BETWEEN ? AND ?", (rows[0], last))
    tables.environments.settle({(number, seq // BLOCK) for seq, _, number in found}, eraser.before_deleting)
    return True


def _unstage(tables: Tables, rows: range) -> None:
    tables.execute("DELETE FROM staged WHERE first = ?", (rows[0],))
    tables.staged.remove(rows)
