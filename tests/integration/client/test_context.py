"""What a caller's own context takes along, at each submission."""

import ctypes
import os
import pickle
import subprocess
import sys

import pytest

from tests.support.runs import bare_virtualenv, output_of_script, write
from tests.support.waiting import PATIENCE
from warlockd import Client, Command, InvalidTask
from warlockd.client import context

SHOW = Command('echo "$COLOUR|$SHLVL|$(umask)"')
NO_PROC = "posix.open = lambda *_: os.open('/nowhere', os.O_RDONLY)"


def shown(client):
    return client.wait(client.exec(SHOW), PATIENCE).output.strip()


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


def test_each_submission_takes_the_environment_and_umask_of_its_moment(client, monkeypatch, umask):
    monkeypatch.setenv("SHLVL", "77")
    for colour, mask in [("red", 0o027), ("teal", 0o027), ("teal", 0o002)]:
        monkeypatch.setenv("COLOUR", colour)
        umask(mask)
        assert shown(client) == f"{colour}||{mask:04o}"
    monkeypatch.setattr(os, "environ", {"COLOUR": "mocked"})
    assert shown(client) == "mocked||0002"


@pytest.mark.parametrize(
    "setting", ["", "threading.Thread(target=signal.pause, daemon=True).start()", NO_PROC]
)
def test_restrictions_that_a_process_takes_on_between_submissions(shared, tmp_path, setting):
    script = f"""
        import ctypes, os, posix, signal, sys, threading, warlockd
        client = warlockd.Client(sys.argv[1])
        {setting}
        show = warlockd.Command("grep -E '^(Umask|NoNewPrivs)' /proc/self/status | cut -f2")
        for mask, is_barred in (0o027, 0), (0o027, 0), (0o002, 0), (0o002, 1):
            os.umask(mask)
            ctypes.CDLL(None).prctl(38, is_barred, 0, 0, 0)
            said = client.wait(client.exec(show), 30).output.split()
            assert os.umask(mask) == mask
            print(*said)
    """
    usual = ctypes.CDLL(None).prctl(39, 0, 0, 0, 0)
    said = output_of_script(shared, write(tmp_path / "script.py", script)).splitlines()
    assert said == [f"0027 {usual}", f"0027 {usual}", f"0002 {usual}", "0002 1"]


def test_bytes_that_are_not_utf_8_arrive(shared, monkeypatch):
    monkeypatch.setitem(os.environb, b"K\xff", b"\xc3\xa9\xfe")
    assert shared.run(lambda: os.environb[b"K\xff"].hex()).result == "c3a9fe"


def test_a_clean_environment_can_be_asked_for(new_client, shared, monkeypatch, umask):
    monkeypatch.setenv("COLOUR", "red")
    umask(0o027)
    assert shown(new_client(shared.socket, inherit_env=False)) == "||0027"
    assert shown(new_client(shared.socket, inherit_env=False, env={"COLOUR": "teal"})) == "teal||0027"
    assert shown(pickle.loads(pickle.dumps(Client(shared.socket, inherit_env=False)))) == "||0027"
    for options, output in [([], "red\n"), (["--no-inherit-env"], "\n")]:
        assert shared.cli("exec", "--wait", *options, "--", "echo $COLOUR").stdout == output


def test_a_client_in_a_closure_does_not_take_the_environment_along(shared, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush-hush")
    shown(shared.client)
    assert b"hush-hush" not in pickle.dumps(shared.client)


def test_a_relative_import_path_keeps_its_meaning_after_a_chdir(shared, tmp_path):
    write(tmp_path / "lib/tools.py", "def where(): return __file__")
    script = """
        import os, sys, warlockd
        client = warlockd.Client(sys.argv[1])
        sys.path.append("lib")
        import tools
        os.chdir("/")
        print(client.wait(client.exec("tools:where"), 30).result)
    """
    assert output_of_script(shared, write(tmp_path / "script.py", script)) == f"{tmp_path}/lib/tools.py\n"


@pytest.mark.parametrize("executable", ["", None, "/bin/true", "/nowhere/python"])
def test_a_wrong_executable_is_mended(shared, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    assert shared.run(lambda: sys.prefix).result == sys.prefix


def test_a_frozen_program_can_run_only_commands_and_an_apps_functions(daemon, shared, monkeypatch):
    daemon.start(app={"path": "."})
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with pytest.raises(InvalidTask, match=r"this program is frozen.*pass app="):
        shared.client.exec("builtins:len", ["abc"])
    assert daemon.run("builtins:len", "abc").result == 3
    assert shared.run(Command("pwd")).output == f"{os.getcwd()}\n"


def test_a_home_that_the_callers_python_ignores_is_left_out(shared):
    code = f"import warlockd; print(warlockd.Client({shared.socket!r}).exec('builtins:int', ['7']))"
    argv, env = [sys.executable, "-I", "-c", code], os.environ | {"PYTHONHOME": "/nowhere"}
    task_id = subprocess.check_output(argv, env=env, text=True, timeout=PATIENCE).strip()
    assert shared.client.wait(task_id, PATIENCE).result == 7


def test_a_deleted_virtualenv_is_refused(shared, tmp_path):
    script = """
        import shutil, sys, warlockd
        client = warlockd.Client(sys.argv[1])
        client.exec_delay(3600, "builtins:int")
        shutil.rmtree(sys.prefix)
        warlockd.client.clock.now = lambda now=warlockd.client.clock.now: now() + 2
        try:
            client.exec("builtins:int")
        except warlockd.InvalidTask as error:
            print(error)
    """
    python, root = bare_virtualenv(tmp_path / "venv"), context.__file__.rpartition("/warlockd/")[0]
    said = output_of_script(shared, write(tmp_path / "script.py", script), python, PYTHONPATH=root)
    assert "venv, has been deleted" in said
