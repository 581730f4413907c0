"""Who is let in, and as whom their tasks run."""

import json
import subprocess

import pytest

from tests.integration.users.host import STAFF, SYSTEM_PYTHON, USERS
from tests.support.daemon import Daemon
from tests.support.waiting import PATIENCE
from warlockd import Client, PermissionDenied

pytestmark = pytest.mark.root
ALLOWED = USERS["warlockd"]


@pytest.mark.parametrize(
    ("user", "held", "groups"),
    [
        pytest.param("carol", None, [2003], id="by name"),
        pytest.param("alice", None, [STAFF, ALLOWED, 2001], id="by a group in the database"),
        pytest.param("dave", [ALLOWED, 6], [ALLOWED, 2004], id="by a group that only the process has"),
        pytest.param("dave", [*range(300), ALLOWED], [ALLOWED, 2004], id="by the last of many groups"),
        pytest.param(4242, [ALLOWED], [ALLOWED, 4242], id="with no account"),
    ],
)
def test_a_task_runs_as_its_submitter_with_no_capability(service, user, held, groups):
    uid, person = USERS.get(user, user), service.log_in(user, groups=held)
    expected = {"uids": [uid], "gids": [uid], "groups": groups, "capabilities": 0}
    assert person.run("jobs_users:identity")["result"] == expected
    assert person.wait(person.run("jobs_users:submit_another")["result"], PATIENCE)["result"] == expected


@pytest.mark.parametrize(
    ("user", "held", "cure"),
    [
        ("dave", None, r"\(adduser dave warlockd\) and log in again"),
        ("bob", [], "started before the user joined"),
    ],
)
def test_a_stranger_is_refused_with_the_cure(service, user, held, cure):
    with pytest.raises(PermissionDenied, match=f"permission denied for user {user}: .*{cure}"):
        service.log_in(user, groups=held).exec("jobs:nothing")
    service.wait_for_log(f"Refused a connection: .* {user}")


def test_a_run_can_start_from_a_clean_environment_and_can_open_its_streams(service):
    alice = service.log_in("alice", env={"MINE": "1"}, inherit_env=False)
    env = alice.run("jobs:environment")["result"]
    assert {name for name in env if not name.startswith(("WARLOCKD_", "APPLICATION_"))} == {
        *("PATH", "HOME", "USER", "LOGNAME", "LANG", "MINE")
    }
    assert (env["HOME"], env["USER"], env["APPLICATION_ENV"]) == ("/home/alice", "alice", "production")
    assert alice.run("jobs_users:write_to_devices")["output"] == "/dev/stdout\n/dev/stderr\n"


@pytest.mark.parametrize("command", ["stop", "restart", "reload"])
def test_only_root_steers_the_daemon(service, command):
    before = service.client.request("ping")
    done = service.cli("alice", command)
    assert (done.returncode, done.stderr) == (
        1,
        f"warlockd: only root may {command} the daemon: try again with sudo\n",
    )
    assert service.client.request("ping") == before
    assert not service.client.request("status")["stopping"]


def test_permission_and_groups_are_checked_again_before_a_stored_task_runs(host):
    host.configure("process.limit = 1\n", allow_users=["carol", "shop", "2004"])
    host.add_app("shop", app={"user": "shop"})
    host.start()
    blocker = host.client.exec("jobs:hang")
    host.wait_for_log("hanging as")
    people = {name: host.log_in(name) for name in ("alice", "bob", "carol", "dave", "shop")}
    people["app"] = host.log_in("shop", app="shop")
    ids = {name: person.exec("jobs_users:identity") for name, person in people.items()}

    del host.users["dave"]
    host.set_accounts(members=["alice"])
    host.configure("process.limit = 1\n", allow_users=["shop", "2004"])
    host.add_app("shop", app={"user": "root"})
    host.reload()
    host.client.cancel_task(blocker)

    tasks = {name: host.client.wait(id, PATIENCE) for name, id in ids.items()}
    assert tasks["alice"].result["uids"] == [USERS["alice"]]
    assert tasks["shop"].result["groups"] == [USERS["shop"]]
    assert "permission denied for user bob" in tasks["bob"].error
    assert "permission denied for user carol" in tasks["carol"].error
    assert "uid 2004 no longer exists" in tasks["dave"].error
    assert "the app shop has another user" in tasks["app"].error


def test_a_user_who_joins_the_group_needs_no_reload(host):
    host.start()
    with pytest.raises(PermissionDenied):
        host.log_in("dave").exec("jobs:nothing")
    host.set_accounts(members=["dave"])
    assert host.log_in("dave").run("jobs:nothing")["status"] == "complete"


def test_a_users_own_daemon_serves_only_that_user_and_root(host):
    folder = host.home("alice")
    folder.chmod(0o755)
    own = Daemon(folder)
    own.configure(socket={"allow_users": ["bob"]})
    own.config_file.chmod(0o644)
    program = host.command("alice", host.software.python, "-m", "warlockd")
    own.start(program=program, popen={"cwd": "/", "env": host.software.env})

    def knock(user):
        """As a client in another language would, without minding whose daemon it is."""
        script = (
            "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1])\n"
            """try: s.send(b'{"v": 1, "op": "ping"}\\n')\nfinally: print(s.makefile().readline())"""
        )
        argv = host.command(user, SYSTEM_PYTHON, "-c", script, own.socket)
        return json.loads(subprocess.run(argv, capture_output=True, cwd="/", timeout=PATIENCE).stdout)

    try:
        assert host.log_in("alice", socket=own.socket).run("jobs_users:identity")["result"]["uids"] == [2001]
        assert knock("root")["ok"]["pid"] == own.pid
        assert "this daemon serves only alice" in knock("bob")["error"]["message"]
        for client in (host.log_in("bob", socket=own.socket), Client(own.socket)):
            with pytest.raises(PermissionDenied, match="belongs to uid 2001, which is neither root nor you"):
                client.exec("jobs:nothing")
    finally:
        own.close()
