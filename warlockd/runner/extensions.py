"""Letting C extensions save their work as a run ends.

An object such as a dbm file has no finalizer, and saves only as it is freed. A script's exit frees it by
tearing down every module, and a small run that has loaded such an extension does the same. After large
imports that would add half to the run's time, and after a preload far more. There the run first drops the
app's own global variables, and exits in full only if a file is still open for writing. If none is, it leaves
through C's `exit`, so that the libraries' exit handlers still run.
"""

import _io
import ctypes
import gc
import os
import stat
import sys
from itertools import islice
from types import FunctionType, ModuleType

from .libc import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_STANDARD_SAVERS = ("_dbm", "_gdbm", "_sqlite3")
_STANDARD_FOLDER = os.path.dirname(os.__file__) + "/"
_MANY_MODULES = 200
_F_GETFL = 3
_INERT_TYPES = (type, FunctionType, ModuleType, str, bytes, int, float)


class Extensions:
    """What the fork server notes of its modules, so that a run need look only at its own."""

    def __init__(self, objects: "list[Any]", preload: list[str]) -> None:
        self._has_preload = bool(preload)
        self._known = len(sys.modules)
        self._is_any_loaded = _has_extension(list(sys.modules)) or _has_library(objects)
        self._variables: list[tuple[dict[str, Any], int, list[str]]] = []
        """The globals of each preloaded module of the app's, their number, and those that may hold state."""
        for name in list(sys.modules) if preload else ():
            if _is_apps(name):
                scope = _globals_of(name)
                names = [key for key, value in scope.items() if not issubclass(type(value), _INERT_TYPES)]
                self._variables.append((scope, len(scope), names))

    def has_foreign_code(self, objects: "list[Any]", kinds: set[type]) -> bool:
        """Whether this process has loaded code in C from outside the standard library."""
        if self._is_any_loaded or (ctypes.CDLL in kinds and _has_library(objects)):
            return True
        return len(sys.modules) != self._known and _has_extension(self._list_imported())

    def release(self, objects: "list[Any]", action_module: str) -> bool:
        """Frees what it can. Returns whether only a full exit can free the rest. `objects` is emptied."""
        is_small = not self._has_preload and len(sys.modules) < _MANY_MODULES
        # A daemon thread would go on without its variables, whereas a full exit stops it first.
        if is_small or len(sys._current_frames()) > 1:
            return True
        flushed = {item.fileno() for item in objects if type(item) is _io.FileIO and not item.closed}
        _close_databases(objects)
        objects.clear()
        # The action's module is the app's even if it is installed, unless the runner itself may need it.
        own = [] if action_module.partition(".")[0] in sys.stdlib_module_names else [action_module]
        for name in ("__main__", *own, *filter(_is_apps, self._list_imported())):
            _drop(_globals_of(name), list(_globals_of(name)))
        for scope, size, names in reversed(self._variables):
            _drop(scope, names if len(scope) == size else list(scope))
        gc.collect()
        return any(
            fd not in flushed and _is_being_written(fd) for fd in map(int, os.listdir("/proc/self/fd"))
        )

    def _list_imported(self) -> list[str]:
        return list(islice(reversed(sys.modules), max(0, len(sys.modules) - self._known)))


def has_standard_saver() -> bool:
    return not sys.modules.keys().isdisjoint(_STANDARD_SAVERS)


def _globals_of(name: str) -> "dict[str, Any]":
    module = sys.modules.get(name)
    # `vars` would make a lazy module load itself.
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def _is_apps(name: str) -> bool:
    file = _globals_of(name).get("__file__")
    if not isinstance(file, str) or name.partition(".")[0] in ("warlockd", "_warlockd"):
        return False
    return "-packages/" not in file and not file.startswith(_STANDARD_FOLDER)


def _has_extension(names: "Iterable[str]") -> bool:
    for name in names:
        if name not in sys.stdlib_module_names and str(_globals_of(name).get("__file__")).endswith(".so"):
            return True
    return False


def _has_library(objects: "list[Any]") -> bool:
    return any(type(item) is ctypes.CDLL and item is not libc and item._name for item in objects)


def _close_databases(objects: "list[Any]") -> None:
    """A framework holds its SQLite connection out of reach, which would make every run exit in full."""
    if sqlite := sys.modules.get("_sqlite3"):
        wanted = {kind for kind in set(map(type, objects)) if issubclass(kind, sqlite.Connection)}
        for connection in [item for item in objects if type(item) in wanted]:
            try:
                connection.close()
            except Exception:
                continue  # It belongs to another thread.


def _drop(scope: "dict[str, Any]", names: list[str]) -> None:
    for name in names:
        if not name.startswith("__"):
            scope.pop(name, None)


def _is_being_written(fd: int) -> bool:
    """Logs do not count, since a file that is open for appending is seldom more than that."""
    try:
        flags, status = libc.fcntl(fd, _F_GETFL), os.fstat(fd)
    except OSError:
        return False
    is_file = stat.S_ISREG(status.st_mode) and status.st_nlink > 0
    return is_file and bool(flags & (os.O_WRONLY | os.O_RDWR)) and not flags & os.O_APPEND
