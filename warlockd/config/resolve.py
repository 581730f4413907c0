"""Builds a `Config` from documents, with absolute paths and the defaults that depend on the host."""

import grp
import os
import pwd
import sys
from collections.abc import Iterator, Mapping

from warlockd import protocol
from warlockd.config import files
from warlockd.config.document import Document, exists, given_or
from warlockd.config.reader import show
from warlockd.config.resolved import App, Config, Problem, RetryPolicy
from warlockd.model import MAIN_APP, printable

SERVICE_ACCOUNT = "warlockd"
SERVICE_RUNTIME = "/var/lib/warlockd"
_SQLITE_SUFFIXES = ("", "-journal", "-wal", "-shm")


def resolve(
    documents: Mapping[str, Document],
    problems: list[Problem],
    warnings: list[Problem],
    *,
    system: bool,
    cwd: str,
) -> Config:
    main = documents[MAIN_APP]
    settings = main.settings
    socket, process, task = settings.socket, settings.process, settings.task
    own_socket = os.environ.get("WARLOCKD_SOCKET") or protocol.own_socket()
    default_socket = protocol.SYSTEM_SOCKET if system else os.path.join(cwd, own_socket)
    default_runtime = SERVICE_RUNTIME if system else os.path.join(cwd, protocol.state_folder())
    runtime_path = _beside(main, settings.app.runtime_path) or default_runtime
    default_groups = (SERVICE_ACCOUNT,) if exists(grp.getgrnam, SERVICE_ACCOUNT) else ()
    return Config(
        file=main.path,
        system=system,
        environment=main.environment,
        timezone=settings.timezone,
        log_level=settings.log.level,
        log_file=_beside(main, settings.log.file),
        run_log_limit=settings.log.run_limit,
        socket_path=_beside(main, socket.path) or default_socket,
        allow_users=socket.allow_users,
        allow_groups=given_or(socket.allow_groups, default_groups),
        runtime_path=runtime_path,
        limit=process.limit or max(len(os.sched_getaffinity(0)), 5),
        schedule_limit=process.schedule_limit,
        exit_wait=given_or(process.exit_wait, 3 if os.getpid() == 1 else 30),
        queues=process.queues,
        boot_delay=task.boot_delay,
        keep=task.keep,
        catchup=task.catchup.enabled,
        stagger=task.catchup.stagger,
        history_file=_absolute(runtime_path, task.catchup.file),
        apps={name: _app(name, document, system, cwd) for name, document in documents.items()},
        problems=tuple(problems),
        warnings=(
            *warnings,
            *(warning for document in documents.values() for warning in document.warnings),
            *_missing_accounts(documents, system),
        ),
    )


def find_obstacles(config: Config) -> list[Problem]:
    """What on this host would keep a daemon from starting with `config`."""
    causes = {
        "socket.path": files.find_obstacle(config.socket_path, makes_folders=True),
        "log.file": config.log_file and files.find_obstacle(config.log_file, makes_folders=False),
    }
    # An existing runtime folder is never an obstacle: schedules run even if it cannot be written.
    if not os.path.isdir(config.runtime_path):
        causes["app.runtime_path"] = files.find_obstacle(
            f"{config.runtime_path}/tasks.db", makes_folders=True
        )
    # Whoever can replace the task store can have anything run as anyone. A link in place of the history
    # would have root move the file behind it aside, as damaged.
    for setting, path in (
        ("app.runtime_path", config.runtime_path),
        ("task.catchup.file", config.history_file),
    ):
        state = files.existing_part(path)
        if config.system and os.path.exists(state) and (weakness := files.find_weakness(state)):
            causes[setting] = f"the service keeps its state where root alone can change it, and {weakness}"
            break
    causes.update(_find_clashes(config))
    file = config.file or "(no file)"
    return [Problem(file, printable(f"{setting}: {cause}")) for setting, cause in causes.items() if cause]


def _find_clashes(config: Config) -> Iterator[tuple[str, str]]:
    """Each setting that would have the daemon write over a file that it needs for something else."""
    runtime, socket = config.runtime_path, config.socket_path
    uses = [
        *((f"{runtime}/tasks.db{suffix}", "the task store", None) for suffix in _SQLITE_SUFFIXES),
        (f"{runtime}/warlockd.lock", "the runtime folder's lock", None),
        (f"{runtime}/warlockd.pid", "the pid file", None),
        *((app.file, "a config file", None) for app in config.apps.values()),
        *((app.env_file, "an env file", None) for app in config.apps.values()),
        *((socket + suffix, "the socket", "socket.path") for suffix in ("", ".lock")),
        (config.log_file or f"{runtime}/warlockd.log", "the log", config.log_file and "log.file"),
        *((config.history_file + suffix, "the history", "task.catchup.file") for suffix in _SQLITE_SUFFIXES),
    ]
    taken: dict[str, str] = {}
    for path, use, setting in uses:
        if path and (first := taken.setdefault(os.path.realpath(path), use)) != use and setting:
            yield setting, f"{path} is in use for {first}: name another file"


def _app(name: str, document: Document, system: bool, cwd: str) -> App:
    app, process, task = document.settings.app, document.settings.process, document.settings.task
    python = _beside(document, app.python) if "/" in (app.python or "") else app.python
    return App(
        name=name,
        file=document.path,
        path=_beside(document, app.path) or cwd,
        path_is_set=app.path is not None,
        python=python or sys.executable,
        user=app.user or (SERVICE_ACCOUNT if system else None),
        env=app.env,
        env_file=_beside(document, app.env_file),
        umask=app.umask,
        bootstrap=app.bootstrap,
        preload=app.preload,
        timeout=process.timeout,
        grace=process.grace,
        rlimits=process.rlimits,
        nice=process.nice,
        retry=RetryPolicy(task.retries, task.retry, task.backoff, task.max_retry_delay),
        error_handler=task.error_handler,
        schedules=document.schedules,
        origins=document.origins,
    )


def _beside(document: Document, path: str | None) -> str | None:
    return path and _absolute(os.path.dirname(document.path or ""), path)


def _absolute(folder: str, path: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


def _missing_accounts(documents: Mapping[str, Document], system: bool) -> Iterator[Problem]:
    """Missing accounts are only warnings, since one may be created after the daemon has started."""
    file, socket = documents[MAIN_APP].path or "", documents[MAIN_APP].settings.socket
    missing = [("user", name) for name in socket.allow_users if not exists(pwd.getpwnam, name)]
    missing += [("group", name) for name in socket.allow_groups or () if not exists(grp.getgrnam, name)]
    for noun, name in missing:
        if name.isdecimal():
            continue  # A numeric uid or gid is admitted with or without an account.
        cause = f"no such {noun} yet: create it, or correct the name"
        yield Problem(file, printable(f"socket.allow_{noun}s: {show(name)}: {cause}"))
    if system and not exists(pwd.getpwnam, SERVICE_ACCOUNT):
        cause = f"its default, {SERVICE_ACCOUNT}, does not exist: create that user, or name another"
        for name, document in documents.items():
            if document.settings.app.user is None and any(not entry.user for entry in document.schedules):
                yield Problem(document.path or "", f"app.user: {cause}", name)
