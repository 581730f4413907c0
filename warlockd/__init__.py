"""Background tasks and cron schedules for the applications on one Linux host."""

import sys

__version__ = "0.1.0"

# Every run may import this package, so it loads nothing until asked: not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from warlockd.client.asynchronous import AsyncClient as AsyncClient
    from warlockd.client.blocking import Client as Client
    from warlockd.client.results import Event as Event
    from warlockd.client.results import Task as Task
    from warlockd.errors import Cancelled as Cancelled
    from warlockd.errors import DuplicateTag as DuplicateTag
    from warlockd.errors import InvalidTask as InvalidTask
    from warlockd.errors import PermissionDenied as PermissionDenied
    from warlockd.errors import ResultUnavailable as ResultUnavailable
    from warlockd.errors import Unavailable as Unavailable
    from warlockd.errors import UnknownTask as UnknownTask
    from warlockd.errors import WarlockdError as WarlockdError
    from warlockd.model import Command as Command
    from warlockd.model import Status as Status
    from warlockd.runner.context import Run
    from warlockd.schedule.cron import Cron as Cron
    from warlockd.store.history import History as History

_HOMES = {
    "AsyncClient": "client.asynchronous",
    "Cancelled": "errors",
    "Client": "client.blocking",
    "Command": "model",
    "Cron": "schedule.cron",
    "DuplicateTag": "errors",
    "Event": "client.results",
    "History": "store.history",
    "InvalidTask": "errors",
    "PermissionDenied": "errors",
    "ResultUnavailable": "errors",
    "Status": "model",
    "Task": "client.results",
    "Unavailable": "errors",
    "UnknownTask": "errors",
    "WarlockdError": "errors",
}
__all__ = ["current"]
__all__ += _HOMES


def current() -> "Run":
    """The run that called this. Outside a run it raises RuntimeError."""
    # The runner may come from another copy of this package than the app's, so they meet in `sys`.
    run: Run | None = getattr(sys, "warlockd_run", None)
    if run is None:
        raise RuntimeError("warlockd.current() works only inside a run of a task")
    return run


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'warlockd' has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(f"warlockd.{_HOMES[name]}", fromlist=[name]), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
