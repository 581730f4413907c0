"""Finding what an action names, and calling it."""

import _signal  # type: ignore[import-not-found]
import json
import os
import sys
from types import AsyncGeneratorType, FunctionType, GeneratorType, ModuleType

from .. import values
from . import django_site, script
from .environment import CannotStart
from .libc import memory_file
from .termination import Cancelled, Termination

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from .inputs import Job

_GENERATORS = (GeneratorType, AsyncGeneratorType)


def perform(job: "Job", termination: Termination, variables: dict[str, str] | None = None) -> object:
    """`variables` are a command's. By default it gets this process's."""
    action, params, kwargs = job["action"], job["params"], job["kwargs"]
    if "command" in action:
        _execute(action["command"], _to_words(params, _restore(params, job["params_types"])), variables)
    if job["params_types"] or job["kwargs_types"]:
        params, kwargs = _restore(params, job["params_types"]), _restore(kwargs, job["kwargs_types"])
    return call(action, params, kwargs, termination)


def call(
    action: "dict[str, Any]",
    params: "list[Any]",
    kwargs: "dict[str, Any]",
    termination: Termination | None = None,
) -> object:
    result = find(action)(*params, **kwargs)
    if result is None:
        return None
    if hasattr(type(result), "__await__"):
        return _run_async(result, termination or Termination())
    if isinstance(result, _GENERATORS):
        raise CannotStart(f"{result.__qualname__} is a generator, which a call does not run: loop over it")
    return result


def set_input(text: str) -> None:
    with open(memory_file(), "w+b") as file:
        file.write(text.encode())
        file.seek(0)
        os.dup2(file.fileno(), 0)


def _restore(plain: "Any", types: object) -> "Any":
    try:
        return values.restore(plain, types)
    except ValueError as error:
        raise CannotStart(f"cannot read the task's arguments: {error}") from None


def _run_async(awaitable: "Any", termination: Termination) -> object:
    import asyncio

    async def main() -> object:
        termination.main_task = asyncio.current_task()
        try:
            return await awaitable
        finally:
            termination.main_task = None

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        if termination.has_come:
            raise Cancelled from None
        raise


def find(action: "dict[str, Any]") -> "Any":
    if "pickle" in action:
        return django_site.load(script.unpickle, action)
    if "command" in action:
        import shutil

        if not shutil.which(action["command"][0]):
            raise CannotStart("there is no such program, or it may not be executed")
        return None
    django_site.load(__import__, action["module"])
    target: Any = sys.modules[action["module"]]
    for name in action["attributes"]:
        target = _get_attribute(target, name)
    if not callable(target) and not callable(target := django_site.as_callable(target)):
        raise CannotStart(f"{action['module']}:{'.'.join(action['attributes'])} cannot be called")
    return target


def _get_attribute(owner: "Any", name: str) -> "Any":
    if isinstance(owner, ModuleType):
        if hasattr(owner, name):
            return getattr(owner, name)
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


def _to_words(plain: "list[Any]", restored: "list[Any]") -> list[str]:
    """Bytes are passed as they are, what JSON writes as text as that text, and all else as JSON."""
    words = [form if isinstance(form, str) else json.dumps(form) for form in plain]
    for at, value in enumerate(restored):
        if isinstance(value, bytes | bytearray):
            words[at] = os.fsdecode(bytes(value))
    if any("\0" in word for word in words):
        raise CannotStart("a command's params cannot hold a NUL character")
    return words


def _execute(command: str | list[str], words: list[str], variables: dict[str, str] | None) -> "NoReturn":
    argv = ["/bin/sh", "-c", command, "sh"] if isinstance(command, str) else command
    sys.stdout.flush()
    for changed in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGTERM):
        _signal.signal(changed, _signal.SIG_DFL)
    try:
        if variables is None:
            os.execvp(argv[0], argv + words)
        os.execvpe(argv[0], argv + words, variables)
    except OSError as error:
        raise CannotStart(f"cannot run {argv[0]}: {error.strerror}") from None
