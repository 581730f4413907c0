"""Apps with their own users and interpreters, and the files that root must not touch for them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integration.users.host import SYSTEM_PYTHON, USERS, copy_interpreter
from tests.support.daemon import Daemon
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.root


def make_virtualenv(python, folder, env):
    """Returns its version. It has a module that no other has, and no warlockd."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True, env=env)
    [packages] = folder.glob("lib/python3.*/site-packages")
    (packages / "only_here.py").write_text(f"NAME = {folder.name!r}")
    return [3, int(packages.parent.name.partition(".")[2])]


def test_each_app_has_its_own_user_and_virtualenv(host):
    interpreters = {"alice": (SYSTEM_PYTHON, {}), "shop": (SYSTEM_PYTHON, {})}
    if others := sorted(
        Path(sys.base_prefix).parent.glob("3.1[2-3].*/bin/python3")
    ):  # As pyenv lays them out.
        python = copy_interpreter(others[-1].parents[1], host.folder / "python")
        interpreters["shop"] = python, {"LD_LIBRARY_PATH": str(host.folder / "python/lib")}
    code = host.folder / "code"
    code.mkdir()
    (code / "jobs_users.py").write_text((host.software.lib / "jobs_users.py").read_text())
    expected = {}
    for user, (python, env) in interpreters.items():
        venv = host.home(user) / f"{user}-venv"
        expected[user] = [USERS[user], make_virtualenv(python, venv, env), venv.name]
        host.add_app(user, app={"user": user, "python": f"{venv}/bin/python", "path": str(code), "env": env})
    host.start()
    tasks = {user: host.log_in(user, app=user).run("jobs_users:describe_interpreter") for user in expected}
    assert {user: task["result"] or task["error"] for user, task in tasks.items()} == expected


@pytest.fixture
def roots(host):
    """A folder that only root can enter, with things that would work if root used them."""
    folder = host.home("root")
    (folder / "env").write_text("TOKEN=roots secret\n")
    (folder / "private.py").write_text("def job(): pass\n")
    (folder / "python").symlink_to(SYSTEM_PYTHON)
    return folder


def test_nothing_in_an_apps_settings_is_used_as_root(host, roots):
    settings = {"env_file": f"{roots}/env", "path": str(roots), "python": f"{roots}/python"}
    for name, path in settings.items():
        host.add_app(name, app={"user": "shop", name: path})
    checked = host.cli("root", "check", "--json")
    assert checked.returncode == 78
    host.start()
    for (name, path), problem in zip(settings.items(), json.loads(checked.stdout)["problems"], strict=True):
        assert problem.startswith(f"/etc/warlockd/conf.d/{name}.json: ")
        assert f"{path}: Permission denied" in problem
        assert f"{path}: Permission denied" in host.log_in("shop", app=name).run("jobs:nothing")["error"]


def test_nothing_in_a_callers_context_is_used_as_root(host, roots):
    alice = host.start().log_in("alice")
    usual = {"python": SYSTEM_PYTHON, "directory": "/"}
    for context, cause in [
        ({**usual, "python": f"{roots}/python"}, "Permission denied"),
        ({**usual, "directory": str(roots)}, "Permission denied"),
        ({**usual, "path": [str(roots), "/usr/lib/python3.11"]}, "No module named"),
    ]:
        [id] = alice.ask("submit", action="private:job", context=context)["ids"]
        assert cause in alice.wait(id, PATIENCE)["error"]


@pytest.mark.parametrize("arguments", [[], ["--config", "/etc/warlockd/conf.d/shop.json"]])
def test_check_imports_each_action_as_its_user(host, arguments):
    code = host.folder / "code"
    code.mkdir()
    (code / "telltale.py").write_text("import os\nraise ImportError(f'as uid {os.getuid()}')")
    job = {"when": "@daily", "action": "telltale:job"}
    host.add_app("shop", app={"path": str(code)}, schedule=[job, {**job, "user": "bob", "args": 1}])
    done = host.cli("root", "check", *arguments, cwd=host.home("root"))
    first, second = done.stderr.splitlines()
    assert "shop.json: schedule[0].action" in first and first.endswith("as uid 900")
    assert "shop.json: schedule[1].action" in second and second.endswith("as uid 2002")


def test_check_by_another_user_says_what_it_could_not_check(host):
    host.add_app("shop", app={"user": "shop"}, schedule=[{"when": "@daily", "action": "jobs:nothing"}])
    done = host.cli("alice", "check")
    assert (done.returncode, "shop.json: actions not checked" in done.stderr) == (0, True)


@pytest.mark.parametrize(
    ("place", "spoil", "cure", "status"),
    [
        ("etc/warlockd/warlockd.toml", lambda path: path.chmod(0o664), "chmod go-w", 78),
        ("etc/warlockd/warlockd.toml", lambda path: os.chown(path, 2001, 0), "chown -h root", 78),
        ("etc/warlockd", lambda path: path.chmod(0o777), "chmod go-w", 78),
        ("var/lib", lambda path: os.chown(path, 2001, 0), "chown -h root", 1),
    ],
)
def test_the_service_refuses_files_that_others_can_change(host, place, spoil, cure, status):
    spoil(host.folder / place)
    done = host.cli("root", "run", "--system")
    assert (done.returncode, f"run {cure} /{place}\n" in done.stderr) == (status, True), done.stderr


def test_an_app_that_others_can_change_is_left_out_until_that_is_mended(host):
    folder = host.add_app("shop", app={"user": "root"}).parent
    folder.chmod(0o775)
    host.start().wait_for_log("shop.json: .*chmod go-w /etc/warlockd/conf.d")
    folder.chmod(0o755)
    host.wait_for_log("added app shop")


def test_only_root_can_read_the_state_whatever_the_umask(host):
    (host.folder / "var/lib/warlockd").mkdir(0o755)
    host.configure("task.catchup.enabled = true\n[[schedule]]\nwhen = '@daily'\ncommand = 'true'")
    host.start(umask=0).log_in("alice").run("jobs:nothing")
    modes = {file.name: file.stat().st_mode & 0o777 for file in host.runtime.iterdir()}
    assert {"tasks.db", "schedule.db"} <= modes.keys()
    assert set(modes.values()) == {0o600}, modes
    assert Path(host.socket).parent.stat().st_mode & 0o777 == 0o755


def test_schedules_run_though_the_runtime_folder_is_read_only(host):
    host.runtime.mkdir(0o700)
    host.configure("[[schedule]]\nwhen = '@every 1s'\ncommand = 'echo still on time'")
    script = 'mount --bind -o ro /var/lib/warlockd /var/lib/warlockd && exec "$0" -m warlockd run --system'
    program = host.command("root", "sh", "-c", script, host.software.python)
    Daemon.start(host, program=program, popen={"cwd": "/", "env": host.software.env})
    host.wait_for_log(r"\| still on time")


def test_a_file_that_is_mounted_by_itself_is_watched(host):
    outside = host.folder / "outside.json"
    outside.write_text("{}")
    host.add_app("shop", app={})
    script = 'mount --bind "$1" /etc/warlockd/conf.d/shop.json && exec "$0" -m warlockd run --system'
    program = host.command("root", "sh", "-c", script, host.software.python, outside)
    Daemon.start(host, program=program, popen={"cwd": "/", "env": host.software.env})
    outside.write_text('{"process": {"nice": 3}}')
    host.wait_for_log("changed process.nice of app shop")
