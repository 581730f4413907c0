"""Turning a stored task into a `RunSpec`: where it runs, as whom, and within what limits."""

from collections.abc import Callable

from warlockd.config.resolved import App, Config
from warlockd.daemon.access import Access
from warlockd.errors import InvalidTask, PermissionDenied
from warlockd.execution.specs import Job, ProcessSpec, RunSpec
from warlockd.store.records import Kind, Payload, Task, encode_action


def build_run_spec(
    task: Task,
    payload: Payload,
    config: Config,
    access: Access,
    read_environment: Callable[[str], bytes | None] = lambda _: None,
) -> RunSpec:
    """Raises WarlockdError if the task may not run, or if its app is gone."""
    if payload.submitter:
        access.confirm(payload.submitter)
    app = config.settings_of(task.app)
    if task.app and task.app != app.name:
        raise InvalidTask(f"the app {task.app} is no longer configured")
    runs_as_app = task.app and (payload.inherits_user or not task.kind.is_scheduled)
    if runs_as_app and access.uid_of(app.user) != task.owner:
        raise PermissionDenied(f"the app {task.app} has another user than when the task was submitted")
    account = access.account_to_run(task.owner, payload.submitter)

    directory = payload.context.directory if payload.context else app.path
    fixed = {
        "APPLICATION_PATH": directory,
        "APPLICATION_ENV": config.environment,
        "WARLOCKD_SOCKET": config.socket_path,
        **({"WARLOCKD_APP": task.app} if task.app else {}),
    }
    # Python reads some variables only as it starts, so a function's variables need their own fork server.
    # A command gets its variables at its exec, so it can share one.
    early, late = ({}, payload.env) if "command" in payload.action else (payload.env, {})
    process_spec = ProcessSpec(
        app=task.app,
        account=account,
        starts_clean=config.system or account.uid != access.own_uid,
        python=payload.context.python if payload.context else app.python,
        directory=directory,
        path=payload.context.path if payload.context else (),
        env_file=app.env_file if task.app else None,
        overrides=tuple({**(app.env if task.app else {}), **early, **fixed}.items()),
        preload=(*(app.preload if task.app else ()), *payload.preload),
        nice=app.nice,
        by_value="pickle" in payload.action,
    )
    job = Job(
        id=task.id,
        tag=task.tag,
        due=task.due,
        attempt=task.attempts,
        catchup=task.kind is Kind.CATCHUP,
        env={
            **{name: value for name, value in late.items() if name not in fixed},
            "WARLOCKD_TASK_ID": task.id,
            "WARLOCKD_DUE": f"{task.due:.6f}".rstrip("0").removesuffix("."),
        },
        rlimits=_limits(task, payload, app),
        bootstrap=encode_action(app.bootstrap) if task.app and app.bootstrap else None,
        action=payload.action,
        params=payload.params,
        kwargs=payload.kwargs,
        params_types=payload.params_types,
        kwargs_types=payload.kwargs_types,
        stdin=payload.stdin,
        leave_running=payload.leave_running,
    )
    timeout, setting = app.timeout, "process.timeout"
    if payload.timeout is not None:
        timeout, setting = (
            payload.timeout,
            f"the {'schedule' if task.kind.is_scheduled else 'task'}'s timeout",
        )
    grace = app.grace if payload.grace is None else payload.grace
    return RunSpec(process_spec, job, timeout, setting, grace, payload.success_codes, payload.leave_running)


def _limits(task: Task, payload: Payload, app: App) -> dict[str, int]:
    limits = {**app.rlimits, **payload.rlimits}
    if not task.kind.is_scheduled:  # A submitter may lower the app's limits, but not raise them.
        limits.update({name: min(cap, limits[name]) for name, cap in app.rlimits.items()})
    return limits
