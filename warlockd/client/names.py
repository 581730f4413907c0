"""Finds the name under which a run can import a callable. Its own name does not always lead back to it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from functools import lru_cache, partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from warlockd.client.modules import Location, is_importable, is_library, locate, name_of_file
from warlockd.model import split_name

_MAX_LAYERS = 50
_NESTED = 0x10
"""The flag of a code object that was defined inside a function."""


def look_up(found: object, path: str) -> object:
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def own_name(target: Any) -> tuple[str, Location] | None:
    """The name that it gives itself, and where that leads. Nearly every submission ends here."""
    module, path = getattr(target, "__module__", None), getattr(target, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(path, str):
        return None
    found = look_up(sys.modules.get(module), path)
    is_same = found is target or (isinstance(target, (MethodType, BuiltinFunctionType)) and found == target)
    if not is_same or not (name := _spell(module, path)):
        return None
    location = locate(module)
    return (name, location) if is_importable(module, location) else None


def may_be_added_later(target: object) -> bool:
    """Whether a function may have been put in its module after the import, so that a run would lack it."""
    if type(target) is not FunctionType or hasattr(target, "__wrapped__"):
        return False
    code, path = target.__code__, target.__qualname__
    if code.co_qualname == path and not code.co_flags & _NESTED and not code.co_filename.startswith("<"):
        return False
    file = getattr(sys.modules.get(target.__module__), "__file__", None)
    if "<" in path or not isinstance(file, str) or is_library(file):
        return False
    return not _is_mentioned(path.partition(".")[0], file)


def defined_name(target: Any) -> str | None:
    """The name that a `def` gave it, where a decorator has hidden that name or `__name__` was changed."""
    for function in layers(target):
        module, path = function.__globals__.get("__name__"), function.__code__.co_qualname
        if not isinstance(module, str) or not path.isidentifier():
            continue
        is_bound = look_up(sys.modules.get(module), path) is target and is_importable(module)
        if is_bound and (function is target or _has_decorator(function)):
            return _spell(module, path)
    return None


def any_name(target: Any) -> str | None:
    """Searches the application's modules. This is the last resort, for what cannot be sent by value."""
    if named := own_name(target):
        return named[0]
    own = [function.__globals__ for function in layers(target)]
    loaded = [vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType]
    for namespace in own + loaded:
        file = namespace.get("__file__")
        # Importing a script would run it again.
        if not isinstance(file, str) or namespace.get("__name__") in ("__main__", "__mp_main__"):
            continue
        is_own = any(each is namespace for each in own)
        for path in _paths_to(target, namespace) if is_own or not is_library(file) else ():
            if _is_mentioned(path.partition(".")[0], file) and (module := name_of_file(file)):
                return _spell(module, path)
    return None


def layers(target: Any) -> list[FunctionType]:
    """The Python functions that a callable is made of: itself, and those that it wraps or closes over."""
    parts = [target]
    for part in parts:
        inner = []
        if isinstance(part, partial):
            inner = [part.func]
        elif isinstance(part, MethodType):
            inner = [part.__func__]
        elif isinstance(part, FunctionType):
            for cell in part.__closure__ or ():
                with contextlib.suppress(ValueError):  # The cell is empty.
                    inner.append(cell.cell_contents)
        elif not isinstance(part, type):
            inner = [type(part).__call__, *_attributes(part).values()]
        fresh = [each for each in inner if callable(each) and not any(each is seen for seen in parts)]
        parts += fresh[: _MAX_LAYERS - len(parts)]
    return [part for part in parts if isinstance(part, FunctionType)]


def _paths_to(target: Any, namespace: dict[str, Any]) -> Iterator[str]:
    for name, value in list(namespace.items()):
        if value is target:
            yield name
        elif isinstance(target, MethodType) and value is target.__self__:
            if getattr(value, target.__name__, None) == target:
                yield f"{name}.{target.__name__}"
        elif name == getattr(target, "__name__", None):  # A decorator has put another object in its place.
            yield from (f"{name}.{key}" for key, inner in _attributes(value).items() if inner is target)


def _attributes(value: object) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}


def _has_decorator(function: FunctionType) -> bool:
    """If it has none, its wrapper may be a patch that only this process has applied."""
    import linecache

    code = function.__code__
    return linecache.getline(code.co_filename, code.co_firstlineno).lstrip().startswith("@")


@lru_cache(256)
def _is_mentioned(name: str, file: str) -> bool:
    """Whether the top level of the module's source has the name."""
    try:
        with open(file, "rb") as source:
            return name in compile(source.read(), file, "exec", dont_inherit=True).co_names
    except (OSError, SyntaxError, ValueError):
        return False


def _spell(module: str, path: str) -> str | None:
    try:
        split_name(name := f"{module}:{path}")
    except ValueError:
        return None
    return name
