"""The run's `__main__`, which stands for the script that a function was sent from.

pickle looks a script's functions and classes up in `__main__`, so those that came by value are put there. A
worker that multiprocessing spawns gets its `__main__` by running the parent's `__main__.__file__`. A run has
no such file until multiprocessing asks. It is then given one in memory, which unpickles the action again, and
supplies the packages that the app's interpreter lacks.
"""

import os
import sys
from types import FunctionType

from .environment import CannotStart, FallbackFinder
from .libc import libc, memory_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PR_GET_DUMPABLE = 3
_MAIN_NAMES = ("__main__", "__mp_main__")
_WORKERS_SCRIPT = """\
__import__("runpy").run_path({start!r})["load"]("script").enter_worker(globals(), {supplied!r}, {pickle!r})
"""

_pickle: str | None = None


def stand_in(supplied: dict[str, str]) -> None:
    """Has `__main__` give multiprocessing a file. To all else it has none, as under `python -c`."""
    paths: list[str] = []

    def get_attribute(name: str) -> str:
        is_asked = (
            name == "__file__" and sys._getframe(1).f_globals.get("__name__") == "multiprocessing.spawn"
        )
        # Workers cannot open the descriptors of a process that has changed its user.
        if not is_asked or libc.prctl(_PR_GET_DUMPABLE, 0, 0, 0, 0) != 1:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        if not paths:
            start = f"{os.path.dirname(__file__)}/start.py"
            with open(memory_file(), "w", encoding="utf-8", closefd=False) as file:
                file.write(_WORKERS_SCRIPT.format(start=start, supplied=supplied, pickle=_pickle))
                paths.append(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        return paths[0]

    vars(sys.modules["__main__"])["__getattr__"] = get_attribute


def enter_worker(main: "dict[str, Any]", supplied: dict[str, str], pickle: str | None) -> None:
    sys.meta_path.append(FallbackFinder(supplied))
    if pickle:
        _load(pickle, main)


def unpickle(action: "dict[str, Any]") -> "Any":
    import importlib.util

    global _pickle

    # Bytecode from another version of Python would load without an error, and then crash the interpreter.
    if action["magic"] != importlib.util.MAGIC_NUMBER.hex():
        raise CannotStart(
            f"the function was sent by value from Python {action['python']}, and the app runs Python "
            f"{sys.version.split()[0]}: put it in a module and submit it by name"
        )
    _pickle = action["pickle"]
    try:
        return _load(action["pickle"], vars(sys.modules["__main__"]))
    except AttributeError as error:
        if getattr(sys.modules.get("cloudpickle"), "__version__", "").startswith(("1.", "2.")):
            error.add_note("This app's cloudpickle is too old for the caller's: install version 3 or later")
        raise


def _load(text: str, main: "dict[str, Any]") -> "Any":
    import binascii
    import io
    import pickle

    unpickler: Any = pickle.Unpickler(io.BytesIO(binascii.a2b_base64(text)))
    action = unpickler.load()
    homes: dict[str, dict[str, Any] | None] = dict.fromkeys(_MAIN_NAMES, main)
    scopes: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}
    # The memo has all that was unpickled, including what is reached through a closure, partial or instance.
    for item in unpickler.memo.copy().values():
        if not issubclass(type(item), (FunctionType, type)) or not isinstance(name := item.__module__, str):
            continue
        if name not in homes:
            homes[name] = _make_module(name)
        if (home := homes[name]) is not None:
            if item.__qualname__.isidentifier():
                home[item.__qualname__] = item
            if type(item) is FunctionType and item.__globals__.get("__name__") == name:
                scopes[id(item.__globals__)] = home, item.__globals__
    for home, scope in scopes.values():
        home.update({name: value for name, value in scope.items() if not name.startswith("__")})
    return action


def _make_module(name: str) -> "dict[str, Any] | None":
    """Stands in for a module that the caller loaded by its path. Returns None if the name is taken."""
    from importlib.util import find_spec

    if name in sys.modules or not name.isidentifier() or find_spec(name):
        return None
    return vars(sys.modules.setdefault(name, type(sys)(name)))
