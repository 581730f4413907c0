"""A running daemon takes up its config, however the files were put in place."""

import json
import os
import shutil
import signal
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from tests.support.configs import repoint
from tests.support.waiting import until
from warlockd.config import changes
from warlockd.config.resolved import App, Config


def schedules(*tags):
    return [{"tag": tag, "when": "@yearly", "action": "jobs:nothing"} for tag in tags]


def main_file(daemon, *tags):
    settings = {"socket": {"path": daemon.socket}, "app": {"runtime_path": str(daemon.runtime)}}
    return json.dumps({**settings, "schedule": schedules(*tags)})


def names(daemon):
    return [each["name"] for each in daemon.client.request("schedules")["items"]]


def until_named(daemon, *expected):
    until(lambda: names(daemon) == list(expected), expected)


def wakeups(daemon):
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    return int(status.partition("\nvoluntary_ctxt_switches:")[2].split()[0])


def watched_events(daemon, folder):
    """The inotify mask that the daemon has on a folder."""
    inode = f" ino:{folder.stat().st_ino:x} "
    for file in Path(f"/proc/{daemon.pid}/fdinfo").iterdir():
        for line in file.read_text().splitlines():
            if line.startswith("inotify") and inode in line:
                return int(line.partition(" mask:")[2].split()[0], 16)
    return 0


def test_a_link_to_the_file_or_a_folder_above_it_is_repointed(daemon):
    for release in ("v1", "v2", "v3"):
        (daemon.folder / release / "etc").mkdir(parents=True)
        (daemon.folder / release / "etc/real.json").write_text(main_file(daemon, release))
        (daemon.folder / release / "etc/agent.json").symlink_to("real.json")
    current = daemon.folder / "current"
    current.symlink_to("v1")
    daemon.config_file = current / "etc/agent.json"
    daemon.start()
    repoint(current, "v2")
    until_named(daemon, "v2")
    repoint(daemon.config_file, "../../v3/etc/real.json")
    until_named(daemon, "v3")
    (daemon.folder / "v3/etc/real.json").write_text(main_file(daemon, "edited"))
    until_named(daemon, "edited")
    current.unlink()
    current.symlink_to("v1")
    until_named(daemon, "v1")


def test_a_folder_above_the_file_is_replaced(daemon):
    def deploy(tag):
        (daemon.folder / "new/etc").mkdir(parents=True)
        (daemon.folder / "new/etc/agent.json").write_text(main_file(daemon, tag))
        (daemon.folder / "new").rename(site)

    site = daemon.folder / "site"
    deploy("first")
    daemon.config_file = site / "etc/agent.json"
    daemon.start(popen={"cwd": site})
    shutil.rmtree(site / "etc")
    daemon.wait_for_log("agent.json: cannot be read")
    site.rmdir()  # It is the daemon's working directory, so it gives no event of its own.
    deploy("second")
    until_named(daemon, "second")
    site.rename(daemon.folder / "old")
    deploy("third")
    until_named(daemon, "third")


def test_a_kubernetes_volume_is_updated(daemon):
    def publish(version):
        (volume / f"..{version}/conf.d").mkdir(parents=True)
        (volume / f"..{version}/agent.json").write_text(main_file(daemon, f"m{version}"))
        (volume / f"..{version}/conf.d/shop.json").write_text(
            json.dumps({"schedule": schedules(f"s{version}")})
        )
        repoint(volume / "..data", f"..{version}")
        shutil.rmtree(volume / f"..{version - 1}", ignore_errors=True)

    volume = daemon.folder / "volume"
    publish(1)
    for name in ("agent.json", "conf.d"):
        (volume / name).symlink_to(f"..data/{name}")
    daemon.config_file = volume / "agent.json"
    daemon.start()
    for version in (2, 3):
        publish(version)
        until_named(daemon, f"m{version}", f"shop/s{version}")
    assert "ERROR" not in daemon.log


def test_conf_d_comes_and_goes(running):
    for _ in range(2):
        running.add_app("shop", schedule=schedules("a"))
        until_named(running, "shop/a")
        running.add_app("shop", schedule=schedules("b"))
        until_named(running, "shop/b")
        shutil.rmtree(running.folder / "conf.d")
        until_named(running)
    running.wait_for_log("removed app shop", count=2)


def test_a_name_that_is_not_utf_8_hides_nothing(daemon):
    daemon.add_app("shop")
    daemon.start()
    for name in (b"caf\xe9", b"conf.d/caf\xe9.json"):
        (daemon.folder / os.fsdecode(name)).write_text("{}")
    daemon.add_app("shop", schedule=schedules("a"))
    until_named(daemon, "shop/a")
    daemon.wait_for_log("rename this file")


def test_a_bad_file_changes_nothing_and_says_why(daemon):
    daemon.start(schedule=schedules("a"))
    daemon.configure(
        schedule=[*schedules("b"), {"when": "0 0 31 2 *", "command": "true"}], log={"level": "error"}
    )
    daemon.wait_for_log(r"ERROR .*agent.json: schedule\[1\].when: .*last good version stays")
    done = daemon.cli("reload")
    assert (done.returncode, done.stdout, names(daemon)) == (78, "", ["a"])
    assert "agent.json: schedule[1].when" in done.stderr
    daemon.configure(schedule=schedules("b"))
    until_named(daemon, "b")
    assert daemon.cli("reload").stdout == "Reloaded: nothing changed.\n"


def test_changes_are_logged_in_the_settings_own_names(running):
    running.configure(
        process={"limit": 9, "timeout": 5},
        task={"retry": 1},
        app={"env": {"TOKEN": "hush"}, "runtime_path": "elsewhere"},
        socket={"path": "other.sock"},
    )
    assert running.wait_for_log("Reloaded the config: (.*)")[1] == (
        "changed process.limit; changed app.env, process.timeout, task.retry of app main"
    )
    running.wait_for_log("WARN +The change of socket.path, app.runtime_path needs a restart")
    assert running.run("jobs:add", 1, 2).result == 3
    assert "hush" not in running.log


def test_every_setting_has_a_name_to_be_logged_by():
    named = changes._FIXED_AT_START | changes._OF_THE_DAEMON | changes._OF_AN_APP
    unnamed = {field.name for table in (Config, App) for field in fields(table)}
    unnamed -= {field.partition(".")[0] for field in named}
    assert unnamed == {
        "name",
        "file",
        "system",
        "environment",
        "apps",
        "schedules",
        "origins",
        "problems",
        "warnings",
    }


def test_the_log_level_applies(daemon):
    daemon.start(log={"level": "notice"})
    daemon.run("jobs:say", "unheard")
    daemon.configure(log={"level": "info"})
    daemon.wait_for_log("changed log.level")
    daemon.run("jobs:say", "aloud")
    daemon.wait_for_log("aloud")
    assert "unheard" not in daemon.log


def test_sighup_reloads_and_leaves_a_run_alone(running):
    task = running.client.exec("jobs:hang")
    running.wait_for_log("hanging as")
    running.process.send_signal(signal.SIGHUP)
    running.wait_for_log("Reloaded the config: nothing changed")
    assert running.client.get(task).status == "running"


def test_what_happens_beside_the_config_does_not_wake_the_daemon(daemon):
    (daemon.folder / "etc").mkdir()
    daemon.config_file = daemon.folder / "etc/agent.json"
    daemon.config_file.write_text(main_file(daemon))
    with (daemon.folder / "etc/some.log").open("wb", buffering=0) as log:
        daemon.start()
        before = wakeups(daemon)
        for number in range(200):
            log.write(b"a line\n")
            (daemon.folder / str(number)).touch()
            (daemon.folder / str(number)).unlink()
            os.sched_yield()
        assert wakeups(daemon) - before < 10  # A few are left over from its start.
    created, modified = 0x100, 0x2
    assert watched_events(daemon, daemon.folder / "etc") & (created | modified) == created
    assert not watched_events(daemon, daemon.folder) & (created | modified)


@pytest.mark.parametrize("name", ["agent.json", "agent.toml"])
def test_a_first_config_file_is_taken_up(daemon, name):
    # The harness adds `--config FILE`, which the shell leaves out.
    program = ["sh", "-c", 'exec "$0" -m warlockd run', sys.executable]
    env = {**os.environ, "WARLOCKD_SOCKET": daemon.socket, "XDG_STATE_HOME": str(daemon.runtime)}
    daemon.start(program=program, popen={"cwd": daemon.folder, "env": env})
    (daemon.folder / "configs").mkdir()
    text = '{"process": {"limit": 99}}' if name.endswith("json") else "process.limit = 99"
    (daemon.folder / "configs" / name).write_text(text)
    daemon.wait_for_log(f"now reading .*/configs/{name}; changed process.limit")
    daemon.add_app("shop")
    (daemon.folder / "conf.d").rename(daemon.folder / "configs/conf.d")
    daemon.wait_for_log("added app shop")


def test_a_large_config_is_noticed_and_applied(running):
    for count in (1000, 1001):
        running.configure(schedule=schedules(*map(str, range(count))))
        running.wait_for_log("Reloaded the config", count=count - 999)
        assert running.client.request("schedule", name=str(count - 1))
    assert "Clients must wait" not in running.log
