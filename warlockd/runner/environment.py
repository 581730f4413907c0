"""Giving a fork server or a command its app's variables, working directory and import paths."""

import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_ENTRY = r"""(?x) [ \t]* (?: [#;].* | (?:export[ \t]+)? ([A-Za-z_]\w*) [ \t]* = (?:
        [ \t]* "((?:[^"\\\0]|\\[^\0])*)" | [ \t]* '([^'\0]*)' | (?![ \t]*["']) ([^\n\0]*?)
    ) (?:[ \t]+\#.*)? )? [ \t]* \n"""
"""Matches a blank line, a comment or an assignment in an env file. A quoted value may span lines."""


class CannotStart(Exception):
    """A problem with the app's settings or the action. Its message is reported without a traceback."""


class FallbackFinder:
    """An import finder that supplies the daemon's `warlockd` and `cloudpickle` to an app that lacks them."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folders[name]]) if name in self._folders else None


def read_env_file(path: str) -> dict[str, str]:
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read() + "\n"
    except OSError as error:
        raise CannotStart(f"cannot read app.env_file {path}: {error.strerror}") from None
    variables, at, entry = {}, 0, re.compile(_ENTRY)
    while at < len(text):
        match = entry.match(text, at)
        if not match:
            number = text.count("\n", 0, at) + 1
            raise CannotStart(f"app.env_file {path}, line {number}: write KEY=value, and close any quotes")
        at, (name, double_quoted, single_quoted, bare) = match.end(), match.groups("")
        if name:
            variables[name] = re.sub(r'\\(["\\$`])', r"\1", double_quoted) + single_quoted + bare.strip()
    return variables


def enter(setup: "Mapping[str, Any]", own_modules: set[str]) -> None:
    """Makes this process look as a script of the app's would at its first line."""
    _change_directory(setup["directory"])
    os.environ.update(_path_for(sys.executable, os.environ))
    if setup["app_user"]:
        from .trust import AppUser

        app_user = AppUser(*setup["app_user"])
        replace_variables(app_user.without_own_code(dict(os.environ)))
        app_user.guard_imports()
    if setup["path"]:
        asked_for = filter(None, setup["overrides"].get("PYTHONPATH", "").split(":"))
        sys.path[:] = [*asked_for, *setup["path"]]
    else:
        sys.path.insert(0, setup["directory"])
    sys.meta_path.append(FallbackFinder(setup["supplied"]))
    sys.modules["__main__"] = type(sys)("__main__")
    sys.argv[:] = ["warlockd"]
    # An app's own `resource.py` must shadow the standard module, even though this package imported that.
    standard = os.path.dirname(os.__file__)
    ahead = sys.path[: sys.path.index(standard)] if standard in sys.path else sys.path
    for name in own_modules:
        stems = [os.path.join(folder, name.partition(".")[0]) for folder in ahead]
        if any(os.path.isfile(stem + ending) for stem in stems for ending in (".py", "/__init__.py")):
            del sys.modules[name]


def prepare_command(job: "Mapping[str, Any]") -> dict[str, str] | None:
    """Enters the command's directory. Returns its variables, or None if it has given them to this process."""
    setup, app_user = job["command_setup"], None
    if setup["base"] is None:  # This is the app's own fork server, which lacks only the task's variables.
        os.environ.update(job["env"])
        os.environ.update(_path_for(setup["python"], os.environ))
        return None
    directory, env_file, python = setup["directory"], setup["env_file"], setup["python"]
    if setup["app_user"]:
        from .trust import AppUser

        app_user = AppUser(*setup["app_user"])
        if env_file and app_user.can_change(env_file):
            env_file = None
        if app_user.can_change(directory):
            app_user.refuse(directory := setup["empty_directory"])
        if python and python != sys.executable:
            try:
                app_user.check_interpreter(python, {})
            except CannotStart:
                python = ""
    variables: dict[str, str] = setup["base"]
    own_home = variables.get("HOME")
    _change_directory(directory)
    if env_file:
        variables |= read_env_file(env_file)
    variables |= job["env"]
    variables |= _path_for(python, variables)
    if app_user:
        variables = app_user.without_own_code(variables)
        if variables.get("HOME") != own_home and app_user.can_change(variables["HOME"]):
            variables["HOME"] = setup["empty_directory"]  # Many programs run code that they find in the home.
    if app_user and "command" in job["action"]:
        replace_variables(variables)  # The check expands those that the command's line uses.
        app_user.check_command(job["action"]["command"], variables)
    return variables


def replace_variables(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)


def _change_directory(directory: str) -> None:
    try:
        os.chdir(directory)
    except OSError as error:
        raise CannotStart(f"cannot enter the directory {directory}: {error.strerror}") from None


def _path_for(python: str, variables: "Mapping[str, str]") -> dict[str, str]:
    """PATH with a virtualenv's programs first, or nothing if the interpreter is not a virtualenv's."""
    programs = os.path.dirname(python)
    if not programs or not os.path.isfile(os.path.join(os.path.dirname(programs), "pyvenv.cfg")):
        return {}
    others = (folder for folder in variables.get("PATH", os.defpath).split(":") if folder != programs)
    return {"PATH": ":".join([programs, *others])}
