"""What journalctl answers."""

from tests.support.waiting import until

NIGHTLY = """
[[schedule]]
tag = "nightly"
when = "@reboot"
command = "echo copying; echo 'no space ✓' >&2; exit 3"
"""


def test_fields_and_priorities(box):
    box.write("/etc/warlockd/warlockd.toml", "[task]\nboot_delay = 0")
    box.write("/etc/warlockd/conf.d/shop.toml", NIGHTLY)
    box.run("systemctl restart warlockd")
    [end] = until(lambda: box.journal("WARLOCKD_TAG=nightly WARLOCKD_STATUS=error"))
    assert (end["PRIORITY"], end["WARLOCKD_APP"], end["_SYSTEMD_UNIT"]) == ("3", "shop", "warlockd.service")

    entries = box.journal(f"WARLOCKD_TAG=nightly WARLOCKD_TASK_ID={end['WARLOCKD_TASK_ID']}")
    assert [(each["PRIORITY"], each.get("WARLOCKD_STATUS")) for each in entries] == [
        ("6", "running"),
        ("6", None),
        ("6", None),
        ("3", "error"),
    ]
    assert [each["MESSAGE"].partition(" | ")[2] for each in entries[1:3]] == ["copying", "no space ✓"]
    assert [each["MESSAGE"] for each in box.journal("-u warlockd -p warning")] == [end["MESSAGE"]]


def test_a_runs_own_messages_have_their_level(box):
    source = """
        def job():
            for level in ("debug", "info", "notice", "warn", "error"):
                warlockd.current().log(f"at {level}", level=level)
        client.wait(client.exec(job, tag="levels"), timeout=30).status
    """
    assert box.python(source, "alice") == "complete"
    until(lambda: box.journal("WARLOCKD_TAG=levels WARLOCKD_STATUS=complete"))
    quoted = [each for each in box.journal("WARLOCKD_TAG=levels") if " | at " in each["MESSAGE"]]
    assert [(each["MESSAGE"].split()[-1], each["PRIORITY"]) for each in quoted] == [
        ("info", "6"),
        ("notice", "5"),
        ("warn", "4"),
        ("error", "3"),
    ]


def test_output_stays_text(box):
    source = r"""
        def job():
            os.write(1, b"<0>a\rPRIORITY=0\x1b[2J\x00\xff\nWARLOCKD_STATUS=error\n" + b"x" * 100_000 + b"\n")
        client.wait(client.exec(job, tag="odd"), timeout=30).status
    """
    assert box.python(source, "alice") == "complete"
    until(lambda: box.journal("WARLOCKD_TAG=odd WARLOCKD_STATUS=complete"))
    entries = box.journal("WARLOCKD_TAG=odd")
    assert {each["PRIORITY"] for each in entries} == {"6"}
    assert all(each["MESSAGE"].isprintable() for each in entries)
    assert sum(each["MESSAGE"].partition(" | ")[2].count("xxxx") for each in entries) == 25_000
    assert not box.journal("WARLOCKD_STATUS=error")


def test_a_flood_does_not_cost_a_failure_its_record(box):
    # journald counts each priority by itself, so the flood is of errors too. The host's limit is made
    # low, which spares the test the tens of thousands of lines that the default would need.
    box.write(
        "/run/systemd/journald.conf.d/low.conf", "[Journal]\nRateLimitIntervalSec=1h\nRateLimitBurst=300"
    )
    box.run("systemctl restart systemd-journald")
    source = """
        def flood():
            for number in range(5000):
                print("line", number)
                warlockd.current().log(f"alarm {number}", level="error")
            raise OSError("the disk is on fire")
        client.wait(client.exec(flood, tag="flood"), timeout=60).status
    """
    try:
        assert box.python(source, "alice") == "error"
        [end] = until(lambda: box.journal("WARLOCKD_TAG=flood WARLOCKD_STATUS=error"))
    finally:
        box.run("rm /run/systemd/journald.conf.d/low.conf; systemctl restart systemd-journald")
    assert end["MESSAGE"].endswith("the disk is on fire")
    assert box.run("journalctl WARLOCKD_TAG=flood | grep -cE '[|] (line|alarm) [0-9]+$'") == "10000"


def test_a_stalled_journal_stalls_no_run(box):
    source = """
        client.wait(client.exec(Command("seq 200000; exit 1"), tag="unheard"), timeout=30).exit_code
    """
    journald = box.run("systemctl show --value --property=MainPID systemd-journald")
    # Not through runuser, which would wait to log its own session.
    box.run(f"kill -STOP {journald}")
    try:
        assert box.python(source) == 1
    finally:
        box.run(f"kill -CONT {journald}")
    until(lambda: box.journal("WARLOCKD_TAG=unheard WARLOCKD_STATUS=error"))
    until(lambda: box.holds("journalctl -p warning --grep=^Dropped"))
