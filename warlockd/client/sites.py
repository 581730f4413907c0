"""What a plain client does in a process that uses Django, so that its functions find the same site."""

import sys
from functools import cache
from typing import Any

from warlockd.client import modules, testing
from warlockd.errors import InvalidTask


def name_if_task(action: Any) -> Any:
    """Django's `@task` puts an object in the function's place, and the runner knows how to call that."""
    if callable(action) or not hasattr(action, "module_path"):
        return action
    module, name = action.func.__module__, action.func.__qualname__
    if not modules.is_importable(module):
        raise InvalidTask(
            f"{name} is in {module}, which a run cannot import: move it to a module on sys.path"
        )
    return f"{module}:{name}"


def own_site() -> dict[str, str] | None:
    """The variables that have a run set this process's site up.

    There are none while it is being set up, or a task that `AppConfig.ready` submits would submit itself.
    """
    is_ready = getattr(getattr(sys.modules["django.apps"], "apps", None), "ready", False)
    return _describe() if is_ready and not testing.is_under_test() else None


@cache
def _describe() -> dict[str, str]:
    # The integration is above the client, and is loaded only here.
    startup = __import__("warlockd.contrib.django.startup", fromlist=["describe_for_functions"])
    variables: dict[str, str] = startup.describe_for_functions()
    return variables
