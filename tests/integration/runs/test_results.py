"""What is kept and logged of a run: its result, its output and the limits that it hit."""

import json
import random
import re

import pytest

from warlockd import Client, Command, ResultUnavailable
from warlockd.execution import messages

EVALUATE = "jobs_runs:evaluate"


def nested(depth):
    return f"result = []\nfor _ in range({depth - 1}): result = [result]"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("result = {1j}", "type complex"),
        ("result = {1: 'a', '1': 'b'}", "two keys"),
        ("result = []; result.append(result)", "holds itself"),
        ("result = '\\udc80'", "not UTF-8"),
        ("class Odd(dict):\n  def items(self): raise OSError('odd')\nresult = Odd(a=1)", "odd"),
        ("result = 'x' * 2**24", "limit of 16 MiB"),
        (nested(201), "limit of 200"),
        (f"{nested(200)}\nresult = ['\"[' * 200_000, result, 'x' * 200_000]", "limit of 200"),
        (nested(20_000), "limit of 200"),
    ],
)
def test_a_result_that_cannot_be_kept_says_why(shared, source, reason):
    task = shared.run(EVALUATE, source)
    assert task.status == "complete" and reason in task.error
    with pytest.raises(ResultUnavailable, match=reason):
        _ = task.result
    shared.wait_for_log(rf"WARN .*{task.id}.*{reason}")


def test_results_just_within_the_limits_come_back(shared):
    assert json.dumps(shared.run(EVALUATE, nested(200)).result) == "[" * 200 + "]" * 200
    assert len(shared.run(EVALUATE, f"{nested(199)}\nresult = ['\"[' * 200_000, result]").result) == 2
    assert len(shared.run(EVALUATE, "result = 'x' * (2**24 - 100)").result) == 2**24 - 100


def test_both_streams_are_kept_in_order(shared):
    task = shared.run(EVALUATE, "print('one'); print('two', file=sys.stderr); os.write(1, b'\\xff\\0three')")
    assert task.output == "one\ntwo\n\ufffd\0three"


def test_long_output_keeps_its_start_and_its_end(shared):
    output = shared.run(EVALUATE, "print('start' + 'é' * 1_500_000 + 'end')").output
    assert re.fullmatch(r"starté+\n\[\.\.\. \d+ bytes left out \.\.\.\]\né+end\n", output)
    assert 2**20 - 1000 < len(output.encode()) <= 2**20


def test_a_tasks_text_cannot_pass_for_the_daemons(running):
    text = "x\n2030-01-01 12:00:00.000 ERROR forged\r\x1b[2J\u2028\x85forged"
    source = f"print({text!r}); warlockd.current().log({text!r}); raise ValueError({text!r})"
    task = running.run(EVALUATE, source, tag=text)
    running.wait_for_log("ended in error .*CPU .*peak memory")
    assert all(task.id in line for line in running.log.splitlines() if "forged" in line)
    assert running.log.replace("\n", "").isprintable()


def test_arguments_results_and_variables_stay_out_of_the_log(daemon):
    daemon.start(task={"error_handler": {"command": ["true", "secret"]}})
    with Client(daemon.socket, env={"KEY": "secret"}) as client:
        daemon.run("jobs:echo", "secret", kwargs={"key": "secret"}, client=client)
        daemon.run(lambda text: [text, object()], "secret", client=client)
        daemon.run(lambda text: text + "\udc80", "secret", client=client)
        daemon.run("jobs:nothing", "secret", client=client)
        daemon.run(Command("KEY=secret false secret"), "secret", client=client)
        daemon.run(Command(["no-such-program", "secret"]), "secret", client=client)
        daemon.run(Command(["echo", "secret"]), "secret\0", client=client)
    daemon.wait_for_log("Error handler .* complete", 4)
    assert "secret" not in daemon.log


@pytest.mark.parametrize(
    ("limit", "value", "source"),
    [
        ("cpu", 1, "while True: pass"),
        ("as", "200M", "bytearray(2**30)"),
        ("data", "100M", "try: bytearray(2**30)\nexcept MemoryError: raise RuntimeError('wrapped')"),
        ("nofile", 20, "files = [open('/dev/null') for _ in range(30)]"),
        ("fsize", "1K", "with open(folder + '/big', 'w') as file: file.write('x' * 9999)"),
        (
            "fsize",
            "1K",
            "os.chdir(folder); signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
            "os.execlp('truncate', 'truncate', '-s1M', 'big')",
        ),
        ("nproc", 0, "os.getuid() or os.setuid(65534); os.fork()"),
    ],
)
def test_a_limit_is_named_when_it_is_hit(shared, tmp_path, limit, value, source):
    task = shared.run(EVALUATE, f"folder = {str(tmp_path)!r}\n{source}", rlimits={limit: value})
    assert task.status == "error" and task.error.endswith(f"reached the limit rlimits.{limit} = {value}")


def test_limits_are_both_soft_and_hard(daemon):
    daemon.start(process={"rlimits": {"nofile": 99, "core": 0}, "nice": 3})
    line = Command("ulimit -Sn; ulimit -Hn; ulimit -Hc")
    assert daemon.run(line).output.split() == ["99", "99", "0"]
    assert daemon.run(line, rlimits={"nofile": 50}).output.split() == ["50", "50", "0"]


def garbled_reports(seed, count):
    chance = random.Random(seed)
    operations = ["ready", "forked", "forkfailed", "exited", "swept", "returned", "raised", "log", "trigger"]
    names = ["pid", "code", "cpu", "memory", "count", "result", "refusal", "error", "suspects", "level"]
    names += ["message", "name", "data", "reason"]
    values = [0, -1, 1, 30, 2**70, 1e308, None, True, "", "a\nb", "\ud800", "é", [], ["as"], [[1]], {"a": 1}]
    for _ in range(count):
        fields = {name: chance.choice(values) for name in names if chance.random() < 0.6}
        line = bytearray(json.dumps({"op": chance.choice(operations), **fields}).encode())
        for _ in range(chance.choice([0, 0, 0, 1, 3])):
            line[chance.randrange(len(line))] = chance.randrange(256)
        yield bytes(line[: chance.choice([None, None, None, 20])])


@pytest.mark.parametrize("decoder", [messages.FROM_FORK_SERVER, messages.FROM_RUNNER])
def test_a_garbled_report_is_read_or_refused(decoder):
    refused = 0
    for line in garbled_reports(1, 3000):
        try:
            messages.decode(decoder, line)
        except ValueError:
            refused += 1
    assert 0 < refused < 3000


def test_a_runner_that_sends_garbage_harms_nothing(running):
    lines = [line.decode("latin-1") for line in garbled_reports(2, 2000)]
    assert running.run("jobs_runs:write_to_channel", lines).result == "written"
    assert running.run("jobs:add", 1, 2).result == 3
