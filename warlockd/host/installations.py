"""Where a Python installation imports from, as far as its files tell without running it.

The files may belong to another user, so none is trusted to be small, or even to be a plain file.
"""

import contextlib
import glob
import json
import os
import re
import stat
from functools import lru_cache

_MAX_FILE = 2**16
_SITES = ("lib*/py*/site-packages", "lib/py*/dist-packages", "local/lib/py*/dist-packages")


def site_folders(python: str, user: str | None) -> list[str]:
    """The real paths of the folders that an interpreter's packages are installed in."""
    program = python
    if "/" not in python:
        import shutil  # It brings in bz2 and lzma, which would slow every start.

        program = shutil.which(python) or python
    prefix = os.path.dirname(os.path.dirname(program))
    settings = _read(f"{prefix}/pyvenv.cfg")
    prefixes = [prefix]
    if not settings or re.search(r"(?im)^include-system-site-packages\s*=\s*true", settings):
        base = re.search(r"(?m)^home\s*=\s*(.+)", settings)
        programs = base[1].strip() if base else os.path.dirname(os.path.realpath(program))
        prefixes += [os.path.dirname(programs), os.path.expanduser(f"~{user or ''}/.local")]
    found = (glob.glob(f"{glob.escape(prefix)}/{pattern}") for prefix in prefixes for pattern in _SITES)
    return [*{os.path.realpath(site): None for sites in found for site in sites}]


def is_editable(folder: str, sites: list[str]) -> bool:
    """Whether an editable install, or any other `.pth` file, has the interpreter import from that folder."""
    for site in sites:
        with contextlib.suppress(OSError):
            if folder in map(os.path.realpath, _added_folders(site, os.stat(site).st_mtime_ns)):
                return True
    return False


def find_module(folder: str, name: str) -> str | None:
    """The real path of the module or regular package of that name. The name is only compared."""
    with contextlib.suppress(OSError):
        for entry in os.listdir(folder):
            path = os.path.join(folder, entry)
            if entry == f"{name}.py" or (entry == name and os.path.exists(f"{path}/__init__.py")):
                return os.path.realpath(path)
    return None


def python_path_in(env_file: str | None) -> str:
    found = re.findall(r"(?m)^\s*(?:export\s+)?PYTHONPATH\s*=\s*[\"']?([^\"'\n#]*)", _read(env_file or ""))
    return found[-1].strip() if found else ""


@lru_cache(64)
def _added_folders(site: str, version: int) -> list[str]:
    """`version` changes whenever a package is installed or removed."""
    folders: list[str] = []
    for name in os.listdir(site):
        path = os.path.join(site, name)
        if name.endswith(".pth"):
            lines = (line.strip() for line in _read(path).splitlines())
            folders += filter(os.path.isdir, (os.path.join(site, line) for line in lines if line))
        elif name.endswith(".dist-info") and (text := _read(f"{path}/direct_url.json")):
            # Some editable installs use an import hook, and only this file says where their code is.
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                if (origin := json.loads(text))["dir_info"]["editable"]:
                    project = _unquote(origin["url"].removeprefix("file://"))
                    folders += filter(os.path.isdir, [project, f"{project}/src"])
    return folders


def _unquote(url: str) -> str:
    from urllib.parse import unquote

    return unquote(url, errors="surrogateescape")


def _read(path: str) -> str:
    """The start of a plain file. Anything else reads as empty."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return ""
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb", buffering=0) as file:
            return os.fsdecode(file.read(_MAX_FILE) or b"")
    except OSError:
        return ""
