"""The daemon's handle on a runner's process."""

import signal
from collections.abc import Callable
from typing import NamedTuple

from warlockd.execution.messages import Exited, Swept
from warlockd.host.cgroups import Cgroup
from warlockd.host.processes import PinnedProcess


class Lost(NamedTuple):
    """Says that a runner's fork server has died, so no more reports about the runner will come."""

    reason: str


Listener = Callable[[Exited | Swept | Lost], object]


class Runner:
    """One forked process, with its channel, its output pipe and its cgroup."""

    def __init__(self, process: PinnedProcess, channel: int, output: int) -> None:
        self.process = process
        self.channel = channel
        self.output = output
        self.cgroup: Cgroup | None = None
        self.listener: Listener | None = None
        """Gets the fork server's reports about this runner. A spare has no listener."""

    def terminate(self) -> None:
        self.process.signal_group(signal.SIGTERM)
        self.process.signal_group(signal.SIGCONT)  # A stopped process would not act on SIGTERM.

    def kill(self) -> None:
        if self.cgroup:
            self.cgroup.kill()
        self.process.signal_group(signal.SIGKILL)
