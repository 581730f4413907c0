import json
import os
import pty
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from click.testing import CliRunner

from warlockd.cli.commands.history import history as history_command
from warlockd.cli.commands.plan import next_, plan
from warlockd.cli.render.terminal import text_width
from warlockd.config.load import load_config
from warlockd.errors import WarlockdError
from warlockd.protocol import use_address
from warlockd.store.history import History

OUTAGE = ["--down", "2030-03-07T11:00", "14:00"]
SCHEDULES = [
    {"tag": "distribute", "when": "0 0,12 * * *", "catchup_max_age": 28800, "catchup_buffer": 3600},
    {"tag": "nightly-report", "when": "30 2 * * *"},
    {"tag": "check-failed", "when": "15 * * * *", "catchup": False},
]
HOSTILE = {"tag": "[red]\u5fc3\u8df3 :smile:" + "long" * 30, "when": "@every 1s"}


@pytest.fixture
def configure(tmp_path):
    def write(schedules=SCHEDULES):
        settings = {
            "timezone": "Europe/Berlin",
            "socket": {"path": "s.sock"},
            "app": {"runtime_path": "state"},
            "task": {"catchup": {"enabled": True, "stagger": 10}},
            "schedule": [each if "command" in each else each | {"action": "app:job"} for each in schedules],
        }
        (tmp_path / "agent.json").write_text(json.dumps(settings))
        return ["--config", str(tmp_path / "agent.json")]

    return write


def output_of(command, *arguments, exit_code=0):
    result = CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def program(command):
    return [sys.executable, "-c", f"from warlockd.cli.commands.plan import {command}; {command}()"]


def on_terminal(command, *arguments, columns, **variables):
    screen, terminal = pty.openpty()
    environment = {"COLUMNS": str(columns), "TERM": "xterm", "LANG": "C.UTF-8"} | variables
    with subprocess.Popen([*program(command), *arguments], stdout=terminal, env=environment) as process:
        os.close(terminal)
        chunks = []
        with suppress(OSError):
            while chunk := os.read(screen, 65536):
                chunks.append(chunk)
    os.close(screen)
    assert process.returncode == 0
    return b"".join(chunks).decode()


def test_next_gives_words_and_times():
    arguments = ["30 2 * * *", "--timezone", "europe/berlin", "--from", "2030-03-30", "-n", "2"]
    words, first, second = output_of(next_, *arguments).splitlines()
    assert words == "at 02:30 every day (Europe/Berlin)"
    assert first.startswith("Sat 2030-03-30T02:30:00+01:00")
    assert second.startswith("Sun 2030-03-31T03:00:00+02:00") and second.endswith("after the clocks change")
    times = json.loads(output_of(next_, *arguments, "--json"))
    assert times == ["2030-03-30T02:30:00+01:00", "2030-03-31T03:00:00+02:00"]


def test_next_of_what_is_never_due_again():
    assert "never due again" in output_of(next_, "1000000000")
    assert json.loads(output_of(next_, "@reboot", "--json")) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["0 0 31 2 *"], "February has no day 31"),
        (["0", "0", "a.txt", "b.txt", "a.txt", "b.txt", "1"], "put the expression in quotes"),
        (["@daily", "--timezone", "Berlin"], 'did you mean "Europe/Berlin"'),
        (["@daily", "--from", "soon"], "'soon' is not a time"),
    ],
)
def test_next_refuses_bad_input(arguments, message):
    assert message in output_of(next_, *arguments, exit_code=2)


def test_plan_as_json(configure):
    events = json.loads(output_of(plan, *configure(), *OUTAGE, "--json"))
    assert [list(event) for event in events] == [["at", "due", "tag", "kind", "reason"]] * 29
    assert [(event["at"], event["due"][11:16], event["tag"], event["kind"]) for event in events[:3]] == [
        ("2030-03-07T14:00:00+01:00", "13:15", "check-failed", "skip"),
        ("2030-03-07T14:00:05+01:00", "12:00", "distribute", "catchup"),
        ("2030-03-07T14:15:00+01:00", "14:15", "check-failed", "run"),
    ]
    assert events[-1]["at"] == "2030-03-08T13:15:00+01:00"


def test_plan_draws_the_outage(configure):
    report = output_of(plan, *configure(), *OUTAGE)
    assert report.startswith("If the daemon is down from Thu 7 Mar 2030 11:00 to 14:00 (3h)\n")
    assert re.search(r"^distribute +░+✕░+◆─+●─+●─+ +3$", report, re.MULTILINE)
    assert re.search(r"^nightly-report +░+─+●─+ +1$", report, re.MULTILINE)
    assert "at 14:00:05, for the run due 12:00" in report
    assert "3 runs, the last due 13:15: it has opted out of catch-up" in report
    lines = report.splitlines()
    assert lines[3].index("Fri 8") == lines[5].index("●")


def test_plan_uses_the_history_only_while_the_daemon_is_stopped(configure):
    arguments = configure([{"tag": "yearly", "when": "@yearly"}, {"tag": "boot", "when": "@reboot"}])
    config = load_config(arguments[1])
    with History.open(config.history_file, write=True) as history:
        history.baseline(config.schedules[0], 0)

    def kinds():
        events = json.loads(output_of(plan, *arguments, "--json", "--until", "+6s"))
        return [(event["tag"], event["kind"]) for event in events]

    assert kinds() == [("yearly", "catchup"), ("boot", "run")]
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(config.socket_path)
        listener.listen()
        assert kinds() == []


def test_plan_stays_bounded(configure):
    arguments = configure([{"tag": f"job{number}", "when": "@every 1ms"} for number in range(300)])
    report = output_of(plan, *arguments, "--down", "11:00", "+300d", "--limit", "5")
    assert len(report.splitlines()) < 35 and "and 295 more schedules" in report and "2,000+" in report
    listing = subprocess.run([*program("plan"), *arguments, "--json", "--limit", "7"], capture_output=True)
    assert len(json.loads(listing.stdout)) == 7 and b"stops after 7 events" in listing.stderr


@pytest.mark.parametrize("times", [["1970-01-02", "9998-12-31"], ["now", "+1ms", "--until", "+1ms"]])
def test_plan_draws_any_span(configure, times):
    assert "nightly-report" in output_of(plan, *configure(), "--down", *times)


def test_plan_with_no_schedules(configure):
    assert "No schedules are configured." in output_of(plan, *configure([]))


@pytest.mark.parametrize(
    "times", [["--down", "2030-03-07", "2030-03-06"], [*OUTAGE, "--until", "2030-03-07"]]
)
def test_plan_refuses_times_out_of_order(configure, times):
    assert "is not after" in output_of(plan, *configure(), *times, exit_code=2)


@pytest.mark.parametrize("columns", [40, 80, 200])
def test_a_terminal_gets_lines_that_fit(configure, columns):
    screen = on_terminal("plan", *configure([*SCHEDULES, HOSTILE]), *OUTAGE, columns=columns)
    lines = re.sub(r"\x1b\[[0-9;]*m", "", screen).splitlines()
    assert "\x1b[32m" in screen
    assert max(map(text_width, lines)) <= columns
    [ruler] = [line for line in lines if "┬" in line]
    rows = lines[lines.index(ruler) :][:5]
    assert {text_width(row) for row in rows} == {min(columns, 144)}
    assert rows[4].startswith("[red]\u5fc3")


def test_no_color(configure):
    screen = on_terminal("plan", *configure(), *OUTAGE, columns=80, NO_COLOR="1")
    assert "◆" in screen and not re.search(r"\x1b\[(\d+;)*3\dm", screen)


def test_an_ascii_output_gets_an_ascii_timeline(configure):
    screen = on_terminal(
        "plan", *configure([*SCHEDULES, HOSTILE]), *OUTAGE, columns=80, PYTHONIOENCODING="ascii"
    )
    assert screen.isascii() and "C" in screen and "\\u2" not in screen


def test_plan_finds_a_daemon_whose_socket_has_a_long_path(tmp_path):
    (folder := tmp_path / ("deep" * 30)).mkdir()
    config = folder / "agent.json"
    config.write_text(json.dumps({"socket": {"path": "s.sock"}}))
    assert output_of(plan, "--config", str(config)).startswith("If the daemon starts now")
    with socket.socket(socket.AF_UNIX) as listener:
        use_address(listener.bind, str(folder / "s.sock"))
        listener.listen()
        assert output_of(plan, "--config", str(config)).startswith("From now")


def test_history(configure):
    arguments = configure([SCHEDULES[0], HOSTILE, {"command": "echo \x1b[2J\nx", "when": "@daily"}])
    assert json.loads(output_of(history_command, *arguments, "--json")) == []
    config = load_config(arguments[1])
    assert not os.path.exists(config.runtime_path)
    with History.open(config.history_file, write=True) as history:
        for entry in config.schedules:
            history.baseline(entry, 1893456000)
        began = time.time() - 7200
        history.mark_started(config.schedules[0], 1893456000, True, began)
        history.mark_finished(config.schedules[0], "error", 3, began + 1.5)
        records = json.loads(output_of(history_command, *arguments, "--json"))
        assert sorted(records, key=str) == sorted(history.all().values(), key=str)
    _, hostile, distribute, command = output_of(history_command, *arguments).splitlines()
    assert hostile.startswith(HOSTILE["tag"]) and command.startswith(r"echo \x1b[2J\nx")
    assert re.split("  +", distribute) == [
        "distribute",
        "0 0,12 * * *",
        "error",
        "2030-01-01 01:00:00",
        "2h ago as a catch-up, took 1.5s, exit 3",
    ]


def test_a_damaged_history_is_an_error(configure, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "schedule.db").write_text("nonsense" * 100)
    with pytest.raises(WarlockdError, match=r"schedule\.db: file is not a database"):
        output_of(history_command, *configure(), "--json")
    assert os.listdir(tmp_path / "state") == ["schedule.db"]
