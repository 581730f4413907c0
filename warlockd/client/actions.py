"""Encodes an action for a request: by name if a run can import it, and otherwise as a pickle."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from warlockd.errors import InvalidTask
from warlockd.model import Command

ActionLike = str | Sequence[Any] | Command | Callable[..., Any]


def encode_action(action: ActionLike, *, stable: bool = False) -> object:
    """Names and commands go unchecked: the daemon checks them, for clients in every language alike.

    With `stable`, which is slower, a function gives the same pickle in every process.
    """
    match action:
        case str():
            return action
        case Command():
            return {"command": action.command}
        case [type() as owner, str(method)]:
            return _encode_method(owner, method, stable)
        case list() | tuple():
            return action
        case _ if callable(action):
            _refuse_inherited(action)
            return _importable_name(action) or _by_value(_with_instance(action), stable)
    raise InvalidTask(f"{action!r:.100} is not an action: pass a function, its name, or a Command")


def _encode_method(owner: type, method: str, stable: bool) -> object:
    if not callable(getattr(owner, method, None)):
        raise InvalidTask(f"{owner.__qualname__} has no method {method!r}")
    if name := _importable_name(owner):
        return f"{name}.{method}"
    found = getattr(owner, method)
    return _by_value(_as_call_on_instance(owner, found) or found, stable)


def _refuse_inherited(function: Any) -> None:
    """Refuses an inherited method: `Child.method` is `Parent.method`, so its class would be a guess."""
    if not isinstance(function, FunctionType) or "." not in function.__qualname__:
        return
    path, _, name = function.__qualname__.rpartition(".")
    owner = _look_up(sys.modules.get(function.__module__), path)
    if isinstance(owner, type) and vars(owner).get(name) is function:
        heirs: list[type] = type.__subclasses__(owner)
        for heir in heirs:
            if getattr(heir, name, None) is function:
                raise InvalidTask(
                    f"{path}.{name} is also {heir.__qualname__}.{name}: "
                    f"say which class to call it on, as [TheClass, {name!r}]"
                )


def _importable_name(target: Any) -> str | None:
    module = sys.modules.get(getattr(target, "__module__", None) or "")
    path = getattr(target, "__qualname__", None)
    # A run cannot import the caller's main script. multiprocessing calls that script `__mp_main__`.
    if module is None or not isinstance(path, str) or module.__name__ in ("__main__", "__mp_main__"):
        return None
    if getattr(module, "__spec__", None) is None:
        return None
    found = _look_up(module, path)
    is_same = found is target or (isinstance(target, MethodType | BuiltinFunctionType) and found == target)
    return f"{module.__name__}:{path}" if is_same else None


def _look_up(found: object, path: str) -> object:
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def _with_instance(function: Any) -> Any:
    """Returns the callable, wrapped if it is an instance method that was taken from its class."""
    if not isinstance(function, FunctionType):
        return function
    path, _, name = function.__qualname__.rpartition(".")
    if "<locals>." in path and not path.endswith(">") and function.__code__.co_varnames[:1] == ("self",):
        raise InvalidTask(f"the class of {function.__qualname__} cannot be found: pass [TheClass, {name!r}]")
    return _as_call_on_instance(_look_up(sys.modules.get(function.__module__), path), function) or function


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


def _by_value(function: Any, stable: bool) -> dict[str, str]:
    import binascii
    import importlib.util

    if stable:
        from warlockd.client.stable_pickle import dumps
    else:
        from cloudpickle import dumps  # type: ignore[no-redef]

    named = function.func if isinstance(function, partial) else function
    name = getattr(named, "__qualname__", type(named).__qualname__)
    try:
        pickle = dumps(function)
    except Exception as error:
        raise InvalidTask(
            f"{name} cannot be sent by value ({error}): put it in a module, and pass what it needs as params"
        ) from error
    return {
        "pickle": binascii.b2a_base64(pickle, newline=False).decode(),
        "magic": importlib.util.MAGIC_NUMBER.hex(),
        "python": "{}.{}".format(*sys.version_info),
        "name": f"{getattr(named, '__module__', None) or '__main__'}:{name}",
    }
