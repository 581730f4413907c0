"""Turning a fresh interpreter into an app's: its variables, working directory and import paths."""

import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ASSIGNMENT = r"""(?:export\s+)?([A-Za-z_]\w*)\s*=(?:\s*"((?:[^"\\]|\\.)*)"|\s*'([^']*)'|(.*?))(?:\s+#.*)?"""


class CannotStart(Exception):
    """The app is not as its settings say."""


class Supplier:
    """The last import finder. It gives `warlockd` and `cloudpickle`, and no more, to an app without them."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folders[name]]) if name in self._folders else None


def read_env_file(path: str) -> dict[str, str]:
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = [line.strip() for line in file]
    except OSError as error:
        raise CannotStart(f"cannot read app.env_file {path}: {error.strerror}") from None
    variables = {}
    for number, line in enumerate(lines, 1):
        if not line or line.startswith(("#", ";")):
            continue
        match = re.fullmatch(_ASSIGNMENT, line)
        if not match or "\0" in line:
            raise CannotStart(f"app.env_file {path}, line {number}: write KEY=value")
        name, double_quoted, single_quoted, bare = match.groups("")
        variables[name] = re.sub(r'\\(["\\$`])', r"\1", double_quoted) + single_quoted + bare.strip()
    return variables


def enter(setup: "dict[str, Any]", own_modules: set[str]) -> None:
    """Makes this process look as a script of the app's would at its first line."""
    try:
        os.chdir(setup["directory"])
    except OSError as error:
        raise CannotStart(f"cannot enter the directory {setup['directory']}: {error.strerror}") from None
    sys.path[:] = setup["path"] if setup["path"] else [setup["directory"], *sys.path]
    sys.meta_path.append(Supplier(setup["supplied"]))
    sys.modules["__main__"] = type(sys)("__main__")
    sys.argv[:] = ["warlockd"]
    # An app's own `resource.py` comes before the standard one, even though we imported that first.
    for name in own_modules:
        top = name.partition(".")[0]
        if any(os.path.isfile(f"{sys.path[0]}/{top}{ending}") for ending in (".py", "/__init__.py")):
            del sys.modules[name]
