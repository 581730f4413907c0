"""The settings of one schedule, declared in the same way as those in `settings.py`."""

from collections.abc import Mapping
from typing import Annotated, get_args

from warlockd.config import kinds
from warlockd.config.settings import EMPTY, Setting, Table
from warlockd.model import Action, Command
from warlockd.schedule.entry import Overlap


class Schedule(Table, frozen=True):
    """One schedule. It needs `when`, and either `action` or `command`."""

    when: Annotated[
        str | float,
        Setting(
            kinds.WHEN,
            "Five cron fields, a macro such as `@daily`, `@every 30s`, `@reboot`, `@boot`, a Unix timestamp, "
            "or an ISO 8601 time with an offset.",
        ),
    ]
    action: Annotated[Action | None, Setting(kinds.ACTION, "The callable to run.")] = None
    command: Annotated[
        Command | None,
        Setting(kinds.COMMAND, "A line for `/bin/sh -c`, or a list of a program and its arguments."),
    ] = None
    args: Annotated[
        tuple[object, ...],
        Setting(
            kinds.ARGUMENT,
            "Given to `action` as its one argument, even if a list. TOML dates and times stay such.",
        ),
    ] = ()
    stdin: Annotated[
        str | None, Setting(kinds.INPUT, "What a run reads from its standard input.", default="nothing")
    ] = None
    success_codes: Annotated[
        tuple[int, ...],
        Setting(
            kinds.EXIT_CODES,
            'The exit codes with which a run is `complete`, such as `[0, 1]`, or `"any"`.',
            default="`[0]`",
        ),
    ] = (0,)
    leave_running: Annotated[
        bool,
        Setting(kinds.FLAG, "What a run has started, such as a server, is not killed when the run exits."),
    ] = False
    tag: Annotated[
        str | None,
        Setting(kinds.TEXT, "Its name in the log, the history and the command line. Unique within a file."),
    ] = None
    overwrite: Annotated[
        bool,
        Setting(kinds.FLAG, "Replaces an earlier schedule with this tag. Without it, the earlier one stays."),
    ] = False
    timezone: Annotated[
        str | None, Setting(kinds.TIMEZONE, "The zone that `when` is read in.", default="the file's")
    ] = None
    jitter: Annotated[
        float,
        Setting(kinds.DURATION, "Starts each run later by an offset of up to this long, always the same."),
    ] = 0
    overlap: Annotated[
        Overlap,
        Setting(
            kinds.choice({word: word for word in get_args(Overlap)}),
            "What becomes of an occurrence while the last still runs: it is dropped, waits, or starts.",
        ),
    ] = "skip"
    timeout: Annotated[
        float | None,
        Setting(kinds.DURATION, "How long a run may take. 0 is no limit.", default="`process.timeout`"),
    ] = None
    grace: Annotated[
        float | None,
        Setting(kinds.DURATION, "How long before its timeout a run gets SIGTERM.", default="`process.grace`"),
    ] = None
    retries: Annotated[
        int | None, Setting(kinds.COUNT, "How often a failed run is tried again.", default="`task.retries`")
    ] = None
    retry_timeouts: Annotated[bool, Setting(kinds.FLAG, "Whether a timeout is retried too.")] = False
    user: Annotated[str | None, Setting(kinds.TEXT, "The user that its runs have.", default="`app.user`")] = (
        None
    )
    env: Annotated[Mapping[str, str], Setting(kinds.VARIABLES, "Variables on top of `app.env`.")] = EMPTY
    rlimits: Annotated[Mapping[str, int], Setting(kinds.RLIMITS, "Limits on top of `process.rlimits`.")] = (
        EMPTY
    )
    queue: Annotated[str | None, Setting(kinds.QUEUE, "A queue that `process.queues` may cap.")] = None
    catchup: Annotated[
        bool | None,
        Setting(kinds.FLAG, "`false` opts it out of catch-up.", default="`task.catchup.enabled`"),
    ] = None
    catchup_max_age: Annotated[
        float | None,
        Setting(kinds.DURATION, "Its own catch-up window.", default="`task.catchup.max_age`"),
    ] = None
    catchup_buffer: Annotated[
        float | None, Setting(kinds.DURATION, "Its own catch-up buffer.", default="`task.catchup.buffer`")
    ] = None
    catchup_rerun_interrupted: Annotated[
        bool | None,
        Setting(
            kinds.FLAG,
            "Whether an interrupted execution runs again.",
            default="`task.catchup.rerun_interrupted`",
        ),
    ] = None
