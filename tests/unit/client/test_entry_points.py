"""What a run takes from a site's `manage.py` or `wsgi.py`, and what it leaves."""

import os
import sys

import pytest

from warlockd.contrib.django.entry_points import prepare_as

MANAGE = """
import os, subprocess, sys
from pathlib import Path
import works

path = Path(__file__).resolve().parent
path.joinpath("worked").write_text("")
path.rmdir()
application = works.application
try:
    import uwsgi
    os.environ["SERVER"] = uwsgi.version
except ImportError:
    pass
os.environ["LEFT_OUT"] = str(works.compute())

def unused():
    os.environ["UNUSED"] = "1"

def main():
    sys.path.append(str(path / "apps"))
    if sys.argv[1] == "test":
        os.environ["COLOUR"] = "test"
    else:
        os.environ.setdefault("COLOUR", "teal")
    subprocess.run(["touch", path / "worked"])
    try:
        from django.core.management import execute_from_command_line
        execute_from_command_line(sys.argv)
    finally:
        open(path / "worked", "w")
    os.environ["AFTERWARDS"] = "1"

if __name__ == "__main__":
    sys.exit(main())
"""


@pytest.fixture(autouse=True)
def _own_process_state(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])


def test_preparations_are_repeated_and_work_is_not(tmp_path):
    (tmp_path / "works.py").write_text("open(__file__.replace('works.py', 'worked'), 'w').close()")
    prepare_as("__main__", str(tmp_path / "manage.py"), MANAGE.encode())
    os.environ.pop("PYTEST_CURRENT_TEST", None)
    assert (os.environ, sys.path[-1]) == ({"COLOUR": "teal"}, f"{tmp_path}/apps")
    assert os.listdir(tmp_path) == ["works.py"]


def test_a_file_of_variables_that_cannot_be_read_is_an_error(tmp_path):
    (tmp_path / "unreadable.py").write_text("def load_dotenv(): open('/')")
    with pytest.raises(IsADirectoryError):
        prepare_as("wsgi", "wsgi.py", b"from unreadable import load_dotenv; load_dotenv()")
