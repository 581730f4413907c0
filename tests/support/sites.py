"""A copy of the Django project in django_site, beside a daemon."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

from tests.support.daemon import SUPPORT
from tests.support.waiting import PATIENCE


class Site:
    def __init__(self, daemon):
        self.daemon = daemon
        ignored = shutil.ignore_patterns("__pycache__")
        self.folder = shutil.copytree(SUPPORT / "django_site", daemon.folder / "site", ignore=ignored)
        self.env = {**os.environ, "WARLOCKD_SOCKET": daemon.socket}
        self.manage("migrate", "--run-syncdb")  # With no daemon yet, and the system checks pass.

    def python(self, *arguments, cwd=None, **variables):
        """Returns what it printed."""
        argv, env = [sys.executable, *arguments], self.env | variables
        done = subprocess.run(
            argv, env=env, cwd=cwd or self.folder, capture_output=True, text=True, timeout=2 * PATIENCE
        )
        assert done.returncode == 0, done.stdout + done.stderr + self.daemon.log[-3000:]
        return done.stdout + done.stderr

    def manage(self, *arguments, **variables):
        return self.python(self.folder / "manage.py", *arguments, cwd="/", **variables)

    def enqueue(self, call, *arguments, **variables):
        """Returns the finished task."""
        code = f"from library import tasks; print(tasks.{call}.id)"
        printed = self.manage("shell", "--no-imports", "--command", code, *arguments, **variables)
        return self.daemon.client.wait(printed.split()[0], PATIENCE)

    def titles(self):
        """The books in the real database."""
        with closing(sqlite3.connect(self.folder / "db.sqlite3")) as database:
            return [title for [title] in database.execute("select title from library_book")]
