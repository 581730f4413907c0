"""The listening socket and its file."""

import contextlib
import os
import socket
import stat
from collections.abc import Callable

from warlockd.errors import WarlockdError
from warlockd.host.loop import Loop, Timer
from warlockd.protocol import use_address

_ACCEPTS_PER_TURN = 64
_RETRY_SECONDS = 0.2


class Listener:
    """Accepts connections at a path, and passes each new socket on."""

    def __init__(
        self,
        loop: Loop,
        path: str,
        on_client: Callable[[socket.socket], object],
        on_error: Callable[[OSError], object],
    ) -> None:
        """Raises WarlockdError. The caller holds the path's lock, so a socket there is a dead daemon's."""
        self._loop = loop
        self._path = path
        self._on_client = on_client
        self._on_error = on_error
        self._retry = Timer(loop, self._watch)
        self._socket = _bind(path)
        self._file = os.lstat(path)
        self._watch()

    @property
    def is_in_place(self) -> bool:
        """Whether its path still leads to it."""
        try:
            return os.path.samestat(self._file, os.lstat(self._path))
        except OSError:
            return False

    def unlink(self) -> None:
        """Removes the socket's file, unless another file has taken its place."""
        if self.is_in_place:
            with contextlib.suppress(OSError):
                os.unlink(self._path)

    def close(self) -> None:
        self._retry.close()
        self._loop.unwatch(self._socket.fileno())
        self._socket.close()

    def _watch(self) -> None:
        self._loop.watch(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                client, _ = self._socket.accept()
            except BlockingIOError:
                return
            except OSError as error:
                # The socket stays readable, so the loop would spin until a descriptor became free.
                self._loop.unwatch(self._socket.fileno())
                self._retry.set(_RETRY_SECONDS)
                self._on_error(error)
                return
            self._on_client(client)


def _bind(path: str) -> socket.socket:
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISSOCK(os.lstat(path).st_mode):
            os.unlink(path)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    # Anyone may connect, so that a refused user can be told how to get access. The server checks each peer.
    umask = os.umask(0o111)
    try:
        use_address(listener.bind, path)
    except OSError as error:
        listener.close()
        raise WarlockdError(f"cannot listen on {path}: {error.strerror}") from None
    finally:
        os.umask(umask)
    listener.listen(4096)
    return listener
