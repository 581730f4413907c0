"""What every service of the daemon works with."""

from dataclasses import dataclass

from warlockd.config.resolved import Config
from warlockd.daemon.access import Access
from warlockd.daemon.events import Events
from warlockd.host.log import Log
from warlockd.host.loop import Loop
from warlockd.store.sqlite.tasks import TaskStore


@dataclass
class Shared:
    loop: Loop
    log: Log
    store: TaskStore
    access: Access
    events: Events

    @property
    def config(self) -> Config:
        """Replaced by each reload, so not to be kept."""
        return self.access.config

    def now(self) -> float:
        return self.loop.clock.wall()
