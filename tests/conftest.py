import os

import pytest

from tests.support.daemon import Daemon
from tests.support.schedules import Stage

for name in ("WARLOCKD_SOCKET", "WARLOCKD_APP", "APPLICATION_ENV", "NOTIFY_SOCKET", "JOURNAL_STREAM"):
    os.environ.pop(name, None)


def pytest_collection_modifyitems(items):
    if os.geteuid() != 0:
        for item in items:
            if item.get_closest_marker("root"):
                item.add_marker(pytest.mark.skip(reason="needs root"))


@pytest.fixture
def daemon(tmp_path):
    """Not started yet, so that the test can choose its config and its clock."""
    daemon = Daemon(tmp_path)
    yield daemon
    daemon.close()


@pytest.fixture
def running(daemon):
    """Started, with the defaults."""
    return daemon.start()


@pytest.fixture
def stage(daemon):
    return Stage(daemon)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One for a whole module, for tests that do not mind each other."""
    daemon = Daemon(tmp_path_factory.mktemp("shared"))
    yield daemon.start()
    daemon.close()
