"""`warlockd run`: from the command's options to a daemon that serves, in the foreground or detached."""

import contextlib
import os
import sys
from collections.abc import Callable

from warlockd.agent.daemon import Daemon
from warlockd.config.load import ConfigSource
from warlockd.errors import WarlockdError
from warlockd.host.clock import Clock
from warlockd.host.locks import PidLock
from warlockd.host.processes import raise_file_limit, restore_file_limit


def run(
    config_file: str | None,
    environment: str | None,
    *,
    system: bool = False,
    detach: bool = False,
    pidfile: str | None = None,
    clock: Clock | None = None,
) -> None:
    source = ConfigSource(config_file, environment, system=system)
    config = source.load()
    log_file = config.log_file
    if detach:
        log_file = log_file or os.path.join(config.runtime_path, "warlockd.log")
        pidfile = pidfile or os.path.join(config.runtime_path, "warlockd.pid")

    def serve(announce: Callable[[], None]) -> None:
        raise_file_limit()
        with contextlib.ExitStack() as held:
            if pidfile:
                held.callback(_lock_pidfile(pidfile, config.runtime_path).close)
            daemon = Daemon(source, config, clock or Clock(), log_file)
            announce()
            daemon.serve()
        if daemon.wants_restart:
            restore_file_limit()
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])

    if detach:
        from warlockd.host.detach import run_detached

        run_detached(serve)
    else:
        serve(lambda: None)


def _lock_pidfile(path: str, runtime_path: str) -> PidLock:
    try:
        os.makedirs(runtime_path, 0o700, exist_ok=True)
        return PidLock(path, f"the pid file {path}", 0o644)
    except OSError as error:
        raise WarlockdError(f"cannot write the pid file {path}: {error.strerror}") from None
