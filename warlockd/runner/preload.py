"""Importing modules once for all runs, so that each run finds what its own import would have made.

`sharing` refuses a preload that runs cannot each have a copy of, and `generators` gives each run its own
random numbers. An import cannot be undone, so the fork server execs itself to be rid of one. What it has
learnt by then travels in its setup.
"""

import builtins
import gc
import io
import os
import sys

from . import django_site, generators, sharing, staleness

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .inputs import Setup

_OUTAGES = ("ConnectionError", "TimeoutError", "DatabaseError")
"""These errors pass with no change to any file, so the next run tries the preload again."""


def prepare(setup: "Setup", began: int) -> bool:
    """Imports the setup's modules, and stamps what they read. Returns False if an exec must follow."""
    notes, stamps = setup.setdefault("preload_notes", {}), setup["stamps"]
    known_modules, known_fds = set(sys.modules), sharing.open_files()
    extras_refusal = None
    generators.watch()
    with _Reads() as reads:
        refusal = _import_all(setup["preload"], known_fds, stamps, began)
        if not refusal and "without_extras" not in notes and django_site.import_extras():
            _disconnect()
            extras_refusal = sharing.find(known_fds)
    stamps.update(staleness.stamp_sources(_source_files(known_modules), began))
    stamps.update(reads.unchanged() | stamps)
    if refusal:
        setup["refusal"] = refusal
        return False
    if extras_refusal:
        print(f"The site's tasks and URLs are not preloaded: one of them {extras_refusal}", file=sys.stderr)
        notes["without_extras"] = True
        return False
    if not generators.renew_in_runs(notes):
        return False
    sharing.allow_threads()
    stamps.update({log: staleness.stamp_identity(log) for log in sharing.appended_files()})
    return True


def _import_all(
    modules: list[str], known_fds: dict[int, str], stamps: staleness.Stamps, began: int
) -> str | None:
    """Returns the reason if runs must not be forked now. It stamps whatever may put an error right."""
    for module in modules:
        try:
            __import__(module)
            _disconnect()
        except BaseException as error:
            import traceback

            sources = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
            sources += [error.filename] if isinstance(error, SyntaxError) and error.filename else []
            stamps.update(staleness.stamp_sources(sources, began))
            if any(kind.__name__ in _OUTAGES for kind in type(error).__mro__):
                stamps[module] = staleness.STALE
            return f"{module} raised {type(error).__name__}: {error}"
        if shared := sharing.find(known_fds):
            return f"{module} {shared}"
    return None


def _disconnect() -> None:
    """Closes the connections that are known to be opened again on demand: Django's, and a `Client`'s."""
    django_site.disconnect()
    if pool := getattr(sys.modules.get("warlockd.client.blocking"), "_Pool", None):
        for each in gc.get_objects():
            if type(each) is pool:
                each.close()


def _source_files(known_modules: set[str]) -> list[str]:
    files = []
    for name, loaded in list(sys.modules.items()):
        if name not in known_modules and issubclass(type(loaded), type(sys)):
            # `getattr` would make a lazy module load itself.
            file = object.__getattribute__(loaded, "__dict__").get("__file__")
            if isinstance(file, str) and not _is_standard(file):
                files.append(file)
    return files


def _is_standard(file: str) -> bool:
    return file.startswith(os.path.dirname(os.__file__) + "/") and "-packages/" not in file


class _Reads:
    """Stands in for `open` during the imports, and stamps the files that they read, such as a `.env`.

    An audit hook would see more, but it cannot be removed, and so it would slow every run.
    """

    def __init__(self) -> None:
        self._open = builtins.open
        self._stamps: staleness.Stamps = {}
        self._is_over = False

    def __enter__(self) -> "_Reads":
        builtins.open = io.open = self
        return self

    def __call__(self, file: "Any", mode: str = "r", *args: "Any", **kwargs: "Any") -> "Any":
        is_named = isinstance(file, str | bytes | os.PathLike)
        if not self._is_over and is_named and mode in ("r", "rt", "rb"):
            path = os.path.abspath(os.fsdecode(file))
            if (os.path.isfile(path) or not os.path.exists(path)) and not path.startswith(
                ("/proc/", "/sys/")
            ):
                self._stamps[path] = staleness.stamp(path)
        return self._open(file, mode, *args, **kwargs)

    def __exit__(self, *exception: object) -> None:
        for module in (builtins, io):
            if module.open is self:
                module.open = self._open  # type: ignore[attr-defined]
        self._is_over = True  # A module may have kept this object under the name `open`.

    def unchanged(self) -> staleness.Stamps:
        """A file that the import itself writes is left out, or else every fork server would be born stale."""
        return {path: seen for path, seen in self._stamps.items() if staleness.stamp(path) == seen}
