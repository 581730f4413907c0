"""Noticing that files may have changed, without being woken by what happens beside them."""

import contextlib
import fcntl
import os
import signal
import stat
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import pyinotify

from warlockd.host.loop import Callback, Loop, Timer
from warlockd.steps import Steps

WRITER_TIMEOUT = 30
"""Seconds after its last write at which a file that is still open counts as finished."""

# A watch on a folder reports on every entry in it, so each mask asks for as few events as possible.
_ITSELF = pyinotify.IN_DELETE_SELF | pyinotify.IN_MOVE_SELF | pyinotify.IN_DONT_FOLLOW
_FILE = _ITSELF | pyinotify.IN_ATTRIB | pyinotify.IN_MODIFY | pyinotify.IN_CLOSE_WRITE
_ARRIVALS = pyinotify.IN_CREATE | pyinotify.IN_MOVED_TO
_ENTRIES = _ITSELF | _ARRIVALS | pyinotify.IN_DELETE | pyinotify.IN_MOVED_FROM | pyinotify.IN_CLOSE_WRITE
_HEADER = struct.Struct("iIII")


class _Notifier(pyinotify.Notifier):  # type: ignore[misc]
    """Replaces pyinotify's reader, which loses a whole batch of events if one name is not UTF-8."""

    def read_events(self) -> None:
        batch, start = os.read(self._fd, 2**16), 0
        while start < len(batch):
            descriptor, mask, cookie, length = _HEADER.unpack_from(batch, start)
            start += _HEADER.size + length
            name = os.fsdecode(batch[start - length : start])
            self.append_event(pyinotify._RawEvent(descriptor, mask, cookie, name))


class FileWatcher:
    """Calls back when a watched file may have changed, and knows which files are still being written."""

    def __init__(self, loop: Loop, on_change: Callback, matters: Callable[[str], bool]) -> None:
        """`matters` picks the names that count in a folder that is watched as a whole."""
        self._loop = loop
        self._on_change = on_change
        self._matters = matters
        self._manager = pyinotify.WatchManager()
        self._notifier = _Notifier(self._manager, self._on_event)
        self._paths: dict[int, str] = {}
        self._renewed: set[int] = set()
        """The watches that have been added, or added again, since `watch` last began."""
        self._names: dict[str, set[str | None]] = {}
        self._writing: set[str] = set()
        self._writer_timer = Timer(loop, self._forget_writers)
        self._fd: int = self._manager.get_fd()
        os.set_blocking(self._fd, False)
        os.set_inheritable(self._fd, False)
        pyinotify.log.disabled = True  # pyinotify would otherwise print to standard error.
        loop.watch(self._fd, self._read)

    def being_written(self) -> list[str]:
        """The files that someone has lately written to, and not yet closed."""
        self._read()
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
                masks[folder] |= _ENTRIES | (pyinotify.IN_ATTRIB if closely else 0)
                names.setdefault(folder, set()).add(name)
            for each in [name] if name else self._list(folder):
                path = os.path.join(folder, each)
                masks[path] |= _ITSELF if os.path.isdir(path) and not os.path.islink(path) else _FILE
                yield
        self._names, failures = names, []
        # Events arrive between the steps, so the old watches stay known until the new ones are in place.
        for path, mask in masks.items():
            if failure := self._add(path, mask):
                failures.append(failure)
            yield
        for descriptor in before - self._renewed:
            self._paths.pop(descriptor)
            self._manager.rm_watch(descriptor)
            yield
        self._writing &= masks.keys() | self._paths.values()
        return failures

    def close(self) -> None:
        self._writer_timer.cancel()
        self._loop.unwatch(self._fd)
        self._notifier.stop()

    def _list(self, folder: str) -> list[str]:
        try:
            return list(filter(self._matters, os.listdir(folder)))
        except OSError:
            return []

    def _add(self, path: str, mask: int) -> str | None:
        try:
            [descriptor] = self._manager.add_watch(path, mask, quiet=False).values()
        except (pyinotify.WatchManagerError, UnicodeEncodeError) as error:
            # A missing file is noticed through its folder, and a parent folder may well be unreadable.
            return str(error) if os.access(path, os.R_OK) else None
        self._paths[descriptor] = path
        self._renewed.add(descriptor)
        return None

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._notifier.read_events()
        self._notifier.process_events()

    def _on_event(self, event: Any) -> None:
        if event.mask & pyinotify.IN_Q_OVERFLOW:
            self._forget_writers()
            return
        if (path := self._paths.get(event.wd)) is None:
            return
        if event.name:
            names = self._names.get(path, set())
            if event.name not in names and not (None in names and self._matters(event.name)):
                return
            path = os.path.join(path, event.name)
            if event.mask & _ARRIVALS and not event.dir:
                self._add(path, _FILE)
        if event.mask & pyinotify.IN_MODIFY or (event.mask & pyinotify.IN_CREATE and _was_opened(path)):
            self._writing.add(path)
            self._writer_timer.set(WRITER_TIMEOUT)
        elif event.mask & (pyinotify.IN_CLOSE_WRITE if not event.name else ~pyinotify.IN_ATTRIB):
            self._writing.discard(path)
        if not self._writing:
            self._writer_timer.cancel()
        self._on_change()

    def _forget_writers(self) -> None:
        self._writing.clear()
        self._on_change()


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
