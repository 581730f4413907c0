"""A run's output is logged up to `log.run_limit`."""

from warlockd import Command

STOPPED = "is not logged from here on: it reached log.run_limit = 10K"


def logged(daemon, task):
    daemon.wait_for_log(rf"{task.id}\) (complete|ended)")
    return [line.rstrip() for line in daemon.lines if f"{task.id} " in line]


def test_one_line_says_where_each_runs_output_stopped(daemon):
    daemon.start(log={"run_limit": "10K"})
    for _ in range(2):
        task = daemon.run(Command("seq -f %099.0f 30000; printf end"))
        *lines, last = logged(daemon, task)
        assert [int(line[-99:]) for line in lines] == list(range(1, 103)) and last.endswith(STOPPED)
        assert task.status == "complete" and task.output.endswith("030000\nend")
    assert len(logged(daemon, daemon.run(Command("seq -f %099.0f 102")))) == 102


def test_messages_and_endless_lines_count_too(daemon):
    daemon.start(log={"run_limit": "10K"})
    source = "for _ in range(999): warlockd.current().log('x' * 99, 'error')\nresult = 1"
    task = daemon.run("jobs_runs:evaluate", source)
    assert task.result == 1 and len(logged(daemon, task)) == 103
    assert len(logged(daemon, daemon.run("jobs_runs:flood", 1))) == 2


def test_a_flood_of_short_lines_takes_little_of_the_log_and_few_reads(daemon):
    def reads():
        with open(f"/proc/{daemon.pid}/io") as file:
            return int(file.read().split("syscr:")[1].split()[0])

    daemon.start(log={"run_limit": "10K"}).run(Command("true"))
    before = reads()
    task = daemon.run(Command("yes | head -c 20M"))
    assert task.status == "complete" and len(logged(daemon, task)) == 321
    assert reads() - before < 400  # Reading as the pipe fills would take 640 at least.


def test_zero_is_no_limit(daemon):
    daemon.start(log={"run_limit": 0})
    assert len(logged(daemon, daemon.run(Command("seq 3000")))) == 3000
