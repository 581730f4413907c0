"""Process pools work in a run with every start method, in an interpreter that has nothing installed."""

import pytest

from tests.support.daemon import Daemon
from tests.support.runs import bare_virtualenv, output_of_script, write

WORK = """
import concurrent.futures, dataclasses, functools, multiprocessing, sys, warlockd

RATE = 10

@dataclasses.dataclass
class Price:
    cents: int

def set_rate(rate):
    global RATE
    RATE = rate

def convert(price):
    return Price(price.cents * RATE)

def work(method, function):
    context, prices = multiprocessing.get_context(method), [Price(1), Price(2)]
    with context.Pool(1) as pool:
        first = pool.map(function, prices)
    with concurrent.futures.ProcessPoolExecutor(1, context, set_rate, [3]) as pool:
        second = list(pool.map(function, prices))
    assert type(first[0]) is Price and not hasattr(sys.modules["__main__"], "__file__")
    return [price.cents for price in first + second]

def by_name(method):
    return work(method, convert)

if __name__ == "__main__":
    client = warlockd.Client(sys.argv[1], app="bare")
    action = "work:by_name" if {by_name} else functools.partial(work, function=convert)
    task = client.wait(client.exec(action, [{method!r}]))
    print(task.error or task.result, repr(task.output))
"""


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("bare"))
    write(daemon.folder / "work.py", WORK.format(by_name=True, method=None))
    daemon.add_app(
        "bare", app={"path": str(daemon.folder), "python": bare_virtualenv(daemon.folder / "venv")}
    )
    yield daemon.start()
    daemon.close()


@pytest.mark.parametrize("by_name", [False, True], ids=["by value", "by name"])
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_find_the_scripts_functions_and_classes(bare, tmp_path, method, by_name):
    script = write(tmp_path / "script.py", WORK.format(by_name=by_name, method=method))
    assert output_of_script(bare, script) == "[10, 20, 3, 6] ''\n"
    assert ") left" not in bare.log


def test_workers_find_those_of_a_module_that_was_loaded_by_its_path(bare, tmp_path):
    plugin = write(tmp_path / "elsewhere/plugin.py", WORK.format(by_name=False, method=None))
    script = write(
        tmp_path / "script.py",
        f"""
        import importlib.util, sys, warlockd
        spec = importlib.util.spec_from_file_location("plugin", {str(plugin)!r})
        spec.loader.exec_module(plugin := importlib.util.module_from_spec(spec))
        client = warlockd.Client(sys.argv[1], app="bare")
        task = client.wait(client.exec(plugin.by_name, ["spawn"]))
        print(task.error or task.result)
        """,
    )
    assert output_of_script(bare, script) == "[10, 20, 3, 6]\n"
