"""Looking at the daemon and steering its schedules."""

import os
import re
import signal
import socket
import termios

import pytest

from tests.support.daemon import Daemon, timestamp
from tests.support.terminal import Terminal, as_json, complaint, printed, spawn
from tests.support.waiting import PATIENCE
from warlockd import InvalidTask
from warlockd.daemon.events import MAX_SUBSCRIPTIONS

AWKWARD = 'say "hi" \\ there'
NEW_YEAR = "0 0 1 1 *"
SAMPLE = re.compile(r'(warlockd_[a-z_]+)(\{(?:[a-z]+="(?:[^"\\\n]|\\["\\n])*",?)+\})? ([-+.e0-9]+)')


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("shop"))
    daemon.add_app("books", schedule=[{"tag": "ledger", "when": NEW_YEAR, "command": "echo balanced"}])
    schedules = [
        {"tag": "nightly-report", "when": "30 2 * * *", "action": "jobs:fail"},
        {"tag": AWKWARD, "when": NEW_YEAR, "command": "true"},
        {"tag": "poison", "when": "0 0 31 2 *", "command": "true"},
        *({"when": NEW_YEAR, "action": "jobs:say", "args": word} for word in ("one", "two")),
        {"when": NEW_YEAR, "command": "echo untagged"},
    ]
    daemon.start(at="2030-03-07T12:00", schedule=schedules, process={"queues": {"mail": 1}})
    for name in ("nightly-report", "books/ledger"):
        daemon.client.wait(daemon.client.run_now(name), PATIENCE)
    yield daemon
    daemon.close()


def test_status_puts_health_first(shop, shared):
    assert printed(shared, "status").startswith("All is well.\n")
    status = printed(shop, "status")
    assert status.startswith("Needs attention: part of the config is refused; 1 schedule failing.\n")
    assert "February" in status and re.search("nightly-report +failed .* ValueError: boom", status)
    assert as_json(shop, "status")["schedules"] == {"total": 6, "paused": 0, "failing": 1}


def test_status_tells_of_a_backlog(daemon):
    daemon.start(at="2030-03-07T12:00", process={"limit": 1})
    daemon.client.exec_many("jobs:hang", [[]] * 4)
    daemon.client.exec_delay(7200, "jobs:nothing", priority=1, tag="later")
    daemon.advance(600)
    status = printed(daemon, "status")
    assert status.startswith("Needs attention: 3 tasks waiting up to 10m")
    assert "tasks 1/1" in status and "later in 1h 50m" in status


def test_schedules_are_told_in_words_soonest_first(shop):
    first = printed(shop, "schedules").splitlines()[1]
    assert re.match(
        r"nightly-report +at 02:30 every day +2030-03-08 02:30:00 +in 14h \d+m +error .*✕$", first
    )
    assert [each["name"] for each in as_json(shop, "schedules", "--app", "books")] == ["books/ledger"]
    assert [each["name"] for each in as_json(shop, "schedules", "--failing")] == ["nightly-report"]


@pytest.mark.parametrize(
    "command", ["why", "run-now", "pause", "resume", "logs", "show", "wait", "retry", "cancel"]
)
def test_a_mistyped_tag_gets_the_nearest(shop, command):
    assert "Did you mean 'nightly-report'?" in complaint(shop, command, "Nighly-report")


def test_other_advice_on_tags(shop):
    assert "Did you mean 'books/ledger'?" in complaint(shop, "pause", "ledgr")
    assert "Did you mean --tag 'books/ledger'?" in complaint(shop, "tasks", "--tag", "ledgr", status=0)
    assert "February" in complaint(shop, "run-now", "poison")
    assert "give each a tag" in complaint(shop, "run-now", "jobs:say")
    assert "no run of" in complaint(shop, "logs", AWKWARD)


def test_pause_run_now_and_resume(shop):
    assert printed(shop, "pause", "ledger") == "Paused books/ledger.\n"
    assert "already" in printed(shop, "pause", "books/ledger")
    assert "paused" in printed(shop, "schedules", "--app", "books")
    assert printed(shop, "run-now", "ledger", "--wait") == "balanced\n"
    assert printed(shop, "retry", "books/ledger", "--wait") == "balanced\n"
    assert printed(shop, "logs", "ledger", "-n", 3) == "balanced\n" * 3
    assert "next runs on Wed 1 Jan 2031 at 00:00 UTC" in printed(shop, "resume", "ledger")


@pytest.mark.parametrize("name", ["books/ledger", "echo untagged"])
def test_logs_follow_a_schedule_into_its_next_runs(daemon, name):
    daemon.add_app("books", schedule=[{"tag": "ledger", "when": "@hourly", "command": "echo untagged"}])
    daemon.start(at="2030-03-07T12:30", schedule=[{"when": "@hourly", "command": "echo untagged"}])
    process = spawn(daemon, "logs", "-f", name)
    try:
        assert b"waiting for the next run" in process.stderr.readline()
        for _ in range(2):
            daemon.advance(3600)
            assert process.stdout.readline() == b"untagged\n"
            for task in daemon.client.tasks():
                daemon.client.wait(task.id, PATIENCE)
    finally:
        process.send_signal(signal.SIGINT)
        output, error = process.communicate(timeout=PATIENCE)
    assert (output, error.count(b"==>")) == (b"", 2)


def samples_in(text):
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    matches = [SAMPLE.fullmatch(line) for line in lines]
    assert all(matches), text
    for match in matches:
        assert f"# TYPE {re.sub('_(bucket|sum|count)$', '', match[1])} " in text
    samples = {match[1] + (match[2] or ""): float(match[3]) for match in matches}
    assert len(samples) == len(lines), "a series is repeated"
    return samples


def test_metrics(shop):
    samples = samples_in(printed(shop, "metrics"))
    success = 'warlockd_schedule_last_success_timestamp_seconds{schedule="%s",app="%s"}'
    assert samples[success % (r"say \"hi\" \\ there", "main")] == 0
    assert timestamp("2030-03-07T12:00") < samples[success % ("books/ledger", "books")] < shop.now()
    assert samples['warlockd_schedule_failing{schedule="nightly-report",app="main"}'] == 1
    assert samples['warlockd_runs_total{status="error"}'] == samples["warlockd_config_problems"] == 1
    assert samples['warlockd_queue_slots_limit{queue="mail"}'] == 1
    buckets = [value for name, value in samples.items() if "start_delay_seconds_bucket" in name]
    assert buckets == sorted(buckets) and buckets[-1] == samples["warlockd_start_delay_seconds_count"] >= 2
    assert len(as_json(shop, "metrics")) == len(samples)


def test_metrics_show_how_long_the_loop_kept_others_waiting(shop):
    before = shop.client.status()["loop_lag"]
    samples = samples_in(printed(shop, "metrics"))
    after = shop.client.status()["loop_lag"]
    turns = samples["warlockd_loop_lag_seconds_count"]
    assert sum(before["counts"]) < turns < sum(after["counts"])
    assert samples['warlockd_loop_lag_seconds_bucket{le="+Inf"}'] == turns
    assert before["sum"] < samples["warlockd_loop_lag_seconds_sum"] < after["sum"]
    assert 0 < before["max"] <= samples["warlockd_loop_lag_max_seconds"] <= after["max"]


def test_the_metrics_file_is_replaced_and_says_when_the_daemon_is_down(shop, daemon, tmp_path):
    (folder := tmp_path / "collector").mkdir()
    file = folder / "warlockd.prom"
    assert printed(shop, "metrics", "-o", file) == ""
    with file.open() as reader:
        complaint(daemon, "metrics", "-o", file)
        assert samples_in(reader.read())["warlockd_up"] == 1
    assert samples_in(file.read_text()) == {"warlockd_up": 0}
    assert (os.listdir(folder), file.stat().st_mode & 0o777) == (["warlockd.prom"], 0o644)
    assert "cannot write" in complaint(shop, "metrics", "-o", folder)
    assert not list(tmp_path.glob("*.draft"))


def test_top_in_a_pipe_prints_once(shop):
    assert re.search("FAILED\n.*nightly-report.*ValueError: boom", printed(shop, "top"))
    assert [task["name"] for task in as_json(shop, "top")["failed"]] == ["nightly-report"]


def test_top_follows_events_resizes_and_outlasts_the_daemon(daemon):
    daemon.start(process={"limit": 1}, schedule=[{"tag": "yearly", "when": NEW_YEAR, "command": "true"}])
    with Terminal(daemon, "top") as terminal:
        terminal.frame_where(lambda text: "all is well" in text and "yearly" in text)
        hanging = daemon.client.exec("jobs:hang", tag="stuck")
        terminal.frame_where(lambda text: re.search("RUNNING.*\n.*stuck", text))
        daemon.client.exec("jobs:fail")
        terminal.frame_where(lambda text: "1 task waiting" in text)
        daemon.client.cancel_task(hanging)
        terminal.frame_where(lambda text: "ValueError: boom" in text)
        daemon.client.pause("yearly")
        terminal.frame_where(lambda text: "yearly" not in text)
        terminal.resize(40, 14)
        lines = terminal.frame_where(lambda text: len(text.splitlines()[0]) == 40)
        assert len(lines) == 13 and max(map(len, lines)) == 40 and "jobs:fail" in "".join(lines)
        daemon.stop()
        terminal.frame_where(lambda text: "Waiting for the daemon" in text)
        daemon.start()
        terminal.frame_where(lambda text: "all is well" in text)
        os.write(terminal.fd, b"q")
        terminal.finish()
        assert terminal.process.returncode == 0 and b"\x1b[?1049l" in terminal.raw
        assert termios.tcgetattr(terminal.fd)[3] & termios.ECHO


def test_only_those_who_ask_hear_of_mere_changes(running):
    client = running.client
    with client.subscribe("*") as events, client.subscribe("daemon.changed") as changes:
        assert changes.next(PATIENCE).name == "daemon.changed"
        running.configure(process={"limit": 9})
        assert changes.next(PATIENCE).name == "daemon.changed"
        client.exec_delay(3600, "jobs:nothing")
        assert changes.next(PATIENCE).name == "daemon.changed"
        client.exec("jobs:nothing")
        assert events.next(PATIENCE).name == "task.started"


def test_subscriptions_have_a_limit(running):
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as answers:
        connection.connect(running.socket)
        for ref in range(MAX_SUBSCRIPTIONS):
            connection.sendall(b'{"v": 1, "op": "subscribe", "ref": %d}\n' % ref)
            assert "subscribed" in answers.readline()
        with pytest.raises(InvalidTask, match="1,024 subscriptions"):
            running.client.subscribe()
    running.settle()
    running.client.subscribe().close()


def test_many_schedules_are_all_counted_and_found_after_a_reload(daemon):
    schedules = [{"tag": f"job-{n}", "when": NEW_YEAR, "command": "true"} for n in range(600)]
    daemon.start(
        at="2030-03-07T12:00", schedule=[*schedules, {**schedules[0], "tag": "soon", "when": "@daily"}]
    )
    printed(daemon, "pause", "job-599")
    status = as_json(daemon, "status")
    assert (status["schedules"]["total"], status["schedules"]["paused"]) == (601, 1)
    assert status["upcoming"][0]["name"] == "soon"
    assert len(as_json(daemon, "schedules")) == 601
    daemon.configure(schedule=[{**schedules[0], "tag": "renamed"}])
    daemon.client.request("reload")
    printed(daemon, "pause", "renamed")
    assert "no schedule named" in complaint(daemon, "pause", "job-599")
