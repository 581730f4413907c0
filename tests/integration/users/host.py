"""A make-believe host: a mount namespace with its own /etc, /run and /var/lib, and so its own users.

The machine's own accounts and files are never touched.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import warlockd
from tests.support.daemon import APP, Daemon
from tests.support.waiting import PATIENCE

SYSTEM_PYTHON = "/usr/bin/python3"
USERS = {"root": 0, "warlockd": 900, "alice": 2001, "bob": 2002, "carol": 2003, "dave": 2004, "shop": 2005}
STAFF = 50
_LIBRARIES = "warlockd click cloudpickle croniter dateutil msgspec sdnotify xxhash"
_MOUNTS = 'for place in etc run var/lib; do mount --bind "$0/$place" "/$place" || exit; done; exec "$@"'


def copy_interpreter(prefix, destination):
    """A Python that anyone can run, wherever the original lives."""
    unneeded = shutil.ignore_patterns("site-packages", "test", "config-*", "idlelib", "*.opt-?.pyc", "*.a")
    shutil.copytree(Path(prefix, "lib"), destination / "lib", ignore=unneeded, symlinks=True)
    (destination / "bin").mkdir()
    shutil.copy(Path(prefix, "bin/python3"), destination / "bin")
    subprocess.run(["chmod", "-R", "a+rX", destination], check=True)
    return destination / "bin/python3"


class Software:
    """Copies that every user can read, of warlockd, its libraries and the tests' jobs."""

    def __init__(self, folder):
        self.folder = folder
        self.lib = folder / "lib"
        self.lib.mkdir()
        for spec in filter(None, map(importlib.util.find_spec, [*_LIBRARIES.split(), "six"])):
            origin = Path(spec.origin)
            if spec.submodule_search_locations:
                shutil.copytree(origin.parent, self.lib / spec.name)
            else:
                shutil.copy(origin, self.lib)
        for file in (APP / "jobs.py", APP / "jobs_users.py", Path(__file__).with_name("person.py")):
            shutil.copy(file, self.lib)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        self.env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "PYTHONPATH": str(self.lib), "LANG": "C.UTF-8"}
        self.python = SYSTEM_PYTHON
        """One that can load the libraries' extension modules."""
        if subprocess.run(
            [self.python, "-c", "import msgspec"], env=self.env, capture_output=True
        ).returncode:
            self.python = str(copy_interpreter(sys.base_prefix, folder / "python"))
            self.env["LD_LIBRARY_PATH"] = str(folder / "python/lib")


class Host(Daemon):
    """Its daemon is the service. alice and bob are in the group warlockd, and carol is allowed by name."""

    def __init__(self, folder, software):
        for place in ("etc/warlockd", "run", "var/lib"):
            (folder / place).mkdir(parents=True)
        self.software = software
        self.folder = folder
        self.people = []
        self.users = dict(USERS)
        self.set_accounts()
        (folder / "etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nshadow: files\n")
        super().__init__(folder)
        self.runtime = folder / "var/lib/warlockd"
        self.socket = str(folder / "run/warlockd/warlockd.sock")
        self.client = warlockd.Client(self.socket)

    def set_accounts(self, members=("alice", "bob", "shop")):
        users = [f"{name}:x:{uid}:{uid}::/home/{name}:/bin/sh\n" for name, uid in self.users.items()]
        groups = [
            f"{name}:x:{uid}:{','.join(members) * (name == 'warlockd')}\n" for name, uid in USERS.items()
        ]
        (self.folder / "etc/passwd").write_text("".join(users))
        (self.folder / "etc/group").write_text("".join(groups) + f"staff:x:{STAFF}:alice\n")

    def set_shadow(self, **entries):
        """Each entry is a line of /etc/shadow after the user's name."""
        (self.folder / "etc/shadow").write_text("".join(f"{name}:{line}\n" for name, line in entries.items()))

    def configure(self, text="", allow_users=("carol",)):
        self.config_file = self.folder / "etc/warlockd/warlockd.toml"
        self.config_file.write_text(
            f"socket.allow_users = {json.dumps(allow_users)}\napp.python = '{SYSTEM_PYTHON}'\n{text}"
        )

    def add_app(self, name, *, app, **settings):
        file = self.folder / f"etc/warlockd/conf.d/{name}.json"
        file.parent.mkdir(exist_ok=True)
        app = {"python": SYSTEM_PYTHON, "path": str(self.software.lib), **app}
        file.write_text(json.dumps({"app": app, **settings}))
        return file

    def command(self, user, *argv, groups=None):
        """`user` is a name or a bare uid. `groups` stand in for those that the database lists."""
        uid = self.users.get(user, user)
        held = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
        become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--init-groups" if groups is None else held]
        return ["unshare", "--mount", "sh", "-c", _MOUNTS, self.folder, *become, *map(str, argv)]

    def start(self, **popen):
        # The harness adds `--config FILE`, which the shell leaves out.
        service = ["sh", "-c", 'exec "$0" -m warlockd run --system', self.software.python]
        popen = {"cwd": "/", "env": {**self.software.env, "DAEMONS_SECRET": "x"}, **popen}
        return super().start(program=self.command("root", *service), popen=popen)

    def cli(self, user, *arguments, cwd="/"):
        argv = self.command(user, self.software.python, "-m", "warlockd", *arguments)
        return subprocess.run(
            argv, env=self.software.env, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE
        )

    def reload(self):
        return self.client.request("reload")

    def log_in(self, user, *, groups=None, variables=(), **options):
        argv = self.command(user, SYSTEM_PYTHON, "-m", "person", json.dumps(options), groups=groups)
        self.people.append(Person(argv, {**self.software.env, "CALLERS_SECRET": "x", **dict(variables)}))
        return self.people[-1]

    def home(self, user):
        """A folder that only that user, and root, can enter."""
        home = self.folder / user
        home.mkdir(0o700, exist_ok=True)
        os.chown(home, USERS[user], USERS[user])
        return home

    def close(self):
        for person in self.people:
            person.process.communicate(timeout=PATIENCE)
        super().close()


class Person:
    """A Client in a process of another user's. Its methods return JSON, and raise what the client raised."""

    def __init__(self, argv, env):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(argv, env=env, cwd="/", stdin=pipe, stdout=pipe, text=True)

    def __getattr__(self, method):
        def call(*args, **kwargs):
            print(json.dumps([method, args, kwargs]), file=self.process.stdin, flush=True)
            error, value = json.loads(self.process.stdout.readline())
            if error:
                raise getattr(warlockd.errors, error)(value)
            return value

        return call

    def run(self, action, *params, **options):
        return self.wait(self.exec(action, params, **options), PATIENCE)
