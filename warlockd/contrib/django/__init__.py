"""A backend for Django's tasks: `TASKS = {"default": {"BACKEND": "warlockd.contrib.django.Backend"}}`.

In the site's process, `backend` submits each Django task as a call of `run`, once `transactions` says that
it may. In the fork server, `site` has `startup` set Django up as the caller did. In the runner, `worker`
calls the task. `results` converts between the daemon's records and Django's, and `api` imports the latter.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from warlockd.contrib.django.backend import Backend
    from warlockd.contrib.django.worker import run

__all__ = ["Backend", "run"]


def __getattr__(name: str) -> object:
    """Loads on demand, since the site's `manage.py` may have something to do before Django is imported."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = __import__(f"{__name__}.{'worker' if name == 'run' else 'backend'}", fromlist=[name])
    return getattr(module, name)
