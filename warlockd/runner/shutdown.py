"""The observable parts of an interpreter's exit. They cost a tenth as much as a full exit."""

import _io
import atexit
import gc
import os
import sys
import time

from .libc import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_FILE_TYPES = (_io.TextIOWrapper, _io.BufferedWriter, _io.BufferedRandom)
_PLAIN_TYPES = (*_FILE_TYPES, _io.BufferedReader, _io.FileIO, _io.BytesIO, _io.StringIO)
# `multiprocessing` starts these processes. Each row has a module, and the attributes for a pipe and a pid.
_HELPERS = (
    ("forkserver", "_forkserver_alive_fd", "_forkserver_pid"),
    ("resource_tracker", "_fd", "_pid"),
)


def open_files(objects: "Iterable[object]") -> "list[Any]":
    files = [item for item in objects if type(item) in _FILE_TYPES]
    # A text file must be flushed before the buffer below it.
    return sorted(files, key=lambda file: type(file) is not _io.TextIOWrapper)


def flush(files: "Iterable[Any]") -> None:
    for file in files:
        _attempt(file, "flush")
    libc.fflush(None)


def clean_up(inherited_files: "list[Any]") -> None:
    """Waits for threads, runs exit handlers and finalizers, and flushes files."""
    try:
        if threading := sys.modules.get("threading"):
            threading._shutdown()
    finally:
        atexit._run_exitfuncs()
        _stop_helpers()
        _finalize(inherited_files)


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


def _finalize(inherited_files: "list[Any]") -> None:
    # The fork server's objects are frozen, so the collector lists only the run's own.
    objects = gc.get_objects()
    types_with_del = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__")}
    with_del = [item for item in objects if type(item) in types_with_del]
    files = open_files(with_del) + inherited_files
    finalizable = [item for item in with_del if type(item) not in _PLAIN_TYPES]
    # A writer is finalized before its file, and a gzip file before the plain file below it.
    for item in sorted(finalizable, key=lambda item: issubclass(type(item), _io._IOBase)):
        if issubclass(type(item), _io._IOBase) and files:
            flush(files)
        if not gc.is_finalized(item):
            _attempt(item, "__del__")
    flush([sys.stdout, sys.stderr, *files])


def _attempt(item: object, method: str) -> None:
    try:
        getattr(item, method)()
    except OSError as error:
        if item is not sys.stderr and error.errno:
            print(f"warlockd: cannot finish with {item!r}: {error}", file=sys.__stderr__)
    except Exception:
        return  # The object is already closed, or a daemon thread is still using it.
