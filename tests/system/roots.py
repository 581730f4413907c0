"""Debian root folders to boot, built once and kept in the user's cache."""

import fcntl
import hashlib
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROJECT = Path(__file__).parents[2]
RELEASES = ("bookworm", "trixie")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "warlockd" / "roots"

_SYSTEM = ("systemd", "systemd-sysv", "dbus", "dbus-user-session", "libpam-systemd", "procps")
_FOR_TESTS = ("bash-completion", "fish", "man-db", "needrestart", "sudo", "zsh")
RIVALS = ("python3-cloudpickle", "python3-croniter")
"""Debian's own versions of what the package bundles. A box removes them, unless its test is about them."""


def dependencies():
    """What the package asks for. A box has no network, so its root must hold them already."""
    control = (PROJECT / "packaging/deb/control").read_text()
    return re.findall(r"^ ([a-z]\S*?)[ ,]", control.partition("\nDepends:")[2].partition("\nDesc")[0], re.M)


def root_of(release):
    packages = " ".join(sorted({*_SYSTEM, *_FOR_TESTS, *RIVALS, *dependencies()}))
    root = CACHE / f"{release}-{hashlib.sha256(packages.encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{release}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            _build(release, packages, root)
    return root


def _build(release, packages, root):
    part = root.with_suffix(".part")
    subprocess.run(["rm", "-rf", "--one-file-system", part], check=True)
    options = [
        "--quiet",
        "--mode=root",
        "--variant=apt",
        "--dpkgopt=force-unsafe-io",
        f"--include={packages}",
    ]
    subprocess.run(["unshare", "--mount", "mmdebstrap", *options, release, part, _mirror()], check=True)
    part.rename(root)


def _mirror():
    """The one that this host's apt uses."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    if not subprocess.check_output(query):
        subprocess.run(["apt-get", "update", "--quiet=2"], check=False)
    mirrors = subprocess.check_output(query, text=True).split()
    assert mirrors, "apt knows no Debian mirror"
    return mirrors[0]


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        print(*pool.map(root_of, RELEASES), sep="\n")
