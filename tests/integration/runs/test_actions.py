import functools
import importlib.util
import json
import threading

import jobs
import jobs_runs
import pytest

from tests.support.runs import finished, output_of_script, write
from warlockd import Client, Command, InvalidTask


@pytest.mark.parametrize(
    ("action", "params", "result"),
    [
        ("jobs:add", [1, 2], 3),
        (jobs.add, [1, 2], 3),
        (jobs.add_later, [1, 2], 3),
        ("jobs:Till.convert", [4], 8),
        ("jobs.Till::convert", [4], 8),
        ("\\jobs\\Till::convert", [4], 8),
        (["jobs.Till", "convert"], [4], 8),
        ([jobs.Till, "convert"], [4], 8),
        (jobs_runs.Shelf.later, [4], 8),
        (jobs.Till().convert, [4], 8),
        (jobs.Till.total, [1, 2], 3),
        ("jobs_runs.Shelf::total", [1, 2], 3),
        (jobs.Till.name, [], "Till"),
        (jobs_runs.Shelf.name, [], "Shelf"),
        ("jobs_runs:Shelf.convert", [4], 8),
        (jobs_runs.Shelf.later, [4], 8),
        (jobs_runs.Shelf.decorated, [4], 16),
        (jobs_runs.Shelf.cached, [4], 8),
        (jobs_runs.decorated, [4], 8),
        (jobs_runs.decorated.__wrapped__, [4], 4),
        (functools.partial(jobs.add, 1), [2], 3),
        (functools.partial(jobs.add_later, 1), [2], 3),
        (lambda number: number + 1, [2], 3),
        (len, ["abc"], 3),
        ("os.path:join", ["a", "b"], "a/b"),
    ],
)
def test_every_form_of_action(shared, action, params, result):
    task = shared.run(action, *params)
    assert (task.status, task.result, task.error) == ("complete", result, None)


def test_a_closure_takes_its_values_along(shared):
    rate = 3
    assert shared.run(lambda amount, *, tip: amount * rate + tip, 5, kwargs={"tip": 1}).result == 16


def test_a_partial_is_named_for_its_function(shared):
    assert shared.run(functools.partial(jobs.add, 1, 2)).action == "jobs:add"


def test_a_method_of_a_local_class_needs_its_class(shared):
    class Local:
        def answer(self):
            return 42

    assert shared.run([Local, "answer"]).result == 42
    with pytest.raises(InvalidTask, match=r"pass \[TheClass, 'answer'\]"):
        shared.client.exec(Local.answer)


def test_what_cannot_travel_is_refused(shared):
    lock = threading.Lock()
    with pytest.raises(InvalidTask, match="cannot be sent by value"):
        shared.client.exec(lambda: lock.locked())
    with pytest.raises(InvalidTask, match="not an action"):
        shared.client.exec(42)


def test_a_class_in_a_file_of_its_own_name(daemon, tmp_path):
    write(tmp_path / "App/Models/Report.py", "class Report:\n    def daily(self): return 'made'")
    daemon.start(app={"path": str(tmp_path)})
    assert daemon.run("App\\Models\\Report::daily").result == "made"


def test_the_callers_script_is_never_imported_again(shared, tmp_path):
    script = write(
        tmp_path / "script.py",
        """
        import dataclasses, functools, json, multiprocessing, sys, warlockd
        open("imports", "a").write("once")

        @dataclasses.dataclass
        class Basket:
            size: int = 2
            def weigh(self, each): return self.size * each
            @staticmethod
            def empty(): return 0
            class Lid:
                def shut(self): return "shut"

        def square(number): return number * number
        def build(): return Basket(5).weigh(2)
        async def later(): return "later"
        def in_pool():
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return pool.map(square, [2, 3])

        client = warlockd.Client(sys.argv[1])
        calls = [(build, []), (Basket.weigh, [3]), (Basket(7).weigh, [1]), (Basket.empty, []),
                 (Basket.Lid.shut, []), (later, []), (in_pool, [])]
        tasks = [client.wait(client.exec(*call), 30) for call in calls]
        print(json.dumps([task.error or task.result for task in tasks]))
        """,
    )
    assert json.loads(output_of_script(shared, script)) == [10, 6, 7, 0, "shut", "later", [4, 9]]
    assert (tmp_path / "imports").read_text() == "once"


def test_a_function_from_another_python_is_refused(shared, monkeypatch):
    monkeypatch.setattr(importlib.util, "MAGIC_NUMBER", b"\0\0\r\n")
    task_id = shared.client.exec(lambda: print("ran"))
    monkeypatch.undo()
    task = finished(shared, task_id)
    assert (task.status, task.output) == ("error", "")
    assert "sent by value from Python 3." in task.error and "submit it by name" in task.error


@pytest.mark.parametrize(
    ("action", "error"),
    [
        ("nowhere:thing", "No module named 'nowhere'"),
        ("jobs:missing", "has no attribute 'missing'"),
        ("jobs:os.sep", "jobs:os.sep cannot be called"),
        (Command(["no-such-program"]), "cannot run no-such-program: No such file or directory"),
        (Command("exit 3"), "exited with status 3"),
    ],
)
def test_an_action_that_cannot_run_says_why(shared, action, error):
    task = shared.run(action)
    assert task.status == "error" and error in task.error


@pytest.mark.parametrize("action", ["jobs:fail", "jobs_runs:nested_loop"])
def test_a_traceback_starts_in_the_task(shared, action):
    heading, frame, _, _ = shared.run(action).error.split("\n")
    assert heading.startswith("Traceback") and action.partition(":")[2] in frame


def test_a_traceback_shows_the_lines_of_a_function_sent_by_value(shared):
    error = shared.run(lambda: 1 / 0).error
    assert f'File "{__file__}"' in error and "shared.run(lambda: 1 / 0)" in error


def test_params_reach_a_command_as_words(shared):
    params = ["a b; $HOME", 2, {"c": None}]
    expected = '[a b; $HOME][2][{"c": null}]'
    assert shared.run(Command(["printf", "[%s]"]), *params).output == expected
    assert shared.run(Command('printf "[%s]" "$@"'), *params).output == expected
    assert "cannot hold a NUL" in shared.run(Command(["echo"]), "a\0b").error


def test_a_command_gets_the_clients_variables(shared):
    with Client(shared.socket, env={"COLOUR": "red"}) as client:
        assert shared.run(Command("echo $COLOUR"), client=client).output == "red\n"
    assert shared.run(Command("echo $COLOUR")).output == "\n"
