"""Finding what an action names, and calling it."""

import _signal  # type: ignore[import-not-found]
import json
import os
import sys
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType, ModuleType

from .environment import CannotStart
from .libc import memory_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


def call(action: "dict[str, Any]", params: "list[Any]", kwargs: "dict[str, Any]") -> object:
    if "command" in action:
        _execute(action["command"], params, action.get("stdin"))
    result = find(action)(*params, **kwargs)
    if hasattr(type(result), "__await__"):
        import asyncio

        return asyncio.run(result if isinstance(result, CoroutineType) else _await(result))
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        raise CannotStart(f"{result.__qualname__} is a generator, which a call does not run: loop over it")
    return result


async def _await(awaitable: "Any") -> object:
    return await awaitable


def find(action: "dict[str, Any]") -> "Any":
    if "pickle" in action:
        return _unpickle(action)
    if "command" in action:
        import shutil

        if not shutil.which(action["command"][0]):
            raise CannotStart("there is no such program, or it may not be executed")
        return None
    __import__(action["module"])
    target: Any = sys.modules[action["module"]]
    for name in action["attributes"]:
        target = _get_attribute(target, name)
    if not callable(target):
        raise CannotStart(f"{action['module']}:{'.'.join(action['attributes'])} cannot be called")
    return target


def _get_attribute(owner: "Any", name: str) -> "Any":
    if isinstance(owner, ModuleType) and not hasattr(owner, name):
        # `App\Models\Report::daily` may be laid out as in PHP, with the class in App/Models/Report.py.
        namesake = getattr(owner, owner.__name__.rpartition(".")[2], None)
        if isinstance(namesake, type):
            return _get_attribute(namesake, name)
        if hasattr(owner, "__path__"):
            __import__(owner.__name__, fromlist=[name])
    found = getattr(owner, name)
    return getattr(owner(), name) if _is_instance_method(owner, name) else found


def _is_instance_method(owner: object, name: str) -> bool:
    classes = owner.__mro__ if isinstance(owner, type) else ()
    declared = next((vars(cls)[name] for cls in classes if name in vars(cls)), None)
    if isinstance(declared, staticmethod | classmethod):
        return False
    return isinstance(declared, FunctionType) or hasattr(declared, "__wrapped__")


def _unpickle(action: "dict[str, Any]") -> "Any":
    import binascii
    import importlib.util
    import pickle

    # Bytecode from another version of Python would load without an error, and then crash the interpreter.
    if action["magic"] != importlib.util.MAGIC_NUMBER.hex():
        raise CannotStart(
            f"the function was sent by value from Python {action['python']}, and the app runs Python "
            f"{sys.version.split()[0]}: put it in a module and submit it by name"
        )
    try:
        function = pickle.loads(binascii.a2b_base64(action["pickle"]))
    except AttributeError as error:
        if getattr(sys.modules.get("cloudpickle"), "__version__", "").startswith(("1.", "2.")):
            error.add_note("This app's cloudpickle is too old for the caller's: install version 3 or later")
        raise
    if isinstance(function, FunctionType) and function.__globals__.get("__name__") == "__main__":
        # pickle, and so multiprocessing, looks for the script's functions and classes in `__main__`.
        names = {name: value for name, value in function.__globals__.items() if not name.startswith("__")}
        vars(sys.modules["__main__"]).update(names)
    return function


def _execute(command: str | list[str], params: "list[Any]", stdin: str | None) -> "NoReturn":
    argv = ["/bin/sh", "-c", command, "sh"] if isinstance(command, str) else command
    words = [param if isinstance(param, str) else json.dumps(param) for param in params]
    if any("\0" in word for word in words):
        raise CannotStart("a command's params cannot hold a NUL character")
    if stdin is not None:
        with open(memory_file(), "w+b") as file:
            file.write(stdin.encode())
            file.seek(0)
            os.dup2(file.fileno(), 0)
    sys.stdout.flush()
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv + words)
    except OSError as error:
        raise CannotStart(f"cannot run {argv[0]}: {error.strerror}") from None
