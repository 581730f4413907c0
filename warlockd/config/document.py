"""One config file, from its bytes to its settings and schedules in the chosen environment.

A file is a top level and any number of environments, here called layers. The chosen environment is laid over
the top level. The other layers are checked too, so that a mistake shows before it is deployed.
"""

import pwd
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from warlockd.config.reader import Reader, SomeTable, Values, keys_of, nearest, overlay, show
from warlockd.config.resolved import Problem
from warlockd.config.schedule_settings import Schedule
from warlockd.config.settings import EMPTY, Application, Setting, Settings, declared
from warlockd.config.syntax import parse_document
from warlockd.model import MAIN_APP, Command, printable
from warlockd.schedule.entry import CatchupPolicy, Entry
from warlockd.schedule.when import parse_when

MAX_SCHEDULES = 100_000
TOO_MANY = f"the daemon takes at most {MAX_SCHEDULES:,} schedules in all: remove some"
_IDENTITY = {"tag", "action", "command", "args"}
T = TypeVar("T")


class Context(NamedTuple):
    """Everything outside a file that bears on its meaning."""

    environment: str | None
    """The chosen environment. None lets a file that has only one choose it."""
    fallback_environment: str
    uid: int
    """The daemon's uid, which decides whom a schedule may run as."""
    inherited: Settings = Settings()


@dataclass
class Document:
    """What one file says in the chosen environment, and what is wrong with it."""

    path: str | None
    content: bytes
    context: Context
    environment: str
    settings: Settings
    schedules: tuple[Entry, ...] = ()
    origins: tuple[str, ...] = ()
    usable: bool = True
    """False if the syntax or a setting is wrong. Bad schedules alone leave a file usable."""
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    @cached_property
    def slashed_tags(self) -> frozenset[str]:
        """The tags with a slash. In the main file, one can clash with the name of an app's schedule."""
        return frozenset(entry.tag for entry in self.schedules if entry.tag and "/" in entry.tag)

    def reuse(self, last: "Document") -> None:
        """Keeps the last version's unchanged schedules, which a reload then need not send or compare."""
        known = {entry.tag or entry.action: entry for entry in last.schedules}
        self.schedules = tuple(
            old if (old := known.get(new.tag or new.action)) and old.is_written_as(new) else new
            for new in self.schedules
        )

    def leave_out(self, names: Container[str], rival: "Document") -> None:
        """Refuses the tagged schedules with these names, which another file has taken."""
        kept = []
        for entry, origin in zip(self.schedules, self.origins, strict=True):
            if entry.tag and entry.name in names:
                cause = f"{rival.path} has a schedule called {show(entry.name)} too: change one of the tags"
                message = printable(f"{origin.rpartition('.')[0]}.tag: {show(entry.tag)}: {cause}")
                self.problems.append(Problem(self.path or "", message, entry.app, entry.key))
            else:
                kept.append((entry, origin))
        self.schedules = tuple(entry for entry, _ in kept)
        self.origins = tuple(origin for _, origin in kept)


class _Layer(NamedTuple):
    """The top level of a file, or one of its environments."""

    prefix: str
    values: Values
    schedules: list[object]


def inheritance(main: Settings) -> Settings:
    """The settings that an app in conf.d inherits from the main file."""
    shared = _per_app(main)
    return replace(shared, app=Application(), task=replace(shared.task, error_handler=None))


def _per_app(table: SomeTable) -> SomeTable:
    """Drops the daemon's own settings, so that changing one does not make every app be read again."""
    values = {}
    for name, member in declared(type(table)).items():
        if not isinstance(member, Setting):
            values[name] = _per_app(getattr(table, name))
        elif not member.main_only:
            values[name] = getattr(table, name)
    return type(table)(**values)


def read_document(app: str, path: str, content: bytes, context: Context) -> Document:
    """Reads one file. It never raises: whatever is wrong is in the result's `problems`."""
    return _DocumentReader(app, path, content, context).read()


class _DocumentReader(Reader):
    """Fills in one `Document`, and turns the errors that it notes into the document's problems."""

    def __init__(self, app: str, path: str, content: bytes, context: Context) -> None:
        super().__init__(is_main=app == MAIN_APP)
        self.app = app
        self.path = path
        self.context = context
        environment = context.environment or context.fallback_environment
        self.document = Document(path, content, context, environment, context.inherited)
        # Schedules with equal values share one object, which saves time and memory in a large file.
        self.parse_when = cache(parse_when)
        self.policy = cache(CatchupPolicy)
        self.user_problem = cache(_user_problem)
        self.opts_in: str | None = None
        """The path of the first setting that asks for catch-up."""

    def read(self) -> Document:
        document = self.document
        try:
            given = parse_document(self.path, document.content)
        except ValueError as error:
            self.errors.append(str(error))
            given = {}
        top, environments = self._split(given)
        chosen = self._choose(environments)
        applied = [top, chosen] if chosen else [top]
        for layer in applied:
            document.settings = overlay(document.settings, layer.values)
        self._check_user(document.settings.app.user, self._path_of(applied, "app", "user"))
        is_too_many = sum(len(layer.schedules) for layer in applied) > MAX_SCHEDULES
        if is_too_many:
            self.refuse("schedule", TOO_MANY)
        document.usable = not self.errors
        self._report(None)
        if not is_too_many:
            self._register(applied)
            self._check_others(top, [layer for layer in environments.values() if layer is not chosen])
        return document

    def _split(self, given: dict[str, object]) -> tuple[_Layer, dict[str, _Layer]]:
        known = keys_of(Settings)
        given.pop("$schema", None)
        tables = {name: body for name, body in given.items() if name not in known and isinstance(body, dict)}
        top = self._read_layer({key: value for key, value in given.items() if key not in tables}, "")
        environments = {}
        for name, body in tables.items():
            is_environment = not body or any(key in known for key in body)
            if not is_environment and (section := nearest(name, known)):
                self.refuse(name, f"unknown section: did you mean {section}?")
            else:
                environments[name] = self._read_layer(body, f"{name}.")
        return top, environments

    def _read_layer(self, given: dict[str, object], prefix: str) -> _Layer:
        schedules = given.pop("schedule", None)
        if not isinstance(schedules, list | None):
            cure = "write a list of schedules; in TOML, start each with [[schedule]], in double brackets"
            self.refuse_value(f"{prefix}schedule", schedules, cure)
        values = self.read_table(Settings, given, prefix)
        return _Layer(prefix, values, schedules if isinstance(schedules, list) else [])

    def _choose(self, environments: dict[str, _Layer]) -> _Layer | None:
        if self.context.environment is None and len(environments) == 1:
            (self.document.environment,) = environments
        name = self.document.environment
        if environments and name not in environments:
            self.errors.append(
                printable(
                    f"has no environment {show(name)}, only {', '.join(environments)}: "
                    "add it, or start with --env or $APPLICATION_ENV set to one of those"
                )
            )
        return environments.get(name)

    def _register(self, layers: list[_Layer]) -> None:
        settings = self.document.settings
        enabled = self._path_of(layers, "task", "catchup", "enabled")
        wanted = self.is_main or settings.task.catchup.enabled or not enabled
        if enabled and settings.task.catchup.enabled:
            self.opts_in = enabled
        registered: dict[object, tuple[Entry, str]] = {}
        for layer in layers:
            for path, schedule, entry in self._read_schedules(layer, settings, wanted, applies=True):
                if schedule.catchup:
                    self.opts_in = self.opts_in or f"{path}.catchup"
                if entry.tag in registered and not schedule.overwrite:
                    cure = "give it a tag of its own, or set overwrite = true"
                    self._warn(f"{path}.tag: {show(entry.tag)} is taken, so it is not registered: {cure}")
                else:
                    origin = f"{path}.{'command' if schedule.command else 'action'}"
                    registered[entry.tag or id(entry)] = entry, origin
        if self.opts_in and not (settings if self.is_main else self.context.inherited).task.catchup.enabled:
            self._warn(f"{self.opts_in}: has no effect until the main config file sets task.catchup.enabled")
        self.document.schedules = tuple(entry for entry, _ in registered.values())
        self.document.origins = tuple(origin for _, origin in registered.values())

    def _check_others(self, top: _Layer, others: list[_Layer]) -> None:
        for layer in others:
            settings = overlay(overlay(self.context.inherited, top.values), layer.values)
            for _ in self._read_schedules(layer, settings, True, applies=False):
                pass

    def _read_schedules(
        self, layer: _Layer, settings: Settings, wanted: bool, *, applies: bool
    ) -> Iterator[tuple[str, Schedule, Entry]]:
        """Yields the layer's good schedules, and reports the others."""
        for index, given in enumerate(layer.schedules):
            path = f"{layer.prefix}schedule[{index}]"
            if not isinstance(given, dict):
                self.refuse(path, "write a table, with when and an action or a command")
                self._report(None)
                continue
            values = self.read_table(Schedule, given, f"{path}.")
            schedule = Schedule(**{"when": "@reboot", **values})
            self._check_shape(path, given, schedule)
            # Another environment's users may well exist only on another host.
            if applies:
                self._check_user(schedule.user, f"{path}.user")
            try:
                entry = self._entry(schedule, settings, wanted)
            except ValueError as error:
                self.refuse_value(f"{path}.when", schedule.when, error)
                entry = self._entry(replace(schedule, when="@reboot"), settings, wanted)
            if self.errors:
                self._report(entry.key if _is_identifiable(given, values) else None)
            else:
                yield path, schedule, entry

    def _check_shape(self, path: str, given: dict[str, object], schedule: Schedule) -> None:
        if given.get("when") is None:
            self.refuse(f"{path}.when", 'is missing: say when it runs, such as "30 2 * * *" or "@every 5m"')
        if given.get("action") is None and given.get("command") is None:
            self.refuse(f"{path}.action", 'is missing: give an action, such as "pkg.mod:func", or a command')
        elif schedule.action and schedule.command:
            self.refuse(path, "has both an action and a command: remove one")
        elif schedule.args and isinstance(schedule.action or schedule.command, Command):
            self.refuse(f"{path}.args", "is only for an action: put a command's arguments in the command")

    def _entry(self, schedule: Schedule, settings: Settings, wanted: bool) -> Entry:
        catchup = settings.task.catchup
        return Entry(
            when=self.parse_when(schedule.when, schedule.timezone or settings.timezone),
            action=schedule.action or schedule.command or "",
            app=self.app,
            tag=schedule.tag,
            params=schedule.args,
            timeout=schedule.timeout,
            grace=schedule.grace,
            retries=schedule.retries,
            retry_timeouts=schedule.retry_timeouts,
            stdin=schedule.stdin,
            success_codes=schedule.success_codes,
            leave_running=schedule.leave_running,
            user=schedule.user,
            rlimits=schedule.rlimits or EMPTY,
            queue=schedule.queue,
            env=schedule.env or EMPTY,
            jitter=schedule.jitter,
            overlap=schedule.overlap,
            catchup=self.policy(
                given_or(schedule.catchup, wanted),
                given_or(schedule.catchup_max_age, catchup.max_age),
                given_or(schedule.catchup_buffer, catchup.buffer),
                given_or(schedule.catchup_rerun_interrupted, catchup.rerun_interrupted),
            ),
        )

    def _check_user(self, user: str | None, path: str) -> None:
        if user is not None and (cause := self.user_problem(user, self.context.uid)):
            self.refuse_value(path, user, cause)

    @staticmethod
    def _path_of(layers: list[_Layer], *names: str) -> str:
        """Where the file gives a setting the value that counts, or "" if it gives none."""
        for layer in reversed(layers):
            table = layer.values
            for name in names[:-1]:
                table = table.get(name, EMPTY)
            if names[-1] in table:
                return layer.prefix + ".".join(names)
        return ""

    def _report(self, key: str | None) -> None:
        self.document.problems += [Problem(self.path, error, self.app, key) for error in self.errors]
        self.errors.clear()

    def _warn(self, message: str) -> None:
        self.document.warnings.append(Problem(self.path, printable(message), self.app))


def given_or(value: T | None, default: T) -> T:
    return default if value is None else value


def exists(look_up: Callable[[str], object], name: str) -> bool:
    try:
        look_up(name)
    except KeyError:
        return False
    return True


def _user_problem(user: str, daemon_uid: int) -> str | None:
    if not exists(pwd.getpwnam, user):
        return "no such user: create the account, or correct the name"
    if daemon_uid not in (0, pwd.getpwnam(user).pw_uid):
        return "only a root daemon can run tasks as another user: remove the setting, or run it as root"
    return None


def _is_identifiable(given: dict[str, object], values: Values) -> bool:
    """Whether a bad schedule surely has the identity that it will have once it is corrected."""
    if "tag" in values:
        return True
    refused = [key for key, value in given.items() if key not in values and value is not None]
    doubtful = any(key not in declared(Schedule) or key in _IDENTITY for key in refused)
    return not doubtful and ("action" in values) != ("command" in values)
