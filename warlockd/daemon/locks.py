"""Claiming the runtime folder, the socket and the pid file, which no two daemons may share."""

import contextlib
import os
from collections.abc import Iterator

from warlockd.config.resolve import find_obstacles
from warlockd.config.resolved import Config
from warlockd.daemon.unnamed_files import find_unnamed_files
from warlockd.errors import WarlockdError
from warlockd.host import links
from warlockd.host.locks import PidLock, is_listening, lock_folder


@contextlib.contextmanager
def claim(config: Config, pidfile: str | None) -> Iterator[None]:
    """Raises WarlockdError, and disturbs nobody, if one of them is taken or cannot be used."""
    if obstacles := [*find_obstacles(config), *find_unnamed_files(config)]:
        raise WarlockdError("\n".join(map(str, obstacles)))
    with contextlib.ExitStack() as held:
        umask = os.umask(0o022)  # Every user must be able to reach the socket, and none to replace it.
        try:
            os.makedirs(config.runtime_path, 0o700, exist_ok=True)
            # The first lock names its holder, but only the second works on a full disk.
            with contextlib.suppress(OSError):
                held.callback(PidLock(f"{config.runtime_path}/warlockd.lock", config.runtime_path).close)
            held.callback(os.close, lock_folder(config.runtime_path))
            os.makedirs(os.path.dirname(config.socket_path), 0o755, exist_ok=True)
            held.callback(PidLock(f"{config.socket_path}.lock", config.socket_path).close)
            _require_no_listener(config.socket_path)
            if pidfile:
                held.callback(_lock_pidfile(pidfile).close)
        finally:
            os.umask(umask)
        yield


def _require_no_listener(path: str) -> None:
    """The lock stops only another warlockd, and only while nobody deletes its file."""
    if is_listening(path):
        raise WarlockdError(f"something is already listening on {path}: stop it, or change socket.path")


def _lock_pidfile(path: str) -> PidLock:
    try:
        return PidLock(links.resolve(path), f"the pid file {path}", 0o644)
    except OSError as error:
        raise WarlockdError(f"cannot write the pid file {path}: {error.strerror}") from None
