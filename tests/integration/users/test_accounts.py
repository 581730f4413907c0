"""Tasks belong to a name and a uid together, and run only while that account is in good standing."""

import os
import shutil
import subprocess
import time

import pytest

from tests.integration.users.host import USERS
from tests.support.daemon import Daemon
from tests.support.waiting import PATIENCE
from warlockd import PermissionDenied, UnknownTask

pytestmark = pytest.mark.root
TODAY = int(time.time() // 86400)


def test_whoever_gets_a_deleted_users_uid_gets_none_of_their_tasks(host):
    host.start()
    alice = host.log_in("alice")
    finished = alice.run("jobs:add", 1, 2)["id"]
    pending = alice.exec_delay(3600, "jobs:nothing", tag="report")
    host.users["erin"] = host.users.pop("alice")
    host.set_accounts(members=["erin"])

    erin = host.log_in("erin")
    erin.listen()
    assert erin.ask("tasks", where={})["items"] == []
    for method in (erin.get, erin.retry):
        with pytest.raises(UnknownTask):
            method(finished)
    again = host.client.wait(host.client.retry(finished), PATIENCE)
    assert (again.user, again.status) == ("2001", "error")
    assert "no longer exists: uid 2001 now belongs to erin" in again.error
    own = erin.exec("jobs:nothing", tag="report", overwrite=True)
    assert erin.hear() == ["task.started", own]
    assert host.client.get(pending).status == "pending"
    assert [task["id"] for task in host.client.request("tasks", where={"owner": 2001})["items"]] == [own]

    del host.users["erin"]
    host.users["alice"] = USERS["alice"]
    host.set_accounts()
    assert host.log_in("alice").get(pending)["status"] == "pending"


def test_an_expired_account_stops_until_it_is_renewed(host):
    host.add_app("bobs", app={"user": "bob"}, schedule=[{"tag": "job", "when": "@yearly", "command": "true"}])
    host.start()
    bob = host.log_in("bob")
    interval = bob.interval(0.05, "jobs:nothing")
    host.wait_for_log(rf"of bob \({interval}\) complete")

    host.set_shadow(bob=f"!:{TODAY}:0:99999:7::{TODAY}:")
    host.wait_for_log(rf"{interval}\) ended in error.*the account of bob has expired")
    assert "has expired" in host.client.wait(host.client.run_now("bobs/job"), PATIENCE).error
    with pytest.raises(PermissionDenied, match="has expired"):
        bob.exec("jobs:nothing")

    completed = host.log.count(f"{interval}) complete")
    host.set_shadow(bob=f"!:{TODAY}:0:99999:7::{TODAY + 2}:")
    host.wait_for_log(rf"{interval}\) complete", completed + 1)


def test_only_a_password_that_is_past_its_inactive_days_disables_an_account(host):
    host.set_shadow(alice=f"x:{TODAY - 20}:0:10:7:5::", bob=f"x:{TODAY - 20}:0:10:7:::", carol="!:0::::::")
    host.start()
    with pytest.raises(PermissionDenied, match="has expired"):
        host.log_in("alice").exec("jobs:nothing")
    assert [host.log_in(user).run("jobs:nothing")["status"] for user in ("bob", "carol")] == ["complete"] * 2


def test_a_tag_means_the_callers_own_task_or_is_refused(service):
    ids = {user: service.log_in(user).exec_delay(3600, "jobs:nothing", tag="x") for user in ("alice", "bob")}
    roots = service.client.exec_delay(3600, "jobs:nothing", tag="x")
    service.log_in("alice").exec_delay(3600, "jobs:nothing", tag="x", overwrite=True)
    assert service.cli("root", "cancel", "x").returncode == 0
    assert service.client.get(roots).status == "cancelled"
    refused = service.cli("root", "cancel", "x")
    assert refused.returncode == 1
    assert "alice's, pending" in refused.stderr and f"{ids['bob'][:12]}  bob's" in refused.stderr
    assert service.cli("alice", "cancel", "x").returncode == 0
    # Root's script, run again after its own task has ended, must not reach the last other holder.
    assert "yours is over" in service.cli("root", "cancel", "x").stderr
    assert service.client.get(ids["bob"]).status == "pending"


def test_a_tag_means_roots_finished_task_before_a_users_unfinished_one(service):
    roots = service.client.wait(service.client.exec("jobs:say", tag="y"), PATIENCE).id
    service.log_in("alice").exec_delay(3600, "jobs:nothing", tag="y")
    assert service.cli("root", "logs", "y").stdout == "hello\n"
    assert roots[:12] in service.cli("root", "wait", "y").stdout
    assert service.cli("root", "retry", "y").stdout.strip() == roots


def test_the_tag_filter_cancels_several_users_tasks_only_with_all(service):
    ids = [service.log_in(user).exec_delay(3600, "jobs:nothing", tag="z") for user in ("alice", "bob")]
    for command in (["cancel", "--tag"], ["show"]):
        assert "has 2 holders" in service.cli("root", *command, "z").stderr
    ids.append(service.client.exec_delay(3600, "jobs:nothing", tag="z"))
    assert "add --all" in service.cli("root", "cancel", "--tag", "z").stderr
    assert [service.client.get(each).status for each in ids] == ["pending", "pending", "cancelled"]
    assert service.cli("root", "cancel", "--tag", "z", "--all").stdout == "Cancelled 2 tasks.\n"


def test_each_line_about_a_task_names_its_user_and_none_a_commands_arguments(service):
    task = service.log_in("bob").shell("echo hello; true --token=hunter2")
    service.wait_for_log(rf"{task['id']}\) complete")
    lines = [line for line in service.lines if task["id"] in line]
    assert len(lines) == 3 and all("bob" in line and "hunter2" not in line for line in lines)


def test_each_user_has_a_session_keyring_of_their_own(host):
    keyctl = shutil.which("keyctl")
    if not keyctl or subprocess.run([keyctl, "session", "-", "true"], capture_output=True).returncode:
        pytest.skip("needs keyutils, and a kernel that allows keyrings")
    script = 'keyctl add user daemons secret @s >/dev/null && exec "$0" -m warlockd run --system'
    program = host.command("root", keyctl, "session", "-", "sh", "-c", script, host.software.python)
    Daemon.start(host, program=program, popen={"cwd": "/", "env": host.software.env})
    alice, bob = host.log_in("alice"), host.log_in("bob")
    add = f"keyctl add user alices{os.getpid()} secret @s >/dev/null; keyctl show @s"
    assert "alices" in alice.shell(add)["output"]
    seen = bob.shell("keyctl show @s")
    assert seen["status"] == "complete" and "alices" not in seen["output"] and "daemons" not in seen["output"]
