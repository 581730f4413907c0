import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.integration.users.host import Host, Software


@contextlib.contextmanager
def open_folder():
    """pytest's own temporary folders are closed to other users."""
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="warlockd-users-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
    os.umask(umask)


@pytest.fixture(scope="session")
def software():
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    with open_folder() as folder:
        yield Software(folder)


@pytest.fixture
def host(software):
    """Its service is not started yet."""
    with open_folder() as folder, contextlib.closing(Host(folder, software)) as host:
        yield host


@pytest.fixture(scope="module")
def service(software):
    """A running one, with the app `shop`, for tests that change neither its config nor its accounts."""
    with open_folder() as folder, contextlib.closing(Host(folder, software)) as host:
        nightly = {"tag": "nightly", "when": "0 0 1 1 *", "action": "jobs_users:identity"}
        host.add_app("shop", app={"user": "shop"}, schedule=[nightly])
        host.add_app("broken", app={"user": "shop", "secret_name": 1})
        yield host.start(umask=0o077)
