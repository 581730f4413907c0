"""A function whose own name does not lead back to it is found, sent by value, or refused at once."""

import importlib
import importlib.util
import subprocess
import sys
import textwrap

import pytest

from tests.support.runs import write
from warlockd import InvalidTask

SOURCE = """
    import functools, threading

    LOCK = threading.Lock()

    def bare(function):
        return lambda: function() + "!"

    class Job:
        def __init__(self, function): self.function = function
        def run(self):
            return LOCK.locked() or self.function()

    class Point:
        def name(self): return "point"

    @functools.cache
    def count(n): return n and count(n - 1) + 1

    def plain(): return f"{Point().name()} {count(3)}"

    def locked():
        with LOCK: return "locked"

    @bare
    def decorated():
        with LOCK: return "decorated"

    @Job
    def replaced():
        with LOCK: return "replaced"

    def renamed():
        with LOCK: return "renamed"
    renamed.__name__ = renamed.__qualname__ = "other"

    def rebound(): return "first"
    first = rebound
    def rebound(): return "second"

    def set_up():
        global late
        def late(): return "late"
        exec("def generated(): return 'generated'", globals())

    for word in ["made"]:
        globals()[word] = lambda: LOCK.locked() or "made"
        globals()[word].__qualname__ = word

    anonymous = lambda: LOCK.locked() or "anonymous"
    bound = functools.partial(lambda text: LOCK.locked() or text, "partial")
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports `parts.py` from the import path, or under `name` from its file."""

    def load(name=None, *, on_path=True, source=SOURCE):
        file = write(tmp_path / "parts.py", source)
        if on_path:
            monkeypatch.syspath_prepend(tmp_path)
        if name is None:
            return importlib.import_module("parts")
        module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, file))
        monkeypatch.setitem(sys.modules, name, module)
        module.__spec__.loader.exec_module(module)
        return module

    yield load
    sys.modules.pop("parts", None)


def outcome(daemon, action, *params):
    task = daemon.run(action, *params)
    return task.error or task.result


def test_the_real_name_is_found(shared, load):
    parts = load()
    for action, name, result in [
        (parts.decorated, "decorated", "decorated!"),
        (parts.replaced.function, "replaced.function", "replaced"),
        (parts.replaced.run, "replaced.run", "replaced"),
        (parts.renamed, "renamed", "renamed"),
        (parts.anonymous, "anonymous", "anonymous"),
        (parts.made, "made", "made"),
        (parts.bound, "bound", "partial"),
    ]:
        task = shared.run(action)
        assert (task.action, task.error or task.result) == (f"parts:{name}", result)


def test_the_function_runs_and_not_its_namesake(shared, load):
    parts = load()
    assert outcome(shared, parts.first) == "first"
    parts.rebound = parts.bare(parts.rebound)
    assert outcome(shared, parts.rebound) == "second!"


def test_a_name_that_only_this_process_has_is_not_used(shared, load):
    parts = load()
    parts.set_up()
    assert (outcome(shared, parts.late), outcome(shared, parts.generated)) == ("late", "generated")
    parts.added = parts.Job(parts.LOCK).run
    with pytest.raises(InvalidTask, match="cannot be sent by value"):
        shared.client.exec(parts.added)
    with pytest.raises(InvalidTask, match="cannot import the main script"):
        shared.client.exec("__main__:job")


@pytest.mark.parametrize("name", ["parts", "plugins.a/b", "jobs", "json.plugin"])
def test_a_module_from_outside_the_import_path_is_sent_by_value(shared, load, name):
    parts = load(name, on_path=False)
    plain = parts.plain
    assert outcome(shared, plain) == outcome(shared, lambda: plain()) == "point 3"
    assert (outcome(shared, parts.count, 2), outcome(shared, [parts.Point, "name"])) == (2, "point")
    assert outcome(shared, parts.Point.name) == "point"
    with pytest.raises(InvalidTask, match=r"no import leads to .*parts\.py"):
        shared.client.exec(parts.locked)


def test_a_closure_may_hold_such_a_module(shared, load):
    parts = load("plugin", on_path=False, source="RATE = 3\ndef rate(): return RATE")
    assert outcome(shared, lambda: parts.rate()) == 3


def test_a_file_that_was_loaded_under_another_name_is_found(shared, load):
    task = shared.run(load("plugin").locked)
    assert (task.action, task.result) == ("parts:locked", "locked")


def test_a_deleted_or_hidden_file_is_sent_by_value(shared, load, tmp_path, monkeypatch):
    parts = load()
    assert outcome(shared, parts.plain) == "point 3"
    (tmp_path / "parts.py").unlink()
    assert outcome(shared, parts.plain) == "point 3"
    monkeypatch.syspath_prepend(write(tmp_path / "new/parts.py", "def plain(): return 'another'").parent)
    assert outcome(shared, parts.plain) == "point 3"


@pytest.mark.parametrize("statement", ["from . import other", "import plugin.main"])
def test_an_import_that_would_fail_in_the_run_is_refused(shared, load, statement):
    parts = load("plugin.main", on_path=False, source=f"def job():\n    {statement}")
    with pytest.raises(InvalidTask, match=r"job imports plugin.*, which a run cannot import"):
        shared.client.exec(parts.job)


SUBMIT = """
    import functools, os, warlockd

    @functools.cache
    def double(n): return 2 * n

    def job(): return double(2)

    def test():
        client = warlockd.Client(os.environ["SOCKET"])
        task = client.wait(client.exec(job), 30)
        assert task.result == 4, task.error
"""


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [
        (["-m", "shop.main"], "test()"),
        (["-P", "-m", "pytest", "--import-mode=importlib", "shop/main.py"], ""),
        (
            ["shop/main.py"],
            "if __name__ == '__main__':\n    import multiprocessing\n"
            "    with multiprocessing.get_context('spawn').Pool(1) as pool: pool.apply(test)",
        ),
    ],
    ids=["python -m", "pytest", "multiprocessing"],
)
def test_programs_that_load_a_module_in_their_own_way(shared, tmp_path, arguments, ending):
    write(tmp_path / "shop/main.py", textwrap.dedent(SUBMIT) + ending)
    env = {"SOCKET": shared.socket, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=env, check=True)
