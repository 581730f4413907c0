"""Starting, stopping, reloading and failing, as systemd sees them."""

import subprocess

from tests.support.waiting import until

MAIN = "/etc/warlockd/warlockd.toml"
SHOP = "/etc/warlockd/conf.d/shop.toml"
TICKING = '[[schedule]]\ntag = "tick"\nwhen = "@every 1s"\ncommand = "id -un >>/tmp/work/ticks"\n'
NEVER_DUE = '[[schedule]]\ntag = "bad"\nwhen = "0 0 31 2 *"\ncommand = "true"\n'
HELD = "touch /tmp/work/began; until [ -e /tmp/work/go ]; do sleep 0.05; done"


def start_held_run(box):
    task_id = box.python(f"client.exec(Command({HELD!r}))", "alice")
    until(lambda: box.holds("test -e /tmp/work/began"))
    return task_id


def messages(box, query="-u warlockd"):
    return "\n".join(entry["MESSAGE"] for entry in box.journal(query))


def test_the_socket_answers_once_it_is_started(box):
    # Many schedules make the start slow, and this client does not try twice.
    entries = (f'[[schedule]]\ntag = "t{n}"\nwhen = "0 3 1 1 *"\ncommand = "true"\n' for n in range(3000))
    box.write(SHOP, "".join(entries))
    source = """
        import subprocess
        subprocess.run(["systemctl", "restart", "warlockd"], check=True)
        warlockd.Client(connect_timeout=0).request("ping")["pid"]
    """
    assert box.python(source) == int(box.unit("MainPID"))


def test_the_status_line_follows_the_work(box):
    assert box.unit("StatusText") == "0 running, 0 pending, 0 schedules"
    start_held_run(box)
    box.python('client.exec_delay(3600, Command("true"))', "alice")
    until(lambda: box.unit("StatusText") == "1 running, 1 pending, 0 schedules")
    box.run("touch /tmp/work/go")
    until(lambda: box.unit("StatusText") == "0 running, 1 pending, 0 schedules")


def test_a_file_dropped_in_runs_as_the_warlockd_user(box):
    box.write(SHOP, TICKING)
    assert until(lambda: box.attempt("head -n 1 /tmp/work/ticks").stdout) == "warlockd"
    until(lambda: box.unit("StatusText").endswith("1 schedules"))
    assert "is good: 1 schedule in 2 apps" in box.run("warlockd check")


def test_reload_succeeds_with_a_good_file_and_fails_with_a_bad_one(box):
    pid = box.unit("MainPID")
    box.write(SHOP, TICKING)
    box.run("systemctl reload warlockd")
    assert box.unit("StatusText").endswith("1 schedules")

    box.write(SHOP, NEVER_DUE)
    assert not box.holds("systemctl reload warlockd")
    assert "never due" in messages(box, "-u warlockd -p err")
    assert "part of the config is refused" in box.unit("StatusText")
    box.run("rm -f /tmp/work/ticks")
    until(lambda: box.holds("test -e /tmp/work/ticks"), "the last good version to run")

    box.run(f"rm {SHOP}")
    box.write(MAIN, "timezone = ")
    assert not box.holds("systemctl reload warlockd")
    box.write(MAIN, 'timezone = "Europe/London"')
    box.run("systemctl reload warlockd")
    assert (box.unit("ActiveState"), box.unit("MainPID")) == ("active", pid)


def test_reload_finds_a_socket_that_the_config_has_moved(box):
    box.write(MAIN, '[socket]\npath = "/run/elsewhere/w.sock"')
    box.run("systemctl restart warlockd; systemctl reload warlockd; test -S /run/elsewhere/w.sock")


def test_a_bad_main_file_exits_with_78_and_stays_down(box):
    box.write(MAIN, 'timezone = "Mars/Olympus"')
    assert not box.holds("systemctl restart warlockd")
    # One that is to be started again would be "activating", in "auto-restart".
    state = [box.unit(name) for name in ("ActiveState", "SubState", "ExecMainStatus", "NRestarts")]
    assert state == ["failed", "failed", "78", "0"]
    until(lambda: "Mars/Olympus" in messages(box, "-u warlockd -p err"))


def test_the_watchdog_spares_a_live_loop_and_replaces_a_stuck_one(box):
    box.write("/etc/systemd/system/warlockd.service.d/test.conf", "[Service]\nWatchdogSec=4s\nRestartSec=0")
    box.run("systemctl daemon-reload; systemctl restart warlockd")
    pid, pats = box.unit("MainPID"), set()
    until(lambda: pats.add(box.unit("WatchdogTimestampMonotonic")) or len(pats) > 3, "three pats")
    assert box.unit("MainPID") == pid

    task_id = start_held_run(box)
    box.run(f"kill -STOP {pid}")
    until(lambda: box.unit("NRestarts") == "1" and box.unit("ActiveState") == "active")
    assert "Watchdog timeout" in messages(box)
    assert "in turn" in messages(box, "-u warlockd -p err"), "the log says where it was stuck"
    assert box.python(f"client.get({task_id!r}).status", "alice") == "interrupted"
    assert not box.holds("pgrep --uid alice")


def test_a_killed_daemon_takes_its_runs_along_and_comes_back(box):
    task_id = start_held_run(box)
    box.run(f"kill -KILL {box.unit('MainPID')}")
    until(lambda: box.unit("NRestarts") == "1" and box.unit("ActiveState") == "active")
    assert not box.holds("pgrep --uid alice")
    assert box.python(f"client.get({task_id!r}).status", "alice") == "interrupted"


def test_a_stop_waits_for_runs_even_past_the_units_own_timeout(box):
    box.write("/etc/systemd/system/warlockd.service.d/test.conf", "[Service]\nTimeoutStopSec=2s")
    box.run("systemctl daemon-reload")
    task_id = start_held_run(box)
    box.run("systemctl stop --no-block warlockd")
    until(lambda: box.unit("StatusText").startswith("Stopping: 1 running"))
    box.run("sleep 3; touch /tmp/work/go")  # That systemd does nothing has no event to wait for.
    until(lambda: box.unit("SubState") in ("dead", "failed"))
    assert box.unit("Result") == "success"
    box.run("systemctl start warlockd")
    assert box.python(f"client.get({task_id!r}).status", "alice") == "complete"


def test_the_stop_command_leaves_it_stopped(box):
    assert not box.holds("warlockd stop", "alice")
    box.run("warlockd stop")
    until(lambda: box.unit("ActiveState") == "inactive")
    assert (box.unit("SubState"), box.unit("Result")) == ("dead", "success")


def test_the_restart_command_keeps_the_service_and_its_cgroups(box):
    where = 'client.wait(client.exec(Command("cat /proc/self/cgroup")), timeout=30).output'
    pid, instance = box.unit("MainPID"), box.python('client.request("ping")["instance"]')
    box.python(where)
    box.run("warlockd restart")
    until(lambda: box.unit("ActiveState") == "active")
    assert box.python('client.request("ping")["instance"]') != instance
    assert (box.unit("MainPID"), box.unit("NRestarts")) == (pid, "0")
    assert "/warlockd.service/run-" in box.python(where)
    assert len(box.journal("-u warlockd PRIORITY=5 _TRANSPORT=journal --grep='is ready'")) == 2
    box.run("systemctl reload warlockd")


def test_the_restart_command_waits_for_runs_even_past_the_units_own_timeout(box):
    box.write("/etc/systemd/system/warlockd.service.d/test.conf", "[Service]\nTimeoutStartSec=2s")
    box.run("systemctl daemon-reload")
    task_id = start_held_run(box)
    restart = subprocess.Popen(box.argv("warlockd restart"))
    until(lambda: box.unit("StatusText").startswith("Restarting: 1 running"))
    box.run("sleep 3")
    assert box.unit("ActiveState") == "reloading"
    box.run("touch /tmp/work/go")
    assert restart.wait() == 0
    until(lambda: box.unit("ActiveState") == "active")
    assert box.unit("NRestarts") == "0"
    assert box.python(f"client.get({task_id!r}).status", "alice") == "complete"


def test_it_detaches_with_debians_python_daemon(box):
    box.run("warlockd run --daemon --pidfile /tmp/work/pid", "bob")
    try:
        assert box.python('client.wait(client.exec("os:getuid"), timeout=30).result == os.getuid()', "bob")
        assert box.attempt("warlockd run --daemon", "bob").returncode == 1
        box.run("warlockd restart; kill -0 $(cat /tmp/work/pid)", "bob")
    finally:
        box.run("warlockd stop", "bob")
    assert box.run("tail -n 1 ~/.local/state/warlockd/warlockd.log", "bob").endswith("Stopped")


def test_what_fell_due_during_a_stop_runs_once(box):
    box.write(MAIN, "[task]\nboot_delay = 0\n[task.catchup]\nenabled = true\nbuffer = 0\nstagger = 0")
    box.write(
        SHOP, '[[schedule]]\ntag = "sync"\nwhen = "@every 6s"\naction = "shop:sync"\n[app]\npath = "/srv"'
    )
    box.write(
        "/srv/shop.py",
        "import warlockd\ndef sync():\n    print('caught up' if warlockd.current().catchup else 'on time')",
    )
    box.run("systemctl restart warlockd")
    until(lambda: "| on time" in messages(box, "WARLOCKD_TAG=sync"))
    box.run("systemctl stop warlockd")
    source = """
        import time
        time.sleep(6.05 - time.time() % 6)
        [record["status"] for record in warlockd.History.open("/var/lib/warlockd/schedule.db").all().values()]
    """
    assert box.python(source) == ["complete"]
    box.run("systemctl start warlockd")
    until(lambda: "| caught up" in messages(box, "WARLOCKD_TAG=sync"))
    until(lambda: "| on time" in messages(box, "WARLOCKD_TAG=sync").partition("| caught up")[2])
    assert messages(box, "WARLOCKD_TAG=sync").count("| caught up") == 1


def test_the_user_unit_is_a_daemon_of_ones_own(box):
    box.run("loginctl enable-linger bob; systemctl start user@$(id -u bob)")

    def as_bob(script):
        return box.attempt(f"export XDG_RUNTIME_DIR=/run/user/$UID; cd; {script}", "bob")

    assert as_bob("systemctl --user is-enabled warlockd").stdout == "disabled"
    assert as_bob("systemctl --user enable --now warlockd").returncode == 0
    # This client has no XDG_RUNTIME_DIR, and the service would refuse bob.
    source = 'client.wait(client.exec(Command("cat /proc/self/cgroup; env"), tag="mine"), timeout=30).output'
    output = box.python(source, "bob")
    assert "/app.slice/warlockd.service/run-" in output
    assert not [
        name for name in ("NOTIFY_SOCKET", "WATCHDOG", "JOURNAL_STREAM", "MANAGERPID") if name in output
    ]
    until(
        lambda: box.journal("_SYSTEMD_USER_UNIT=warlockd.service WARLOCKD_TAG=mine WARLOCKD_STATUS=complete")
    )

    app = "/home/bob/.config/warlockd/conf.d/notes.toml"
    box.write(app, TICKING, "bob")
    assert as_bob("systemctl --user reload warlockd").returncode == 0
    assert until(lambda: box.attempt("head -n 1 /tmp/work/ticks").stdout) == "bob"
    box.write(app, NEVER_DUE, "bob")
    assert as_bob("systemctl --user reload warlockd").returncode == 1
    box.run("loginctl disable-linger bob; systemctl stop user@$(id -u bob)")
    assert not box.holds("pgrep --uid bob --full warlockd")
