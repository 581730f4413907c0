"""The observable parts of an interpreter's exit. They cost a tenth as much as a full exit."""

import atexit
import gc
import os
import sys
import time
from io import FileIO

from . import finalizers
from .extensions import Extensions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .termination import Termination

# `multiprocessing` starts these processes. Each row has a module, and the attributes for a pipe and a pid.
_HELPERS = (
    ("forkserver", "_forkserver_alive_fd", "_forkserver_pid"),
    ("resource_tracker", "_fd", "_pid"),
)


class Shutdown:
    """Ends a run. The fork server makes it, and notes its own objects, which a run's collector cannot see."""

    def __init__(self, preload: list[str]) -> None:
        objects = gc.get_objects()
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
        finalizers.finalize(finalizers.with_finalizers(objects, set(map(type, objects))))
        self._extensions.is_needed(objects, set())

    def clean_up(self, action_module: str) -> bool:
        """Runs exit handlers and finalizers, and flushes files. Returns whether a full exit must follow."""
        atexit._run_exitfuncs()
        if "multiprocessing" in sys.modules:
            _stop_helpers()
        objects = gc.get_objects()
        kinds = set(map(type, objects))
        finalizers.finalize(self._find_finalizable(objects, kinds))
        return self._extensions.is_needed(objects, kinds) and self._extensions.release(
            objects, kinds, action_module
        )

    def _find_finalizable(self, objects: list[object], kinds: set[type]) -> list[object]:
        found = finalizers.with_finalizers(objects, kinds)
        for reference in self._inherited:
            if (item := reference()) is not None:
                found.append(item)
        return found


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
