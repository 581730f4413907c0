"""A client and a daemon of different versions."""

import subprocess
import sys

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


def test_the_released_client_reads_every_result(running, released):  # noqa: F811
    sources = ["{'a': b'1', 'b': {float('nan')}}", "10**5000", "object()"]
    ids = [running.run("jobs_runs:evaluate", f"result = {source}").id for source in sources]
    script = (
        "import sys, warlockd; client = warlockd.Client(sys.argv[1]); client.tasks()\n"
        "for each in sys.argv[2:]: print(f'{client.get(each).result!r:.40}', len(client.runs(each)))"
    )
    argv = [sys.executable, "-P", "-c", script, running.socket, *ids]
    printed = subprocess.check_output(argv, env=install(running, released), text=True)
    assert printed == f"{{'a': 'MQ==', 'b': ['NaN']}} 1\n{hex(10**5000)!r:.40} 1\nNone 1\n"
