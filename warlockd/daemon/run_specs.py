"""From a stored task to an order for the executor: where it runs, as whom, and within what limits."""

from warlockd.config.resolved import App, Config
from warlockd.daemon.access import Access
from warlockd.errors import InvalidTask, PermissionDenied
from warlockd.execution.specs import ProcessSpec, RunSpec
from warlockd.store.records import Kind, Payload, Task, encode_action


def build_run_spec(task: Task, work: Payload, config: Config, access: Access) -> RunSpec:
    """Raises WarlockdError if the task may not run, or has nowhere to."""
    if work.submitter:
        access.confirm(work.submitter)
    app = config.settings_of(task.app)
    if task.app and task.app != app.name:
        raise InvalidTask(f"the app {task.app} is no longer configured")
    if task.app and not task.kind.is_scheduled and access.uid_of(app.user) != task.owner:
        raise PermissionDenied(f"the app {task.app} has another user than when the task was submitted")
    account = access.account_to_run(task.owner, work.submitter)

    directory = work.context.directory if work.context else app.path
    fixed = {
        "APPLICATION_PATH": directory,
        "APPLICATION_ENV": config.environment,
        "WARLOCKD_SOCKET": config.socket_path,
        **({"WARLOCKD_APP": task.app} if task.app else {}),
    }
    # A program gets its variables as it is executed, so it needs no template of its own for them.
    early, late = ({}, work.env) if "command" in work.action else (work.env, {})
    process_spec = ProcessSpec(
        app=task.app,
        account=account,
        starts_clean=config.system or account.uid != access.own_uid,
        python=work.context.python if work.context else app.python,
        directory=directory,
        path=work.context.path if work.context else (),
        env_file=app.env_file if task.app else None,
        overrides=tuple({**(app.env if task.app else {}), **early, **fixed}.items()),
        preload=app.preload if task.app else (),
        nice=app.nice,
        by_value="pickle" in work.action,
    )
    job = {
        "id": task.id,
        "tag": task.tag,
        "due": task.due,
        "attempt": task.attempts,
        "catchup": task.kind is Kind.CATCHUP,
        "env": {
            **{name: value for name, value in late.items() if name not in fixed},
            "WARLOCKD_TASK_ID": task.id,
            "WARLOCKD_DUE": f"{task.due:.6f}".rstrip("0").removesuffix("."),
        },
        "rlimits": _limits(task, work, app),
        "bootstrap": encode_action(app.bootstrap) if task.app and app.bootstrap else None,
        "action": work.action,
        "params": work.params,
        "kwargs": work.kwargs,
    }
    if work.timeout is None:
        return RunSpec(process_spec, job, app.timeout, "process.timeout")
    return RunSpec(
        process_spec, job, work.timeout, f"the {'schedule' if task.kind.is_scheduled else 'task'}'s timeout"
    )


def _limits(task: Task, work: Payload, app: App) -> dict[str, int]:
    limits = {**app.rlimits, **work.rlimits}
    if not task.kind.is_scheduled:
        limits.update({name: min(most, limits[name]) for name, most in app.rlimits.items()})
    return limits
