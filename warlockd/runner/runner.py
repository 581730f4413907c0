"""A runner: a process that is forked ahead of need, waits for one job, runs it, reports and exits."""

import _socket
import json
import os
import resource
import sys
from _signal import SIGKILL, SIGTERM  # type: ignore[import-not-found]
from os import close, dup2, getpid, getppid, setsid

from . import actions, environment, failures, keeper, reports, script, shutdown, staleness
from .context import Run, _text
from .environment import CannotStart
from .finalizers import flush
from .libc import has_input
from .orphans import adopt_orphans, has_children, on_parent_death
from .termination import Cancelled, Termination

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from .inputs import Job, Setup

_WARM_UP_JOB = (
    b'{"id":"","tag":null,"attempt":1,"catchup":false,"due":1700000000.1234567,"rlimits":{},'
    b'"verify":false,"env":{"WARLOCKD_TASK_ID":"","WARLOCKD_DUE":""},'
    b'"bootstrap":null,"action":{"module":"sys","attributes":["exception"]},"params":[],"kwargs":{},'
    b'"params_types":null,"kwargs_types":null,"stdin":null,"leave_running":false,"command_setup":null}'
)
_REHEARSALS = 12
_TERMINATED = 128 + SIGTERM
_decoder = json.JSONDecoder()


class Runner:
    """The life of a runner. The fork server makes one instance, and each fork calls `main` on its copy."""

    def __init__(self, setup: "Setup") -> None:
        self._setup = setup
        self._some_stamps = dict(list(setup["stamps"].items())[:8])
        self._termination = Termination()
        self._shutdown = shutdown.Shutdown(setup["preload"])
        self._run = Run(setup["max_message"])
        self._exit: Callable[[int], NoReturn] = os._exit
        script.stand_in(setup["supplied"])

    def rehearse(self) -> None:
        """Goes through the harmless parts of a run in the fork server, before the first fork.

        Code that runs for the first time fills Python's caches and is rewritten for speed. In a runner, each
        such write would copy a page.
        """
        near, far = _socket.socketpair()
        for _ in range(_REHEARSALS):
            near.send(_WARM_UP_JOB + b"\n!")
            self._take_job(far.fileno())
            self._warm_up()
            self._shutdown.rehearse()
            self._report(b"")
            near.recv(64)
        near.close()
        far.close()

    def main(self, channel: int, output: int, fork_server: int) -> "NoReturn":
        exit_code = 1
        try:
            on_parent_death(SIGKILL)
            if getppid() == fork_server:  # If the fork server has already died, no signal will come.
                setsid()
                adopt_orphans()
                dup2(output, 1)
                dup2(output, 2)
                close(output)
                sys.warlockd_run = self._run  # type: ignore[attr-defined]
                self._termination.prepare()
                job = self._take_job(channel)
                exit_code = self._serve(job) if job else 0
        finally:
            self._exit(exit_code)

    def _take_job(self, channel: int) -> "Job | None":
        """Returns once the job may start, or with None if it is not to run here."""
        self._run._connect(channel)
        if not has_input(channel):
            self._warm_up()
        line, may_start = _read_job(channel)
        if not line:
            return None
        job = self._load_job(line)
        if job["verify"] and not staleness.are_current(self._setup["stamps"]):
            self._run._send(b'{"op":"stale"}\n')
            return None
        if not job["leave_running"]:
            self._termination.install()  # The daemon is still storing the start, so this costs no time.
        return job if may_start or os.read(channel, 1) else None

    def _warm_up(self) -> None:
        """Takes the page faults of a job's start while there is time, so that the real job starts sooner."""
        self._run_job(self._load_job(_WARM_UP_JOB), [])
        staleness.are_current(self._some_stamps)
        self._termination.rehearse()

    def _serve(self, job: "Job") -> int:
        if job["leave_running"]:
            keeper.fork_below_keeper(self._run)
            self._termination.install()
        pid = getpid()
        exit_code, report = self._run_job(job, self._setup["preload"])
        try:
            try:
                shutdown.wait_for_threads(self._termination)
            except Cancelled:
                if not exit_code:
                    exit_code, report = _TERMINATED, reports.UNWOUND
            finally:
                self._exit = self._shutdown.clean_up(job["action"].get("module", ""))
        except BaseException:
            # The clean-up ran out of memory or was interrupted, but the task's report still holds.
            flush()
        if getpid() == pid:  # A child that the task forked may return here too, and must not report.
            self._report(report)
        return exit_code

    def _report(self, report: bytes) -> None:
        try:
            self._run._send(report if has_children() else report + reports.ALONE)
        except OSError:
            return  # The task closed every descriptor, as a script may.

    def _load_job(self, line: bytes) -> "Job":
        """Does the part of a job that has no effect outside this process, so it need not wait to start."""
        job: Job = _decoder.raw_decode(line.decode())[0]
        self._run._load(job)
        for name, value in job["env"].items():
            os.environ[name] = value
        return job

    def _run_job(self, job: "Job", modules: list[str]) -> tuple[int, bytes]:
        """Returns the exit code, and the report for the daemon."""
        run = self._run
        try:
            return 0, reports.of_result(run, self._work(job, modules))
        except SystemExit as request:
            if request.code is None or isinstance(request.code, int):
                return (request.code or 0) & 0xFF, b""
            return 1, reports.of_error(run, request)
        except BaseException as error:
            if isinstance(error, Cancelled) and self._termination.has_come:
                return _TERMINATED, reports.UNWOUND
            failures.call_excepthook(error)
            return 1, reports.of_error(run, error)

    def _work(self, job: "Job", modules: list[str]) -> object:
        termination, action = self._termination, job["action"]
        try:
            termination.arm()
            variables = environment.prepare_command(job) if job["command_setup"] else None
            # Handing them to the exec is quicker, but will not do if Python code comes before it.
            if variables is not None and (modules or job["bootstrap"] or "find_only" in action):
                environment.replace_variables(variables)
                variables = None
            if stdin := job["stdin"] or action.get("stdin"):
                actions.set_input(stdin)
            _lower_limits(job["rlimits"])
            for module in modules:
                __import__(module)
            if job["bootstrap"]:
                actions.call(job["bootstrap"], [], {}, termination)
                termination.arm()
            if "find_only" in action:
                return _find_all(job["params"])
            return actions.perform(job, termination, variables)
        finally:
            termination.is_armed = False


def _read_job(channel: int) -> tuple[bytes, bytes]:
    """Returns the job's line, empty if the daemon has closed the channel, and the start byte if it came."""
    chunks = [os.read(channel, 1000)]  # Most jobs are short, and a large buffer would cost page faults.
    while chunks[-1] and b"\n" not in chunks[-1]:
        chunks.append(os.read(channel, 1 << 18))
    line, _, start = b"".join(chunks).rpartition(b"\n")
    return line, start


def _lower_limits(rlimits: dict[str, int]) -> None:
    for name, wanted in rlimits.items():
        kind = getattr(resource, f"RLIMIT_{name.upper()}")
        try:
            resource.setrlimit(kind, (wanted, wanted))
        except ValueError:
            hard = resource.getrlimit(kind)[1]
            raise CannotStart(f"rlimits.{name} is {wanted}, over the daemon's own limit of {hard}") from None


def _find_all(wanted: "list[dict[str, Any]]") -> list[str | None]:
    """Returns what is wrong with each action, without calling it. `warlockd check` asks for this."""
    errors: list[str | None] = []
    for action in wanted:
        try:
            actions.find(action)
            errors.append(None)
        except BaseException as error:
            kind = "" if isinstance(error, CannotStart) else f"{type(error).__name__}: "
            errors.append(_text(f"{kind}{error}"))
    return errors
