"""Every setting, declared once. The loader, the JSON Schemas and the reference page all read this.

A schedule's own settings are in `schedule_settings.py`.
"""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_type_hints

import msgspec

from warlockd.config import kinds
from warlockd.model import Action, Level

EMPTY: dict[str, Any] = {}


class Setting(NamedTuple):
    """The declaration of one setting. It annotates a field of a `Table`."""

    kind: kinds.Kind | kinds.MapKind
    prose: str
    default: str | None = None
    """The default in words, where it depends on how the daemon runs or on another setting."""
    main_only: bool = False
    """Whether the setting concerns the whole daemon, so that no file in conf.d may set it."""
    alias: str | None = None


class Table(msgspec.Struct, frozen=True):
    """A table of settings. Each field is a `Setting` or another table."""


@cache
def declared(table: type[Table]) -> dict[str, Setting | type[Table]]:
    """The settings and the inner tables of a table, by name."""
    hints = get_type_hints(table, include_extras=True)
    return {name: (get_args(hints[name]) or [hints[name]])[-1] for name in table.__struct_fields__}


class Log(Table, frozen=True):
    """What the daemon logs, and where."""

    level: Annotated[Level, Setting(kinds.LEVEL, "The least level that is logged.", main_only=True)] = (
        Level.INFO
    )
    file: Annotated[
        str | None,
        Setting(
            kinds.PATH,
            "A file to log to, in place of the journal or standard error. SIGHUP reopens it.",
            default="none; with `--daemon`, `warlockd.log` in the runtime folder",
            main_only=True,
        ),
    ] = None
    run_limit: Annotated[
        int,
        Setting(
            kinds.SIZE,
            "The most output of one run that is logged. One line says where it stopped. 0 is no limit.",
            default='`"8M"`',
            main_only=True,
        ),
    ] = 8 * 2**20


class Socket(Table, frozen=True):
    """Where clients reach the daemon, and who they may be."""

    path: Annotated[
        str | None,
        Setting(
            kinds.PATH,
            "The Unix socket that the daemon listens on.",
            default="`/run/warlockd/warlockd.sock` under the service; else `$WARLOCKD_SOCKET`, "
            "else `warlockd.sock` in `$XDG_RUNTIME_DIR/warlockd` or the user's state folder",
            main_only=True,
        ),
    ] = None
    allow_users: Annotated[
        tuple[str, ...],
        Setting(kinds.NAMES, "Users whom a root daemon serves, besides root.", main_only=True),
    ] = ()
    allow_groups: Annotated[
        tuple[str, ...] | None,
        Setting(
            kinds.NAMES,
            "Groups whose members a root daemon serves.",
            default="`warlockd`, if there is such a group",
            main_only=True,
        ),
    ] = None


class Application(Table, frozen=True):
    """The interpreter, folder, user and environment that this file's runs get."""

    path: Annotated[
        str | None,
        Setting(
            kinds.PATH,
            "The working directory of a run, and its first import path.",
            default="the daemon's working directory",
        ),
    ] = None
    python: Annotated[
        str | None,
        Setting(
            kinds.PATH,
            "Any Python 3.11 or later, such as a virtualenv's. It needs no warlockd installed. "
            "A bare name is looked up in `PATH`.",
            default="the daemon's",
        ),
    ] = None
    user: Annotated[
        str | None,
        Setting(
            kinds.TEXT,
            "The user that runs have. Only a root daemon can choose another than its own.",
            default="`warlockd` under the service, else the daemon's",
        ),
    ] = None
    env: Annotated[
        Mapping[str, str], Setting(kinds.VARIABLES, "Environment variables, on top of those in `env_file`.")
    ] = EMPTY
    env_file: Annotated[
        str | None,
        Setting(
            kinds.PATH,
            "A file of `KEY=value` lines, read for each run as the app's user. A missing file fails the run.",
        ),
    ] = None
    umask: Annotated[
        int | None,
        Setting(kinds.UMASK, 'The umask of runs, such as `"027"`.', default="the daemon's"),
    ] = None
    bootstrap: Annotated[
        Action | None, Setting(kinds.CALLABLE, "Called with no arguments in each run, before the task.")
    ] = None
    preload: Annotated[
        tuple[str, ...],
        Setting(kinds.MODULES, "Imported once, before runs are forked, and again when their files change."),
    ] = ()
    runtime_path: Annotated[
        str | None,
        Setting(
            kinds.PATH,
            "The runtime folder, which holds the task store and the history.",
            default="`/var/lib/warlockd` under the service, else `warlockd` in `$XDG_STATE_HOME` "
            "or `~/.local/state`",
            main_only=True,
            alias="runtimePath",
        ),
    ] = None


class Process(Table, frozen=True):
    """How many runs there may be, and what each may use."""

    limit: Annotated[
        int | None,
        Setting(
            kinds.SLOTS,
            "The most submitted tasks that run at once.",
            default="the number of CPUs, and at least 5",
            main_only=True,
        ),
    ] = None
    schedule_limit: Annotated[
        int,
        Setting(
            kinds.SLOTS,
            "The most executions of schedules that run at once. One schedule holds at most half. "
            "Error handlers have as many slots again.",
            main_only=True,
        ),
    ] = 32
    queues: Annotated[
        Mapping[str, int],
        Setting(kinds.QUEUES, "For each named queue, the most runs that it has at once.", main_only=True),
    ] = EMPTY
    timeout: Annotated[
        float,
        Setting(
            kinds.DURATION,
            "How long a run may take, bootstrap included, before it and all its descendants are killed. "
            "0 is no limit.",
        ),
    ] = 3600
    grace: Annotated[
        float, Setting(kinds.DURATION, "How long before its timeout a run gets SIGTERM. 0 sends none.")
    ] = 0
    exit_wait: Annotated[
        float | None,
        Setting(
            kinds.DURATION,
            "How long a stopping daemon lets runs go on before it ends them.",
            default="`30`; as PID 1, `3`",
            main_only=True,
        ),
    ] = None
    rlimits: Annotated[
        Mapping[str, int],
        Setting(
            kinds.RLIMITS,
            "Resource limits, soft and hard: `cpu` is a duration; `as`, `data`, `fsize` and `core` are "
            "sizes; `nofile` and `nproc` are counts. A client can only lower them.",
        ),
    ] = EMPTY
    nice: Annotated[int, Setting(kinds.whole(-20, 19), "The niceness of runs, from -20 to 19.")] = 0


class Catchup(Table, frozen=True):
    """Running, at start, the occurrences that fell due while the daemon was stopped."""

    enabled: Annotated[
        bool,
        Setting(
            kinds.FLAG,
            "Keeps a history and catches up. A file in `conf.d` can opt its schedules out, but not in.",
        ),
    ] = False
    max_age: Annotated[
        float, Setting(kinds.DURATION, "A missed occurrence older than this is skipped. 0 is no limit.")
    ] = 0
    buffer: Annotated[
        float, Setting(kinds.DURATION, "A catch-up is skipped if the next occurrence comes within this long.")
    ] = 0
    stagger: Annotated[
        float, Setting(kinds.DURATION, "The gap between one catch-up and the next.", main_only=True)
    ] = 0
    rerun_interrupted: Annotated[
        bool, Setting(kinds.FLAG, "Runs an execution again if the daemon stopped in the middle of it.")
    ] = False
    file: Annotated[
        str,
        Setting(kinds.PATH, "The history. A relative path starts from `app.runtime_path`.", main_only=True),
    ] = "schedule.db"


class Task(Table, frozen=True):
    """What follows a failure, and how long tasks are remembered."""

    retries: Annotated[
        int,
        Setting(
            kinds.COUNT,
            "How often a run is tried again after an error, or a submitted task's after an interruption. "
            "A timeout needs `retry_timeouts` too.",
        ),
    ] = 0
    retry: Annotated[
        float, Setting(kinds.DURATION, "The delay before the first retry. Each gets up to a tenth more.")
    ] = 10
    backoff: Annotated[float, Setting(kinds.FACTOR, "Each further delay is this many times the last.")] = 2
    max_retry_delay: Annotated[
        float, Setting(kinds.DURATION, "The delay at which the backoff stops growing.", default='`"1d"`')
    ] = 86400
    error_handler: Annotated[
        Action | None,
        Setting(
            kinds.ACTION,
            "Runs once for each execution that ends as `error`, `timeout` or `interrupted`, and gets a "
            "description of it. A call that fails is tried five more times. "
            "The main file's also serves the apps that have none.",
        ),
    ] = None
    boot_delay: Annotated[
        float,
        Setting(
            kinds.DURATION,
            "The time from the daemon's start to `@reboot` and `@boot` schedules and the first catch-up.",
            main_only=True,
        ),
    ] = 5
    keep: Annotated[
        float,
        Setting(
            kinds.DURATION, "How long a finished task can be looked up.", default='`"7d"`', main_only=True
        ),
    ] = 7 * 86400
    catchup: Catchup = Catchup()


class Settings(Table, frozen=True):
    """The top level of a file, or of one of its environments."""

    timezone: Annotated[
        str, Setting(kinds.TIMEZONE, "The zone that schedules are read in, such as `Europe/Paris`.")
    ] = "UTC"
    log: Log = Log()
    socket: Socket = Socket()
    app: Application = Application()
    process: Process = Process()
    task: Task = Task()
