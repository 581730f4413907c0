"""Submissions that look right, and could quietly do the wrong thing."""

import os
import sys
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from warlockd import Client, Command, InvalidTask


def test_the_earliest_time_runs_now_and_can_be_listed(shared):
    task_id = shared.client.schedule(
        datetime.min.replace(tzinfo=timezone(timedelta(hours=5))), "jobs:nothing"
    )
    assert shared.client.wait(task_id, 30).status == "complete"
    assert task_id in [task.id for task in shared.client.tasks()]


def test_a_refused_submission_does_not_run_though_its_runner_was_told(running, tmp_path):
    notes = tmp_path / "notes"
    first = running.run("jobs:note", str(notes))
    again = {"action": "jobs:note", "params": [str(notes)], "ids": [first.id]}
    context = {"python": sys.executable, "directory": os.getcwd(), "path": sys.path}
    assert running.client.request("submit", context=context, **again) == {"ids": [first.id]}
    last = running.run("jobs:note", str(notes))
    assert running.stop() == 0
    assert notes.read_text().split() == [f'"{first.id}"', f'"{last.id}"']


class Report:
    def kind(self):
        return type(self).__name__


class DailyReport(Report):
    pass


def test_an_inherited_method_must_name_its_class(shared):
    with pytest.raises(InvalidTask, match=r"also DailyReport\.kind.*\[TheClass, 'kind'\]"):
        shared.client.exec(DailyReport.kind)


def test_a_generator_is_not_taken_for_work_done(shared):
    def rows():
        yield 1

    async def stream():
        yield 1

    for action in (rows, stream):
        task = shared.run(action)
        assert task.status == "error"
        assert "is a generator" in task.error


def test_a_command_gets_words_for_values_that_json_lacks(shared):
    params = [Decimal("1.10"), datetime(2030, 1, 2, tzinfo=UTC), b"caf\xc3\xa9", {2, 1}, [Decimal(5)]]
    words = shared.run(Command(["printf", "%s\n"]), *params).output.splitlines()
    assert words == ["1.10", "2030-01-02T00:00:00+00:00", "café", "[1, 2]", '["5"]']
    assert "NUL" in shared.run(Command(["echo"]), b"\0").error


def test_any_awaitable_is_awaited(shared):
    class Later:
        def __await__(self):
            yield
            return 7

    assert shared.run(lambda: Later()).result == 7


def test_pythonpath_in_env_reaches_the_callers_own_context(shared, tmp_path):
    (tmp_path / "elsewhere.py").write_text("def where(): return 'here'")
    client = Client(shared.socket, env={"PYTHONPATH": str(tmp_path)})
    assert shared.run("elsewhere:where", client=client).result == "here"


@pytest.mark.parametrize(
    ("submit", "words"),
    [
        (lambda client: client.exec("jobs:nothing", tag=""), "tag must be text of 1 to"),
        (lambda client: client.exec("jobs:nothing", priority=2**40), "priority must be a whole number"),
        (lambda client: client.schedule(datetime.max.replace(tzinfo=UTC), "jobs:nothing"), "before the year"),
        (lambda client: client.exec("jobs:nothing", tag="caf\udce9"), "tag holds text that is not UTF-8"),
        (lambda client: client.exec(Command(["ls", "\udce9"])), "action holds text that is not UTF-8"),
    ],
)
def test_a_refusal_names_the_field_and_the_cure(shared, submit, words):
    with pytest.raises(InvalidTask, match=words):
        submit(shared.client)
