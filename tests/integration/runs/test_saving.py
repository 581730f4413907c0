"""Whatever a script's exit would save, a run's end saves. Each case is also tried as a real script."""

import importlib.util
import subprocess
import sys
import sysconfig

import pytest

from tests.support.daemon import Daemon
from tests.support.runs import write
from warlockd import Client

EXTENSION = r"""
#include <Python.h>

typedef struct { PyObject_HEAD FILE *file; char path[4096]; } Saver;

static int init(Saver *self, PyObject *args, PyObject *kwargs) {
    const char *path;
    int opens = 0;
    if (!PyArg_ParseTuple(args, "s|p", &path, &opens)) return -1;
    strncpy(self->path, path, sizeof self->path - 1);
    self->file = opens ? fopen(path, "w") : NULL;
    return 0;
}

static void dealloc(Saver *self) {
    FILE *file = self->file ? self->file : fopen(self->path, "w");
    fputs("saved", file);
    fclose(file);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject type = {
    PyVarObject_HEAD_INIT(NULL, 0) .tp_name = "native.Saver", .tp_basicsize = sizeof(Saver),
    .tp_new = PyType_GenericNew, .tp_init = (initproc)init, .tp_dealloc = (destructor)dealloc,
};

static void save_at_exit(void) { fputs("saved", fopen("f", "w")); }

static PyObject *at_exit(PyObject *module, PyObject *unused) { return PyLong_FromLong(atexit(save_at_exit)); }

static PyMethodDef functions[] = {{"at_exit", at_exit, METH_NOARGS}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native", .m_methods = functions};

PyMODINIT_FUNC PyInit_native(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddType(module, &type);
    return module;
}
"""
READ = "open('f').read()"
DBM = (
    "import dbm.{0}; kept = dbm.{0}.open('f', 'c'); kept['k'] = 'saved'",
    "__import__('dbm').open('f')['k'].decode()",
)
CASES = {
    **{f"dbm.{kind}": (DBM[0].format(kind), DBM[1]) for kind in ("dumb", "sqlite3")},
    "shelve": (
        "import shelve; kept = shelve.open('f', writeback=True); kept['k'] = []; kept['k'].append('saved')",
        "__import__('shelve').open('f')['k'][0]",
    ),
    "a shelf over an older dbm": (
        "import dbm.dumb, shelve; kept = shelve.Shelf(dbm.dumb.open('f'), writeback=True)\n"
        "kept['k'] = []; kept['k'].append('saved')",
        "__import__('shelve').open('f')['k'][0]",
    ),
    "csv": ("import csv; kept = csv.writer(open('f', 'w')); kept.writerow(['saved'])", READ + ".strip()"),
    "lzma": (
        "import lzma; kept = lzma.open('f', 'wt'); kept.write('saved')",
        "__import__('lzma').open('f', 'rt').read()",
    ),
    "mmap": (
        "import mmap; file = open('f', 'w+b'); file.truncate(5); kept = mmap.mmap(file.fileno(), 5)\n"
        "kept.write(b'saved')",
        READ,
    ),
    "sqlite's log": (
        "import sqlite3; kept = sqlite3.connect('f')\n"
        "kept.executescript(\"pragma journal_mode=wal; create table t as select 'saved'\")",
        "__import__('sqlite3').connect('file:f?immutable=1', uri=True)"
        ".execute('select * from t').fetchone()[0]",
    ),
    "generator": (
        "import os\ndef rows(fd, write):\n  try: yield\n  finally: write(fd, b'saved')\n"
        "kept = rows(os.open('f', os.O_WRONLY | os.O_CREAT), os.write); next(kept)",
        READ,
    ),
    "finalized once": (
        "import native, os\nclass Own:\n  fd, write = os.open('f', os.O_WRONLY | os.O_CREAT), os.write\n"
        "  def __del__(self): self.write(self.fd, b'saved')\nkept = Own()",
        READ,
    ),
    "extension": ("import native; kept = native.Saver('f')", READ),
    "exit handler in C": ("import native; native.at_exit()", READ),
    "extension in a class": ("import native\nclass Own: kept = [native.Saver('f')]", READ),
    "extension in a library": ("import json, native; json.kept = native.Saver('f', True)", READ),
    "extension beside a thread": (
        "import native, threading, time; kept = native.Saver('f')\n"
        "threading.Thread(target=time.sleep, args=[600], daemon=True).start()",
        READ,
    ),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A daemon with two apps in one folder, of which one preloads `early`."""
    folder = tmp_path_factory.mktemp("site")
    include = f"-I{sysconfig.get_path('include')}"
    source = write(folder / "native.c", EXTENSION)
    if subprocess.call(f"cc -shared -fPIC {include} -o {folder}/native.so {source}", shell=True):
        pytest.skip("needs a C compiler and Python's headers")
    work = "import os\ndef work(folder, source): os.chdir(folder); exec(source, globals())\n"
    write(folder / "late.py", work)
    write(folder / "early.py", f"import native\n{work}")
    daemon = Daemon(folder)
    daemon.add_app("plain", app={"path": str(folder)})
    daemon.add_app("preloading", app={"path": str(folder), "preload": ["early"]})
    yield daemon.start()
    daemon.close()


def evaluate(expression, folder):
    return subprocess.check_output(
        [sys.executable, "-c", f"print({expression})"], cwd=folder, text=True
    ).strip()


@pytest.mark.parametrize("case", CASES)
def test_what_a_global_holds_is_saved(site, tmp_path, case):
    source, reading = CASES[case]
    if case == "dbm.sqlite3" and not importlib.util.find_spec(case):
        pytest.skip("needs Python 3.13")
    for app, module in [("", "late"), ("plain", "late"), ("preloading", "late"), ("preloading", "early")]:
        (folder := tmp_path / f"{app}-{module}").mkdir()
        if app:
            with Client(site.socket, app=app) as client:
                task = site.run(f"{module}:work", str(folder), source, client=client)
            assert (task.status, task.output) == ("complete", "")
        else:
            script = f"import late; late.work({str(folder)!r}, {source!r})"
            subprocess.run([sys.executable, "-c", script], env={"PYTHONPATH": site.folder}, check=True)
        assert evaluate(reading, folder) == "saved", (app, module)


@pytest.mark.parametrize("kind", ["gnu", "ndbm"])
def test_a_dbm_file_of_a_c_library_is_saved(daemon, tmp_path, kind):
    python = "/usr/bin/python3"  # Many other builds lack these modules.
    if subprocess.call(f"{python} -c 'import dbm.{kind}'", shell=True):
        pytest.skip(f"needs dbm.{kind} in {python}")
    write(tmp_path / "cache.py", f"def fill(): exec({DBM[0].format(kind)!r}, globals())")
    daemon.add_app("system", app={"path": str(tmp_path), "python": python})
    with Client(daemon.start().socket, app="system") as client:
        assert daemon.run("cache:fill", client=client).status == "complete"
    assert subprocess.check_output([python, "-c", f"print({DBM[1]})"], cwd=tmp_path) == b"saved\n"


def test_what_a_preload_made_is_saved_by_each_run(site, daemon, tmp_path):
    write(
        tmp_path / "counts.py",
        """
        import native

        class Counts(list):
            def __del__(self):
                print("saved", *self)

        counts, saver = Counts(), native.Saver("f")

        def add(number):
            counts.append(number)
        """,
    )
    daemon.start(app={"path": str(tmp_path), "preload": ["counts"], "env": {"PYTHONPATH": str(site.folder)}})
    assert [daemon.run("counts:add", number).output for number in (1, 2)] == ["saved 1\n", "saved 2\n"]
    assert (tmp_path / "f").read_text() == "saved" and "Refused" not in daemon.log


def test_a_full_exit_keeps_the_outcome(site):
    with Client(site.socket, app="plain") as client:
        failed = site.run("late:work", "/", "import native; 1 / 0", client=client)
        stopped = site.run("late:work", "/", "import native; os.kill(os.getpid(), 15)", client=client)
    assert failed.error.endswith("division by zero") and (failed.exit_code, failed.output) == (1, "")
    assert (stopped.error, stopped.exit_code) == ("killed by SIGTERM", -15)
