"""What a user's imports, `help` and type checker see."""

import asyncio
import inspect
import os
import pickle
import pydoc
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import warlockd
from warlockd import AsyncClient, Client, Task

METHODS = [name for name in dir(Client) if not name.startswith("_")]
STREAMS = ("subscribe", "follow")

USER_CODE = """
from datetime import timedelta
from typing import assert_type
from warlockd import AsyncClient, Client, Command, Event, Task

with Client(app="shop") as client:
    assert_type(client.exec_delay(timedelta(hours=1), Command("ls"), tag="t", retries=1), str)
    assert_type(client.wait("id", timeout=1), Task)
    assert_type(client.tasks(status="error"), list[Task])
    assert_type(next(client.subscribe()), Event)
    client.exec(print, retries="3")  # wrong
    client.schedule(5, print)  # wrong
    client.get()  # wrong

async def main() -> None:
    async with AsyncClient() as other:
        assert_type(await other.exec_many(print, [[1]]), list[str])
        async for event in other.subscribe():
            assert_type(event, Event)
        other.exec(print)  # wrong

from warlockd import Clint  # wrong
"""


def test_both_clients_have_the_same_methods():
    assert [name for name in dir(AsyncClient) if not name.startswith("_")] == METHODS
    for name in METHODS:
        blocking, asynchronous = getattr(Client, name), getattr(AsyncClient, name)
        assert inspect.signature(blocking).parameters == inspect.signature(asynchronous).parameters
        assert inspect.iscoroutinefunction(asynchronous) == (name not in STREAMS)
        assert (blocking.__qualname__, asynchronous.__name__) == (f"Client.{name}", name)
        assert blocking.__doc__ and asynchronous.__doc__


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_signatures_are_what_a_caller_writes(kind):
    signature = inspect.signature(kind().exec_delay)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    assert str(signature.replace(parameters=bare)) == (
        "(delay, action, params=(), tag=None, overwrite=False, timeout=None, *, kwargs=None, retries=None, "
        "rerun_interrupted=False, priority=0, queue=None, rlimits=None, grace=None, "
        "retry_timeouts=False) -> str"
    )
    assert typing.get_type_hints(kind.tasks)["return"] == list[Task]
    text = pydoc.render_doc(kind, renderer=pydoc.plaintext)
    assert "get(self, task_id: str) -> Task" in text.replace("warlockd.client.results.", "")
    assert "Call[" not in text


def pickled_by_version_0_1(module, kind, transport):
    return (
        f"ccopy_reg\n_reconstructor\np0\n(cwarlockd.client.{module}\n{kind}\np1\nc__builtin__\nobject\np2\n"
        f"Ntp3\nRp4\n(dp5\nV_link\np6\ncwarlockd.client.{module}\n{transport}\np7\n(V/nowhere/shop.sock\np8\n"
        "F0.0\ntp9\nRp10\nsV_app\np11\nVshop\np12\nsV_env\np13\nNsb."
    ).encode()


def test_a_client_in_a_stored_closure_outlives_an_upgrade():
    # The same bytes, or else an interval that holds a client would be registered a second time.
    client = Client("/nowhere/shop.sock", app="shop", connect_timeout=0)
    assert pickle.dumps(client, 0) == pickled_by_version_0_1("blocking", "Client", "_Pool")
    old = pickle.loads(pickled_by_version_0_1("asynchronous", "AsyncClient", "_Switchboard"))
    with pytest.raises(warlockd.Unavailable, match="no daemon is listening on /nowhere/shop"):
        asyncio.run(old.status())


def test_importing_the_client_loads_nothing_heavy():
    script = (
        "import sys; before = set(sys.modules); from warlockd import Client; Client(); "
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert loaded - sys.stdlib_module_names == {"warlockd"}
    assert not loaded & {"asyncio", "inspect", "socket", "threading", "logging", "dataclasses", "pickle"}


def test_a_type_checker_finds_the_mistakes_and_no_others(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(USER_CODE)
    report = subprocess.run(
        [
            sys.executable,
            "-m",
            "mypy",
            "--strict",
            "--follow-imports=silent",
            "--no-site-packages",
            "user.py",
        ],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": str(Path(warlockd.__file__).parents[1])},
        capture_output=True,
        text=True,
    ).stdout
    flagged = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    wrong = {number for number, line in enumerate(USER_CODE.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, report
