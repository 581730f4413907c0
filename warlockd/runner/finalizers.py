"""Calling the finalizers of Python objects that are still alive as a run ends, and flushing files."""

import _io
import ctypes
import sys
from _weakref import ref
from gc import get_referents
from types import BuiltinFunctionType, CellType, FunctionType, GeneratorType, MethodType, ModuleType

from .libc import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

_BUFFER_TYPES = {_io.BufferedWriter, _io.BufferedRandom}
_PLAIN_TYPES = {*_BUFFER_TYPES, _io.TextIOWrapper, _io.BufferedReader, _io.FileIO, _io.BytesIO, _io.StringIO}
_COMMON_TYPES = {list, tuple, dict, set, FunctionType, MethodType, BuiltinFunctionType, CellType}
"""These have no finalizer. Asking them would raise exceptions, which cost a runner several pages."""
_SEARCH_DEPTH = 4
_SEARCH_WIDTH = 200
_MAX_ORDERED = 5000

# Unlike a call of `__del__`, this marks the object, so that it is not finalized again when it is freed.
_finalize = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_CallFinalizer", ctypes.pythonapi))


def with_finalizers(objects: "list[Any]", kinds: set[type]) -> "list[Any]":
    """`kinds` are the types of the objects."""
    wanted = set()
    for kind in kinds - _COMMON_TYPES:
        if hasattr(kind, "__del__"):
            wanted.add(kind)
    return [item for item in objects if type(item) in wanted] if wanted else []


def weakly(item: object) -> "Callable[[], Any]":
    """A reference that does not keep a run from dropping the object, where the object allows one."""
    try:
        return ref(item)
    except TypeError:
        return lambda: item


def flush(items: "Sequence[Any]" = ()) -> None:
    """Flushes the standard streams, and those of the items that are plain files."""
    files: list[Any] = [sys.stdout, sys.stderr]
    if sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__:
        files += sys.__stdout__, sys.__stderr__
    if items:
        # A text file must be flushed before the buffer below it.
        files += [item for item in items if type(item) is _io.TextIOWrapper]
        files += [item for item in items if type(item) in _BUFFER_TYPES]
    for file in files:
        try:
            file.flush()
        except OSError as error:
            if file not in (sys.stderr, sys.__stderr__) and error.errno:
                print(f"warlockd: cannot finish with {file!r}: {error}", file=sys.__stderr__)
        except Exception:
            continue  # The file is already closed, or a daemon thread is still using it.
    libc.fflush(None)


def finalize(items: "list[Any]") -> None:
    if items and (unusual := [item for item in items if type(item) not in _PLAIN_TYPES]):
        is_flushed = False
        unusual.sort(key=_rank)
        for item in _owners_first(unusual) if 1 < len(unusual) <= _MAX_ORDERED else unusual:
            is_file = issubclass(type(item), _io._IOBase)
            if is_file and not is_flushed:
                flush(items)  # A text file may hold data for this one.
            is_flushed = is_file
            _finalize(item)
    flush(items)


def _rank(item: object) -> int:
    """The app's finalizers may write to a shelf or an archive in a global, and those to a file."""
    kind = type(item)
    if issubclass(kind, _io._IOBase):
        return 2
    return kind is not GeneratorType and str(kind.__module__).partition(".")[0] in sys.stdlib_module_names


def _owners_first(items: "list[Any]") -> "list[Any]":
    """Keeps the order, except that each object waits for those that hold it, as a dbm file for its shelf."""
    held = {id(item): _find_held(item) for item in items}
    owners = dict.fromkeys(held, 0)
    for key, found in held.items():
        held[key] = [other for other in found if other in owners]
        for other in held[key]:
            owners[other] += 1
    ordered, waiting = [], {}
    for item in items:
        waiting[id(item)] = item
        candidates = [id(item)]
        for key in candidates:
            if key in waiting and not owners[key]:
                ordered.append(waiting.pop(key))
                for other in held[key]:
                    owners[other] -= 1
                candidates += held[key]
    return [*ordered, *waiting.values()]  # The rest hold each other in a cycle.


def _find_held(owner: object) -> list[int]:
    """The ids of the objects close to the owner. The search is bounded, since they may lead anywhere."""
    seen, level = {id(owner): None}, [owner]
    for _ in range(_SEARCH_DEPTH):
        level = [item for item in get_referents(*level)[:_SEARCH_WIDTH] if id(item) not in seen]
        seen.update(dict.fromkeys(map(id, level)))
        level = [item for item in level if _is_searched(item)]
    return list(seen)[1:]


def _is_searched(item: "Any") -> bool:
    if type(item) in (dict, list, tuple, set):
        return len(item) <= _SEARCH_WIDTH and not (type(item) is dict and "__builtins__" in item)
    return not issubclass(type(item), (type, ModuleType, FunctionType))
