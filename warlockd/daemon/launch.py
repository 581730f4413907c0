"""`warlockd run`: from the command's options to a daemon that serves, in the foreground or detached."""

import contextlib
import gc
import os
import signal
import sys
import time
from collections.abc import Callable

from warlockd.config.files import working_directory
from warlockd.config.load import ConfigSource
from warlockd.daemon.daemon import Daemon
from warlockd.host.clock import Clock
from warlockd.host.processes import raise_file_limit, restore_file_limit

_SLOW_COLLECTION = 0.02
"""In seconds of CPU time."""


class _Freezer:
    """Keeps collections short however many requests are open, by exempting what has survived a slow one.

    Reference counts still free those objects. A cycle among them is never freed, so a quick collection
    exempts nothing.
    """

    def __init__(self) -> None:
        self._began = 0.0

    def __call__(self, phase: str, details: dict[str, int]) -> None:
        if details["generation"] < 2:
            return
        if phase == "start":
            self._began = time.thread_time()
        elif time.thread_time() - self._began > _SLOW_COLLECTION:
            gc.freeze()


def run(
    config_file: str | None,
    environment: str | None,
    *,
    system: bool = False,
    detach: bool = False,
    pidfile: str | None = None,
    clock: Clock | None = None,
) -> None:
    """Serves until the daemon stops. For a restart, it then replaces this process with a new daemon."""
    gc.disable()  # Nearly every object that start-up makes lives on, so collecting would be wasted.
    _open_standard_streams()
    folder = working_directory()
    source = ConfigSource(config_file, environment, system=system, cwd=folder)
    config = source.load()
    log_file = config.log_file
    if detach:
        log_file = log_file or os.path.join(config.runtime_path, "warlockd.log")
        pidfile = pidfile or os.path.join(config.runtime_path, "warlockd.pid")

    def serve(announce: Callable[[], None]) -> None:
        raise_file_limit()
        daemon = Daemon(source, config, clock or Clock(), log_file, pidfile)
        gc.freeze()
        gc.callbacks.append(_Freezer())
        gc.enable()
        announce()
        daemon.serve()
        if daemon.wants_restart and signal.sigpending().isdisjoint({signal.SIGTERM, signal.SIGINT}):
            _start_again(folder)

    if detach:
        from warlockd.host.detach import run_detached

        run_detached(serve)
    else:
        serve(lambda: None)


def _open_standard_streams() -> None:
    """Opens any closed standard stream, or the next file would get its number, and the log with it."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115


def _start_again(folder: str) -> None:
    restore_file_limit()
    with contextlib.suppress(OSError):
        os.chdir(folder)  # The folder may be a `current` link that has been repointed since the start.
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
