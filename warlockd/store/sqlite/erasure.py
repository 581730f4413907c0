"""Making sure that what was deleted is no longer in the store's files.

SQLite overwrites what it deletes with zeros (`secure_delete`). That leaves three places.

The log still has earlier copies of the pages, and the file has them until a checkpoint. `erase_log` makes
the checkpoint and overwrites the copies. It does not shorten the log: a log that grows is slower to sync,
and on a full disk the log's own room is all that there is to delete with.

When SQLite moves rows between pages, it may leave copies in a page's unused middle. No statement reaches
those, so `erase_gaps` overwrites them in the file. It changes no byte that SQLite reads.

The zeros go through the log too, so a deletion needs as much room as it frees. `Eraser` does without them
where the disk is too full, and notes that the free pages must all go back to the disk once it has room.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from warlockd.store.sqlite import chores
from warlockd.store.sqlite.tables import Tables

_LOG_HEADER = 32
_FRAME_HEADER = 24
_CHUNK = 2**16
_SLACK = 2**20
_TREE_HEADERS = {2: 12, 5: 12, 10: 8, 13: 8}
"""The size of a tree page's header, by its first byte. See https://sqlite.org/fileformat2.html."""
MAX_PAGES = 2**25
"""An overflow page begins with the next one's number, which in a larger file could pass for such a byte."""
_read_counts = struct.Struct(">3xHH").unpack_from


class Eraser:
    """Chooses how one transaction deletes. `room` is how many bytes it may add to the log."""

    def __init__(self, tables: Tables, room: int) -> None:
        self._tables = tables
        self._room = room - _SLACK
        self.is_sparing = False

    def before_deleting(self, size: int) -> None:
        self._tables.note_deletion()
        self._room -= 2 * size  # A page may be freed for little more than half of its size.
        if self._room < 0 and not self.is_sparing:
            self.is_sparing = True
            self._tables.execute("PRAGMA secure_delete = FAST")
            chores.add(self._tables, chores.RELEASE_PAGES)


@contextmanager
def erasing(tables: Tables, room: int) -> Iterator[Eraser]:
    eraser = Eraser(tables, room)
    try:
        yield eraser
    finally:
        if eraser.is_sparing:
            tables.execute("PRAGMA secure_delete = ON")


def erase_log(fd: int) -> None:
    """Overwrites the frames that the log left behind when it last began anew.

    Each frame repeats the salt of the log's header, which changes at each new beginning. SQLite ignores
    everything from the first frame with another salt.
    """
    header = os.pread(fd, _LOG_HEADER, 0)
    if len(header) < _LOG_HEADER:
        return
    frame_size, salt, start = _FRAME_HEADER + int.from_bytes(header[8:12]), header[16:24], _LOG_HEADER
    while os.pread(fd, len(salt), start + 8) == salt:
        start += frame_size
    while chunk := os.pread(fd, _CHUNK, start):
        if chunk != (zeros := bytes(len(chunk))):
            os.pwrite(fd, zeros, start)
        start += len(chunk)


def erase_gaps(fd: int, page_size: int, pages: range) -> bool:
    """Zeroes what lies between these pages' headers and their rows. Returns whether it changed anything.

    The log must be empty, and the file must have `auto_vacuum`. Pages are numbered from 1.
    """
    data, has_changed = os.pread(fd, len(pages) * page_size, (pages.start - 1) * page_size), False
    for number, start in zip(pages, range(0, len(data) - page_size + 1, page_size), strict=False):
        is_pointer_map = (number - 2) % (page_size // 5 + 1) == 0
        if is_pointer_map or not (header := _TREE_HEADERS.get(data[start])):
            continue
        count, rows_start = _read_counts(data, start)
        gap = range(start + header + 2 * count, start + rows_start)
        if not gap or rows_start > page_size or data.count(0, gap.start, gap.stop) == len(gap):
            continue
        # A header that disagrees with its page is damaged, and the rows may yet be salvaged.
        if min(struct.unpack_from(f">{count}H", data, start + header), default=page_size) >= rows_start:
            os.pwrite(fd, bytes(len(gap)), (pages.start - 1) * page_size + gap.start)
            has_changed = True
    return has_changed
