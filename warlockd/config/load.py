"""Finds the config files and keeps the last good version of each.

Each file is read into a `Document` of its own, so a mistake in one file never holds back the others. At start
a file is used as far as it is good. On a reload it is used only if it has no problem at all, because leaving
out a schedule that was running would be worse than keeping its old form.
"""

import os
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import xxhash

from warlockd.config import files
from warlockd.config.document import MAX_SCHEDULES, TOO_MANY, Context, Document, inheritance, read_document
from warlockd.config.files import LOCAL_FILES, SYSTEM_FILE, Unreadable
from warlockd.config.resolve import resolve
from warlockd.config.resolved import Config, Problem
from warlockd.config.settings import Settings
from warlockd.config.syntax import is_blank
from warlockd.errors import ConfigError
from warlockd.model import MAIN_APP, printable
from warlockd.steps import Steps

_SMALL_COUNT = 20
_SMALL_SIZE = 2**14
_SUFFIXES = (".json", ".toml")
_MISTAKEN_SUFFIXES = (".cfg", ".conf", ".ini", ".yaml", ".yml", ".json.txt", ".toml.txt")


def load_config(
    file: str | None = None, environment: str | None = None, *, system: bool = False, or_system: bool = False
) -> Config:
    """Raises ConfigError if the main file cannot be used. Lesser problems are in the result.

    `or_system` is for commands that change nothing. They fall back on the service's file, and read it as the
    service would. They also read the service's whole config when `file` is one of its files.
    """
    if or_system and not system:
        if file is None:
            system = not any(map(os.path.lexists, LOCAL_FILES)) and os.path.lexists(SYSTEM_FILE)
        else:
            service_files = os.path.realpath(SYSTEM_FILE), os.path.realpath(_apps_folder(SYSTEM_FILE))
            places = os.path.realpath(file), os.path.realpath(os.path.dirname(file))
            system = os.path.lexists(file) and any(place in service_files for place in places)
            file = None if system else file
    if system and or_system:
        file = file and files.locate(files.working_directory(), file)
        return ConfigSource(file, environment, system=True, uid=0, cwd="/").load()
    return ConfigSource(file, environment, system=system).load()


def is_app_file(name: str) -> bool:
    """Whether a name in conf.d is read. An editor's swap and backup files are not."""
    return name.lower().endswith(_SUFFIXES) and not name.startswith(files.HIDDEN)


class _Survey(NamedTuple):
    """The config's files and their contents at one moment."""

    main: str | None
    contents: dict[str, bytes | Unreadable]
    apps: dict[str, list[str]]
    """The files in conf.d, by the app that they name."""
    strays: list[str]
    """Files in conf.d that look like config, but have an ending that is not read."""
    folder_problem: Problem | None

    def digest(self) -> object:
        """A small value that is equal for equal surveys."""
        return self._replace(
            contents={
                path: xxhash.xxh128_digest(content) if isinstance(content, bytes) else content
                for path, content in self.contents.items()
            }
        )


class ConfigSource:
    """A daemon's config files, with the version of each that is in force."""

    def __init__(
        self,
        file: str | None,
        environment: str | None,
        *,
        system: bool = False,
        uid: int | None = None,
        cwd: str | None = None,
    ) -> None:
        self._system = system
        self._cwd = cwd or files.working_directory()
        self._anew = partial(ConfigSource, file, environment, system=system, uid=uid, cwd=self._cwd)
        named = file or (SYSTEM_FILE if system else None)
        self._file = self._named = named and files.locate(self._cwd, named)
        self._context = Context(
            environment or os.environ.get("APPLICATION_ENV") or None,
            "production" if system else "development",
            os.geteuid() if uid is None else uid,
        )
        self._applied: dict[str, Document] = {}
        self._seen: object = None

    def load(self) -> Config:
        """The config to start with, less its bad parts. Raises ConfigError if the main file is unusable."""
        self._applied = {}
        return self._apply(starting=True)

    def reload(self) -> Config:
        """The config as the files are now. A file with any error stays at its last good version."""
        return self._apply(starting=False)

    def preview(self) -> Config:
        """What a new start would load."""
        return self._anew().load()

    def changed(self) -> bool:
        """Whether a reload would find anything different on disk from what was last read."""
        return self._survey().digest() != self._seen

    def is_small(self) -> bool:
        """Whether the files, and their last good versions, can be read and checked in a few milliseconds."""
        main = self._main_file()
        if main is None:
            return True
        folder = _apps_folder(main)
        names = files.list_folder(folder)
        if isinstance(names, Unreadable):
            names = []
        if max(len(names), len(self._applied)) > _SMALL_COUNT:
            return False
        paths = [main, *(os.path.join(folder, name) for name in names if is_app_file(name))]
        applied = sum(len(document.content) for document in self._applied.values())
        return max(sum(map(files.size_of, paths)), applied) <= _SMALL_SIZE

    def reusable(self) -> Iterator[object]:
        """The objects that a reload keeps as they are, if their file or their schedule has not changed."""
        for document in self._applied.values():
            yield from (document.content, document.schedules, document.origins, *document.schedules)

    def watched(self) -> Steps[set[tuple[str, str | None]]]:
        """Each folder, and the name in it or None for any, where a change could change the config."""
        if self._file is None:
            return {place for path in self._candidates() for place in files.trace(path)}
        folder = _apps_folder(self._file)
        places: set[tuple[str, str | None]] = {*files.trace(self._file), *files.trace(folder)}
        names = files.list_folder(folder)
        if not isinstance(names, Unreadable) and os.path.isdir(folder):
            real = os.path.realpath(folder)
            for name in names:
                if is_app_file(name) and os.path.islink(path := os.path.join(real, name)):
                    places.update(files.trace(path))
                yield
            places = {place for place in places if place[0] != real} | {(real, None)}
        return places

    def _main_file(self) -> str | None:
        return self._file or next(filter(os.path.lexists, self._candidates()), None)

    def _candidates(self) -> list[str]:
        return [os.path.join(self._cwd, name) for name in LOCAL_FILES]

    def _survey(self) -> _Survey:
        main = self._main_file()
        if main is None:
            return _Survey(None, {}, {}, [], None)
        folder = _apps_folder(main)
        listing = files.list_folder(folder)
        names = listing if isinstance(listing, list) else []
        folder_problem = Problem(folder, listing.cause) if isinstance(listing, Unreadable) else None
        apps: dict[str, list[str]] = {}
        contents = {main: files.read(main, root_only=self._system, named=self._named)}
        for name in names:
            if is_app_file(name):
                path = os.path.join(folder, name)
                apps.setdefault(name.rpartition(".")[0], []).append(path)
                contents[path] = files.read(path, root_only=self._system, named=self._named)
        strays = [os.path.join(folder, name) for name in names if name.lower().endswith(_MISTAKEN_SUFFIXES)]
        return _Survey(main, contents, apps, strays, folder_problem)

    def _apply(self, *, starting: bool) -> Config:
        survey = self._survey()
        self._seen = survey.digest()
        problems = self._apply_main(survey, starting) + self._apply_apps(survey, starting)
        cure = "end the name in .toml or .json"
        warnings = [Problem(printable(path), f"is not read: {cure}") for path in survey.strays]
        if self._file and is_blank(self._applied[MAIN_APP].content):
            warnings.append(Problem(self._file, "is empty, so the defaults apply"))
        preferred, other = self._candidates()
        if survey.main == preferred and os.path.lexists(other):
            warnings.append(Problem(other, f"is not read, since {preferred} comes first: keep only one"))
        documents = {MAIN_APP: self._applied[MAIN_APP], **dict(sorted(self._applied.items()))}
        return resolve(documents, problems, warnings, system=self._system, cwd=self._cwd)

    def _apply_main(self, survey: _Survey, starting: bool) -> list[Problem]:
        if survey.main is None:
            environment = self._context.environment or self._context.fallback_environment
            self._applied[MAIN_APP] = Document(None, b"", self._context, environment, Settings())
            problems = []
        else:
            self._file = survey.main
            problems = self._update(
                MAIN_APP, self._file, survey.contents[self._file], self._context, starting
            )
        if MAIN_APP not in self._applied:
            raise ConfigError("\n".join(map(str, problems)))
        main = self._applied[MAIN_APP]
        main.context = self._context = self._context._replace(environment=main.environment)
        return problems

    def _apply_apps(self, survey: _Survey, starting: bool) -> list[Problem]:
        context = self._context._replace(inherited=inheritance(self._applied[MAIN_APP].settings))
        problems = []
        if survey.folder_problem:
            problems.append(survey.folder_problem)
        else:
            for name in self._applied.keys() - survey.apps.keys() - {MAIN_APP}:
                del self._applied[name]
        for name, paths in survey.apps.items():
            if cause := _misnamed(name, paths):
                problems.append(Problem(printable(paths[-1]), printable(cause), name))
            else:
                problems += self._update(name, paths[0], survey.contents[paths[0]], context, starting)
        for name, document in self._applied.items():
            # A file that stays at its last good version still inherits the main file's new settings.
            if name != MAIN_APP and document.path and document.context != context:
                again = self._read(name, document.path, document.content, context)
                if again.usable and len(again.problems) <= len(document.problems):
                    self._applied[name] = again
        return problems

    def _update(
        self, name: str, path: str, content: bytes | Unreadable, context: Context, starting: bool
    ) -> list[Problem]:
        """Takes a file's new version if it is good enough, and returns the file's problems."""
        if isinstance(content, Unreadable):
            return [Problem(path, printable(content.cause), name)]
        last = self._applied.get(name)
        # A file with problems is read again, since the cure may lie outside it, such as a new user.
        if last and not last.problems and (last.path, last.content, last.context) == (path, content, context):
            return []
        if is_blank(content) and not (starting and name == MAIN_APP):
            return [
                Problem(path, "is empty, so it is taken for half written: fill it in, or delete it", name)
            ]
        document = self._read(name, path, content, context)
        others = sum(len(other.schedules) for other in self._applied.values() if other is not last)
        if others + len(document.schedules) > MAX_SCHEDULES:
            return [*document.problems, Problem(path, f"schedule: {TOO_MANY}", name)]
        if document.usable and (starting or not document.problems):
            if last:
                document.reuse(last)
            self._applied[name] = document
        return document.problems

    def _read(self, name: str, path: str, content: bytes, context: Context) -> Document:
        """Reads a file, and leaves out the schedules whose names another file has already.

        The main file's tag `shop/x` and the app shop's tag `x` give the same name.
        """
        document = read_document(name, path, content, context)
        if name == MAIN_APP:
            for app in {tag.partition("/")[0] for tag in document.slashed_tags} - {MAIN_APP}:
                if rival := self._applied.get(app):
                    document.leave_out({entry.name for entry in rival.schedules if entry.tag}, rival)
        elif (main := self._applied[MAIN_APP]).slashed_tags:
            document.leave_out(main.slashed_tags, main)
        return document


def _apps_folder(main: str) -> str:
    return os.path.join(os.path.dirname(main), "conf.d")


def _misnamed(app: str, paths: list[str]) -> str | None:
    if app == MAIN_APP:
        return f'"{MAIN_APP}" is the name of the main file\'s own app: rename this file'
    if not app.isprintable():
        return "an app's name is printable UTF-8 text: rename this file"
    if len(paths) > 1:
        return f"{os.path.basename(paths[0])} is the app {app} too: remove or rename one"
    return None
