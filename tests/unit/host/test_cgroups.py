"""Against the kernel's own cgroup v2 tree, in a subtree made for each test."""

import os
import subprocess
import sys
import tempfile

import pytest

from tests.support.waiting import until, until_dead
from warlockd.host.cgroups import Cgroup, CgroupTree

pytestmark = pytest.mark.root


@pytest.fixture
def subtree():
    mounts = subprocess.run(["findmnt", "-nt", "cgroup2", "-o", "TARGET"], capture_output=True, text=True)
    if not (mount := mounts.stdout.partition("\n")[0]) or not os.access(mount, os.W_OK):
        pytest.skip("needs a cgroup v2 tree that can be written")
    path = tempfile.mkdtemp(prefix="warlockd-test-", dir=mount)
    yield path
    Cgroup(path).kill()
    until(Cgroup(path).remove)


@pytest.fixture
def shell():
    """Once it is sent a line, it starts a child in a session of its own and prints the child's pid."""
    argv = ["sh", "-c", "read go; setsid sleep 600 & echo $!; wait"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as shell:
        yield shell
        shell.kill()


def cgroups_in(path):
    return next(os.walk(path))[1]


def test_a_kill_reaches_every_descendant(subtree, shell):
    cgroup = CgroupTree(subtree).enclose(shell.pid)
    shell.stdin.write(b"\n")
    child = int(shell.stdout.readline())
    assert not cgroup.remove()
    cgroup.kill()
    assert shell.wait() == -9
    until_dead(child)
    until(cgroup.remove)
    assert cgroups_in(subtree) == []
    cgroup.kill()
    assert cgroup.remove()


def test_a_process_that_has_gone_leaves_no_cgroup(subtree, shell):
    shell.kill()
    shell.wait()
    with pytest.raises(ProcessLookupError):
        CgroupTree(subtree).enclose(shell.pid)
    assert cgroups_in(subtree) == []


def test_a_restart_clears_its_own_leftovers_and_no_others(subtree, shell):
    CgroupTree(subtree).enclose(shell.pid)
    os.makedirs(f"{subtree}/run-{os.getpid()}-7/nested")
    os.mkdir(f"{subtree}/run-0-1")
    CgroupTree(subtree)
    assert shell.wait() == -9
    assert set(cgroups_in(subtree)) - {f"run-{os.getpid()}-1"} == {"run-0-1"}


def test_processes_that_were_set_free_survive_a_restart(subtree, shell):
    tree = CgroupTree(subtree)
    cgroup = tree.enclose(shell.pid)
    shell.stdin.write(b"\n")
    child = int(shell.stdout.readline())
    tree.set_free(cgroup)
    CgroupTree(subtree)
    assert cgroups_in(subtree) == ["left"]
    assert sorted(Cgroup(f"{subtree}/left").members()) == sorted([shell.pid, child])


def test_a_name_that_is_taken_is_passed_over(subtree, shell):
    tree = CgroupTree(subtree)
    os.mkdir(f"{subtree}/run-{os.getpid()}-1")
    tree.enclose(shell.pid)
    with open(f"{subtree}/run-{os.getpid()}-2/cgroup.procs") as members:
        assert members.read() == f"{shell.pid}\n"


def test_only_a_cgroup_marked_as_delegated_is_divided(subtree):
    program = "from warlockd.host.cgroups import CgroupTree as T; print(T.delegated() is not None)"
    argv = ["sh", "-c", f'echo $$ >{subtree}/cgroup.procs && exec "$@"', "sh", sys.executable, "-c", program]
    assert subprocess.check_output(argv) == b"False\n"
    os.setxattr(subtree, "user.delegate", b"1")
    assert subprocess.check_output(argv) == b"True\n"


def test_what_a_run_leaves_running_outlives_its_cgroup_and_a_restart(subtree, daemon):
    os.setxattr(subtree, "user.delegate", b"1")
    enter = ["sh", "-c", f'echo $$ >{subtree}/cgroup.procs && exec "$@"', "sh"]
    schedule = {"when": "0 0 1 1 *", "tag": "serve", "command": "sleep 600 & echo $!", "leave_running": True}
    daemon.start(program=[*enter, sys.executable, "-m", "warlockd"], schedule=[schedule])
    server = int(daemon.client.wait(daemon.client.run_now("serve"), 30).output)
    daemon.client.request("restart")
    daemon.wait_for_log(" is ready on ", 2)
    assert cgroups_in(subtree) == ["left"] and server in Cgroup(f"{subtree}/left").members()
