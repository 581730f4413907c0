"""`warlockd check`: finding each configured action the way a run would, as its user, without calling it."""

import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from warlockd.config.resolve import find_obstacles
from warlockd.config.resolved import App, Config, Problem
from warlockd.daemon.access import Access
from warlockd.daemon.run_specs import build_run_spec, other_user_of
from warlockd.daemon.unnamed_files import find_unnamed_files
from warlockd.engine.users import ROOT
from warlockd.errors import PermissionDenied
from warlockd.execution.executor import Executor
from warlockd.execution.outcome import Outcome
from warlockd.execution.output import Output
from warlockd.host.clock import Clock
from warlockd.host.log import Log
from warlockd.host.loop import Loop
from warlockd.model import Action, Command, Level, Status, headline
from warlockd.runner.trust import AppUser
from warlockd.store.records import Kind, Payload, Task, encode_action

_TIMEOUT = 60
_ANY_COMMAND = Command("true")


class Identity(NamedTuple):
    """What the actions that one run can look for have in common."""

    user: str | None
    env: tuple[tuple[str, str], ...] = ()
    command: Command | None = None
    """A command to prepare for, as its own run would. None is for functions."""


class _ErrorLog(Log):
    """A log that collects what the daemon would log as an error, such as a refused preload."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop, Level.ERROR)
        self.errors: list[str] = []

    def log(self, level: int, message: str, fields: object = None) -> None:
        if level >= Level.ERROR:
            self.errors.append(message)


class _Probe:
    """The observer of a run that looks for actions. It keeps only the outcome."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.outcome: Outcome | None = None

    def triggered(self, name: str, data: msgspec.Raw, types: msgspec.Raw | None) -> None:
        """A check has no subscribers."""

    def warn(self, message: str) -> None:
        """A process that an import leaves running is not a problem in the config."""

    def ended(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Checker:
    """Starts each app as the daemon would, and collects the problems that its runs would meet."""

    def __init__(self, config: Config) -> None:
        self.problems: list[Problem] = []
        self.warnings: list[Problem] = []
        self._config = config
        self._loop = Loop(Clock(), _raise)
        self._log = _ErrorLog(self._loop)
        self._access = Access(self._loop.clock, lambda: config)
        self._executor = Executor(self._loop, self._log, None)

    def check(self) -> None:
        if not self._config.system or os.geteuid() == ROOT:
            self.problems += find_obstacles(self._config)
        unsafe = list(find_unnamed_files(self._config))
        self.problems += unsafe
        for app in self._config.apps.values():
            if not any(problem.app == app.name for problem in unsafe):
                self._check_app(app)
        self.problems = list(dict.fromkeys(self.problems))
        self.warnings = list(dict.fromkeys(self.warnings))
        self._executor.retire_all()
        self._executor.reconcile()
        while self._executor.has_processes:
            self._loop.turn()

    def _check_app(self, app: App) -> None:
        first = len(self.problems)
        for identity, actions in _group_actions(app).items():
            self._check_group(app, identity, actions)
        places = {where: place for place, (_, _, where) in enumerate(_uses(app))}
        found = self.problems[first:]
        self.problems[first:] = sorted(found, key=lambda each: places.get(each.message.partition(":")[0], -1))

    def _check_group(self, app: App, identity: Identity, actions: dict[Action, list[str]]) -> None:
        def problem(message: str) -> Problem:
            return Problem(app.file or "(no file)", message, app.name)

        try:
            outcome = self._probe(app, identity, list(actions))
        except PermissionDenied as error:
            findings = self.problems if os.geteuid() == ROOT else self.warnings
            findings.append(problem(f"actions not checked: {error}"))
            return
        self.problems += map(problem, self._log.errors)
        self._log.errors.clear()
        if outcome.status is not Status.COMPLETE or not outcome.result:
            cause = headline(outcome.error or "it exited early")
            if identity.user == app.user:
                self.problems.append(problem(f"app: no run would get as far as its action: {cause}"))
            else:
                self.problems += [problem(f"{use}: {cause}") for uses in actions.values() for use in uses]
            return
        if identity.command and identity.user != app.user:
            self.warnings += map(problem, self._find_withheld(app, identity.user))
        errors = msgspec.json.decode(outcome.result, type=list[str | None])
        for (action, uses), reason in zip(actions.items(), errors, strict=True):
            if reason and not _is_shell_line(action):  # Only a shell can tell which programs a line needs.
                self.problems += [problem(f'{use}: "{action}" cannot be run: {reason}') for use in uses]

    def _find_withheld(self, app: App, user: str | None) -> Iterator[str]:
        """The app's settings that its commands do without when they run as `user`."""
        account = self._access.account_to_run(self._access.owner_of(user), None)
        if other := other_user_of(app, account, self._access):
            for setting, path, effect in (
                ("path", app.path, "start in an empty directory"),
                ("env_file", app.env_file, "do not get its variables"),
            ):
                if path and AppUser(*other).can_change(path):
                    yield f"app.{setting}: {app.user} can change it, so {user}'s commands {effect}"

    def _probe(self, app: App, identity: Identity, actions: list[Action]) -> Outcome:
        user, env, command = identity
        task = Task(
            "0" * 20, Kind.MANUAL, self._access.owner_of(user), app.name, "check", 0, 0, 0, attempts=1
        )
        params = msgspec.Raw(msgspec.json.encode([encode_action(action) for action in actions]))
        action = {"find_only": True, **(encode_action(command) if command else {})}
        payload = Payload(action, params, env=dict(env), timeout=_TIMEOUT)
        spec = build_run_spec(task, payload, self._config, self._access)._replace(
            timeout_setting="it hangs in an import"
        )
        if spec.job.command_setup:  # Only the daemon makes the empty directory, and nothing is run here.
            spec.job.command_setup = replace(spec.job.command_setup, empty_directory="/")
        probe = _Probe(Output(self._loop, self._log, "check", {}))
        self._executor.start(spec, probe)
        while not probe.outcome:
            self._executor.reconcile()
            self._loop.turn()
        return probe.outcome


def _group_actions(app: App) -> dict[Identity, dict[Action, list[str]]]:
    """Groups the actions by identity, with where each is configured. A group needs one start of the app."""
    groups: dict[Identity, dict[Action, list[str]]] = {}
    if _is_described(app):
        groups[Identity(app.user)] = {}  # The app must be able to start, even if it has no action.
    for identity, action, where in _uses(app):
        if isinstance(action, Command):
            # Another user's command may be refused for what it names, so each has a run of its own.
            identity = identity._replace(command=_ANY_COMMAND if identity.user == app.user else action)
        groups.setdefault(identity, {}).setdefault(action, []).append(where)
    return groups


def _is_shell_line(action: Action) -> bool:
    return isinstance(action, Command) and isinstance(action.command, str)


def _is_described(app: App) -> bool:
    return bool(
        app.path_is_set or app.bootstrap or app.preload or app.env_file or app.python != sys.executable
    )


def _uses(app: App) -> Iterator[tuple[Identity, Action, str]]:
    if app.error_handler:
        yield Identity(app.user), app.error_handler, "task.error_handler"
    for entry, origin in zip(app.schedules, app.origins, strict=True):
        yield Identity(entry.user or app.user, tuple(entry.env.items())), entry.action, origin


def _raise(error: Exception) -> None:
    raise error
