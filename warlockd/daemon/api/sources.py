"""Whether a function's file, as its caller reports it, belongs to an app or to another project.

The app would import a function by its name, and might find other code under that name. So the question is
whether the app imports from the folder that the caller does. The daemon may be root, and a path from a client
may lead anywhere, so such paths are only compared as text. All that is read here is named by the config.
"""

import os
import re
from collections.abc import Iterator, Mapping

from warlockd.config.resolved import App
from warlockd.daemon.api.requests import Source
from warlockd.host import installations
from warlockd.host.clock import Clock

_FRESH_SECONDS = 1
"""How long a verdict is kept. It only changes when the app's files or packages do."""
_MAX_LINKS = 40
_STANDARD_LIBRARY = re.compile(r"/lib(?:64)?/(?:python|pypy)3\.?\d+t?(?:\.zip|/lib-dynload)?$")
_VERSIONED = re.compile(r"(.*?)[-_.]?v?(?:[0-9a-f]{7,}|\d)")


class Sources:
    """Judges the sources that callers report, and remembers its verdicts for a moment."""

    def __init__(self, clock: Clock) -> None:
        self._now = clock.monotonic
        self._root = (status := os.stat("/")).st_dev, status.st_ino
        self._app: App | None = None
        self._stale_at = 0.0
        self._verdicts: dict[tuple[Source, bool], bool] = {}
        self._targets: set[tuple[str, str]] = set()
        """Each link in the app's path, with everything that it has been seen to point at."""

    def is_another_project(self, source: Source, action: Mapping[str, object], app: App) -> bool:
        # The paths of a caller in another container mean nothing here.
        if source.root != self._root or "command" in action:
            return False
        if (now := self._now()) >= self._stale_at or app is not self._app:
            self._app, self._stale_at, self._verdicts = app, now + _FRESH_SECONDS, {}
        key = source, (is_by_name := "module" in action)
        if (verdict := self._verdicts.get(key)) is None:
            verdict = self._verdicts[key] = not self._is_apps(source, app, is_by_name=is_by_name)
        return verdict

    def _is_apps(self, source: Source, app: App, *, is_by_name: bool) -> bool:
        if _STANDARD_LIBRARY.search(source.folder):
            return True
        links = [*_links_in(app.path)]
        self._targets.update(links)
        home, folder = os.path.realpath(app.path), self._in_present_release(source.folder, links)
        if folder == home or folder in (sites := installations.site_folders(app.python, app.user)):
            return True
        file = self._in_present_release(source.file, links)
        # The app's own folder comes first on its import path.
        if is_by_name and (found := installations.find_module(home, _top_name(source))):
            return _is_within(file, found)
        if folder in _python_path(app, home) or installations.is_editable(folder, sites):
            return True
        if not _is_within(file, home):
            return False
        # The file is somewhere in the app's folder, where the app does not look unless its code says so.
        project = self._in_present_release(source.project or home, links)
        is_nested_project = project != home and _is_within(project, home)
        return not is_nested_project and (not is_by_name or bool(app.bootstrap or app.preload))

    def _in_present_release(self, path: str, links: list[tuple[str, str]]) -> str:
        """The same place in the release that the app now has, if the path is in another of its releases."""
        for link, target in links:
            releases = os.path.dirname(target)
            for known_link, earlier in self._targets:
                if known_link == link and _is_within(path, earlier) and not _is_within(path, target):
                    path = target + path[len(earlier) :]
            if path != releases and _is_within(path, releases):
                name, slash, rest = path[len(releases) :].lstrip("/").partition("/")
                if _looks_like_release(name, link, target):
                    path = target + slash + rest
        return path


def _looks_like_release(name: str, link: str, target: str) -> bool:
    """Whether the folder of that name beside a link's target is another release, and not another project."""
    releases, present = os.path.split(target)
    beside, link_name = os.path.split(link)
    stem, other_stem = _stem(present), _stem(name)
    if len(stem or "") > 1 and len(other_stem or "") > 1 and stem != other_stem:
        return False  # These are such as shop-2 and blog-7.
    if os.path.basename(releases) == "releases" or (link_name == "current" and releases != beside):
        return True
    return stem is not None and stem == other_stem and (link_name in ("current", stem) or not stem)


def _stem(name: str) -> str | None:
    """What comes before the version, date or commit in a folder's name, if it has one."""
    found = _VERSIONED.match(name[:255])
    return found[1] if found else None


def _links_in(path: str) -> Iterator[tuple[str, str]]:
    """The links on the way along a path, outermost first, each with the real path that it leads to."""
    real = "/"
    for name in filter(None, path.split("/")):
        link, real = os.path.join(real, name), os.path.realpath(os.path.join(real, name))
        for _ in range(_MAX_LINKS):
            try:
                text = os.readlink(link)
            except OSError:
                break
            yield link, real
            folder, name = os.path.split(os.path.join(os.path.dirname(link), text.rstrip("/")))
            link = os.path.join(os.path.realpath(folder), name)


def _python_path(app: App, home: str) -> list[str]:
    text = app.env.get("PYTHONPATH") or installations.python_path_in(app.env_file)
    entries = (text or os.environ.get("PYTHONPATH", "")).split(":")
    return [os.path.realpath(os.path.join(home, entry)) for entry in entries if entry]


def _top_name(source: Source) -> str:
    """The name of the top-level module or package that the file is, or is in."""
    inside = source.file.removeprefix(f"{source.folder}/")
    return (inside if inside != source.file else "").partition("/")[0].partition(".")[0]


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
