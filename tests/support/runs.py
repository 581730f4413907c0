"""Helpers for the tests of runs."""

import pwd
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import warlockd
from tests.support.waiting import PATIENCE

NOON = "2030-01-01T12:00:00"


def write(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source))
    return path


def hanging(daemon, action="jobs:hang", *params, **options):
    """The id and the pid of a run, once it has said that it hangs."""
    task_id = daemon.client.exec(action, params, **options)
    return task_id, int(daemon.wait_for_log(rf"{task_id} .* \| (?:hanging|waiting) as (\d+)")[1])


def finished(daemon, task_id):
    return daemon.client.wait(task_id, PATIENCE)


def output_of_script(daemon, script, python=sys.executable, **env):
    """Runs a script from its own folder, with the daemon's socket as its argument."""
    done = subprocess.run(
        [python, script, daemon.socket],
        cwd=script.parent,
        env=env or None,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def bare_virtualenv(folder):
    """The interpreter of one that has no package at all."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return str(folder / "bin" / "python")


def app_of_nobody():
    """For root: an app's settings, and the options that make `subprocess` the same user."""
    nobody, python = pwd.getpwnam("nobody"), "/usr/bin/python3"
    as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid}
    if subprocess.call(["test", "-x", python, "-a", "-r", warlockd.__file__], **as_user):
        pytest.skip("needs a Python and a checkout that another user can read")
    return {"path": "/", "user": "nobody", "python": python}, as_user


def resident_memory(pid, field="VmRSS"):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024
