"""Which fork server a task needs, and with which variables it runs.

Python reads some variables only as it starts, so a function needs a fork server that was started with the
function's own. A command gets its variables and its directory only at its exec. Its fork server is therefore
warlockd's own interpreter, which none of them reach, and which all commands of a user and an app share. The
exception is a command in an app with a bootstrap or a preload, which need the app's interpreter.
"""

import functools
import json
import os
import stat
import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec import Raw

from warlockd.config.resolved import App, Config
from warlockd.daemon.unnamed_files import refuse_import
from warlockd.engine.users import ROOT
from warlockd.errors import InvalidTask
from warlockd.execution.specs import (
    HIDDEN,
    AppUser,
    CommandSetup,
    ProcessSpec,
    Variables,
    clean_environment,
    default_environment,
)
from warlockd.host.credentials import Account
from warlockd.store.records import Context, Inherited, encode_action

ReadEnvironment = Callable[[str], bytes | None]

_NEEDED_TO_START = ("LD_LIBRARY_PATH", "PYTHONHOME")


class Needs(NamedTuple):
    """All that a task's placement depends on, beside the config."""

    app: str
    account: Account
    app_user: AppUser | None
    context: Context | None
    inherited: Inherited | None
    env: Variables
    preload: tuple[str, ...]
    is_command: bool
    by_value: bool
    is_scheduled: bool


class Placement(NamedTuple):
    """The parts of a `RunSpec` that tasks with equal needs share."""

    process_spec: ProcessSpec
    env: dict[str, str]
    """The variables that the runner sets."""
    bootstrap: dict[str, object] | None
    command_setup: CommandSetup | None


def place(needs: Needs, config: Config, read_environment: ReadEnvironment) -> Placement:
    """Raises InvalidTask if the task's environment is damaged, or root would import a stranger's code."""
    app, context, inherited = config.settings_of(needs.app), needs.context, needs.inherited
    imports = not needs.is_command or app.bootstrap or app.preload
    # The daemon checks this as it starts, but a reload may have added the schedule since.
    is_unnamed = needs.is_scheduled and imports and needs.account.uid == ROOT and not app.path_is_set
    if is_unnamed and not needs.app_user and (refusal := refuse_import(app, config)):
        raise InvalidTask(refusal)
    directory = context.directory if context else app.path
    fixed = {"APPLICATION_PATH": directory, "WARLOCKD_SOCKET": config.socket_path}
    if not inherited:
        fixed["APPLICATION_ENV"] = config.environment
    if needs.app:
        fixed["WARLOCKD_APP"] = needs.app
    app_env = app.env if needs.app else {}
    variables = {**app_env, **dict(needs.env), **fixed}
    spec = ProcessSpec(
        app=needs.app,
        account=needs.account,
        starts_clean=config.system or needs.account.uid != os.geteuid(),
        python=context.python if context else app.python,
        directory=directory,
        path=context.path if context else (),
        env_file=app.env_file if needs.app else None,
        overrides=tuple(variables.items()),
        preload=(*(app.preload if needs.app else ()), *needs.preload),
        nice=app.nice,
        by_value=needs.by_value,
        base=_callers_variables(inherited, needs.account, config, read_environment) if inherited else None,
        umask=inherited.umask if inherited else app.umask if needs.app else None,
        no_new_privs=inherited.no_new_privs if inherited else False,
        app_user=needs.app_user,
    )
    bootstrap = encode_action(app.bootstrap) if needs.app and app.bootstrap else None
    if not needs.is_command:
        return Placement(spec, {}, bootstrap, None)
    python = "" if _has_own_path(needs, app, variables) else spec.python
    if (bootstrap or spec.preload) and not needs.app_user:
        spec = spec._replace(overrides=tuple({**app_env, **fixed}.items()))
        return Placement(spec, variables, bootstrap, CommandSetup(Raw(b"null"), None, None, python))
    base = spec.base or json.dumps(default_environment(spec.account, spec.starts_clean)).encode()
    empty = empty_directory(config)
    setup = CommandSetup(Raw(base), directory, spec.env_file, python, needs.app_user, empty)
    return Placement(_server_of_commands(spec, app_env), variables, None, setup)


def empty_directory(config: Config) -> str:
    """Where a command runs that may not run in its app's directory.

    In `/` or a home, a command that was written to tidy the app's directory would delete the wrong files.
    """
    return f"{config.socket_path}.cwd"


def _callers_variables(
    inherited: Inherited, account: Account, config: Config, read_environment: ReadEnvironment
) -> bytes:
    if inherited.environment is None:
        variables = clean_environment(account, "C.UTF-8")
    elif stored := read_environment(inherited.environment):
        variables = {name: value for name, value in json.loads(stored).items() if name not in HIDDEN}
    else:
        raise InvalidTask("its environment in the task store is damaged")
    # The standard encoder, unlike msgspec's, keeps the escapes that stand for bytes which are not UTF-8.
    return json.dumps({"APPLICATION_ENV": config.environment, **variables}).encode()


def _has_own_path(needs: Needs, app: App, variables: Mapping[str, str]) -> bool:
    """Whether a schedule sets PATH, as a cron job does, in an app that has no interpreter of its own."""
    return needs.is_scheduled and "PATH" in variables and app.python == sys.executable


def _server_of_commands(spec: ProcessSpec, app_env: Mapping[str, str]) -> ProcessSpec:
    source: Mapping[str, str] = app_env
    if spec.account.uid == os.geteuid() or _is_own_python_public():
        spec, source = spec._replace(python=sys.executable, app_user=None), os.environ
    variables = {name: source[name] for name in _NEEDED_TO_START if name in source}
    base = json.dumps({**variables, "PYTHONUTF8": "1", "PYTHONNOUSERSITE": "1"}).encode()
    return spec._replace(directory="/", path=(), env_file=None, overrides=(), preload=(), base=base)


@functools.cache
def _is_own_python_public() -> bool:
    """Whether every user can run this interpreter. One in root's home is closed to the others."""
    paths = {sys.executable, os.path.realpath(sys.executable), os.path.dirname(os.__file__)}
    while paths - {"/"}:
        if not all(os.path.exists(path) and os.stat(path).st_mode & stat.S_IXOTH for path in paths):
            return False
        paths = set(map(os.path.dirname, paths))
    return True
