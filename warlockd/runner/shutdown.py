"""The observable parts of an interpreter's exit. They cost a tenth as much as a full exit."""

import os
import sys
import time
from atexit import _run_exitfuncs
from gc import get_objects, unfreeze
from io import FileIO

from . import finalizers
from .extensions import Extensions, has_standard_saver
from .libc import exit_with_handlers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from .termination import Termination

# `multiprocessing` starts these processes. Each row has a module, and the attributes for a pipe and a pid.
_HELPERS = (
    ("forkserver", "_forkserver_alive_fd", "_forkserver_pid"),
    ("resource_tracker", "_fd", "_pid"),
)


class Shutdown:
    """Ends a run. The fork server makes it, and notes its own objects, which a run's collector cannot see."""

    def __init__(self, preload: list[str]) -> None:
        objects = get_objects()
        inherited = finalizers.with_finalizers(objects, set(map(type, objects)))
        finalizers.flush(inherited)  # Each runner would otherwise write its own copy of the buffered data.
        streams = [sys.__stdin__, sys.__stdout__, sys.__stderr__]
        standard = set(map(id, [*streams, *(getattr(stream, "buffer", None) for stream in streams)]))
        self._inherited = [
            finalizers.weakly(item)
            for item in inherited
            if id(item) not in standard and type(item) is not FileIO
        ]
        self._extensions = Extensions(objects, preload)

    def rehearse(self) -> None:
        objects = [self, [], (), {}, self.rehearse, lambda: None]
        self._finalize(objects, [])

    def clean_up(self, action_module: str) -> "Callable[[int], NoReturn]":
        """Runs exit handlers and finalizers, and flushes files. Returns the function to exit with."""
        _run_exitfuncs()
        if "multiprocessing" in sys.modules:
            _stop_helpers()
        objects = get_objects()
        has_foreign_code = self._finalize(objects, self._inherited)
        if (has_foreign_code or has_standard_saver()) and self._extensions.release(objects, action_module):
            return _exit_in_full
        return exit_with_handlers if has_foreign_code else os._exit

    def _finalize(self, objects: list[object], inherited: "list[Callable[[], object]]") -> bool:
        """Returns whether the process has foreign code, whose objects may have more to save."""
        kinds = set(map(type, objects))
        found = finalizers.with_finalizers(objects, kinds)
        for reference in inherited:
            if (item := reference()) is not None:
                found.append(item)
        finalizers.finalize(found)
        return self._extensions.has_foreign_code(objects, kinds)


def _exit_in_full(code: int) -> "NoReturn":
    unfreeze()
    sys.exit(code)


def wait_for_threads(termination: "Termination") -> None:
    """Threads that the task left are still its work, so SIGTERM interrupts the wait."""
    if threading := sys.modules.get("threading"):
        try:
            if any(
                not thread.daemon and thread is not threading.main_thread()
                for thread in threading.enumerate()
            ):
                finalizers.flush()  # The wait may end in SIGKILL.
                termination.arm()
            threading._shutdown()
            if termination.is_armed:
                termination.arm()  # Python 3.13 and later swallow the exception that ends their wait.
        finally:
            termination.is_armed = False


def _stop_helpers() -> None:
    """Closes the pipes of multiprocessing's helpers, so they exit. Killing them would leak shared memory."""
    for name, pipe, pid in _HELPERS:
        helper = getattr(sys.modules.get(f"multiprocessing.{name}"), f"_{name}", None)
        if getattr(helper, pid, None):
            try:
                os.close(getattr(helper, pipe))
                setattr(helper, pipe, None)
                deadline = time.monotonic() + 2
                while not os.waitpid(getattr(helper, pid), os.WNOHANG)[0] and time.monotonic() < deadline:
                    time.sleep(0.001)
            except OSError:
                continue
