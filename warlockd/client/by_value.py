"""Pickles a function so that a run can load it.

cloudpickle refers by name to whatever lies in a module that this process has imported. A run cannot import
a module that was loaded from outside the import path, or whose file is gone. The pickler here copies what
such modules hold, and refuses what cannot be copied.
"""

import dis
import functools
import io
import os
import sys
import threading
from importlib.util import resolve_name
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from warlockd.client.modules import is_importable
from warlockd.client.names import may_be_added_later

_CACHED_FUNCTION = type(functools.cache(len))
_CLOUDPICKLES_GLOBALS = cloudpickle.dumps.__globals__
_registering = threading.RLock()
os.register_at_fork(after_in_child=lambda: globals().update(_registering=threading.RLock()))


def dumps(function: object, *, stable: bool) -> tuple[bytes, list[str]]:
    """Returns the pickle, and the modules that a run will import because of it."""
    with io.BytesIO() as file:
        pickler = _Pickler(file, keeps_file_names=not stable)
        if stable:
            from warlockd.client.stable_pickle import StablePickler

            StablePickler(file, pickler).dump(function)
        else:
            pickler.dump(function)
        return file.getvalue(), pickler.imports


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle's pickler, which checks each module that it would refer to."""

    def __init__(self, file: io.BytesIO, *, keeps_file_names: bool) -> None:
        """File names let a traceback show its lines, but would make a pickle differ between releases."""
        super().__init__(file)
        self._keeps_file_names = keeps_file_names
        self._verdicts: dict[str, bool] = {}

    @property
    def imports(self) -> list[str]:
        return [name for name, can_import in self._verdicts.items() if can_import]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType and value.__globals__ is _CLOUDPICKLES_GLOBALS and not value.__closure__:
            return NotImplemented  # Every pickle names several of these helpers, which need no checks.
        if kind is CodeType and self._keeps_file_names:
            make, arguments = self.dispatch_table[CodeType](value)
            at = list(map(type, arguments)).index(str)  # cloudpickle has replaced the first string.
            return make, (*arguments[:at], value.co_filename, *arguments[at + 1 :])
        if kind is ModuleType:
            name = value.__name__
        elif kind in (FunctionType, BuiltinFunctionType, _CACHED_FUNCTION) or issubclass(kind, type):
            name = getattr(value, "__module__", None)
        else:
            return super().reducer_override(value)
        if not isinstance(name, str) or (self._can_import(name) and not may_be_added_later(value)):
            recipe = super().reducer_override(value)
        else:
            recipe = self._copy(value, name)
        if kind is FunctionType and recipe is not NotImplemented:
            self._check_imports(value)
        return recipe

    def _can_import(self, name: str) -> bool:
        if name not in self._verdicts:
            self._verdicts[name] = is_importable(name)
        return self._verdicts[name]

    def _copy(self, value: Any, name: str) -> Any:
        if type(value) is BuiltinFunctionType:
            raise ValueError(f"a run cannot import the compiled module {name}")
        if type(value) is _CACHED_FUNCTION:
            # A local function travels by value, so it does not depend on the app's version of warlockd.
            def cache(function: Any, settings: Any) -> Any:
                return functools.lru_cache(**settings)(function)

            return cache, (value.__wrapped__, value.cache_parameters())
        module = sys.modules.get(name)
        if module is None or name == "__main__":
            return super().reducer_override(value)
        # The registry is cloudpickle's only switch for this, and the whole process shares it.
        with _registering:
            was_registered = module.__name__ in cloudpickle.list_registry_pickle_by_value()
            cloudpickle.register_pickle_by_value(module)
            try:
                if value is module:
                    return self.dispatch_table[ModuleType](value)
                return super().reducer_override(value)
            finally:
                if not was_registered:
                    cloudpickle.unregister_pickle_by_value(module)

    def _check_imports(self, function: FunctionType) -> None:
        """An import statement inside a copied function is carried out by the run."""
        for written in _imports_in(function.__code__):
            package = function.__globals__.get("__package__")
            is_relative = written.startswith(".")
            name = resolve_name(written, package) if is_relative and package else written
            if name not in sys.modules and not is_relative:
                self._verdicts.setdefault(name, True)  # Only the run can tell, and the app may have it.
                continue
            needed = name.partition(".")[0] if is_relative else name
            has_file = is_relative or hasattr(sys.modules[name], "__file__")
            if has_file and needed != "__main__" and not self._can_import(needed):
                raise ValueError(f"{function.__qualname__} imports {name}, which a run cannot import")


@functools.lru_cache(1024)
def _imports_in(code: CodeType) -> list[str]:
    """The modules that the code's import statements name, with a dot in front for each relative level."""
    names = [name for inner in code.co_consts if isinstance(inner, CodeType) for name in _imports_in(inner)]
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                names.append("." * level.argval + step.argval)
    return names
