"""The steps of docs/how-to/deploying.md."""

import shutil
import venv

import pytest

from tests.support.waiting import PATIENCE, until
from warlockd import Client

SHOP = """
import os, sys, time

def version():
    return [{number}, os.path.basename(os.getcwd()), os.path.realpath(sys.prefix).split("/")[-2]]

def slow(gate):
    print("begun")
    while not os.path.exists(gate):
        time.sleep(0.005)
    return version()[:2]
"""


def deploy(root, number):
    release = root / "releases" / str(number)
    venv.create(release / ".venv", symlinks=True)
    (release / "shop.py").write_text(SHOP.format(number=number))
    (root / "next").symlink_to(f"releases/{number}")
    (root / "next").rename(root / "current")


@pytest.mark.parametrize("preload", [[], ["shop"]])
def test_the_next_run_has_the_new_release(daemon, tmp_path, preload):
    deploy(tmp_path, 1)
    python = f"{tmp_path}/current/.venv/bin/python"
    daemon.add_app("shop", app={"path": f"{tmp_path}/current", "python": python, "preload": preload})
    daemon.start(at="2030-01-01T00:00:00")
    client = Client(daemon.socket, app="shop")
    assert daemon.run("shop:version", client=client).result == [1, "1", "1"]
    pending = client.exec_delay(60, "shop:version")
    under_way = client.exec("shop:slow", [str(tmp_path / "gate")])
    client.follow(under_way).next(PATIENCE)

    deploy(tmp_path, 2)
    assert daemon.run("shop:version", client=client).result == [2, "2", "2"]
    (tmp_path / "gate").touch()
    assert client.wait(under_way, PATIENCE).result == [1, "1"]
    shutil.rmtree(tmp_path / "releases/1")
    daemon.advance(60)
    assert client.wait(pending, PATIENCE).result == [2, "2", "2"]


def test_schedules_that_ship_with_the_code(daemon, tmp_path):
    config = daemon.config_file.read_text()
    for number in (1, 2):
        (folder := tmp_path / f"releases/{number}/configs").mkdir(parents=True)
        schedule = f'"schedule": [{{"tag": "of-{number}", "when": "@yearly", "command": "true"}}]'
        (folder / "agent.json").write_text(f"{{{schedule}, {config[1:]}")
    daemon.config_file = tmp_path / "current/configs/agent.json"
    deploy(tmp_path, 1)
    daemon.start()
    deploy(tmp_path, 2)
    until(lambda: [schedule["tag"] for schedule in daemon.client.schedules()] == ["of-2"])
