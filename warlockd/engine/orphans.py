"""Orphans: tasks whose run was cut off by the death of the last daemon.

Whether one is retried, and which error handler hears of it, is for its own project's config to say. Under
another project's it is set aside, pending at a gate of its own, and is found again once its config is back.
"""

from collections.abc import Container, Iterable

from msgspec.structs import replace

from warlockd.config.resolved import Config
from warlockd.engine import gates, lifecycle
from warlockd.engine.projects import awaited_project
from warlockd.model import Status
from warlockd.store.interface import TaskStore
from warlockd.store.records import Run, Selection, Task

_RUNNING = Selection(status=(Status.RUNNING,))
_PAGE = 1000
_ALL = 2**31


def find(store: TaskStore, running: Container[str], known_gates: Iterable[str], config: Config) -> list[Task]:
    """Those that are stored as running, and those that were set aside for this config."""
    found, cursor = store.page(_RUNNING, _PAGE, None)
    while cursor:
        more, cursor = store.page(_RUNNING, _PAGE, cursor)
        found += more
    for gate in open_gates(known_gates, config):
        for lane in store.lanes(gate):
            found += store.first(gate, lane, _ALL)
    return [task for task in found if task.id not in running]


def open_gates(known_gates: Iterable[str], config: Config) -> list[str]:
    """Those at which tasks were set aside for this config."""
    return [
        gate
        for gate in known_gates
        if gate.startswith(gates.DIED) and not awaited_project(gates.origin_at(gate), config)
    ]


def run_of(task: Task) -> Run:
    error = "the daemon died while it was running"
    return replace(lifecycle.current_run(task), status=Status.INTERRUPTED, error=error)
