"""Turning a stored task into a `RunSpec`: whether it may run, as whom, and within what limits."""

import contextlib
import os
import weakref

from warlockd.config.resolved import App, Config
from warlockd.daemon.access import Access
from warlockd.daemon.placement import Needs, Placement, ReadEnvironment, empty_directory, place
from warlockd.engine.users import ROOT
from warlockd.errors import InvalidTask, PermissionDenied
from warlockd.execution.specs import AppUser, Job, RunSpec
from warlockd.host.credentials import Account
from warlockd.store.records import Kind, Payload, Task

_MAX_REMEMBERED = 2**21
"""In bytes of variables."""
_PLACEMENT_SIZE = 2**13


class _Placements:
    """Remembers recent placements, so that a run need not read, parse or compare a whole environment."""

    def __init__(self) -> None:
        self._known: dict[Needs, Placement] = {}
        self._size = 0
        self._config: weakref.ref[Config] | None = None

    def find(self, needs: Needs, config: Config, read_environment: ReadEnvironment) -> Placement:
        if not self._config or self._config() is not config or self._size > _MAX_REMEMBERED:
            self._known, self._size, self._config = {}, 0, weakref.ref(config)
        if not (placement := self._known.get(needs)):
            placement = self._known[needs] = place(needs, config, read_environment)
            base = placement.command_setup.base if placement.command_setup else placement.process_spec.base
            self._size += _PLACEMENT_SIZE + len(base or b"") + sum(len(value) for _, value in needs.env)
        return placement


_placements = _Placements()


def build_run_spec(
    task: Task,
    payload: Payload,
    config: Config,
    access: Access,
    read_environment: ReadEnvironment = lambda _: None,
) -> RunSpec:
    """Raises WarlockdError if the task may not run, or if its app is gone."""
    if payload.submitter:
        access.confirm(payload.submitter)
    app, is_scheduled, action = config.settings_of(task.app), task.kind.is_scheduled, payload.action
    if task.app and task.app != app.name:
        raise InvalidTask(f"the app {task.app} is no longer configured")
    runs_as_app = task.app and (payload.inherits_user or not is_scheduled)
    if runs_as_app and access.owner_of(app.user) != task.owner:
        raise PermissionDenied(f"the app {task.app} has another user than when the task was submitted")
    account = access.account_to_run(task.owner, payload.submitter)
    context, app_user = payload.context, None
    # A client that sends no context is lent the main app's interpreter.
    borrows = context and context.python == app.python and not context.path and "command" not in action
    if app.user and (borrows or (task.app and not runs_as_app)):
        app_user = other_user_of(app, account, access)
    if app_user and "command" in action and "find_only" not in action:
        _make_folder(empty_directory(config))

    needs = Needs(
        task.app,
        account,
        app_user,
        context,
        payload.inherited,
        tuple(payload.env.items()),
        # An app's bootstrap may prepare for what a submission imports, and is called only in the run.
        () if task.app and app.bootstrap else payload.preload,
        "command" in action,
        "pickle" in action,
        is_scheduled,
    )
    process_spec, env, bootstrap, command_setup = _placements.find(needs, config, read_environment)
    due = f"{task.due:.6f}".rstrip("0").removesuffix(".")
    job = Job(
        id=task.id,
        tag=task.tag,
        due=task.due,
        attempt=task.attempts,
        catchup=task.kind is Kind.CATCHUP,
        env={**env, "WARLOCKD_TASK_ID": task.id, "WARLOCKD_DUE": due},
        rlimits=_limits(task, payload, app) if app.rlimits else payload.rlimits,
        bootstrap=bootstrap,
        action=action,
        params=payload.params,
        kwargs=payload.kwargs,
        params_types=payload.params_types,
        kwargs_types=payload.kwargs_types,
        stdin=payload.stdin,
        leave_running=payload.leave_running,
        command_setup=command_setup,
    )
    timeout, setting = app.timeout, "process.timeout"
    if payload.timeout is not None:
        timeout, setting = payload.timeout, f"the {'schedule' if is_scheduled else 'task'}'s timeout"
    grace = app.grace if payload.grace is None else payload.grace
    return RunSpec(process_spec, job, timeout, setting, grace, payload.success_codes, payload.leave_running)


def other_user_of(app: App, account: Account, access: Access) -> AppUser | None:
    """The app's user, unless that is `account` itself, or root, who could run anything as anyone."""
    user = access.find_account(app.user) if app.user else None
    return (user.uid, user.groups, user.name) if user and user.uid not in (ROOT, account.uid) else None


def _make_folder(path: str) -> None:
    with contextlib.suppress(OSError):
        os.mkdir(path, 0o555)
        os.chmod(path, 0o555)  # Every user must be able to enter it, whatever the daemon's umask.


def _limits(task: Task, payload: Payload, app: App) -> dict[str, int]:
    limits = {**app.rlimits, **payload.rlimits}
    if not task.kind.is_scheduled:  # A submitter may lower the app's limits, but not raise them.
        limits.update({name: min(cap, limits[name]) for name, cap in app.rlimits.items()})
    return limits
