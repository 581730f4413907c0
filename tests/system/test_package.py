"""The package's contents, and its life from install to purge."""

import subprocess

import pytest

from tests.support.waiting import until
from tests.system.box import package
from warlockd import __version__
from warlockd.cli import group

COMMANDS = group.list_commands(None)
CLOSURE = """
    def adder(n):
        return lambda m: n + m
    client.wait(client.exec(adder(2), [3]), timeout=30).result
"""
# Debian 12's croniter skips this day.
FIRST_OF_MARCH = """
    from datetime import UTC, datetime
    warlockd.Cron("0 0 1,31 * *").next(datetime(2027, 2, 2, tzinfo=UTC)).isoformat()
"""
NEXT_VERSION = """
dpkg-deb --raw-extract /root/warlockd.deb next
sed -i 's/^Version: .*/Version: 99/' next/DEBIAN/control
sed -i 's/^__version__ = .*/__version__ = "99"/' next/usr/lib/python3/dist-packages/warlockd/__init__.py
echo '# A new comment.' >>next/etc/warlockd/warlockd.toml
dpkg-deb -Znone --build next next.deb
"""
RECORDS = 'list(warlockd.History.open("/var/lib/warlockd/schedule.db").all().values())'


def test_lintian_finds_no_error():
    done = subprocess.run(["lintian", "--fail-on=error", package()], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_installing_starts_and_enables_it(fresh):
    assert (fresh.unit("ActiveState"), fresh.unit("UnitFileState")) == ("active", "enabled")
    assert fresh.python(CLOSURE, "alice") == 5
    assert fresh.run("warlockd --version; python3 -m warlockd check", "alice").startswith(
        f"warlockd {__version__}\n/etc/warlockd/warlockd.toml is good"
    )
    assert fresh.run("id -gn warlockd") == "warlockd"
    assert not fresh.journal("-u warlockd -p warning")
    assert fresh.attempt("dpkg --verify warlockd").stdout == ""
    verified = fresh.attempt("systemd-analyze verify warlockd.service")
    assert (verified.returncode, verified.stderr) == (0, "")


def test_the_settings_that_the_config_suggests_are_good(box):
    box.run(r"sed -i -E 's/^# (\[|\w+ = )/\1/' /etc/warlockd/warlockd.toml")
    assert "is good: 1 schedule" in box.run("warlockd check")
    box.run("python3 -m json.tool $(sed -n 's/^#:schema //p' /etc/warlockd/warlockd.toml)")
    box.run("python3 -m json.tool /usr/share/warlockd/app.schema.json")


def test_the_library_leaves_the_systems_python_as_it_was(box):
    assert box.python(FIRST_OF_MARCH, "alice") == "2027-03-01T00:00:00+00:00"
    source = """
        import importlib.util, sys
        [getattr(warlockd, name) for name in warlockd.__all__]
        [importlib.util.find_spec(name) for name in ("croniter", "msgspec")], "warlockd" in str(sys.path)
    """
    assert box.python(source, "alice") == [[None, None], False]


def test_it_lives_beside_debians_own_cloudpickle_and_croniter(bare):
    bare.install(beside_rivals=True)
    assert bare.python(CLOSURE) == 5
    assert bare.python("    import croniter" + FIRST_OF_MARCH) == "2027-03-01T00:00:00+00:00"
    assert "/dist-packages/" in bare.python("import cloudpickle\ncloudpickle.__file__")


def test_a_virtualenv_with_nothing_in_it_can_be_an_app(box):
    box.run("python3 -m venv --without-pip /tmp/work/venv")
    box.write("/etc/warlockd/conf.d/shop.toml", '[app]\nuser = "alice"\npython = "/tmp/work/venv/bin/python"')
    box.run("systemctl reload warlockd")
    source = """
        import sys
        client = warlockd.Client(app="shop")
        client.wait(client.exec(lambda: [sys.prefix, warlockd.current().attempt]), timeout=30).result
    """
    assert box.python(source, "alice") == ["/tmp/work/venv", 1]


def test_every_command_loads_and_is_in_the_man_page(installed):
    page = installed.attempt("MANWIDTH=200 man --warnings warlockd")
    assert (page.returncode, page.stderr) == (0, "")
    assert [name for name in COMMANDS if f"   warlockd {name} [OPTIONS]" not in page.stdout] == []
    assert "--pidfile FILE" in page.stdout
    listing = installed.run("warlockd --help")
    assert [name for name in COMMANDS if f"  {name} " not in listing] == []


def test_the_command_line_works_with_debians_libraries(box):
    box.write("/etc/warlockd/warlockd.toml", "[task.catchup]\nenabled = true")
    box.write("/etc/warlockd/conf.d/shop.toml", '[[schedule]]\ntag = "t"\nwhen = "@daily"\ncommand = "true"')
    box.run("systemctl reload warlockd")
    box.write("/home/alice/errands.py", "def shout(word):\n    print(word.upper())", "alice")
    assert "HELLO" in box.run("cd; warlockd exec --wait errands:shout '\"hello\"'", "alice")
    assert box.attempt("warlockd exec --wait -- sh -c 'exit 3'", "alice").returncode == 3
    task_id = box.python("client.exec(Command('echo printed'))")
    expected = {
        f"wait {task_id}": "complete",
        f"show {task_id}": "printed",
        f"logs {task_id}": "printed",
        "tasks": "errands:shout",
        "status": "warlockd",
        "schedules": "shop/t",
        "why shop/t": "shop/t",
        "plan": "shop/t",
        "history": "baseline",
        "next @daily": "00:00",
        "metrics": "warlockd_",
    }
    for command, text in expected.items():
        # On a terminal, where it draws with rich.
        on_terminal = f"TERM=xterm script --quiet --return --command 'stty cols 200; warlockd {command}'"
        assert text in box.run(f"{on_terminal} /dev/null"), command


@pytest.mark.parametrize(
    "script",
    [
        "source /usr/share/bash-completion/completions/warlockd; COMP_WORDS=(warlockd relo) COMP_CWORD=1;"
        " _warlockd_completion warlockd; echo $COMPREPLY",
        "fish --no-config -c 'source /usr/share/fish/vendor_completions.d/warlockd.fish;"
        ' complete --do-complete "warlockd relo"\'',
        # Outside a line editor there is nothing to add the matches to, so they are printed.
        "zsh -fc 'autoload -U compinit; compinit -D; _describe() { print ${(P)argv[-2]} }; "
        "words=(warlockd relo) CURRENT=2; $_comps[warlockd]'",
    ],
    ids=["bash", "fish", "zsh"],
)
def test_completion(installed, script):
    assert installed.run(f"set +eu; {script}; true").startswith("reload")


def test_needrestart_leaves_a_run_alone(box):
    task_id = box.python('client.exec(Command("sleep 600"))', "alice")
    until(lambda: box.holds("pgrep --uid alice --exact sleep"))
    pid = box.unit("MainPID")
    box.run("systemd-run --unit=bystander sleep 600")
    bystander = "systemctl show --value --property=MainPID bystander"
    other_pid = box.run(bystander)
    # As an upgrade of the C library would.
    box.run("libc=$(realpath /lib/*-linux-gnu/libc.so.6); cp -p $libc $libc.new; mv $libc.new $libc")
    # Others that it would restart have no part in this test.
    box.write("/etc/needrestart/conf.d/test.conf", "$nrconf{blacklist_rc} = [qr(^(?!warlockd|bystander))];")
    report = box.attempt("needrestart -l -r a")
    assert box.run(bystander) != other_pid, report
    assert "warlockd.service" in (report.stdout + report.stderr).partition("deferred")[2]
    assert box.unit("MainPID") == pid
    assert box.python(f"client.get({task_id!r}).status", "alice") == "running"
    assert box.python(f"client.cancel_task({task_id!r})", "alice")


def test_upgrade_remove_and_purge(fresh):
    box, config = fresh, "[task.catchup]\nenabled = true"
    box.write("/etc/warlockd/warlockd.toml", config)
    box.write("/etc/warlockd/conf.d/shop.toml", '[[schedule]]\ntag = "t"\nwhen = "@yearly"\ncommand = "true"')
    box.run("systemctl restart warlockd")
    records = until(lambda: box.python(RECORDS))
    pending = box.python('client.exec_delay(3600, lambda: "kept")', "alice")
    # It ends only once the upgrade has begun to stop the daemon.
    held = "until systemctl status warlockd | grep -q 'Stopping: 1 running'; do sleep 0.05; done"
    running = box.python(f"client.exec(Command({held!r}))", "alice")
    statuses = f"[client.get(each).status for each in {[pending, running]}]"

    box.run(NEXT_VERSION + "dpkg --force-confold --install next.deb")
    assert box.python('client.request("ping")["version"]') == "99"
    assert box.run("cat /etc/warlockd/warlockd.toml") == config
    assert box.python(RECORDS) == records
    assert box.python(statuses, "alice") == ["pending", "complete"]

    box.run("dpkg --remove warlockd")
    assert not box.holds("pgrep --full 'warlock[d] run'")
    assert box.run("find /usr -ipath '*warlockd*'") == ""
    box.run("test -s /var/lib/warlockd/tasks.db -a -s /etc/warlockd/warlockd.toml")

    box.run("dpkg --install next.deb")
    assert box.python(RECORDS) == records
    assert box.python(statuses, "alice") == ["pending", "complete"]

    box.run("dpkg --purge warlockd")
    left = box.run("find /etc /usr /var/lib /run/warlock* -path '*warlockd*' ! -type d 2>/dev/null || true")
    assert left == "/etc/warlockd/conf.d/shop.toml", "only what the administrator added stays"
    box.run("test ! -e /var/lib/warlockd -a ! -e /run/warlockd")
