"""Keeps a Django test's requests from the daemon, whose runs would use the site's real database.

While Django's test runner or pytest-django is at work, `warlockd.contrib.recorder` answers in the daemon's
place. A variable carries that rule to the processes that a test starts.

What is recorded outside a test would be lost. So it is not enough that the tools for testing have been
imported or set up: a runner must be running, or a test database be in use.
"""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

from warlockd.client.results import Json
from warlockd.client.variables import variable

MARK = "WARLOCKD_DJANGO_TESTS"
"""The variable that holds the pid of the process which runs the tests."""
OWN_DAEMON = "WARLOCKD_TEST_SOCKET"
"""The variable that names a daemon which the tests have started on purpose."""

_PROGRAMS = ("manage.py", "django-admin", "django/__main__.py")
_PYTEST = ("_pytest.config", "_pytest.main")
_RUNNERS = ("django.test.runner", "unittest.suite", "unittest.case", *_PYTEST)


def is_under_test() -> bool:
    mark = variable(MARK)
    if "django.conf" in sys.modules and _runs_tests():
        if mark is None:
            os.environ[MARK] = str(os.getpid())
        return True
    return bool(mark) and not unmark()


def unmark() -> bool:
    """The tests are over. Returns False if they were not this process's own."""
    if is_own := os.environ.get(MARK) == str(os.getpid()):
        del os.environ[MARK]
    return is_own


def is_diverted(socket: str | None) -> bool:
    """Whether the requests of a client that was given this socket go to the recorder."""
    if not (("django.conf" in sys.modules or variable(MARK)) and is_under_test()):
        return False
    own = os.environ.get(OWN_DAEMON)
    return not own or own != (socket or os.environ.get("WARLOCKD_SOCKET"))


def answer(request: bytes) -> Json:
    # The recorder runs tasks as a runner does, so it is above the client, and is loaded only under test.
    reply: Json = __import__("warlockd.contrib.recorder", fromlist=["answer"]).answer(request)
    return reply


class _Unmarker:
    """Lies in the state that Django keeps during its tests, and so goes when they are over."""

    def __del__(self) -> None:
        if not sys.is_finalizing():
            unmark()


def _runs_tests() -> bool:
    state: Any = getattr(
        getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data", None
    )
    if state is not None and (hasattr(state, "warlockd") or _is_running(_RUNNERS) or _has_test_database()):
        if not hasattr(state, "warlockd"):
            state.warlockd = _Unmarker()
        return True
    # Both runners set the site up, and pytest imports the tests, before that state exists.
    if "pytest_django.plugin" in sys.modules and sys.modules["django.conf"].settings.configured:
        plugin = sys.modules.get("warlockd.contrib.pytest_plugin")
        if getattr(plugin, "may_test_a_site", True) and _is_running(_PYTEST):
            return True
    return (
        sys.argv[1:2] == ["test"]
        and sys.argv[0].endswith(_PROGRAMS)
        and _is_running(("django.core.management",))
    )


def _is_running(modules: tuple[str, ...]) -> bool:
    """Whether any thread is inside a call of one of the modules."""
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame:
            if frame.f_globals.get("__name__") in modules:
                return True
            frame = frame.f_back
    return False


def _has_test_database() -> bool:
    """Runners such as behave's have Django make one, which puts its name in the settings."""
    for database in sys.modules["django.conf"].settings.DATABASES.values():
        name = str(database.get("NAME"))
        if name.startswith(("test_", "file:memorydb_")) or name == str(
            database.get("TEST", {}).get("NAME") or 0
        ):
            return True
    return False
