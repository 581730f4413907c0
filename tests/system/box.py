"""A real systemd in a throwaway container with no network. Whatever is written in it is lost at the end.

As root, `python -m tests.system.box bookworm [COMMAND...]` gives a shell in one, with the package installed.
"""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from tests.support.waiting import PATIENCE, children_of, until
from tests.system.roots import PROJECT, RIVALS, root_of

# In a mount namespace of its own, so that the host sees none of these mounts.
_BOOT = """
root=$1 scratch=$2; shift 2
for cgroup; do echo $$ >"$cgroup/cgroup.procs"; done
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs "$scratch"
cd "$scratch"
mkdir upper work root
mount -t overlay overlay -o "lowerdir=$root,upperdir=$scratch/upper,workdir=$scratch/work" root
SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 exec systemd-nspawn --boot --directory=root --machine=box \
    --register=no --keep-unit --private-network --link-journal=no --console=pipe $BOX_OPTIONS
"""
_ENVIRONMENT = ("PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "LANG=C.UTF-8", "SYSTEMD_PAGER=")
_POWER_OFF = signal.SIGRTMIN + 4


def package():
    packages = list((PROJECT / "dist").glob("warlockd_*.deb"))
    assert len(packages) == 1, "dist/ should hold one package: run make deb"
    return packages[0]


class Box:
    def __init__(self, release, binds=()):
        """`binds` are folders to share with the host, each as HOST or HOST:INSIDE."""
        self.release = release
        self._binds = binds
        self._cleanup = contextlib.ExitStack()
        self._init = None

    def __enter__(self):
        try:
            self._boot(root_of(self.release))
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def argv(self, script, user=None):
        """What to execute on the host so that bash runs `script` inside, from /tmp."""
        # nsenter leaves the cgroup alone. And a shell must do its fork, or power-off would wait on it.
        join = f'echo $$ >{self._cgroups[0]}/payload/init.scope/cgroup.procs && exec "$@"'
        return [
            *("sh", "-c", join, "sh", "nsenter", f"--target={self._init}", "--all", "--root", "--no-fork"),
            *("env", "-i", "--chdir=/tmp", *_ENVIRONMENT, "sh", "-c", '(exec "$@"); exit', "sh"),
            *(("runuser", "--user", user, "--") if user else ()),
            *("bash", "--norc", "-euo", "pipefail", "-c", script),
        ]

    def attempt(self, script, user=None, input=b"", timeout=100):
        done = subprocess.run(self.argv(script, user), input=input, capture_output=True, timeout=timeout)
        done.stdout, done.stderr = (
            each.decode(errors="replace").strip() for each in (done.stdout, done.stderr)
        )
        return done

    def run(self, script, user=None, **options):
        """What a script that must succeed printed."""
        done = self.attempt(script, user, **options)
        assert done.returncode == 0, f"{script}\nexited with {done.returncode}:\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def holds(self, script, user=None):
        return self.attempt(script, user).returncode == 0

    def python(self, source, user=None, python="python3", **options):
        """Runs the system's Python with `client` at hand, and gives what the last line evaluates to."""
        *lines, last = textwrap.dedent(source).strip().split("\n")
        opening = ["import json, os, warlockd", "from warlockd import Command", "client = warlockd.Client()"]
        program = "\n".join([*opening, *lines, f"print(json.dumps(({last})))"])
        return json.loads(self.run(f"{python} -c {shlex.quote(program)}", user, **options))

    def write(self, path, content, user=None):
        content = content.encode() if isinstance(content, str) else content
        self.run(
            f"mkdir -p {os.path.dirname(path)}; cat >{path}.new; mv {path}.new {path}", user, input=content
        )

    def install(self, *, beside_rivals=False):
        if not beside_rivals:
            self.run(f"dpkg --purge {' '.join(RIVALS)}")
        self.write("/root/warlockd.deb", package().read_bytes())
        self.run("dpkg --install /root/warlockd.deb")
        return self

    def unit(self, name):
        """One property of the service."""
        return self.run(f"systemctl show --value --property={name} warlockd")

    def journal(self, query="-u warlockd"):
        """The entries that journald has taken in by now."""
        lines = self.run(f"journalctl --sync; journalctl --quiet --all --output=json {query}")
        return [json.loads(line) for line in lines.split("\n") if line]

    def _boot(self, root):
        scratch = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="warlockd-box-"))
        console = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._cgroups = [Path(mount, os.path.basename(scratch)) for mount in _cgroup_mounts()]
        for cgroup in self._cgroups:
            cgroup.mkdir()
            self._cleanup.callback(until, lambda cgroup=cgroup: _remove_cgroup(cgroup), f"{cgroup} to empty")
        nspawn = subprocess.Popen(
            [
                *("setpriv", "--pdeathsig=TERM", "unshare", "--mount"),
                *("sh", "-ec", _BOOT, "sh", root, scratch, *self._cgroups),
            ],
            env={**os.environ, "BOX_OPTIONS": " ".join(f"--bind={each}" for each in self._binds)},
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
            start_new_session=True,
        )
        self._cleanup.callback(self._power_off, nspawn)

        def has_booted():
            assert nspawn.poll() is None, os.pread(console.fileno(), 2**16, 0).decode()
            self._init = next((pid for pid in children_of(nspawn.pid) if _name_of(pid) == "systemd"), None)
            state = self._init and self.attempt("systemctl is-system-running --wait").stdout
            return state in ("running", "degraded")

        until(has_booted, "the box to boot")

    def _power_off(self, nspawn):
        if self._init and nspawn.poll() is None:
            os.kill(self._init, _POWER_OFF)
        else:
            nspawn.terminate()
        try:
            nspawn.wait(PATIENCE / 3)
        except subprocess.TimeoutExpired:
            os.kill(self._init or nspawn.pid, signal.SIGKILL)
            nspawn.wait()


def _cgroup_mounts():
    """The unified tree, then systemd's own where the host still has one."""
    script = "findmnt -nt cgroup2 -o TARGET; findmnt -nt cgroup -O name=systemd -o TARGET"
    return subprocess.run(script, shell=True, capture_output=True, text=True).stdout.split()


def _remove_cgroup(cgroup):
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    return not cgroup.exists()


def _name_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text().strip()


if __name__ == "__main__":
    with Box(sys.argv[1]) as box:
        sys.exit(subprocess.call(box.install().argv(shlex.join(sys.argv[2:]) or "bash")))
