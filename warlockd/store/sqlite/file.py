"""The file `tasks.db`: opening it, checking it, keeping room for it, and making a new one."""

import contextlib
import errno
import math
import os
import sqlite3
from collections.abc import Iterator

from warlockd.errors import WarlockdError
from warlockd.store.files import move_aside
from warlockd.store.interface import Space
from warlockd.store.sqlite import migrations
from warlockd.store.sqlite.erasure import MAX_PAGES, erase_gaps, erase_log
from warlockd.store.sqlite.failures import Damage, Vanished

OLDEST_SQLITE = (3, 24)

_MAGIC = b"SQLite format 3\0"
# SQLite takes any other value here for a file that it may read but never write.
_JOURNAL_MODES = (b"\1\1", b"\2\2")
_JOURNAL_MODE_AT = 18
_MAX_RESERVE = 16 * 2**20
_CHECKPOINT_BYTES = 2 * 2**20
_LARGE_COMMIT = 4 * 2**20
_BYTES_PER_SWEEP = 8 * 2**20


class OpenFile:
    """The file, open for writing and in the latest format.

    A commit survives a kill, since it is written to SQLite's log. After `sync` it survives a power cut.
    """

    def __init__(self, path: str) -> None:
        os.chmod(path, 0o600)  # It may have come back from a backup. The log takes the same mode.
        self.connection = connect(path)
        self.owes_checkpoint = False
        self.unswept: float = math.inf
        """How many pages `sweep` has yet to visit. Infinity stands for all."""
        self._swept = 0
        self._fds: list[int] = []
        try:
            self._prepare(path)
            for name in (path, f"{path}-wal"):
                self._fds.append(os.open(name, os.O_RDWR))
            links = [b"/proc/self/fd/%d" % fd for fd in self._fds]
            self._names = [(link, os.readlink(link)) for link in links]
            self._size = self._growth = 0
            _sync(os.path.dirname(path))
        except BaseException:
            self.close()
            raise

    def commit(self, written: int) -> None:
        """First gives the file room for every page, so that the log can always be copied into it.

        Otherwise a log could take the last of the disk, never be emptied, and leave no way to delete.
        `written` is roughly the size of the transaction, or 0 if that is not known.
        """
        # Asking SQLite for its size would slow each commit by 3%, so a generous guess does while it fits.
        size, allocated = self._size, os.lseek(self._fds[0], 0, os.SEEK_END)
        self._growth += 2 * (written + self._page_size)
        if not written or size + self._growth + self._ahead // 4 > allocated:
            size, self._growth = self._pragma("page_count") * self._page_size, 0
            if size > self._size or written:
                self._allocate(allocated, size)
        if written < _LARGE_COMMIT or self.owes_checkpoint:
            self.connection.execute("COMMIT")  # Unlike `commit()`, this is not parsed anew each time.
            self.owes_checkpoint = False
        else:
            self._commit_without_checkpoint()
        has_shrunk, self._size = size < self._size, size
        if has_shrunk:
            with contextlib.suppress(sqlite3.OperationalError):  # Only a checkpoint shortens the file.
                self.checkpoint()

    def sync(self) -> None:
        self.check_presence()  # After the wait for the disk, the same check takes twice as long.
        os.fdatasync(self._fds[1])

    def checkpoint(self, *, truncate: bool = False) -> None:
        """Copies the log into the file. The log's own room is then used again."""
        self.owes_checkpoint = False
        self.connection.execute(f"PRAGMA wal_checkpoint({'TRUNCATE' if truncate else 'RESTART'})").fetchall()

    def finish_checkpoint(self) -> bool:
        """Makes the checkpoint that a large commit has put off. Returns whether there was one."""
        if not self.owes_checkpoint or self.connection.in_transaction:
            return False
        with contextlib.suppress(sqlite3.Error):  # The next commit tries again.
            self.checkpoint()
        return True

    def sweep(self) -> bool:
        """Empties the log, and erases the gaps of the next stretch of pages. Returns whether it is done."""
        self.checkpoint()
        count = self._pragma("page_count")
        if count >= MAX_PAGES or not self._pragma("auto_vacuum"):
            return True
        stretch = _BYTES_PER_SWEEP // self._page_size
        first = self._swept + 1 if max(self._swept, stretch) < count else 1
        pages = range(first, min(first + stretch, count + 1))
        self._swept, self.unswept = pages[-1], max(0, min(self.unswept, count) - len(pages))
        with contextlib.suppress(OSError):  # A file system that copies on write may have no room for this.
            if erase_gaps(self._fds[0], self._page_size, pages):
                self.connection.execute("PRAGMA shrink_memory")  # The cache would write the copies back.
        return not self.unswept

    def erase_log(self) -> None:
        """Call this after a checkpoint and one more commit, with which the log begins anew."""
        # With the old header and only some of its frames, a power cut would undo part of the checkpoint.
        self.sync()
        with contextlib.suppress(OSError):  # A file system that copies on write may have no room for this.
            erase_log(self._fds[1])

    def check_presence(self) -> None:
        # SQLite works from its cache, and would go on filling a file that nobody can open again.
        # This avoids fstat, after which the file's next write would also have to update its inode.
        for link, name in self._names:
            if (found := os.readlink(link)) != name:
                raise Vanished("it was deleted" if found.endswith(b" (deleted)") else "it was moved")
        if os.pread(self._fds[0], len(_MAGIC), 0) != _MAGIC:
            raise Damage("it was overwritten")

    def space(self) -> Space:
        disk, internal = self._disk(), self._pragma("freelist_count") * self._page_size
        return Space(disk.free + internal, disk.reserve, internal)

    def pages_to_release(self, *, keep_none: bool) -> int:
        """Free pages that the file system should have back. Some stay, since they are soon used again.

        `keep_none` takes effect only while the disk has room.
        """
        free, disk = self._pragma("freelist_count"), self._disk()
        kept = 0 if keep_none else max(self._pragma("page_count") // 2, _MAX_RESERVE // self._page_size)
        if disk.free < 2 * disk.reserve:
            kept = disk.reserve // self._page_size
        return max(0, free - kept) if self._pragma("auto_vacuum") else 0

    def close(self) -> None:
        self.connection.close()
        while self._fds:  # Closing any descriptor of a file drops SQLite's locks on it, so these come last.
            os.close(self._fds.pop())

    def _prepare(self, path: str) -> None:
        execute = self.connection.execute
        execute("PRAGMA journal_mode = WAL")
        # SQLite then syncs only around a checkpoint. `sync` does the rest, on the log itself.
        execute("PRAGMA synchronous = NORMAL")
        # A migration frees every page of the old tables. The VACUUM below erases those, and needs less room.
        execute("PRAGMA secure_delete = FAST")
        if is_old := migrations.version_of(self.connection) < len(migrations.STEPS):
            migrations.migrate(self.connection)
        # Version 1 lacked auto_vacuum, and only VACUUM turns it on. After a failure, each start tries again.
        if is_old or not self._pragma("auto_vacuum"):
            with contextlib.suppress(sqlite3.OperationalError):
                self.checkpoint(truncate=True)
                execute("PRAGMA auto_vacuum = INCREMENTAL")
                execute("VACUUM")
                self.checkpoint(truncate=True)
        execute("PRAGMA secure_delete = ON")
        execute("PRAGMA temp_store = MEMORY")
        self._page_size = self._pragma("page_size")
        reserve = space_at(path).reserve
        self._ahead = reserve // 64
        execute(f"PRAGMA journal_size_limit = {reserve}")
        execute(f"PRAGMA wal_autocheckpoint = {min(_CHECKPOINT_BYTES, reserve) // self._page_size}")
        execute("SELECT 1 FROM totals LIMIT 1").fetchall()  # This creates the log.

    def _allocate(self, allocated: int, size: int) -> None:
        if allocated < size:
            with _ignoring_all_but_a_full_disk():
                os.posix_fallocate(self._fds[0], allocated, size - allocated)
        if allocated < size + self._ahead // 2:
            with contextlib.suppress(OSError):  # The next commits then need not allocate.
                os.posix_fallocate(self._fds[0], size, self._ahead)

    def _commit_without_checkpoint(self) -> None:
        """Copying a large commit into the file takes as long again as writing it, so it gets a later turn."""
        pages = self._pragma("wal_autocheckpoint")
        self._pragma("wal_autocheckpoint = 0")
        try:
            self.connection.execute("COMMIT")
        finally:
            self._pragma(f"wal_autocheckpoint = {pages}")
        self.owes_checkpoint = True

    def _disk(self) -> Space:
        return space_at(self._fds[0])

    def _pragma(self, name: str) -> int:
        return int(self.connection.execute(f"PRAGMA {name}").fetchone()[0])


def space_at(file: str | int) -> Space:
    disk = os.statvfs(file)
    if not disk.f_blocks:  # Some file systems have no size.
        return Space(2**62, _MAX_RESERVE)
    free = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
    return Space(free * disk.f_frsize, min(_MAX_RESERVE, disk.f_blocks * disk.f_frsize // 16))


def connect(name: str, *, uri: bool = False) -> sqlite3.Connection:
    connection = sqlite3.connect(name, timeout=0, isolation_level=None, uri=uri, cached_statements=256)
    # The daemon is the only user, and holding the lock saves four system calls a transaction.
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    connection.execute("PRAGMA cell_size_check = ON")
    return connection


def open_to_read(path: str) -> sqlite3.Connection:
    """Takes no lock and changes nothing. A file that is missing or empty reads as an empty database."""
    if not _size(path):
        return connect(":memory:")
    escaped = "".join(f"%{byte:02x}" for byte in os.fsencode(path))
    # Without `immutable`, SQLite wants to create the log, and with it, it ignores the one that is there.
    options = "vfs=unix-none" if _size(f"{path}-wal") else "immutable=1"
    return connect(f"file:{escaped}?mode=ro&{options}", uri=True)


def _check(path: str, connection: sqlite3.Connection) -> None:
    """Raises Damage or SQLite's error if it is no task store, and WarlockdError if we cannot read it."""
    with open(path, "rb") as file:
        header = file.read(_JOURNAL_MODE_AT + 2)
    if not header:
        raise Damage("it is empty")
    if connection.execute("PRAGMA application_id").fetchone()[0] != migrations.APPLICATION_ID:
        raise Damage("it is not a task store")
    version = migrations.version_of(connection)
    if version > len(migrations.STEPS):
        raise WarlockdError(
            f"the task store {path} has format version {version}, and this warlockd reads up to "
            f"version {len(migrations.STEPS)}: install the newer warlockd that wrote it"
        )
    if version == 1:
        require_sqlite((3, 35), f"upgrading the task store {path}")  # Older ones cannot parse its triggers.
    if version < 1 or header[_JOURNAL_MODE_AT:] not in _JOURNAL_MODES:
        raise Damage("its header is wrong")
    if not migrations.has_schema(connection, version):
        raise Damage("its tables are not as they were made")


def require_sqlite(version: tuple[int, int], purpose: str) -> None:
    if sqlite3.sqlite_version_info < version:
        raise WarlockdError(
            f"{purpose} needs SQLite {version[0]}.{version[1]} or later, and this Python has "
            f"{sqlite3.sqlite_version}: run warlockd with a Python that has a newer one"
        )


@contextlib.contextmanager
def draft(path: str) -> Iterator[sqlite3.Connection]:
    """An empty database to fill, under another name, so that a half-made store is never taken for damaged."""
    name = f"{path}.new"
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)  # The folder may have gone with the store.
    os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600))
    try:
        with contextlib.closing(connect(name)) as connection:
            connection.execute("PRAGMA journal_mode = MEMORY")
            yield connection
        _sync(name)
        os.rename(name, f"{path}.ready")
    except BaseException:
        os.unlink(name)
        raise


def find_or_make(path: str) -> int:
    """Returns the format version of the store at that path, which is new if there was none."""
    if os.path.exists(f"{path}.ready"):  # A kill has interrupted the replacement of a damaged file.
        install_draft(path)
    if not os.path.exists(path):
        with draft(path) as connection:
            migrations.migrate(connection)
        install_draft(path)
        return len(migrations.STEPS)
    with contextlib.closing(open_to_read(path)) as connection:
        _check(path, connection)
        return migrations.version_of(connection)


def install_draft(path: str) -> str | None:
    """Returns where the file that was there has been moved, if there was one."""
    aside = move_aside(path) if os.path.exists(path) else None
    if _size(f"{path}-wal"):
        move_aside(f"{path}-wal")  # It belongs to a store that someone took away.
    os.rename(f"{path}.ready", path)
    return aside


@contextlib.contextmanager
def _ignoring_all_but_a_full_disk() -> Iterator[None]:
    """Not every file system can allocate in advance."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0


def _sync(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
