"""Installed outside the checkout, it runs a task."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support.waiting import PATIENCE

ROOT = Path(__file__).parents[2]
SUBMIT = f"""
import warlockd
client = warlockd.Client("warlockd.sock")
print(warlockd.__file__)
print(client.wait(client.exec(lambda: warlockd.__file__), {PATIENCE}).result)
"""


def run(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """What a build reads, copied so that no build leaves anything in the checkout."""
    source = tmp_path / "source"
    shutil.copytree(ROOT / "warlockd", source / "warlockd", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    return source


def install_and_run_a_task(daemon, requirement):
    """The new virtualenv borrows this one's dependencies, so that the test needs no network."""
    folder, venv = daemon.folder, daemon.folder / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=folder)
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [venv / "bin/python", "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-compile"]
    run(*pip, "--ignore-installed", "--no-deps", requirement, cwd=folder)
    daemon.start(program=[venv / "bin/warlockd"], popen={"cwd": folder})
    printed = run(venv / "bin/python", "-c", SUBMIT, cwd=folder)
    assert printed.split() == [str(packages / "warlockd/__init__.py")] * 2


def test_from_a_wheel(daemon, source):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    [wheel] = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert "warlockd/py.typed" in packed
    assert packed == {str(file.relative_to(source)) for file in source.glob("warlockd/**/*.*")}
    install_and_run_a_task(daemon, wheel)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_from_a_git_url(daemon, source):
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Everything"]):
        run(*git, *command, cwd=source)
    install_and_run_a_task(daemon, f"git+file://{source}")
