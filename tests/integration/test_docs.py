"""The manual's examples run, its configs load and its links lead somewhere.

A page's Python blocks make one script. A block that starts with a comment such as `# shop/tasks.py` is
saved as that file and imported. `<!-- not run -->` on the line before a block leaves it out.
"""

import getpass
import json
import os
import re
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import pytest

from tests.support.waiting import PATIENCE
from warlockd import Client, Task
from warlockd.config.load import load_config
from warlockd.daemon.api import requests

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
EXAMPLE = ROOT / "etc/example"
FENCED = r"^(?P<skip><!-- not run -->\n)?```(?P<language>\w*)\n(?P<text>.*?)^```$"


def read(page):
    return (ROOT / page).read_text()


def blocks(page, language):
    found = re.finditer(FENCED, read(page), re.MULTILINE | re.DOTALL)
    return [block["text"] for block in found if block["language"] == language and not block["skip"]]


def prose(page):
    return re.sub(FENCED, "", read(page), flags=re.MULTILINE | re.DOTALL)


def run(daemon, *argv, **variables):
    env = {**os.environ, "WARLOCKD_SOCKET": daemon.socket, "PYTHONPATH": str(EXAMPLE), **variables}
    done = subprocess.run(argv, cwd=daemon.folder, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if blocks(page, "python")])
def test_python_examples_run(page, daemon):
    script, variables = [], {}
    for block in blocks(page, "python"):
        if named := re.match(r"# (\w[\w/]*)\.py\n", block):
            file, module = daemon.folder / f"{named[1]}.py", named[1].replace("/", ".")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(block)
            script.append(f"__import__({module!r})")
            if file.name == "settings.py":
                pytest.importorskip("django", "6.0")
                variables["DJANGO_SETTINGS_MODULE"] = module
                script.append("import django; django.setup()")
        else:
            script.append(block)
    (daemon.folder / "page.py").write_text("\n".join(script))
    daemon.add_app("shop", app={"path": str(EXAMPLE)})
    run(daemon.start(), sys.executable, "page.py", **variables)
    if any(daemon.folder.glob("tests/test_*.py")):
        run(daemon, sys.executable, "-m", "pytest", "--basetemp=temporary", "tests", **variables)


def test_the_readme_runs_as_typed_against_the_example_config(daemon):
    shutil.copytree(ROOT / "etc", daemon.folder / "etc")
    daemon.config_file = daemon.folder / "etc/agent.toml"
    env = {**os.environ, "WARLOCKD_SOCKET": daemon.socket}
    daemon.start(popen={"cwd": daemon.folder, "env": env})
    typed = "\n".join(blocks("README.md", "python"))
    session = {"input": typed, "capture_output": True, "text": True, "timeout": PATIENCE}
    done = subprocess.run([sys.executable, "-iq"], cwd=daemon.folder, env=env, **session)
    assert done.stdout.startswith("5\n") and "Error" not in done.stderr, done.stderr
    at_once = [task for task in daemon.client.tasks() if task.kind == "task" and not task.tag]
    assert [daemon.client.wait(task.id, PATIENCE).status for task in at_once] == ["complete"] * 3


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")])
def test_config_examples_load(page, tmp_path):
    for number, block in enumerate(blocks(page, "toml")):
        (folder := tmp_path / str(number) / "conf.d").mkdir(parents=True)
        (main := folder.parent / "warlockd.toml").write_text('timezone = "UTC"')
        file = folder / "app.toml" if re.match("#.*conf.d/", block) else main
        file.write_text(re.sub(r'\buser = "[^"]*"', f'user = "{getpass.getuser()}"', block))
        config = load_config(str(main), "production" if "[production" in block else None)
        assert not config.problems, block


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_protocol_page_has_every_op_and_field():
    page = read("docs/protocol.md")
    for request in typing.get_args(requests.AnyRequest):
        assert re.search(rf"^(\||###) `{request.__struct_config__.tag}`", page, re.MULTILINE), request
        for field in request.__struct_fields__:
            assert f"`{field}`" in page, request


def test_the_client_page_has_every_method_and_field():
    page = read("docs/client.md")
    for name in (*dir(Client), *Task._fields):
        assert name.startswith("_") or re.search(rf"`{name}[(`]", page), name


@pytest.mark.skipif(not shutil.which("socat"), reason="needs socat")
def test_the_socat_example(running):
    printed = run(running, "sh", "-ec", blocks("docs/protocol.md", "sh")[0])
    answers = [json.loads(line) for line in printed.splitlines()]
    shown = [json.loads(line) for line in blocks("docs/protocol.md", "json")[0].splitlines()]
    assert answers[0] == shown[0]
    assert answers[1]["ok"].items() >= shown[1]["ok"].items()
    assert [name for name in answers[1]["ok"] if f"`{name}`" not in read("docs/protocol.md")] == []
