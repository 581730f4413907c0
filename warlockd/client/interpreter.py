"""Finds the interpreter and the import path with which a run can do what this process does.

Usually they are `sys.executable` and `sys.path`. In a server that embeds Python, such as uWSGI or mod_wsgi,
`sys.executable` is the server or an unrelated Python. Under `uv run --with`, it lies in a folder that uv
deletes when the program ends.
"""

from __future__ import annotations

import os
import re
import sys

_IN_TEMPORARY_FOLDER = r"/\.tmp[0-9A-Za-z]{6}(/|$)"


class Interpreter:
    """What a run in the caller's own context is started with."""

    def __init__(self, python: str, path: list[str], prefix: str, problem: str | None = None) -> None:
        self.python = python
        """Empty if there is none, and then `problem` says why."""
        self.path = path
        self.prefix = prefix
        """The environment that `python` belongs to."""
        self.problem = problem


def is_frozen() -> bool:
    """Whether this is a program that PyInstaller, Nuitka or their like has packed with its modules."""
    return bool(getattr(sys, "frozen", False)) or hasattr(sys.modules.get("__main__"), "__compiled__")


def find_interpreter() -> Interpreter:
    if is_frozen():
        return _none("this program is frozen, so no interpreter can import its code")
    path, prefix = [_as_searched(str(entry)) for entry in sys.path], sys.prefix
    if not os.path.isdir(prefix):
        return _none(f"this program's Python environment, {prefix}, has been deleted")
    if _is_temporary(prefix) and "uv" in (settings := _read_settings(prefix)):
        # An environment with no packages of its own only joins others, which are on the path as well.
        own = [entry for entry in path if entry.startswith(f"{prefix}/")]
        path = [entry for entry in path if entry not in own]
        prefix = settings.get("extends-environment") or sys.base_prefix
        if any(map(_has_packages, own)) or any(map(_is_temporary, [prefix, *path])):
            return _none(
                "uv deletes this program's Python environment when it ends: "
                "run it without --isolated and --no-cache, or from a virtualenv"
            )
    for python in _candidates(prefix):
        if os.access(python, os.X_OK) and os.path.isfile(python):
            return Interpreter(python, path, prefix)
    return _none(
        f"{sys.executable or 'this program'} is not Python, and {prefix}/bin has no {_program_name()}"
    )


def _none(problem: str) -> Interpreter:
    return Interpreter("", [], sys.prefix, problem)


def _program_name() -> str:
    return "python{}.{}".format(*sys.version_info)


def _candidates(prefix: str) -> list[str]:
    own = sys.executable or ""
    # Only an interpreter that was started as a program has a command line of its own.
    as_started = [own] if sys.orig_argv and os.path.isabs(own) and prefix == sys.prefix else []
    names = dict.fromkeys([_program_name() + getattr(sys, "abiflags", ""), _program_name()])
    installed = [f"{folder}/bin/{name}" for folder in (prefix, sys.base_exec_prefix) for name in names]
    is_named_python = any(
        os.path.basename(each).lstrip(".").startswith(("python", "pypy", "platform-python"))
        for each in (own, os.path.realpath(own))
    )
    return as_started + installed if is_named_python else installed + as_started


def _as_searched(entry: str) -> str:
    """Python resolves a relative entry once, so after a `chdir` it still means the earlier folder."""
    if entry and not os.path.isabs(entry):
        finder = sys.path_importer_cache.get(entry)
        folder: str = getattr(finder, "path", entry)
        if os.path.abspath(folder) != os.path.abspath(entry):
            return folder
    return entry


def _is_temporary(path: str) -> bool:
    return re.search(_IN_TEMPORARY_FOLDER, path) is not None


def _has_packages(folder: str) -> bool:
    return os.path.isdir(folder) and any(name.endswith(".dist-info") for name in os.listdir(folder))


def _read_settings(prefix: str) -> dict[str, str]:
    try:
        with open(f"{prefix}/pyvenv.cfg", encoding="utf-8", errors="surrogateescape") as file:
            lines = [line.partition("=") for line in file]
    except OSError:
        return {}
    return {name.strip(): value.strip() for name, _, value in lines}
