"""Submitting, looking at and steering tasks."""

import json
import os
import re
import signal
import subprocess
import sys
from datetime import timedelta

import click
import pytest
from click.testing import CliRunner

from tests.support.daemon import timestamp
from tests.support.terminal import Terminal, as_json, complaint, invoke, printed, spawn
from tests.support.waiting import PATIENCE
from warlockd import Command
from warlockd.cli import group
from warlockd.cli.options import parse_time

HOSTILE = "\x1b]0;owned\x07\x1b[2Jred\r\nnext\x9b1m\ttab"


def submit(daemon, *arguments):
    output = printed(daemon, "exec", *arguments)
    assert re.fullmatch(r"[0-9a-f]{20}\n", output)
    return output.strip()


def test_arguments_are_json_or_else_text(shared):
    words = ["1", "-2.5", "Ada", '{"a": [null]}', '"7"', "007", "NaN", "--kwarg", "to=bob", "--", "-x"]
    task = shared.client.wait(submit(shared, "jobs:echo", *words), PATIENCE)
    assert task.result == [[1, -2.5, "Ada", {"a": [None]}, "7", "007", "NaN", "-x"], {"to": "bob"}]


def test_exec_sets_all_that_a_client_can(shared, monkeypatch):
    monkeypatch.setenv("MINE", "kept")
    options = "--tag all-set --priority 3 --queue mail --env A=b=c --env MINE --rlimit nofile=77 --app main"
    task = as_json(shared, "exec", "--wait", *options.split(), "--", "echo $A $MINE $(ulimit -n)")
    assert (task["tag"], task["priority"], task["queue"], task["app"]) == ("all-set", 3, "mail", "main")
    assert task["output"] == "b=c kept 77\n"


def test_exec_later(shared):
    get = shared.client.get
    delayed = get(submit(shared, "--in", "2h", "--tag", "later", "jobs:nothing"))
    assert delayed.due - delayed.submitted == timedelta(hours=2)
    assert delayed.id in complaint(shared, "exec", "--tag", "later", "jobs:nothing")
    timed = get(submit(shared, "--at", "2090-01-31T09:00", "--tag", "later", "--overwrite", "jobs:nothing"))
    assert (timed.due.timestamp(), get(delayed.id).status) == (timestamp("2090-01-31T09:00"), "cancelled")
    assert as_json(shared, "cancel", "later") == [timed.id]
    assert get(submit(shared, "--every", "1h", "jobs:nothing")).period == 3600
    assert "every 1h, next in" in printed(shared, "tasks", "--status", "pending")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "name a function"),
        (["ls"], "put -- before it"),
        (["jobs:nothing", "--wiat"], "No such option: '--wiat'"),
        (["jobs:echo", "{a: 1}"], "double quotes"),
        (["--in", "1", "--every", "2", "jobs:nothing"], "only one of"),
        (["--in", "soon", "jobs:nothing"], "not a duration"),
        (["--at", "25:00", "jobs:nothing"], "not a time"),
        (["--rlimit", "ram=1G", "jobs:nothing"], "choose from cpu"),
        (["--env", "NOT_SET_ANYWHERE", "jobs:nothing"], "is not set here"),
        (["--kwarg", "alone", "jobs:nothing"], "NAME=VALUE"),
        (["--overwrite", "jobs:nothing"], "needs --tag"),
    ],
)
def test_exec_refuses_with_advice(shared, arguments, advice):
    assert advice in complaint(shared, "exec", *arguments, status=2)


@pytest.mark.parametrize(
    ("arguments", "status", "output", "error"),
    [
        (["jobs:say", "hi"], 0, "hi\n", ""),
        (["jobs:fail"], 1, "", "ValueError: boom"),
        (["--", "sh", "-c", "printf 'no end'; exit 7"], 7, "no end", "status 7"),
        (["--", "kill -TERM $$"], 143, "", "SIGTERM"),
        (["--timeout", "50ms", "--", "sleep", "60"], 124, "", "timed out"),
    ],
)
def test_exec_wait_takes_the_exit_status(shared, arguments, status, output, error):
    result = invoke(shared, "exec", "--wait", *arguments, status=status)
    assert result.stdout == output
    assert error in result.stderr and bool(error) == bool(result.stderr)


def test_exec_runs_and_imports_in_the_callers_directory(shared, tmp_path):
    (tmp_path / "local.py").write_text("import os\ndef where(): print(os.getcwd())")
    process = spawn(shared, "exec", "--wait", "local:where", cwd=tmp_path)
    assert process.communicate(timeout=PATIENCE) == (f"{tmp_path}\n".encode(), b"")


def test_ctrl_c_cancels_what_exec_started_and_shows_its_last_words(shared):
    line = "trap 'echo bye; exit' TERM; echo up; while :; do sleep 60 & wait; done"
    process = spawn(shared, "exec", "--wait", "--tag", "attended", "--", line)
    assert process.stdout.readline() == b"up\n"
    process.send_signal(signal.SIGINT)
    output, error = process.communicate(timeout=PATIENCE)
    assert (process.returncode, output) == (130, b"bye\n")
    assert b"cancelling" in error and b"Traceback" not in error
    assert shared.client.tasks(tag="attended")[0].status == "cancelled"


def test_ctrl_c_leaves_a_followed_task_alone(shared):
    task_id = shared.client.exec("jobs:hang")
    process = spawn(shared, "logs", "-f", task_id[:8])
    assert process.stdout.readline().startswith(b"hanging")
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=PATIENCE)[1], process.returncode) == (b"", 130)
    assert printed(shared, "logs", task_id).startswith("hanging")
    assert "| hanging" in printed(shared, "show", task_id)
    assert "SIGTERM" in printed(shared, "cancel", task_id[:8])
    assert "was cancelled" in printed(shared, "wait", task_id, status=1)
    assert "over already" in complaint(shared, "cancel", task_id)


def test_output_is_exact_in_a_pipe_and_harmless_on_a_terminal(shared):
    task = shared.run(Command(["printf", "%s", HOSTILE]), tag=HOSTILE)
    assert invoke(shared, "logs", task.id).stdout_bytes == HOSTILE.encode()
    with Terminal(shared, "logs", task.id) as terminal:
        assert terminal.finish() == [r"\x1b]0;owned\x07\x1b[2Jred", "next\\x9b1m\ttab"]
    for command in (["show", task.id], ["tasks"], ["wait", task.id]):
        assert not re.search("[\x1b\x07\x9b\r]", printed(shared, *command))


def test_a_closed_pipe_is_no_error_to_shout_about(shared):
    task = shared.run(Command("seq 10"))
    for command in (["logs", task.id], ["tasks"]):
        reading, writing = os.pipe()
        os.close(reading)
        process = spawn(shared, *command, stdout=writing)
        os.close(writing)
        assert process.communicate(timeout=PATIENCE)[1] == b""


@pytest.mark.parametrize(
    ("line", "status", "told"),
    [
        ("tasks --json >/dev/full", 1, "warlockd: cannot write the output: No space left on device\n"),
        ("--help >/dev/full", 1, "warlockd: cannot write the output: No space left on device\n"),
        ("status >&-", 1, "warlockd: cannot write the output: Bad file descriptor\n"),
        ("tasks --json <&- 2>&- >/dev/null", 0, ""),
        ("show nothing 2>&-", 1, ""),
    ],
)
def test_a_full_or_closed_stream_gives_no_traceback(shared, line, status, told):
    ended = subprocess.run(
        ["sh", "-c", f'exec "$0" -m warlockd {line}', sys.executable],
        env={**os.environ, "WARLOCKD_SOCKET": shared.socket},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (ended.returncode, ended.stdout, ended.stderr) == (status, "", told)


def test_show_has_each_attempt_and_retry_adds_one(daemon):
    daemon.start(task={"retry": 0})
    task_id = submit(daemon, "--retries", "1", "--tag", "flaky", "jobs:fail", "bad input")
    assert "on attempt 2: ValueError: bad input" in printed(daemon, "wait", "flaky", status=1)
    shown = printed(daemon, "show", task_id[:6])
    assert re.findall(r"Attempt (\d)  error", shown) == ["1", "2"]
    assert shown.count("Traceback") == shown.count("of CPU") == shown.count("of memory") == 2
    assert 'Arguments  "bad input"' in shown
    assert printed(daemon, "retry", "flaky") == f"{task_id}\n"
    assert as_json(daemon, "wait", task_id, status=1)["status"] == "error"
    runs = as_json(daemon, "show", task_id)["runs"]
    assert [(run["execution"], run["attempt"]) for run in runs] == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert "its last 3 runs" in printed(daemon, "show", task_id, "-n", 3)
    assert len(as_json(daemon, "logs", task_id, "-n", 3)) == 3


def test_wait_gives_up_and_takes_several(shared):
    pending = shared.client.exec_delay(3600, "jobs:nothing")
    assert "not over after 10ms" in complaint(shared, "wait", pending, "--timeout", "10ms")
    assert "still pending" in complaint(shared, "retry", pending)
    assert "has not run" in complaint(shared, "logs", pending, status=0)
    ids = shared.client.exec_many("jobs:add", [[1, 2], [3, 4]])
    assert [task["result"] for task in as_json(shared, "wait", *ids)] == [3, 7]


def test_tasks_and_cancel_share_their_filters(running):
    client = running.client
    mail = client.exec_many("jobs:nothing", [[]] * 230, delay=3600, queue="mail")
    other = client.exec_delay(3600, "jobs:nothing", tag="reminder")
    failed, done = running.run("jobs:fail").id, running.run("jobs:nothing").id

    def listed(*filters):
        return [task["id"] for task in as_json(running, "tasks", *filters)]

    assert listed("-n", 3) == [done, failed, other]
    assert "raise -n" in complaint(running, "tasks", status=0)
    assert listed("--status", "failed") == [failed]
    assert listed("--status", "Complete,error") == [done, failed]
    assert listed("--tag", "reminder", "--since", "1h") == [other]
    assert listed("--until", "1h") == listed("--app", "shop") == []
    assert sorted(listed("--queue", "mail", "-n", 0)) == sorted(mail)
    assert "choose from" in complaint(running, "tasks", "--status", "done", status=2)
    assert "ValueError: boom" in printed(running, "tasks", "--status", "error")

    assert "--all" in complaint(running, "cancel", status=2)
    assert "Did you mean 'reminder'" in complaint(running, "cancel", mail[0], "remnder")
    assert printed(running, "cancel", "--queue", "mail") == "Cancelled 230 tasks.\n"
    assert as_json(running, "cancel", "--all") == [other]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2h", "2030-03-07T10:00"),
        ("13:00", "2030-03-06T13:00"),
        ("03:00", "2030-03-07T03:00"),
        ("mon", "2030-03-04"),
    ],
)
def test_a_filters_time_lies_in_the_past(text, expected):
    now = timestamp("2030-03-07T12:00")
    assert parse_time(text, "--since", "UTC", now, backwards=True) == timestamp(expected)


@pytest.mark.parametrize(("width", "env"), [(50, {}), (80, {"NO_COLOR": "1"})])
def test_tasks_fit_the_terminal(shared, width, env):
    task = shared.run("jobs:fail", "x" * 300, tag="long" * 50)
    with Terminal(shared, "tasks", "--tag", task.tag, "-n", "1", width=width, env=env) as terminal:
        heading, row = terminal.finish()[:2]
        assert row.startswith(task.id[:12]) and "error" in row
        assert len(heading) <= len(row) == width
        assert (b"\x1b[31m" in terminal.raw) == (not env)


def test_every_command_has_an_example():
    for name in group.list_commands(click.Context(group)):
        help_text = CliRunner().invoke(group, [name, "--help"]).output
        assert re.search(rf"Examples?:\n.*warlockd {name}", help_text), name


def test_a_mistyped_command_gets_the_nearest():
    result = CliRunner().invoke(group, ["stauts"])
    assert result.exit_code == 2 and "Did you mean 'status'?" in result.output


def test_a_stopped_daemon_gets_the_command_that_starts_it(daemon):
    assert f"`warlockd run --config {daemon.config_file}`" in complaint(daemon, "status")


def test_client_commands_import_nothing_heavy(shared):
    script = """if True:
        import json, sys
        from warlockd.cli import group
        for arguments in json.loads(sys.argv[1]):
            try:
                group(arguments)
            except SystemExit as exit:
                assert not exit.code, arguments
        print(sorted({"msgspec", "xxhash", "croniter", "rich", "cloudpickle"} & sys.modules.keys()))
    """
    commands = ["exec --tag light --wait -- true", "show light", "logs light", "wait light", "retry light"]
    commands += ["status", "schedules", "tasks", "top", "metrics", "cancel --queue none"]
    argv = [sys.executable, "-c", script, json.dumps([command.split() for command in commands])]
    environment = {**os.environ, "WARLOCKD_SOCKET": shared.socket}
    assert subprocess.check_output(argv, env=environment, text=True).splitlines()[-1] == "[]"
