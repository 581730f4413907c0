"""What the executor is asked to run, and in what kind of process."""

import os
from typing import Any, NamedTuple

from warlockd.host.credentials import Account
from warlockd.host.notify import SYSTEMD_VARIABLES

_CLEAN_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

Variables = tuple[tuple[str, str], ...]


class ProcessSpec(NamedTuple):
    """All that a template fixes. Runs share a template only where every part matches."""

    app: str
    account: Account
    starts_clean: bool
    python: str
    directory: str
    path: tuple[str, ...]
    env_file: str | None
    overrides: Variables
    preload: tuple[str, ...]
    nice: int
    by_value: bool

    def __str__(self) -> str:
        return f"app {self.app}" if self.app else f"{self.account.name}'s tasks in {self.directory}"

    def environment(self) -> dict[str, str]:
        if self.starts_clean:
            name, language = self.account.name, os.environ.get("LANG", "C.UTF-8")
            base = {
                "PATH": _CLEAN_PATH,
                "HOME": self.account.home,
                "USER": name,
                "LOGNAME": name,
                "LANG": language,
            }
        else:
            hidden = SYSTEMD_VARIABLES | {"WARLOCKD_APP"}
            base = {name: value for name, value in os.environ.items() if name not in hidden}
        return base | dict(self.overrides)


class RunSpec(NamedTuple):
    process_spec: ProcessSpec
    job: dict[str, Any]
    """What the runner is told."""
    timeout: float
    timeout_setting: str
