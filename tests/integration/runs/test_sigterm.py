"""SIGTERM unwinds a Python run, and `grace` sends it ahead of the timeout."""

import os
import signal
import textwrap

import pytest

from tests.support.daemon import APP
from tests.support.runs import NOON, finished, hanging, write
from warlockd import Command

EVALUATE = "jobs_runs:evaluate"
UNWINDING = """
import jobs
try:
    jobs.hang()
except warlockd.Cancelled as error:
    print("unwound", isinstance(error, Exception))
    raise
"""


def cancelled(daemon, action, *params):
    task_id, _ = hanging(daemon, action, *params)
    daemon.client.cancel_task(task_id)
    task = finished(daemon, task_id)
    assert task.status == "cancelled"
    return task


def last_words(task):
    return task.output.splitlines()[1:]


def test_cancelling_unwinds_and_then_cleans_up(shared, tmp_path):
    opening = (
        f"import atexit; atexit.register(print, 'last'); file = open('{tmp_path}/f', 'w'); file.write('x')"
    )
    task = cancelled(shared, EVALUATE, opening + UNWINDING)
    assert (last_words(task), task.exit_code) == (["unwound False", "last"], -signal.SIGTERM)
    assert (tmp_path / "f").read_text() == "x"


def test_a_signal_from_someone_else_unwinds_and_is_an_error(shared):
    task_id, pid = hanging(shared, EVALUATE, UNWINDING)
    os.kill(pid, signal.SIGTERM)
    task = finished(shared, task_id)
    assert (task.status, task.error, last_words(task)) == ("error", "killed by SIGTERM", ["unwound False"])


def test_an_async_action_has_its_main_task_cancelled(shared):
    async def wait():
        import asyncio

        try:
            print(f"hanging as {os.getpid()}")
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            signal.raise_signal(signal.SIGTERM)
            await asyncio.sleep(0.01)
            print("unwound")
            raise

    task = cancelled(shared, wait)
    assert (last_words(task), task.exit_code) == (["unwound"], -signal.SIGTERM)


@pytest.mark.parametrize(
    ("source", "status", "output"),
    [
        ("try: term()\nfinally: term(); print('whole')", "error", "whole\n"),
        (
            "for _ in 'ab':\n  try: term()\n  except warlockd.Cancelled: print('again')",
            "complete",
            "again\n" * 2,
        ),
        ("import atexit; atexit.register(lambda: term() or print('whole'))", "complete", "whole\n"),
        ("class Own:\n  def __del__(_): term(); print('whole')\nown = Own()", "complete", "whole\n"),
        (
            "class Own:\n  def __del__(_): term()\nOwn()\ntry: time.sleep(60)\nfinally: print('up')",
            "error",
            "up\n",
        ),
        (
            "import atexit, threading; atexit.register(print, 'last')\n"
            "def work():\n  while True: time.sleep(0.01); threading._SHUTTING_DOWN and term()\n"
            "threading.Thread(target=work).start()",
            "error",
            "last\n",
        ),
    ],
    ids=["unwinding", "caught", "atexit", "finalizer", "swallowed", "waiting for threads"],
)
def test_only_the_tasks_own_work_is_interrupted(shared, source, status, output):
    task = shared.run(EVALUATE, f"term = lambda: os.kill(os.getpid(), signal.SIGTERM)\n{source}")
    assert (task.status, task.output) == (status, output)


def test_a_signal_while_the_result_is_encoded_does_not_cost_it(shared):
    source = """
    class Rows(dict):
        def items(self):
            signal.raise_signal(signal.SIGTERM)
            return super().items()
    result = Rows(a=1)
    """
    assert shared.run(EVALUATE, textwrap.dedent(source)).result == {"a": 1}


def test_raising_it_by_hand_is_an_ordinary_error(shared):
    task = shared.run(EVALUATE, "raise warlockd.Cancelled('enough')")
    assert (task.exit_code, task.error.splitlines()[-1]) == (1, "warlockd.Cancelled: enough")


def test_forked_processes_keep_the_default_however_soon_they_are_signalled(shared):
    source = """
    import multiprocessing
    result = []
    for _ in range(20):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        child.start(), child.terminate(), child.join()
        result.append(child.exitcode)
    if not os.fork():
        os._exit(print(signal.getsignal(signal.SIGTERM).name, signal.pthread_sigmask(0, [])) or 0)
    os.wait()
    print(signal.pthread_sigmask(0, []))
    """
    task = shared.run(EVALUATE, textwrap.dedent(source))
    assert (task.result, task.output) == ([-signal.SIGTERM] * 20, "SIG_DFL set()\nset()\n")


def test_a_command_keeps_the_default(shared):
    task = cancelled(shared, Command("echo hanging as $$; exec sleep 600"))
    assert (last_words(task), task.exit_code) == ([], -signal.SIGTERM)


@pytest.mark.parametrize("place", ["preload", "bootstrap", "task"])
def test_the_apps_own_handler_wins(daemon, tmp_path, place):
    write(
        tmp_path / "own.py",
        f"""
        import jobs, signal, sys
        def install(place):
            if place == {place!r}:
                signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
        install("preload")
        def boot(): install("bootstrap")
        def work(): install("task"); jobs.hang()
        """,
    )
    app = {"preload": ["own"], "bootstrap": "own:boot", "env": {"PYTHONPATH": str(APP)}}
    daemon.start(app={"path": str(tmp_path), **app})
    assert cancelled(daemon, "own:work").exit_code == 7


@pytest.mark.parametrize("app", [{}, {"bootstrap": "slow:boot"}], ids=["import", "bootstrap"])
def test_it_unwinds_before_the_action_too(daemon, tmp_path, app):
    write(tmp_path / "slow.py", f"import warlockd{UNWINDING}")
    daemon.start(app={"path": str(tmp_path), "env": {"PYTHONPATH": str(APP)}, **app})
    assert last_words(cancelled(daemon, "slow:work")) == ["unwound False"]


def test_grace_comes_before_a_timeout_that_is_still_on_time(daemon):
    daemon.start(at=NOON, process={"grace": 30, "limit": 6})
    catching = "import jobs\ntry: jobs.hang()\nexcept warlockd.Cancelled: "
    meek, _ = hanging(daemon, EVALUATE, UNWINDING, timeout=100, retries=2)
    failing, _ = hanging(daemon, EVALUATE, catching + "1 / 0", timeout=100)
    finishing, _ = hanging(daemon, EVALUATE, catching + "result = 'partial'", timeout=100)
    stubborn, _ = hanging(daemon, "jobs:hang_stubbornly", timeout=100)
    command, _ = hanging(daemon, Command("echo hanging as $$; sleep 600"), timeout=100)
    without, _ = hanging(daemon, timeout=100, grace=0)
    daemon.advance(60)
    assert len(daemon.client.tasks(status="running")) == 6

    daemon.advance(10)
    stopped = "stopped after 1m 10s of 1m 40s: the task's timeout"
    task = finished(daemon, meek)
    assert (task.status, task.error, task.attempts) == ("timeout", stopped, 1)
    assert last_words(task) == ["unwound False"]
    assert finished(daemon, failing).error.endswith(f"ZeroDivisionError: division by zero\n{stopped}")
    assert finished(daemon, failing).status == finished(daemon, command).status == "timeout"
    assert finished(daemon, finishing).result == "partial"
    daemon.advance(20)
    assert {task.id for task in daemon.client.tasks(status="running")} == {stubborn, without}

    daemon.advance(10)
    for task in (finished(daemon, stubborn), finished(daemon, without)):
        assert (task.status, task.exit_code) == ("timeout", -signal.SIGKILL)


def test_a_grace_longer_than_the_timeout_leaves_the_run_half_of_it(daemon):
    daemon.start(at=NOON)
    task_id, _ = hanging(daemon, EVALUATE, UNWINDING, timeout=100, grace=500)
    endless, _ = hanging(daemon, timeout=0, grace=5)
    daemon.advance(40)
    assert daemon.client.get(task_id).status == "running"
    daemon.advance(10)
    assert finished(daemon, task_id).error.startswith("stopped after 50s of")
    assert daemon.client.get(endless).status == "running"


def test_cancelling_within_the_grace_does_not_wait_for_the_timeout(daemon):
    daemon.start(at=NOON)
    task_id, _ = hanging(daemon, "jobs:hang_stubbornly", timeout=1000, grace=900)
    daemon.advance(100)
    daemon.client.cancel_task(task_id)
    daemon.advance(5)
    assert finished(daemon, task_id).status == "cancelled"


@pytest.mark.parametrize("patch", ["gevent.monkey.patch_all", "eventlet.monkey_patch"])
def test_it_reaches_the_main_greenlet(shared, patch):
    module = patch.rpartition(".")[0]
    source = f"import warnings; warnings.simplefilter('ignore'); import {module}; {patch}(){UNWINDING}"
    task = cancelled(shared, EVALUATE, source)
    assert (task.output.splitlines()[-1], task.exit_code) == ("unwound False", -signal.SIGTERM)
