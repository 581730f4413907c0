"""Works out which file a run would get by importing a name, without importing anything.

That tells whether a function can be sent by its name. It also makes the request's `source`, from which the
daemon learns whose code was named. An answer is kept while the import path, the working directory and the
file stay the same.
"""

from __future__ import annotations

import json
import os
import sys
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder

from warlockd.client import clock
from warlockd.client.interpreter import is_frozen

_MAX_KEPT = 1000
_MAX_PATH = 4096
_MISS_SECONDS = 1.0
_PROJECT_MARKS = ("pyproject.toml", "setup.py", ".git")
_STANDARD_LIBRARY = os.path.dirname(getattr(os, "__file__", "/frozen/os.py")) + "/"


class Location:
    """Where an import leads. If it stops short of the whole name, this is the last package on its way."""

    def __init__(self, is_complete: bool, file: str | None, folder: str) -> None:
        self.is_complete = is_complete
        self.file = file
        self.identity = _identify(file) if file else None
        self.source = _encode_source(file, folder) if file else b""
        """The member `source` of a request, or nothing."""
        self._found_at = clock.now()

    def still_holds(self) -> bool:
        if not self.is_complete and clock.now() > self._found_at + _MISS_SECONDS:
            return False
        return self.file is None or _identify(self.file) == self.identity


_kept: tuple[object, dict[str, Location]] = None, {}
_sources_of_files: dict[tuple[str, tuple[int, int]], bytes] = {}


def locate(name: str) -> Location:
    global _kept
    search = (_directory(), sys.path[:])
    searched, locations = _kept
    if searched != search or len(locations) > _MAX_KEPT:
        _kept = search, (locations := {})
    known = locations.get(name)
    if known is None or not known.still_holds():
        known = locations[name] = _search(name)
    return known


def is_importable(name: str, location: Location | None = None) -> bool:
    """Whether a run that imports the name gets the module that this process has under it."""
    package = name.partition(".")[0]
    # A run cannot import the caller's main script. multiprocessing calls that script `__mp_main__`.
    if (module := sys.modules.get(name)) is None or package in ("__main__", "__mp_main__"):
        return False
    location, file = location or locate(name), getattr(module, "__file__", None)
    if location.is_complete and (file == location.file or _is_same_file(file, location)):
        return True
    # The daemon supplies the first two. A frozen program can only name the code of a configured app.
    if package in ("warlockd", "cloudpickle") or is_frozen():
        return True
    if name == package:
        return package in sys.stdlib_module_names and (file is None or is_library(file))
    # A library may make up its submodules as it is imported.
    home = getattr(sys.modules.get(package), "__file__", None) or ""
    return is_library(home) and is_library(file or home) and is_importable(package)


def is_library(file: str) -> bool:
    """Whether the file is Python's own, or an installed package's."""
    return file.startswith(_STANDARD_LIBRARY) or "/site-packages/" in file or "/dist-packages/" in file


def name_of_file(file: str) -> str | None:
    """The shortest name under which a run can import the file."""
    real, identity = os.path.realpath(file), _identify(file)
    names = []
    for folder in (os.path.realpath(str(entry)).rstrip("/") + "/" for entry in sys.path):
        if real.startswith(folder):
            names.append(real[len(folder) :].removesuffix(".py").removesuffix("/__init__").replace("/", "."))
    for name in sorted(names, key=len):
        if (location := locate(name)).is_complete and identity and location.identity == identity:
            return name
    return None


def source_of_file(file: str) -> bytes:
    """The member `source` for a script, or for a module that was loaded by its path."""
    if not (identity := _identify(file)):
        return b""
    if (source := _sources_of_files.get((file, identity))) is None:
        if len(_sources_of_files) > _MAX_KEPT:
            _sources_of_files.clear()
        source = _sources_of_files[file, identity] = _encode_source(file, os.path.dirname(file))
    return source


def _search(name: str) -> Location:
    parts = name.split(".")
    spec, file, folder = _find_top(parts[0]), None, ""
    for depth in range(1, len(parts) + 1):
        if spec is None:
            break
        if spec.has_location and spec.origin:
            file = folder = spec.origin
            for _ in range(depth + (spec.submodule_search_locations is not None)):
                folder = os.path.dirname(folder)
        if depth < len(parts):
            # Asked by the bare name, the finder does not need the parent to have been imported.
            spec = PathFinder.find_spec(parts[depth], _folders_of(".".join(parts[:depth]), spec))
    return Location(spec is not None, file, folder)


def _find_top(name: str) -> ModuleSpec | None:
    """Asks the finders that a new interpreter has too, which include those of editable installs."""
    for finder in list(sys.meta_path):
        is_standard = any(finder is each for each in (BuiltinImporter, FrozenImporter, PathFinder))
        if (is_standard or "editable" in finder.__module__) and (spec := finder.find_spec(name, None)):
            return spec
    return None


def _folders_of(name: str, package: ModuleSpec) -> list[str]:
    module = sys.modules.get(name)
    if package.origin and getattr(module, "__file__", None) == package.origin:
        return list(getattr(module, "__path__", ()))  # A package may extend its path as it is imported.
    return list(package.submodule_search_locations or ())


def _encode_source(file: str, folder: str) -> bytes:
    root, file, folder = os.stat("/"), os.path.realpath(file), os.path.realpath(folder)
    source = {"file": file, "folder": folder, "root": [root.st_dev, root.st_ino]}
    project = folder
    while project != "/" and not any(os.path.exists(f"{project}/{mark}") for mark in _PROJECT_MARKS):
        project = os.path.dirname(project)
    if project != "/":
        source["project"] = project
    try:
        text = json.dumps(source, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError:
        return b""
    return b',"source":' + text if len(file) <= _MAX_PATH else b""


def _is_same_file(file: object, location: Location) -> bool:
    return isinstance(file, str) and location.identity is not None and _identify(file) == location.identity


def _identify(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _directory() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None
