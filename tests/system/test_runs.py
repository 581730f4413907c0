"""Whom a run of the service is, what it is given, and what holds it."""

import json
import shlex

from tests.support.waiting import until

CGROUP = "/sys/fs/cgroup/system.slice/warlockd.service"


def output_of(box, command, user="alice", client="client"):
    source = f"task = client.wait({client}.exec(Command({command!r})), timeout=30)\ntask.status, task.output"
    status, output = box.python(source, user)
    assert status == "complete", output
    return output


def test_a_member_of_the_group_sends_a_closure_and_it_runs_as_her(box):
    source = """
        import pwd
        def greeter(greeting):
            return lambda: f"{greeting} {pwd.getpwuid(os.getuid()).pw_name}"
        client.wait(client.exec(greeter("hello")), timeout=30).result
    """
    assert box.python(source, "alice") == "hello alice"


def test_anyone_else_is_told_how_to_join(box):
    refused = box.attempt("python3 -c 'import warlockd; warlockd.Client().exec(\"os:getuid\")'", "bob")
    assert "PermissionDenied" in refused.stderr
    assert "adduser bob warlockd" in refused.stderr


def test_only_root_reads_the_state(box):
    assert not box.holds("ls /var/lib/warlockd", "alice")
    assert not box.holds("ls /var/lib/warlockd", "warlockd")


def test_a_run_can_start_clean(box):
    clean = output_of(box, ["env"], client="warlockd.Client(inherit_env=False)")
    variables = dict(line.split("=", 1) for line in clean.splitlines())
    assert sorted(variables) == [
        *("APPLICATION_ENV", "APPLICATION_PATH", "HOME", "LANG", "LOGNAME", "PATH", "USER"),
        *("WARLOCKD_DUE", "WARLOCKD_SOCKET", "WARLOCKD_TASK_ID"),
    ]
    assert (variables["HOME"], variables["APPLICATION_ENV"]) == ("/home/alice", "production")
    assert "NOTIFY_SOCKET" not in output_of(box, ["env"], user=None)
    assert output_of(box, ["ls", "/proc/self/fd"]).split() == ["0", "1", "2", "3"]  # 3 is ls's own.


def test_a_run_can_use_sudo_and_the_whole_file_system(box):
    box.write("/etc/sudoers.d/alice", "alice ALL=(root) NOPASSWD: /usr/bin/id\n")
    assert output_of(box, "touch ~/file /tmp/work/file; sudo id -un").splitlines()[-1] == "root"
    box.run("test -e /home/alice/file -a -e /tmp/work/file")
    box.write("/usr/lib/modules/6.1/a.ko", "")
    assert "a.ko" in output_of(box, "touch /usr/local/file && find /usr/lib/modules", user=None)


def test_roots_job_is_as_free_as_a_service_with_no_settings(box):
    state = "grep -E '^(Cap|Seccomp|NoNewPrivs)' /proc/self/status; readlink /proc/self/ns/*"
    unconfined = box.run(f"systemd-run --quiet --wait --pipe sh -c {shlex.quote(state)}")
    assert output_of(box, state, user=None).strip() == unconfined
    # The container lacks the right to load modules and set the clock, so it cannot show these being withheld.
    assert {"cap_sys_module", "cap_sys_time"} <= set(box.unit("CapabilityBoundingSet").split())


def test_what_roots_job_mounts_is_seen_by_the_host(box):
    job = {"tag": "mount", "when": "@yearly", "user": "root", "command": "mount -t tmpfs backup /mnt"}
    box.write("/etc/warlockd/conf.d/cron.json", json.dumps({"schedule": [job]}))
    box.run("systemctl reload warlockd; warlockd run-now cron/mount --wait")
    assert box.run("findmnt --noheadings --output SOURCE /mnt; umount /mnt") == "backup"
    until(lambda: box.journal("WARLOCKD_USER=root WARLOCKD_TAG=mount WARLOCKD_STATUS=complete"))


def test_each_run_has_a_cgroup_and_none_is_left(box):
    source = """
        ids = client.exec_many(Command("grep ^0:: /proc/self/cgroup"), [[]] * 30)
        [client.wait(each, timeout=30).output for each in ids]
    """
    cgroups = box.python(source, "alice")
    assert len(set(cgroups)) == 30
    assert all(each.startswith("0::/system.slice/warlockd.service/run-") for each in cgroups)
    left = box.run(f"ls {CGROUP}").split()
    assert not [each for each in cgroups if each.strip().rpartition("/")[2] in left]
    until(
        lambda: not box.holds(f"grep 'populated 0' {CGROUP}/run-*/cgroup.events"), "only spares to have one"
    )
    box.run(f"systemctl stop warlockd; test ! -e {CGROUP}")


def test_a_timeout_kills_the_whole_cgroup(box):
    # Besides a child in a session of its own, it starts one as root, which its fork server may not signal.
    box.write("/etc/sudoers.d/alice", "alice ALL=(root) NOPASSWD: /usr/bin/sleep\n")
    command = "grep ^0:: /proc/self/cgroup; setsid sleep 601 & sudo sleep 602 2>/dev/null & sleep 603"
    task_id = box.python(f"client.exec(Command({command!r}), timeout=5)", "alice")
    until(lambda: box.attempt("pgrep --count --full '^sleep 60[123]'").stdout == "3")
    source = f"task = client.wait({task_id!r}, timeout=30)\ntask.status, task.output"
    status, output = box.python(source, "alice")
    assert status == "timeout"
    until(lambda: box.holds(f"test ! -e /sys/fs/cgroup{output.strip().removeprefix('0::')}"))
    assert not box.holds("pgrep --full '^sleep 60[123]'")


def test_cgroups_that_a_run_made_go_with_it(box):
    command = "own=/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup); mkdir -p $own/a/b; echo $own"
    own = output_of(box, command, user=None).strip()
    assert own.startswith(f"{CGROUP}/run-")
    until(lambda: box.holds(f"test ! -e {own}"))
