"""From what an application passes as an action to what goes over the wire."""

import sys
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from warlockd.errors import InvalidTask
from warlockd.model import Command

ActionLike = str | Sequence[Any] | Command | Callable[..., Any]


def encode_action(action: ActionLike) -> object:
    """The daemon judges names and commands, so that every language's client gets the same answer."""
    match action:
        case Command():
            return {"command": action.command}
        case [type() as owner, str(method)]:
            return _encode_method(owner, method)
        case str() | list() | tuple():
            return action
        case _ if callable(action):
            return _importable_name(action) or _by_value(action)
    raise InvalidTask(f"{action!r:.100} is not an action: pass a function, its name, or a Command")


def _encode_method(owner: type, method: str) -> object:
    if not callable(getattr(owner, method, None)):
        raise InvalidTask(f"{owner.__qualname__} has no method {method!r}")
    if name := _importable_name(owner):
        return f"{name}.{method}"
    found = getattr(owner, method)
    return _by_value(_as_call_on_instance(owner, found) or found)


def _importable_name(target: Any) -> str | None:
    module = sys.modules.get(getattr(target, "__module__", None) or "")
    path = getattr(target, "__qualname__", None)
    # A run never imports the caller's script, under whatever name it goes.
    if module is None or not isinstance(path, str) or module.__name__ in ("__main__", "__mp_main__"):
        return None
    if getattr(module, "__spec__", None) is None:
        return None
    found: object = module
    for name in path.split("."):
        found = getattr(found, name, None)
    is_same = found is target or (isinstance(target, MethodType | BuiltinFunctionType) and found == target)
    return f"{module.__name__}:{path}" if is_same else None


def _as_call_on_instance(owner: object, function: Any) -> Callable[..., Any] | None:
    """For an instance method of a class that travels by value: a function that calls it on `Class()`."""
    if not isinstance(owner, type) or not isinstance(function, FunctionType):
        return None
    if not any(vars(cls).get(function.__name__) is function for cls in owner.__mro__):
        return None

    def call(*params: Any, **kwargs: Any) -> Any:
        return function(owner(), *params, **kwargs)

    call.__module__, call.__qualname__ = "__main__", function.__qualname__
    return call


def _by_value(function: Any) -> dict[str, str]:
    import binascii
    import importlib.util

    import cloudpickle

    name = getattr(function, "__qualname__", type(function).__qualname__)
    owner = getattr(function, "__globals__", {}).get(name.rpartition(".")[0])
    try:
        pickle = cloudpickle.dumps(_as_call_on_instance(owner, function) or function)
    except Exception as error:
        raise InvalidTask(
            f"{name} cannot be sent by value ({error}): put it in a module, and pass what it needs as params"
        ) from error
    return {
        "pickle": binascii.b2a_base64(pickle, newline=False).decode(),
        "magic": importlib.util.MAGIC_NUMBER.hex(),
        "python": "{}.{}".format(*sys.version_info),
        "name": f"{getattr(function, '__module__', None) or '__main__'}:{name}",
    }
