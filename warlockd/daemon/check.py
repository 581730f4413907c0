"""`warlockd check`: finding each configured action the way a run would, as its user, without calling it."""

import os
import sys
from collections.abc import Iterator

import msgspec

from warlockd.config.resolve import find_obstacles
from warlockd.config.resolved import App, Config, Problem
from warlockd.daemon.access import Access
from warlockd.daemon.run_specs import build_run_spec
from warlockd.engine.users import ROOT
from warlockd.errors import PermissionDenied
from warlockd.execution.executor import Executor
from warlockd.execution.outcome import Outcome
from warlockd.execution.output import Output
from warlockd.host.clock import Clock
from warlockd.host.log import Log
from warlockd.host.loop import Loop
from warlockd.model import Action, Command, Level, Status
from warlockd.store.records import Kind, Payload, Task, encode_action

_TIMEOUT = 60

Identity = tuple[str | None, tuple[tuple[str, str], ...]]
"""The user and the extra variables with which an action runs."""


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
        self.unchecked: list[Problem] = []
        self._config = config
        self._loop = Loop(Clock(), _raise)
        self._log = _ErrorLog(self._loop)
        self._access = Access(self._loop.clock, lambda: config)
        self._executor = Executor(self._loop, self._log, None)

    def check(self) -> None:
        if not self._config.system or os.geteuid() == ROOT:
            self.problems += find_obstacles(self._config)
        for app in self._config.apps.values():
            for identity, actions in _group_actions(app).items():
                self._check_app(app, identity, actions)
        self.problems = list(dict.fromkeys(self.problems))
        self._executor.retire_all()
        self._executor.reconcile()
        while self._executor.has_processes:
            self._loop.turn()

    def _check_app(self, app: App, identity: Identity, actions: dict[Action, list[str]]) -> None:
        def problem(message: str) -> Problem:
            return Problem(app.file or "(no file)", message, app.name)

        try:
            outcome = self._probe(app, identity, list(actions))
        except PermissionDenied as error:
            findings = self.problems if os.geteuid() == ROOT else self.unchecked
            findings.append(problem(f"actions not checked: {error}"))
            return
        self.problems += map(problem, self._log.errors)
        self._log.errors.clear()
        if outcome.status is not Status.COMPLETE or not outcome.result:
            cause = (outcome.error or "it exited early").split("\n")[-1]
            self.problems.append(problem(f"app: no run would get as far as its action: {cause}"))
            return
        errors = msgspec.json.decode(outcome.result, type=list[str | None])
        for (action, uses), reason in zip(actions.items(), errors, strict=True):
            self.problems += [problem(f'{use}: "{action}" cannot be run: {reason}') for use in uses if reason]

    def _probe(self, app: App, identity: Identity, actions: list[Action]) -> Outcome:
        user, env = identity
        task = Task("0" * 20, Kind.MANUAL, self._access.uid_of(user), app.name, "check", 0, 0, 0, attempts=1)
        params = msgspec.Raw(msgspec.json.encode([encode_action(action) for action in actions]))
        payload = Payload({"find_only": True}, params, env=dict(env), timeout=_TIMEOUT)
        spec = build_run_spec(task, payload, self._config, self._access)._replace(
            timeout_setting="it hangs in an import"
        )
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
        groups[app.user, ()] = {}  # The app must be able to start, even if it has no action.
    for (user, env), action, where in _uses(app):
        if isinstance(action, Command) and isinstance(action.command, str):
            groups.setdefault((user, ()), {})  # Only a shell can tell which programs a line needs.
        else:
            groups.setdefault((user, env), {}).setdefault(action, []).append(where)
    return groups


def _is_described(app: App) -> bool:
    return bool(
        app.path_is_set or app.bootstrap or app.preload or app.env_file or app.python != sys.executable
    )


def _uses(app: App) -> Iterator[tuple[Identity, Action, str]]:
    if app.error_handler:
        yield (app.user, ()), app.error_handler, "task.error_handler"
    for entry, origin in zip(app.schedules, app.origins, strict=True):
        yield (entry.user or app.user, tuple(entry.env.items())), entry.action, origin


def _raise(error: Exception) -> None:
    raise error
