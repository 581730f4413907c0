"""How one config differs from another, in the names that the files give their settings."""

from collections import defaultdict
from dataclasses import replace
from operator import attrgetter

from warlockd.config.resolved import Config

_FIXED_AT_START = {
    "log_file": "log.file",
    "socket_path": "socket.path",
    "runtime_path": "app.runtime_path",
    "history_file": "task.catchup.file",
}
_OF_THE_DAEMON = {
    "timezone": "timezone",
    "log_level": "log.level",
    "run_log_limit": "log.run_limit",
    "allow_users": "socket.allow_users",
    "allow_groups": "socket.allow_groups",
    "limit": "process.limit",
    "schedule_limit": "process.schedule_limit",
    "exit_wait": "process.exit_wait",
    "queues": "process.queues",
    "boot_delay": "task.boot_delay",
    "keep": "task.keep",
    "catchup": "task.catchup.enabled",
    "stagger": "task.catchup.stagger",
}
_OF_AN_APP = {
    "path": "app.path",
    "path_is_set": "app.path",
    "python": "app.python",
    "user": "app.user",
    "env": "app.env",
    "env_file": "app.env_file",
    "umask": "app.umask",
    "bootstrap": "app.bootstrap",
    "preload": "app.preload",
    "timeout": "process.timeout",
    "grace": "process.grace",
    "rlimits": "process.rlimits",
    "nice": "process.nice",
    "retry.retries": "task.retries",
    "retry.delay": "task.retry",
    "retry.backoff": "task.backoff",
    "retry.max_delay": "task.max_retry_delay",
    "error_handler": "task.error_handler",
}


def hold_back(old: Config, new: Config) -> tuple[Config, list[str]]:
    """`new` with the old values of the settings that need a restart, and the names of those that differ."""
    waiting = _differing(old, new, _FIXED_AT_START)
    if new.history_file == old.history_file.replace(old.runtime_path, new.runtime_path, 1):
        waiting = [
            name for name in waiting if name != "task.catchup.file"
        ]  # The file only moved with its folder.
    return replace(new, **{field: getattr(old, field) for field in _FIXED_AT_START}), waiting


def describe_changes(old: Config, new: Config) -> list[str]:
    """Names the changed settings, but no value, since it may be a secret. Schedules are left out."""
    changes = [f"now reading {new.file}"] if old.file != new.file else []
    if settings := _differing(old, new, _OF_THE_DAEMON):
        changes.append(f"changed {', '.join(settings)}")
    apps_by_change = defaultdict(list)
    for name in sorted(old.apps.keys() | new.apps.keys()):
        before, after = old.apps.get(name), new.apps.get(name)
        if not before or not after:
            apps_by_change["added" if after else "removed"].append(name)
        elif settings := _differing(before, after, _OF_AN_APP):
            apps_by_change[f"changed {', '.join(settings)} of"].append(name)
    for change, apps in apps_by_change.items():
        changes.append(f"{change} {'apps' if len(apps) > 1 else 'app'} {', '.join(apps)}")
    return changes


def _differing(old: object, new: object, settings: dict[str, str]) -> list[str]:
    names = (name for field, name in settings.items() if attrgetter(field)(old) != attrgetter(field)(new))
    return list(dict.fromkeys(names))
