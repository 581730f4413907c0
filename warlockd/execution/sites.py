"""Preloads a Django site for the actions that have turned out to need it.

A name in a schedule does not say that it is a Django task, and the daemon imports nothing. So its first run
sets the site up for itself and reports that. Later runs of that module get a fork server that has the site.
"""

from collections.abc import Mapping

from warlockd.execution.fork_server import ForkServer
from warlockd.execution.fork_server_states import TAKES_RUNS
from warlockd.execution.specs import ProcessSpec, RunSpec
from warlockd.runner.django_site import PRELOAD

_MAX_KNOWN = 10_000


class Sites:
    """Remembers which modules need a site. It keeps only hashes, since a spec holds an environment."""

    def __init__(self) -> None:
        self._known: set[int] = set()

    def learn(self, spec: RunSpec) -> None:
        if len(self._known) >= _MAX_KNOWN:
            self._known.clear()
        if not spec.job.bootstrap:  # The site may depend on the bootstrap, which only a run calls.
            self._known.add(_key(spec))

    def process_spec(self, spec: RunSpec, fork_servers: Mapping[ProcessSpec, ForkServer]) -> ProcessSpec:
        plain = spec.process_spec
        if not self._known or (key := _key(spec)) not in self._known:
            return plain
        with_site = plain._replace(preload=(*plain.preload, PRELOAD))
        if (fork_server := fork_servers.get(with_site)) and fork_server.state not in TAKES_RUNS:
            self._known.remove(key)  # The code may have changed, and no longer be a site's.
            return plain
        return with_site


def _key(spec: RunSpec) -> int:
    action = spec.job.action
    return hash((spec.process_spec, action.get("module"), "pickle" in action))
