"""Noticing that files may have changed, without being woken by what happens beside them."""

import errno
import fcntl
import os
import signal
import stat
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable

from warlockd.host.libc import checked, libc
from warlockd.host.loop import Callback, Loop, Timer
from warlockd.steps import Steps

WRITER_TIMEOUT = 30
"""Seconds after its last write at which a file that is still open counts as finished."""

# These are the IN_ constants of inotify(7).
_MODIFY, ATTRIB, _CLOSE_WRITE = 0x2, 0x4, 0x8
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE, _DELETE_SELF, _MOVE_SELF = 0x40, 0x80, 0x100, 0x200, 0x400, 0x800
_OVERFLOW, _DONT_FOLLOW, _IS_FOLDER = 0x4000, 0x2000000, 0x40000000

# A watch on a folder reports on every entry in it, so each mask asks for as few events as possible.
ITSELF = _DELETE_SELF | _MOVE_SELF | _DONT_FOLLOW
_FILE = ITSELF | ATTRIB | _MODIFY | _CLOSE_WRITE
_ARRIVALS = _CREATE | _MOVED_TO
_ENTRIES = ITSELF | _ARRIVALS | _DELETE | _MOVED_FROM | _CLOSE_WRITE
_HEADER = struct.Struct("iIII")


class Inotify:
    """The kernel's interface, on the loop. An event has a watch, a mask, and perhaps the name of an entry."""

    def __init__(self, loop: Loop, on_event: Callable[[int, int, str], object]) -> None:
        self._loop = loop
        self._on_event = on_event
        self._fd = checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        loop.watch(self._fd, self.read)

    def add(self, path: str, mask: int) -> int:
        """Returns the watch's number, which is the same for every name of one file."""
        return checked(libc.inotify_add_watch(self._fd, os.fsencode(path), mask))

    def remove(self, watch: int) -> None:
        libc.inotify_rm_watch(self._fd, watch)  # It fails for a watch that went with its file.

    def read(self) -> None:
        try:
            batch, start = os.read(self._fd, 2**16), 0
        except BlockingIOError:
            return
        while start < len(batch):
            watch, mask, _, length = _HEADER.unpack_from(batch, start)
            start += _HEADER.size + length
            self._on_event(watch, mask, os.fsdecode(batch[start - length : start].rstrip(b"\0")))

    def close(self) -> None:
        self._loop.unwatch(self._fd)
        os.close(self._fd)


class FileWatcher:
    """Calls back when a watched file may have changed, and knows which files are still being written."""

    def __init__(self, loop: Loop, on_change: Callback, matters: Callable[[str], bool]) -> None:
        """`matters` picks the names that count in a folder that is watched as a whole."""
        self._on_change = on_change
        self._matters = matters
        self._inotify = Inotify(loop, self._on_event)
        self._paths: dict[int, str] = {}
        self._renewed: set[int] = set()
        """The watches that have been added, or added again, since `watch` last began."""
        self._names: dict[str, set[str | None]] = {}
        self._writing: set[str] = set()
        self._writer_timer = Timer(loop, self._forget_writers)

    def being_written(self) -> list[str]:
        """The files that someone has lately written to, and not yet closed."""
        self._inotify.read()
        self._writing = {path for path in self._writing if not _is_surely_closed(path)}
        return sorted(self._writing)

    def watch(self, places: Iterable[tuple[str, str | None]], *, closely: bool) -> Steps[list[str]]:
        """Watches these names (None is any) in these folders, and no others. Returns what failed.

        With `closely`, a change to the mode or owner of a parent folder counts too.
        """
        before, self._renewed = set(self._paths), set()
        masks: defaultdict[str, int] = defaultdict(int)
        names: dict[str, set[str | None]] = {}
        for folder, name in places:
            if closely or name is None or not os.path.isdir(os.path.join(folder, name)):
                masks[folder] |= _ENTRIES | (ATTRIB if closely else 0)
                names.setdefault(folder, set()).add(name)
            for each in [name] if name else self._list(folder):
                path = os.path.join(folder, each)
                masks[path] |= ITSELF if os.path.isdir(path) and not os.path.islink(path) else _FILE
                yield
        self._names, failures = names, []
        # Events arrive between the steps, so the old watches stay known until the new ones are in place.
        for path, mask in masks.items():
            if failure := self._add(path, mask):
                failures.append(failure)
            yield
        for descriptor in before - self._renewed:
            self._paths.pop(descriptor)
            self._inotify.remove(descriptor)
            yield
        self._writing &= masks.keys() | self._paths.values()
        return failures

    def close(self) -> None:
        self._writer_timer.cancel()
        self._inotify.close()

    def _list(self, folder: str) -> list[str]:
        try:
            return list(filter(self._matters, os.listdir(folder)))
        except OSError:
            return []

    def _add(self, path: str, mask: int) -> str | None:
        try:
            descriptor = self._inotify.add(path, mask)
        except OSError as error:
            # A missing file is noticed through its folder, and a parent folder may well be unreadable.
            return f"{path}: {_explain(error)}" if os.access(path, os.R_OK) else None
        self._paths[descriptor] = path
        self._renewed.add(descriptor)
        return None

    def _on_event(self, descriptor: int, mask: int, name: str) -> None:
        if mask & _OVERFLOW:
            self._forget_writers()
            return
        if (path := self._paths.get(descriptor)) is None:
            return
        if name:
            names = self._names.get(path, set())
            if name not in names and not (None in names and self._matters(name)):
                return
            path = os.path.join(path, name)
            if mask & _ARRIVALS and not mask & _IS_FOLDER:
                self._add(path, _FILE)
        if mask & _MODIFY or (mask & _CREATE and _was_opened(path)):
            self._writing.add(path)
            self._writer_timer.set(WRITER_TIMEOUT)
        elif mask & (_CLOSE_WRITE if not name else ~ATTRIB):
            self._writing.discard(path)
        if not self._writing:
            self._writer_timer.cancel()
        self._on_change()

    def _forget_writers(self) -> None:
        self._writing.clear()
        self._on_change()


def _explain(error: OSError) -> str:
    return "fs.inotify.max_user_watches is used up" if error.errno == errno.ENOSPC else str(error.strerror)


def _was_opened(path: str) -> bool:
    """Whether a new name was made by opening it. A link arrives whole, and nobody will close it."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1


def _is_surely_closed(path: str) -> bool:
    """Setting a file's time looks like a write, with no close to follow. A lease tells the two apart.

    The kernel grants a lease only if nobody has the file open for writing, and only to its owner or root.
    """
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            # A writer that breaks the lease would otherwise cause a fatal SIGIO.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError:
        return False
    return True
