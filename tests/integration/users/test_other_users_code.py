"""Nobody's code runs as root, or as anyone else, because of where it lies."""

import json
import os
import subprocess

import pytest

from tests.integration.users.host import SYSTEM_PYTHON, USERS
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.root


def give(path, user):
    subprocess.run(["chown", "-Rh", f"{USERS[user]}:{USERS[user]}", path], check=True)
    return path


def write(path, text, mode=0o755):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


class Telltales:
    """Makes programs and modules that note as whom they ran."""

    def __init__(self, folder):
        self.notes = write(folder / "notes", "", 0o666)

    def script(self, path, then=""):
        return write(path, f"#!/bin/sh\necho {path.name} $(/usr/bin/id -u) >>{self.notes}\n{then}")

    def module(self, path):
        note = f"print({path.name!r}, os.getuid(), file=open('{self.notes}', 'a'), flush=True)"
        return write(path, f"import os; {note}\ndef job(): return os.getuid()\n")

    def users(self):
        return {int(line.split()[-1]) for line in self.notes.read_text().splitlines()}


@pytest.fixture
def telltales(host):
    return Telltales(host.folder)


def run_now(host, name):
    return host.client.wait(host.client.run_now(name), PATIENCE)


def schedules(user, **actions):
    return [{"tag": tag, "when": "@yearly", "user": user, **action} for tag, action in actions.items()]


@pytest.mark.parametrize("user", ["root", "bob"])
def test_a_command_of_another_user_takes_nothing_that_the_apps_user_can_change(host, telltales, user):
    code = host.folder / "code"
    for name in ("boot", "early", "sitecustomize", "json", "shutil"):
        telltales.module(code / f"{name}.py")
    telltales.module(code / ".local/lib/python3.11/site-packages/usercustomize.py")
    for name in ("bin/id", "tidy", "profile"):
        telltales.script(code / name)
    app = {
        "user": "shop",
        "path": str(code),
        "python": str(telltales.script(code / "python", f'exec {SYSTEM_PYTHON} "$@"')),
        "bootstrap": "boot:job",
        "preload": ["early"],
        "env_file": str(write(code / "env", f"BASH_ENV={code}/profile\nFROM_FILE=1")),
        "env": {"PATH": f"{code}/bin:/usr/bin", "PYTHONPATH": str(code), "HOME": str(code), "KEPT": "1"},
    }
    give(code, "shop")
    commands = {
        "plain": ["bash", "-c", "id -u; ls; echo $KEPT$FROM_FILE; python3 -c 'import json'"],
        "program": [f"{code}/tidy"],
        "script": f"true && A=1 nice -n 5 sh {code}/tidy",
        "relative": f"true && {{ cd {code}; ./tidy; }}",
    }
    jobs = schedules(user, **{tag: {"command": command} for tag, command in commands.items()})
    host.add_app("shop", app=app, schedule=jobs + schedules("shop", own={"command": "./tidy"}))

    checked = json.loads(host.cli("root", "check", "--json").stdout)
    assert [problem.split(": ")[1][:11] for problem in checked["problems"]] == [
        f"schedule[{number}]" for number in (1, 2, 3)
    ]
    assert [warning.split(": ")[1] for warning in checked["warnings"]] == ["app.path", "app.env_file"]
    host.start()
    assert run_now(host, "shop/plain").output == f"{USERS[user]}\n1\n"
    for tag in ("program", "script", "relative"):
        assert "tidy can be changed by the app's user, shop" in run_now(host, f"shop/{tag}").error
    assert run_now(host, "shop/own").status == "complete"
    assert telltales.users() == {USERS["shop"]}


def test_a_function_of_another_user_runs_only_if_the_apps_user_can_change_none_of_it(host, telltales):
    spoilers = {
        "nothing": lambda code: write(code / "work.py", "from os import getuid as job"),
        "folder": lambda code: os.chown(code, USERS["shop"], 0),
        "module": lambda code: give(code / "work.py", "shop"),
        "by-group": lambda code: (os.chown(code / "work.py", 0, 900), (code / "work.py").chmod(0o664)),
        "cache": lambda code: give(write(code / "__pycache__/x", "").parent, "shop"),
        "env-file": lambda code: give(code / "env", "shop"),
        "python": lambda code: give(code / "venv/bin", "shop"),
        "pth": lambda code: give(telltales.module(next(code.glob("venv/lib/*/*")) / "x.pth"), "shop"),
    }
    for name, spoil in spoilers.items():
        code = host.folder / name
        telltales.module(code / "work.py")
        subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", code / "venv"], check=True)
        app = {
            "path": str(code),
            "python": f"{code}/venv/bin/python",
            "env_file": str(write(code / "env", "")),
        }
        spoil(code)
        host.add_app(
            name, app={"user": "shop", **app}, schedule=schedules("root", job={"action": "work:job"})
        )
    assert len(json.loads(host.cli("root", "check", "--json").stdout)["problems"]) == len(spoilers) - 1
    host.start()
    assert run_now(host, "nothing/job").result == 0
    for name in list(spoilers)[1:]:
        assert "can be changed by the app's user, shop" in run_now(host, f"{name}/job").error, name
    assert 0 not in telltales.users()


def test_a_client_without_a_context_is_not_lent_another_users_interpreter(host, telltales):
    python = give(telltales.script(host.folder / "code/python", f'exec {SYSTEM_PYTHON} "$@"'), "shop")
    host.config_file.write_text(f"app.user = 'shop'\napp.python = '{python}'")
    host.start()
    [function] = host.client.request("submit", action="os:getuid")["ids"]
    [command] = host.client.request("submit", action={"command": "id -u"})["ids"]
    assert "can be changed by the app's user" in host.client.wait(function, PATIENCE).error
    assert host.client.wait(command, PATIENCE).output == "0\n"
    assert not telltales.users()


def test_a_callers_variables_act_only_on_the_callers_processes(host, telltales):
    telltales.module(host.folder / "code/sitecustomize.py")
    alice = host.start().log_in("alice")
    alice.set_variables(PYTHONPATH=str(host.folder / "code"))
    assert alice.shell("true")["status"] == "complete" and not telltales.users()
    assert alice.run("jobs:nothing")["status"] == "complete" and telltales.users() == {USERS["alice"]}


@pytest.fixture
def checkout(host, telltales):
    """A project of root's, whose one schedule notes who imports it."""
    folder = host.folder / "checkout"
    telltales.module(folder / "work.py")
    write(folder / "configs/agent.toml", "[[schedule]]\nwhen = '@daily'\naction = 'work:job'", 0o644)
    return folder


@pytest.mark.parametrize("command", ["check", "run", "plan", "history"])
def test_root_takes_no_config_that_it_finds_in_a_users_folder(host, telltales, checkout, command):
    done = host.cli("root", command, cwd=give(checkout, "alice"))
    assert done.returncode == 78 and "name the file with --config" in done.stderr
    assert not telltales.users()


def test_root_trusts_whoever_can_change_the_file_that_it_names(host, telltales, checkout):
    app = write(checkout / "configs/conf.d/other.toml", "timezone = 'UTC'", 0o644)
    give(checkout, "alice")
    assert host.cli("root", "check", "--config", "configs/agent.toml", cwd=checkout).returncode == 0
    assert telltales.users() == {0}
    give(app, "bob")
    done = host.cli("root", "check", "--config", "configs/agent.toml", cwd=checkout)
    assert done.returncode == 78 and f"{app} belongs to uid 2002" in done.stderr


def test_root_follows_no_link_into_a_users_folder(host, checkout):
    target = give(write(host.home("alice") / "app.toml", "timezone = 'UTC'", 0o644), "root")
    (checkout / "configs/conf.d").mkdir()
    assert host.cli("root", "check", cwd=checkout).returncode == 0
    (checkout / "configs/conf.d/other.toml").symlink_to(target)
    assert f"{target.parent} belongs to uid 2001" in host.cli("root", "check", cwd=checkout).stderr


@pytest.mark.parametrize("command", ["check", "run"])
def test_roots_own_config_does_not_import_from_a_users_working_directory(host, telltales, checkout, command):
    telltales.module(host.home("alice") / "work.py")
    done = host.cli("root", command, "--config", checkout / "configs/agent.toml", cwd=host.home("alice"))
    assert done.returncode and "root would import from the working directory" in done.stderr
    assert not telltales.users()


def test_root_keeps_no_tasks_in_a_home_that_sudo_has_left_as_a_users(host):
    argv = host.command("root", host.software.python, "-m", "warlockd", "run")
    env = {**host.software.env, "HOME": str(host.home("alice"))}
    done = subprocess.run(argv, env=env, cwd="/", capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1 and "root would keep its tasks where others can change them" in done.stderr


def test_the_service_keeps_no_history_in_a_users_folder(host):
    host.configure(f"task.catchup.file = '{host.home('alice')}/history.db'")
    done = host.cli("root", "run", "--system")
    assert done.returncode == 1 and "task.catchup.file: the service keeps its state where root" in done.stderr


def test_nor_does_a_reload_have_root_import_from_a_users_working_directory(host, telltales):
    telltales.module(host.home("alice") / "work.py")
    host.configure("app.user = 'root'")
    host.start(cwd=host.home("alice"))
    host.configure("app.user = 'root'\nschedule = [{tag = 'job', when = '@yearly', action = 'work:job'}]")
    host.reload()
    assert "root would import from the working directory" in run_now(host, "job").error
    assert not telltales.users()
