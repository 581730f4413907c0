"""Imported crontabs, as several users under the service."""

from tests.support.waiting import until

SERVERS = "pgrep --list-full --full '^sleep 70[12]' | sort"
RESTART_SERVER = "@yearly (sleep 0.05; sleep 701 & exec sleep 702) &\n"


def run_each(box, app, user=None):
    """What each of an app's schedules prints."""
    source = f"""
        names = [each["name"] for each in client.schedules() if each["app"] == {app!r}]
        [client.wait(client.run_now(name), timeout=30).output for name in names]
    """
    return box.python(source, user)


def test_each_job_of_a_system_crontab_runs_as_under_cron(box):
    box.write("/tmp/work/job", '#!/bin/sh\necho "$(id -un) $PWD $(umask) $(cat)"; exit 1\n')
    crontab = "PATH=/tmp/work:/usr/bin\n@yearly root job\n@yearly alice job%input\n@yearly bob job\n"
    box.run(
        "chmod 777 /tmp/work/job; warlockd import-crontab --system - >/etc/warlockd/conf.d/cron.toml",
        input=crontab.encode(),
    )
    box.run("warlockd check; systemctl reload warlockd")
    expected = ["root /root 0022 \n", "alice /home/alice 0022 input\n", "bob /home/bob 0022 \n"]
    assert run_each(box, "cron") == expected
    assert run_each(box, "cron", "alice") == expected[1:2]
    assert box.run("warlockd status").startswith("All is well.")


def start_servers(box, app, user=None):
    run_each(box, app, user)
    until(lambda: box.attempt(SERVERS).stdout.count("\n") == 1)
    until(lambda: not box.holds("grep -r . /sys/fs/cgroup --include=cgroup.procs | grep -F /left/"))
    return box.run(SERVERS)


def test_a_server_that_a_job_starts_outlives_the_service(box):
    box.run(
        "warlockd import-crontab --user bob - >/etc/warlockd/conf.d/bob.toml; systemctl reload warlockd",
        input=RESTART_SERVER.encode(),
    )
    servers = start_servers(box, "bob")
    box.run("systemctl restart warlockd; dpkg --install /root/warlockd.deb; systemctl stop warlockd")
    assert box.run(SERVERS) == servers
    box.run("systemctl stop 'warlockd-left-*.scope'")
    assert not box.holds(SERVERS)


def test_it_outlives_a_users_own_daemon_too(fresh):
    session = "export XDG_RUNTIME_DIR=/run/user/$(id -u); "
    fresh.run("loginctl enable-linger bob; systemctl start user@$(id -u bob)")
    fresh.run(
        session + "mkdir -p ~/.config/warlockd; warlockd import-crontab - >~/.config/warlockd/warlockd.toml; "
        "systemctl --user start warlockd",
        "bob",
        input=RESTART_SERVER.encode(),
    )
    servers = start_servers(fresh, "main", "bob")
    fresh.run(session + "systemctl --user restart warlockd", "bob")
    assert fresh.run(SERVERS) == servers
