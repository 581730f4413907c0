"""What the executor is asked to run, and in what kind of process.

`Setup` and `Job` are sent as JSON. `warlockd.runner.inputs` describes the same fields for their readers.
"""

import json
import os
from typing import Any, NamedTuple

from msgspec import Raw, Struct

from warlockd.host.credentials import Account
from warlockd.protocol import NOT_INHERITED

_CLEAN_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

HIDDEN = NOT_INHERITED | {"WARLOCKD_APP"}
"""The variables that a run takes neither from its caller nor from the daemon."""

Variables = tuple[tuple[str, str], ...]
AppUser = tuple[int, tuple[int, ...], str]
"""The uid, groups and name of an app's user, whose code must not run as anyone else."""


def clean_environment(account: Account, language: str) -> dict[str, str]:
    name = account.name
    return {"PATH": _CLEAN_PATH, "HOME": account.home, "USER": name, "LOGNAME": name, "LANG": language}


def default_environment(account: Account, starts_clean: bool) -> dict[str, str]:
    """What a run starts from if it takes no environment from its caller."""
    if starts_clean:
        return clean_environment(account, os.environ.get("LANG", "C.UTF-8"))
    return {name: value for name, value in os.environ.items() if name not in HIDDEN}


class ProcessSpec(NamedTuple):
    """All that is fixed when a fork server starts. Runs share one only if every field matches."""

    app: str
    account: Account
    starts_clean: bool
    """Whether the environment starts from a few standard variables, and not from the daemon's."""
    python: str
    directory: str
    path: tuple[str, ...]
    env_file: str | None
    overrides: Variables
    preload: tuple[str, ...]
    nice: int
    by_value: bool
    """Whether the tasks are pickled functions, for which the fork server imports cloudpickle."""
    base: bytes | None = None
    """The variables under `overrides`, as JSON. None leaves them to `starts_clean`."""
    umask: int | None = None
    """None keeps the daemon's."""
    no_new_privs: bool = False
    app_user: AppUser | None = None
    """Set only if `account` is someone else."""

    def __str__(self) -> str:
        return f"app {self.app}" if self.app else f"{self.account.name}'s tasks in {self.directory}"

    def environment(self) -> dict[str, str]:
        base: dict[str, str]
        base = json.loads(self.base) if self.base else default_environment(self.account, self.starts_clean)
        return base | dict(self.overrides)


class Setup(Struct):
    """What a fork server reads as it starts: the parts of a `ProcessSpec` that it applies itself."""

    directory: str
    path: tuple[str, ...]
    env_file: str | None
    overrides: dict[str, str]
    preload: tuple[str, ...]
    by_value: bool
    supplied: dict[str, str]
    """The folder of each package that the daemon supplies to an app that lacks it."""
    max_message: int
    app_user: AppUser | None


class CommandSetup(Struct, gc=False):
    """Where a command runs. Its runner applies this, so that none of it acts on an interpreter."""

    base: Raw
    """The variables under those of `env_file` and the job, as JSON. Null keeps the fork server's."""
    directory: str | None
    """None keeps the fork server's."""
    env_file: str | None
    python: str
    """If this interpreter is a virtualenv's, that virtualenv's programs come first on PATH."""
    app_user: AppUser | None = None
    """Set only if the command runs as someone else."""
    empty_directory: str = ""
    """Where it runs if `app_user` can change `directory`."""


class Job(Struct, gc=False):
    """What a runner is told about its one run."""

    id: str
    tag: str | None
    due: float
    attempt: int
    catchup: bool
    env: dict[str, str]
    rlimits: dict[str, int]
    bootstrap: dict[str, Any] | None
    action: dict[str, Any]
    params: Raw
    kwargs: Raw
    verify: bool = True
    """Whether the runner must first check that its fork server's code is not stale."""
    params_types: Raw = Raw(b"null")
    kwargs_types: Raw = Raw(b"null")
    stdin: str | None = None
    """What a command reads as its standard input."""
    leave_running: bool = False
    command_setup: CommandSetup | None = None


class RunSpec(NamedTuple):
    """All that the executor needs for one run."""

    process_spec: ProcessSpec
    job: Job
    timeout: float
    """Seconds, counted from `Executor.start`. 0 is no timeout."""
    timeout_setting: str
    """Where the timeout was set, for the error message."""
    grace: float = 0
    """How many seconds before the timeout the run gets SIGTERM. 0 is never."""
    success_codes: tuple[int, ...] = (0,)
    leave_running: bool = False
    """Whether the processes that the run started outlive it."""
