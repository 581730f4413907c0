"""Noticing that files may have changed. Directories are watched, since a rename ends a file's watch."""

import os
from collections.abc import Iterable
from typing import Any

import pyinotify

from warlockd.host.loop import Callback, Loop

_WRITES = pyinotify.IN_MODIFY | pyinotify.IN_CLOSE_WRITE
_REPLACEMENTS = (
    pyinotify.IN_ATTRIB
    | pyinotify.IN_CREATE
    | pyinotify.IN_DELETE
    | pyinotify.IN_MOVED_FROM
    | pyinotify.IN_MOVED_TO
    | pyinotify.IN_DELETE_SELF
    | pyinotify.IN_MOVE_SELF
)


class Watcher:
    def __init__(self, loop: Loop, on_change: Callback) -> None:
        self._loop = loop
        self._on_change = on_change
        self._manager = pyinotify.WatchManager()
        self._notifier = pyinotify.Notifier(self._manager, self._consider)
        self._names: dict[int, set[str | None]] = {}
        self._writing: set[tuple[int, str]] = set()
        self._fd: int = self._manager.get_fd()
        os.set_blocking(self._fd, False)
        os.set_inheritable(self._fd, False)
        pyinotify.log.disabled = True  # It would print to standard error; we raise instead.
        loop.watch(self._fd, self._read)

    @property
    def is_being_written(self) -> bool:
        """Whether someone has written to a watched file and not yet closed it."""
        return bool(self._writing)

    def watch(self, places: Iterable[tuple[str, str | None]]) -> list[str]:
        """Watches these names (None is any) in these directories, and no others. Returns what failed."""
        names: dict[int, set[str | None]] = {}
        failures = []
        for directory, name in places:
            # An ancestor is watched for a link being swapped. Writes in it would only wake us.
            is_ancestor = name is not None and os.path.isdir(os.path.join(directory, name))
            events = _REPLACEMENTS | pyinotify.IN_MASK_ADD | (0 if is_ancestor else _WRITES)
            try:
                [descriptor] = self._manager.add_watch(directory, events, quiet=False).values()
            except pyinotify.WatchManagerError as error:
                failures.append(str(error))
            else:
                names.setdefault(descriptor, set()).add(name)
        self._manager.rm_watch(list(self._names.keys() - names.keys()))
        self._names = names
        self._writing = {file for file in self._writing if file[0] in names}
        return failures

    def close(self) -> None:
        self._loop.unwatch(self._fd)
        self._notifier.stop()

    def _read(self) -> None:
        try:
            self._notifier.read_events()
        except (UnicodeDecodeError, pyinotify.NotifierError):
            self._writing.clear()  # One name that is not UTF-8 loses the whole batch.
            self._on_change()
        self._notifier.process_events()

    def _consider(self, event: Any) -> None:
        if event.mask & pyinotify.IN_Q_OVERFLOW:
            self._writing.clear()
        elif not event.name or self._names.get(event.wd, set()) & {event.name, None}:
            if event.mask & pyinotify.IN_MODIFY:
                self._writing.add((event.wd, event.name))
            elif not event.mask & pyinotify.IN_ATTRIB:
                self._writing.discard((event.wd, event.name))
        else:
            return
        self._on_change()
