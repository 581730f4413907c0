"""Encodes an action for a request: by name if a run can import it, and otherwise as a pickle."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from warlockd.client import modules, names
from warlockd.errors import InvalidTask
from warlockd.model import Command, parse_action, split_name

ActionLike = str | Sequence[Any] | Command | Callable[..., Any]
EncodedAction = tuple[object, bytes]
"""An action as a request carries it, and the member `source`, if it is known where its code is."""


def encode_action(action: ActionLike, *, stable: bool = False) -> EncodedAction:
    """Names and commands go unchecked: the daemon checks them, for clients in every language alike.

    With `stable`, which is slower, a function gives the same pickle in every process.
    """
    match action:
        case str():
            return _by_name(action)
        case Command():
            return {"command": action.command}, b""
        case [type() as owner, str(method)]:
            return _encode_method(owner, method, stable)
        case list() | tuple():
            return _by_name(action)
        case _ if callable(action):
            _refuse_inherited(action)
            if names.may_be_added_later(action):
                return _by_value(_with_instance(action), action, stable)
            if own := names.own_name(action):
                return own[0], own[1].source
            name = names.defined_name(action)
            return _by_name(name) if name else _by_value(_with_instance(action), action, stable)
    raise InvalidTask(f"{action!r:.100} is not an action: pass a function, its name, or a Command")


def source_of(function: Any, imports: Sequence[str] = ()) -> bytes:
    """The `source` of a callable: that of the first code in it, or imported by it, that is no library's."""
    for layer in names.layers(function):
        name, file = layer.__globals__.get("__name__"), layer.__globals__.get("__file__")
        if isinstance(file, str) and not modules.is_library(file) and not _is_warlockds(name):
            is_importable = isinstance(name, str) and modules.is_importable(name)
            if source := modules.locate(str(name)).source if is_importable else modules.source_of_file(file):
                return source
    for location in (modules.locate(name) for name in imports if not _is_warlockds(name)):
        if location.file and not modules.is_library(location.file):
            return location.source
    return b""


def _is_warlockds(module: object) -> bool:
    return str(module).partition(".")[0] == "warlockd"


def _by_name(name: str | Sequence[Any]) -> EncodedAction:
    try:
        module, _ = split_name(name if isinstance(name, str) else str(parse_action(name)))
    except ValueError:
        return name, b""
    if module == "__main__":
        raise InvalidTask(f"a run cannot import the main script: pass the function itself, and not {name!r}")
    return name, modules.locate(module).source


def _encode_method(owner: type, method: str, stable: bool) -> EncodedAction:
    if not callable(getattr(owner, method, None)):
        raise InvalidTask(f"{owner.__qualname__} has no method {method!r}")
    if own := names.own_name(owner):
        return _by_name(f"{own[0]}.{method}")
    found = getattr(owner, method)
    return _by_value(_as_call_on_instance(owner, found) or found, found, stable)


def _refuse_inherited(function: Any) -> None:
    """Refuses an inherited method: `Child.method` is `Parent.method`, so its class would be a guess."""
    if not isinstance(function, FunctionType) or "." not in function.__qualname__:
        return
    path, _, name = function.__qualname__.rpartition(".")
    owner = names.look_up(sys.modules.get(function.__module__), path)
    if isinstance(owner, type) and vars(owner).get(name) is function:
        heirs: list[type] = type.__subclasses__(owner)
        for heir in heirs:
            if getattr(heir, name, None) is function:
                raise InvalidTask(
                    f"{path}.{name} is also {heir.__qualname__}.{name}: "
                    f"say which class to call it on, as [TheClass, {name!r}]"
                )


def _with_instance(function: Any) -> Any:
    """Returns the callable, wrapped if it is an instance method that was taken from its class."""
    if not isinstance(function, FunctionType):
        return function
    path, _, name = function.__qualname__.rpartition(".")
    if "<locals>." in path and not path.endswith(">") and function.__code__.co_varnames[:1] == ("self",):
        raise InvalidTask(f"the class of {function.__qualname__} cannot be found: pass [TheClass, {name!r}]")
    return (
        _as_call_on_instance(names.look_up(sys.modules.get(function.__module__), path), function) or function
    )


def _as_call_on_instance(owner: object, function: Any) -> Callable[..., Any] | None:
    """Returns a function that calls the method on `owner()`, or None if it is not an instance method."""
    if not isinstance(owner, type) or not isinstance(function, FunctionType):
        return None
    if not any(declared is function for cls in owner.__mro__ for declared in vars(cls).values()):
        return None

    def call(*params: Any, **kwargs: Any) -> Any:
        return function(owner(), *params, **kwargs)

    call.__module__, call.__qualname__ = "__main__", function.__qualname__
    return call


def _by_value(function: Any, original: Any, stable: bool) -> EncodedAction:
    """`function` is what to pickle, and `original` is what the caller passed."""
    import binascii
    import importlib.util

    from warlockd.client.by_value import dumps

    named = function.func if isinstance(function, partial) else function
    name = getattr(named, "__qualname__", type(named).__qualname__)
    try:
        pickle, imports = dumps(function, stable=stable)
    except Exception as error:
        if other_name := names.any_name(original):
            return _by_name(other_name)
        raise InvalidTask(f"{name} cannot be sent by value ({error}): {_cure(original)}") from error
    value = {
        "pickle": binascii.b2a_base64(pickle, newline=False).decode(),
        "magic": importlib.util.MAGIC_NUMBER.hex(),
        "python": "{}.{}".format(*sys.version_info),
        "name": f"{getattr(named, '__module__', None) or '__main__'}:{name}",
    }
    return value, source_of(original, imports)


def _cure(function: Any) -> str:
    for layer in names.layers(function):
        module, file = layer.__globals__.get("__name__"), layer.__globals__.get("__file__")
        if module in ("__main__", "__mp_main__"):
            return "put it in a module other than the main script, and pass what it needs as params"
        if isinstance(file, str) and not modules.is_library(file) and not modules.name_of_file(file):
            return f"no import leads to {file}, so put it in a folder on sys.path, under a name of its own"
    return "define it at the top level of a module, under a name of its own, and pass what it needs as params"
