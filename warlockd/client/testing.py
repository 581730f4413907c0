"""Keeps a Django test's requests from the daemon, whose runs would use the site's real database.

While Django's test runner or pytest-django is at work, `warlockd.contrib.recorder` answers in the daemon's
place. A variable carries that rule to the processes that a test starts.
"""

import os
import sys

from warlockd.client.results import Json

MARK = "WARLOCKD_DJANGO_TESTS"
"""The variable that holds the pid of the process which runs the tests."""
OWN_DAEMON = "WARLOCKD_TEST_SOCKET"
"""The variable that names a daemon which the tests have started on purpose."""

_PROGRAMS = ("manage.py", "django-admin", "django/__main__.py")


def is_under_test() -> bool:
    mark = os.environ.get(MARK)
    if "django.conf" in sys.modules and _runs_tests():
        if mark is None:
            os.environ[MARK] = str(os.getpid())
        return True
    if mark and mark == str(os.getpid()):
        del os.environ[MARK]  # The tests are over.
        return False
    return bool(mark)


def is_diverted(socket: str | None) -> bool:
    """Whether the requests of a client that was given this socket go to the recorder."""
    if not is_under_test():
        return False
    own = os.environ.get(OWN_DAEMON)
    return not own or own != (socket or os.environ.get("WARLOCKD_SOCKET"))


def answer(request: bytes) -> Json:
    # The recorder runs tasks as a runner does, so it is above the client, and is loaded only under test.
    reply: Json = __import__("warlockd.contrib.recorder", fromlist=["answer"]).answer(request)
    return reply


def _runs_tests() -> bool:
    if hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data"):
        return True
    # Both runners set the site up, and pytest imports the tests, before the test environment exists.
    if "pytest_django.plugin" in sys.modules:
        plugin = sys.modules.get("warlockd.contrib.pytest_plugin")
        return sys.modules["django.conf"].settings.configured and getattr(plugin, "may_test_a_site", True)
    return sys.argv[1:2] == ["test"] and sys.argv[0].endswith(_PROGRAMS)
