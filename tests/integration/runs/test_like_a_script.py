"""A run behaves as the same call would in a script."""

import gzip
import os
import signal
import subprocess
import sys
import zipfile

import pytest

from tests.support.daemon import APP
from tests.support.runs import hanging, output_of_script, write
from warlockd import Command

EVALUATE = "jobs_runs:evaluate"


@pytest.mark.parametrize(
    "source",
    [
        "print('no newline', end='')",
        "print(repr(sys.stdin.read()), sys.stdin.isatty())",
        "print(os.umask(0))",
        "import resource; print(resource.getrlimit(resource.RLIMIT_NOFILE))",
        "import atexit; atexit.register(print, 'last'); atexit.register(print, 'first')",
        "import atexit; atexit.register(print, 'still'); sys.exit(4)",
        "import atexit; atexit.register(print, 'never'); os._exit(7)",
        "import threading; threading.Timer(0.05, print, ['late']).start()",
        "import threading; threading.Thread(target=signal.pause, daemon=True).start()",
        "import concurrent.futures as f; pool = f.ThreadPoolExecutor(1); pool.submit(time.sleep, 0.05)\n"
        "pool.submit(print, 'queued')",
        "import concurrent.futures as f; print(f.ProcessPoolExecutor(1).submit(abs, -3).result())",
        "import multiprocessing as m; m = m.get_context('fork')\n"
        "m.Process(target=lambda: time.sleep(0.05) or print('joined')).start()",
        "import logging.handlers as h, logging\n"
        "logging.root.addHandler(h.MemoryHandler(9, 99, logging.StreamHandler())); logging.error('held')",
        "import subprocess; print(subprocess.call('exit 3', shell=True), os.system('exit 1'))",
        "import ctypes; ctypes.CDLL(None).printf(b'from C')",
        "import weakref; weakref.finalize(sys, print, 'finalized')",
        "signal.signal(signal.SIGALRM, lambda *_: sys.exit(5)); signal.setitimer(0, 0.01); time.sleep(30)",
        "try: os.kill(os.getpid(), signal.SIGINT); time.sleep(30)\nexcept KeyboardInterrupt: print('caught')",
        "os.kill(os.getpid(), signal.SIGTERM)",
        "print(signal.getsignal(signal.SIGCHLD), signal.pthread_sigmask(0, []), signal.set_wakeup_fd(-1))",
        "if os.fork(): os.wait(); print('parent')\nelse: print('child')",
        "os.closerange(3, 1000); print('closed')",
        "sys.stdout.close()",
        "sys.exit()",
        "sys.exit(256 + 3)",
        "sys.excepthook = lambda kind, *_: print('tracked', kind.__name__); 1 / 0",
    ],
)
def test_the_output_and_status_are_a_scripts(shared, source):
    script = subprocess.run(
        [sys.executable, "-c", "import sys, jobs_runs; jobs_runs.evaluate(sys.argv[1])", source],
        cwd=APP,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    task = shared.run(EVALUATE, source)
    assert (task.output, task.exit_code) == (script.stdout, script.returncode)
    assert task.status == ("error" if script.returncode else "complete")


@pytest.mark.parametrize(
    ("source", "error"),
    [("sys.exit('no stock')", "no stock"), ("raise KeyboardInterrupt", "KeyboardInterrupt")],
)
def test_other_ways_out_are_errors(shared, source, error):
    task = shared.run(EVALUATE, source)
    assert task.status == "error" and task.error.endswith(error)


@pytest.mark.parametrize("ending", ["", "sys.exit(1)", "1 / 0"])
def test_files_left_open_are_whole(shared, tmp_path, ending):
    source = f"""
import gzip, tempfile, zipfile
os.chdir({str(tmp_path)!r})
text, binary, packed = open('text', 'w'), open('binary', 'wb'), gzip.open('packed', 'wt')
text.write('t'), binary.write(b'b'), packed.write('p')
archive = zipfile.ZipFile('archive', 'w'); archive.writestr('member', 'm')
temporary = tempfile.NamedTemporaryFile(dir='.'), tempfile.TemporaryDirectory(dir='.')
{ending}"""
    assert shared.run(EVALUATE, source).output == ""
    assert sorted(os.listdir(tmp_path)) == ["archive", "binary", "packed", "text"]
    assert (tmp_path / "text").read_text() + (tmp_path / "binary").read_text() == "tb"
    assert gzip.decompress((tmp_path / "packed").read_bytes()) == b"p"
    assert zipfile.ZipFile(tmp_path / "archive").read("member") == b"m"


def test_no_report_lands_in_a_file_that_took_the_channels_number(shared, tmp_path):
    source = f"os.closerange(3, 99); files = [open({str(tmp_path / 'mine')!r}, 'a') for _ in range(30)]"
    assert shared.run(EVALUATE, source).status == "complete"
    assert (tmp_path / "mine").read_text() == ""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_leaves_nothing_to_kill(shared, method):
    task = shared.run("jobs_runs:pool", method)
    assert (task.result, task.output) == ([1, 4, 9], "")
    shared.wait_for_log(rf"{task.id}\) complete")
    assert f"{task.id}) left" not in shared.log


def test_runs_share_no_state(shared):
    source = "import jobs_runs, random; result = [len(jobs_runs.kept), os.getenv('X'), random.random()]"
    first, second = (shared.run(EVALUATE, f"{source}; os.environ['X'] = '1'").result for _ in range(2))
    assert first[:2] == second[:2] == [1, None] and first[2] != second[2]


def test_a_run_holds_nothing_of_the_daemons_or_another_runs(shared):
    other, _ = hanging(shared)
    assert shared.run("jobs_runs:descriptors").result == ["/dev/null", "pipe", "pipe", "socket"]
    assert shared.run(Command(["ls", "/proc/self/fd"])).output.split() == ["0", "1", "2", "3"]
    assert shared.run(EVALUATE, "result = {'msgspec', 'sqlite3'}.isdisjoint(sys.modules)").result is True
    shared.client.cancel_task(other)


def test_a_command_has_ordinary_signals(shared):
    status = shared.run(Command(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])).output.split()
    ordinary = 2 ** (signal.SIGSYS) - 1  # The C library keeps the next two for itself.
    assert [int(mask, 16) & ordinary for mask in status[1::2]] == [0, 0]


def test_an_apps_module_shadows_a_standard_one(shared, tmp_path):
    for name in ("resource", "select"):
        write(tmp_path / "lib" / f"{name}.py", "mine = True")
    write(tmp_path / "lib/token.py", "mine = True")
    write(
        tmp_path / "work.py",
        "def look(): import resource; return resource.mine\ndef fail(): raise KeyError(7)",
    )
    script = write(
        tmp_path / "script.py",
        """
        import sys, warlockd
        client = warlockd.Client(sys.argv[1]).connect()
        sys.path.insert(1, "lib")
        print(client.wait(client.exec("work:look")).result, client.wait(client.exec("work:fail")).error)
        """,
    )
    output = output_of_script(shared, script)
    assert output.startswith("True Traceback") and "line 2, in fail" in output and "KeyError: 7" in output
