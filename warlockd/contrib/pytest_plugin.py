"""The `warlockd_client` fixture, and what pytest-django needs to keep its tests from any other daemon.

Every pytest run loads this module, so its imports are lazy.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from warlockd import Client

_TIMEOUT = 60
_NOT_INHERITED = ("WARLOCKD_APP", "APPLICATION_ENV", "NOTIFY_SOCKET", "JOURNAL_STREAM")

may_test_a_site = True
"""False once the tests have been collected with no Django settings, since pytest-django then does nothing."""


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup() -> None:
    if recorder := sys.modules.get("warlockd.contrib.recorder"):
        recorder.recorded.clear()


def pytest_collection_finish() -> None:
    global may_test_a_site
    if may_test_a_site := "django.conf" in sys.modules:
        from warlockd.client.testing import is_under_test

        # This also marks the environment, for the processes that a test starts.
        may_test_a_site = is_under_test()


def pytest_unconfigure() -> None:
    global may_test_a_site
    may_test_a_site = True
    if testing := sys.modules.get("warlockd.client.testing"):
        testing.unmark()


@pytest.fixture
def warlockd_config() -> dict[str, Any]:
    """The settings of `warlockd_client`'s daemon, shaped like a JSON config file. Override it."""
    return {}


@pytest.fixture
def warlockd_apps() -> dict[str, dict[str, Any]]:
    """The conf.d files of `warlockd_client`'s daemon, by app name. Override it."""
    return {}


@pytest.fixture
def warlockd_client(
    warlockd_config: dict[str, Any],
    warlockd_apps: dict[str, dict[str, Any]],
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator["Client"]:
    """A client of a real daemon that is this test's alone. A bare `Client()` reaches that daemon too."""
    from warlockd import Client
    from warlockd.client.testing import OWN_DAEMON

    folder = tmp_path_factory.mktemp("warlockd")
    socket = str(folder / "warlockd.sock")
    _write(folder / "agent.json", _make_private(warlockd_config, folder, socket))
    for name, settings in warlockd_apps.items():
        _write(folder / "conf.d" / f"{name}.json", settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WARLOCKD_SOCKET", socket)
        patch.setenv(OWN_DAEMON, socket)
        patch.delenv("WARLOCKD_APP", raising=False)
        with _daemon(folder / "agent.json", socket), Client(socket) as client:
            yield client


def _make_private(config: dict[str, Any], folder: Path, socket: str) -> dict[str, Any]:
    return {
        **config,
        "socket": {**config.get("socket", {}), "path": socket},
        "app": {**config.get("app", {}), "runtime_path": str(folder / "state")},
        "process": {"exit_wait": 0, **config.get("process", {})},
        "task": {"boot_delay": 0, **config.get("task", {})},
    }


def _write(file: Path, settings: dict[str, Any]) -> None:
    import json

    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(settings, default=os.fspath))


@contextlib.contextmanager
def _daemon(config_file: Path, socket: str) -> Iterator[None]:
    import subprocess

    # The daemon logs to the test's standard error, which pytest shows beside a failure.
    process = subprocess.Popen(
        [sys.executable, "-m", "warlockd", "run", "--config", config_file],
        stdin=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name not in _NOT_INHERITED},
    )
    try:
        for _ in range(_TIMEOUT * 10):
            if process.poll() is not None or _answers(socket):
                break
        if process.returncode is not None or not _answers(socket):
            pytest.fail("warlockd did not start: its reason is on standard error", pytrace=False)
        yield
    finally:
        process.terminate()
        try:
            process.wait(_TIMEOUT)
        finally:
            process.kill()


def _answers(socket: str) -> bool:
    from warlockd import Client, Unavailable

    with contextlib.suppress(Unavailable), Client(socket, connect_timeout=0.1) as client:
        client.connect()
        return True
    return False
