"""Submitting from the real programs that applications run in."""

import json
import os
import shutil
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import warlockd
from tests.support.runs import bare_virtualenv, finished, write
from tests.support.waiting import PATIENCE, until

SYSTEM_PYTHON = "/usr/bin/python3"
SITE = """
    import json, sys, warlockd

    client, async_client = warlockd.Client(), warlockd.AsyncClient()

    def where(): return sys.prefix

    def application(environ, start_response):
        task = client.wait(client.exec(where), 30)
        start_response("200 OK", [])
        return [json.dumps([task.error, task.result == sys.prefix]).encode()]

    async def asgi(scope, receive, send):
        task = await async_client.wait(await async_client.exec(where), 30)
        body = json.dumps([task.error, task.result == sys.prefix]).encode()
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": body})
"""


@pytest.fixture
def env(shared, tmp_path):
    """It has warlockd and cloudpickle on the import path, for interpreters that lack them."""
    (tmp_path / "lib").mkdir()
    for package in (warlockd, pytest.importorskip("cloudpickle")):
        (tmp_path / "lib" / package.__name__).symlink_to(Path(package.__file__).parent)
    return {"PATH": os.environ["PATH"], "WARLOCKD_SOCKET": shared.socket, "PYTHONPATH": str(tmp_path / "lib")}


def assert_serves(argv, folder, env):
    """The server is to listen on `web.sock`."""
    write(folder / "web.py", SITE)
    server = subprocess.Popen(argv, cwd=folder, env=env)
    try:
        with socket.socket(socket.AF_UNIX) as browser:
            until(lambda: server.poll() is not None or browser.connect_ex(str(folder / "web.sock")) == 0)
            browser.sendall(b"GET / HTTP/1.0\r\nHost: shop\r\n\r\n")
            reply = browser.makefile().read()
        assert "[null, true]" in reply
    finally:
        server.terminate()
        server.wait(PATIENCE)


@pytest.mark.skipif(not shutil.which("uwsgi_python3"), reason="needs uWSGI with its python3 plugin")
@pytest.mark.parametrize("in_virtualenv", [False, True])
@pytest.mark.parametrize("loading", [["--module", "web"], ["--wsgi-file", "web.py"]], ids=["module", "file"])
def test_uwsgi(tmp_path, env, loading, in_virtualenv):
    argv = ["uwsgi_python3", "--http-socket", "web.sock", "--die-on-term", "--need-app", *loading]
    if in_virtualenv:
        subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
        argv += ["--virtualenv", "venv"]
    assert_serves(argv, tmp_path, env)


@pytest.mark.parametrize(
    "command",
    [
        "gunicorn --bind unix:web.sock web",
        "gunicorn --bind unix:web.sock --worker-class gevent web",
        "gunicorn --bind unix:web.sock --worker-class gevent --preload web",
        "uvicorn --uds web.sock --lifespan off web:asgi",
    ],
)
def test_python_servers(tmp_path, env, command):
    pytest.importorskip(command.split()[0])
    assert_serves([sys.executable, "-m", *command.split()], tmp_path, {**env, "HOME": str(tmp_path)})


def python(source, env, folder):
    argv = [sys.executable, "-W", "ignore", write(folder / "script.py", source)]
    subprocess.run(argv, env=env, cwd=folder, check=True, timeout=PATIENCE)


@pytest.mark.parametrize("is_patched_first", [True, False])
@pytest.mark.parametrize(
    ("library", "patch"),
    [("eventlet", "green.monkey_patch()"), ("gevent", "import gevent.monkey; gevent.monkey.patch_all()")],
)
def test_green_threads(tmp_path, env, library, patch, is_patched_first):
    pytest.importorskip(library)
    source = f"""
        import {library} as green
        {patch if is_patched_first else ""}
        import warlockd
        client = warlockd.Client().connect()
        {"" if is_patched_first else patch}

        def raises(kind, call, *arguments):
            try: call(*arguments)
            except kind: return True

        assert client.wait(client.exec(len, ["x" * 2**21]), 30).result == 2**21
        later = client.exec_delay(3600, lambda: None)
        assert raises(TimeoutError, client.wait, later, 0.01)
        assert raises(TimeoutError, client.subscribe("none").next, 0.01)
        # Only another green thread can end this wait.
        green.spawn(client.cancel_task, later)
        assert client.wait(later).status == "cancelled"
        ran = []
        green.spawn(ran.append, True)
        assert raises(warlockd.Unavailable, warlockd.Client("nowhere", connect_timeout=0.05).status) and ran
    """
    python(source, env, tmp_path)


@pytest.mark.parametrize(
    ("library", "frozen"),
    [
        ("freezegun", "freezegun.freeze_time('2001-02-03')"),
        ("time_machine", "time_machine.travel(981158400, tick=False)"),
        ("unittest.mock", "unittest.mock.patch.multiple(time, monotonic=float, time=float, sleep=float)"),
    ],
)
def test_frozen_time(tmp_path, env, library, frozen):
    pytest.importorskip(library)
    source = f"""
        import asyncio, datetime, time, warlockd, {library}

        async def raises(kind, call, *arguments):
            try: await call(*arguments)
            except kind: return True

        async def main():
            for kind in (warlockd.Client, warlockd.AsyncClient):
                assert await raises(warlockd.Unavailable, kind("nowhere", connect_timeout=0.05).status)
                assert await raises(TimeoutError, kind().subscribe("none").next, 0.01)
                assert await raises(TimeoutError, kind().wait, later, 0.01)

        with {frozen}:
            client, now = warlockd.Client(), datetime.datetime.now(datetime.UTC)
            sent = [now, now.date()]
            assert client.wait(client.schedule(now, list, [sent]), 30).result == sent
            later = client.exec_delay(3600, int)
            asyncio.run(main())
    """
    python(source, env, tmp_path)


@pytest.fixture
def uv(tmp_path, env):
    """Runs uv with a wheel at hand, and returns what the script printed: a task's id or an error."""
    program = pytest.importorskip("uv").find_uv_bin()
    with zipfile.ZipFile(tmp_path / "extra-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("extra.py", "def answer(): return 42")
        wheel.writestr("extra-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: extra\nVersion: 1\n")
        wheel.writestr(
            "extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("extra-1.dist-info/RECORD", "")
    script = """
        import extra, os, warlockd
        def job(): return [extra.answer(), os.path.isdir(os.environ.get("VIRTUAL_ENV", "/"))]
        try: print(warlockd.Client().exec_delay(3600, job))
        except warlockd.InvalidTask as error: print(error)
    """
    text = write(tmp_path / "plain.py", script).read_text()
    write(tmp_path / "inline.py", f'# /// script\n# dependencies = ["extra"]\n# ///\n{text}')
    write(tmp_path / "app/pyproject.toml", '[project]\nname = "app"\nversion = "1"\ndependencies = ["extra"]')
    settings = {"UV_CACHE_DIR": "cache", "UV_OFFLINE": "1", "UV_FIND_LINKS": str(tmp_path)}
    settings |= {"UV_PYTHON": bare_virtualenv(tmp_path / "venv"), "HOME": str(tmp_path)}
    return lambda command: subprocess.check_output(
        [program, *command.split()], cwd=tmp_path, env=env | settings, text=True
    ).strip()


@pytest.mark.parametrize(
    "command", ["run --with extra plain.py", "run inline.py", "tool run --with extra python plain.py"]
)
def test_a_task_outlives_the_program_that_uv_ran(shared, uv, command):
    task_id = uv(command)
    shared.client.cancel_task(task_id)
    task = finished(shared, shared.client.retry(task_id))
    assert json.dumps(task.error or task.result) == "[42, true]"


@pytest.mark.parametrize(
    "command", ["run --no-cache --with extra plain.py", "run --project app --isolated plain.py"]
)
def test_an_environment_that_uv_will_delete_is_refused(uv, command):
    assert uv(command).startswith("uv deletes this program's Python environment")
