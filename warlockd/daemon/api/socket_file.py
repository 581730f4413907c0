"""Keeping the socket at its path, whatever happens to its file or to the folders above it."""

import os
import stat
from collections.abc import Callable
from pathlib import PurePath

from warlockd.daemon.api.listener import Listener
from warlockd.errors import WarlockdError
from warlockd.host import inotify
from warlockd.host.locks import is_listening
from warlockd.host.log import Log
from warlockd.host.loop import Loop, Timer
from warlockd.model import Level
from warlockd.store.files import aside_name

_FIRST_PAUSE = 0.2
"""Long enough for an `rm -r` to finish, which would fail if a new socket appeared in its folder."""
_LONGEST_PAUSE = 30.0


class SocketFile:
    """Listens at a path, and listens anew when its file is deleted, moved or replaced.

    Each watch is on a file or a folder itself and not on a folder's entries, so neighbours wake nobody.
    """

    def __init__(self, loop: Loop, log: Log, path: str, listen: Callable[[], Listener]) -> None:
        self._log = log
        self._path = path
        self._listen = listen
        self._listener = listen()
        self._folders = {str(folder): os.lstat(folder) for folder in reversed(PurePath(path).parents)}
        self._timer = Timer(loop, self.restore)
        self._pause = _FIRST_PAUSE
        self._error: str | None = None
        self._watches: set[int] = set()
        self._inotify: inotify.Inotify | None = None
        try:
            self._inotify = inotify.Inotify(loop, lambda *_: self._timer.set(_FIRST_PAUSE))
        except OSError as error:
            log.log(Level.WARN, f"Cannot watch the socket ({error.strerror}): if it is deleted, send SIGHUP")
        self._watch()

    def restore(self) -> None:
        """While that fails, it tries again at growing intervals."""
        try:
            if not self._listener.is_in_place:
                self._clear_way()
                old, self._listener = self._listener, self._listen()
                old.close()
                self._log.log(Level.NOTICE, f"Listening again on {self._path}, which had gone")
        except (OSError, WarlockdError) as error:
            if self._error != str(error):
                self._log.log(Level.ERROR, f"The socket has gone, and cannot be made again yet: {error}")
            self._error, self._pause = str(error), min(2 * self._pause, _LONGEST_PAUSE)
            self._timer.set(self._pause)
        else:
            self._error, self._pause = None, _FIRST_PAUSE
        self._watch()

    def close(self) -> None:
        self._timer.close()
        if self._inotify:
            self._inotify.close()
        self._listener.unlink()
        self._listener.close()

    def _watch(self) -> None:
        if not self._inotify:
            return
        former, self._watches = self._watches, set()
        # A bound socket keeps its inode, so its deletion shows only as a change in the number of its links.
        masks = {**dict.fromkeys(self._folders, inotify.ITSELF), self._path: inotify.ITSELF | inotify.ATTRIB}
        for path, mask in masks.items():
            try:
                self._watches.add(self._inotify.add(path, mask))
            except OSError:
                continue  # A parent folder may well be unreadable.
        for watch in former - self._watches:
            self._inotify.remove(watch)
        if not self._listener.is_in_place:  # It may have gone before the watches were there.
            self._timer.ensure(self._pause)

    def _clear_way(self) -> None:
        """Makes the missing folders as they were, and moves a file that is in the way."""
        for folder, before in self._folders.items():
            if not os.path.lexists(folder):
                os.mkdir(folder, 0o700)
                if os.geteuid() == 0:
                    os.chown(folder, before.st_uid, before.st_gid, follow_symlinks=False)
                os.chmod(folder, stat.S_IMODE(before.st_mode) if stat.S_ISDIR(before.st_mode) else 0o755)
            elif os.lstat(folder).st_uid not in (0, os.geteuid(), before.st_uid):
                raise WarlockdError(f"{folder} now belongs to another user")
        if is_listening(self._path):
            raise WarlockdError(f"something else is listening on {self._path}")
        if os.path.lexists(self._path) and not stat.S_ISSOCK(os.lstat(self._path).st_mode):
            os.rename(self._path, aside := aside_name(self._path, "displaced"))
            self._log.log(Level.WARN, f"Moved a file that had taken the socket's place to {aside}")
