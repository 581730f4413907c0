"""Today's client tells the user of the released daemon to upgrade it."""

import pytest

from tests.integration.test_upgrade import install, pytestmark, released  # noqa: F401
from tests.support.waiting import PATIENCE
from warlockd import Client, InvalidTask


def test_the_error_says_to_upgrade_the_daemon(daemon, released):  # noqa: F811
    daemon.add_app("shop", app={"path": "."})
    client = daemon.start(popen={"env": install(daemon, released)}).client
    for params in ([], ["x" * 100_000]):
        with pytest.raises(InvalidTask, match=r"the daemon is older than this client.*upgrade the daemon"):
            client.exec("builtins:str", params)
    assert "upgrade the daemon" in daemon.cli("exec", "builtins:str").stderr
    assert client.tasks() == []

    with Client(daemon.socket, app="shop") as of_app:
        assert of_app.wait(of_app.exec("builtins:len", ["abc"]), PATIENCE).result == 3
        with pytest.raises(InvalidTask, match=r"`params_types`: upgrade"):
            of_app.exec("builtins:len", [b"abc"])
    with pytest.raises(InvalidTask, match=r"^bad request.*unknown field `slip`"):
        client.request("ping", slip=1)
