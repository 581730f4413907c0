"""A real Django project, in tests/support/django_site, whose only word of warlockd is the TASKS setting."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.daemon import SUPPORT, Daemon

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("django"), reason="needs Django 6: Python 3.12+")

SOURCE = (SUPPORT / "django_site/scenarios.py").read_text()
SCENARIOS = re.findall(r"^def (\w+)\(\):", SOURCE, re.MULTILINE)


@pytest.fixture(scope="module")
def manage(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("django"))
    site = shutil.copytree(SUPPORT / "django_site", daemon.folder / "site")
    daemon.add_app("plain", app={"path": str(site)})
    daemon.add_app("preloading", app={"path": str(site), "preload": ["mysite.wsgi"]})

    def manage(*arguments):
        env = {**os.environ, "WARLOCKD_SOCKET": daemon.socket}
        argv = [sys.executable, site / "manage.py", *arguments]
        done = subprocess.run(argv, env=env, cwd="/", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr + daemon.log[-5000:]

    manage("migrate", "--run-syncdb")  # With no daemon yet, and the system checks pass.
    daemon.start(task={"retry": 0})
    yield manage
    daemon.close()


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_site(manage, scenario):
    manage("shell", "--command", f"import scenarios; scenarios.{scenario}()")
