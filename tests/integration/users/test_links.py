"""Root writes no file that a user has chosen for it by planting a link."""

import os
import signal

import pytest

from tests.integration.users.host import USERS
from tests.support.daemon import Daemon
from tests.support.waiting import until
from warlockd.host import links

pytestmark = pytest.mark.root


@pytest.fixture
def plant(tmp_path):
    """Makes a link of alice's, in her folder `shop`. The folder `private` is root's."""
    for name in ("private", "shop", "shop/release"):
        (tmp_path / name).mkdir()
        os.chown(tmp_path / name, 0 if name == "private" else USERS["alice"], -1)

    def plant(name, target):
        (link := tmp_path / "shop" / name).symlink_to(target)
        os.lchown(link, USERS["alice"], -1)
        return link

    return plant


def test_a_users_link_is_followed_only_within_their_folders(plant, tmp_path):
    current = plant("current", "release")
    (current / "state").mkdir()
    assert links.resolve(f"{current}/state/new") == f"{tmp_path}/shop/release/state/new"
    (tmp_path / "shop/roots").symlink_to("../private")
    assert links.resolve(f"{tmp_path}/shop/roots/file") == f"{tmp_path}/private/file"
    for path in (plant("a", "../private/file"), plant("b", "a"), plant("c", "roots") / "file"):
        with pytest.raises(PermissionError, match="belongs to uid 2001"):
            links.open_file(str(path), os.O_WRONLY | os.O_CREAT, 0o600)
    assert not os.listdir(tmp_path / "private")


def test_the_kernels_links_lead_to_a_pipe():
    reader, writer = os.pipe()
    opened = links.open_file(f"/dev/fd/{writer}", os.O_WRONLY, 0)
    assert os.path.sameopenfile(opened, writer)
    for fd in (reader, writer, opened):
        os.close(fd)


def test_no_setting_or_option_leads_through_a_planted_link(plant, tmp_path):
    out, daemon = plant("out", "../private"), Daemon(tmp_path)
    refusals = [
        daemon.cli("metrics", "-o", out / "file"),
        daemon.cli("run", "--config", daemon.config_file, "--pidfile", out / "file"),
    ]
    daemon.configure(log={"file": f"{out}/log"}, task={"catchup": {"file": f"{out}/history"}})
    refusals += [daemon.cli(command, "--config", daemon.config_file) for command in ("check", "run")]
    assert all(each.returncode and f"the link {out} belongs" in each.stderr for each in refusals)
    assert "log.file:" in refusals[-1].stderr and "task.catchup.file:" in refusals[-1].stderr
    assert not os.listdir(tmp_path / "private")


def test_a_link_planted_at_a_rotation_is_not_followed(plant, tmp_path, daemon):
    log = tmp_path / "shop/log"
    daemon.configure(log={"file": str(log)})
    assert daemon.cli("run", "--config", daemon.config_file, "--daemon").returncode == 0
    try:
        rotated = log.rename(tmp_path / "shop/log.1")
        plant("log", "../private/file")
        os.kill(daemon.client.daemon_pid(), signal.SIGHUP)
        until(lambda: f"Cannot reopen {log}: the link" in rotated.read_text())
        assert "belongs to uid" in daemon.cli("restart").stderr
    finally:
        assert daemon.cli("stop").returncode == 0
    assert not os.listdir(tmp_path / "private")
