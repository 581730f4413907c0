"""A runner: forked ahead of need, it waits for its one job, does it, reports and exits."""

import _signal  # type: ignore[import-not-found]
import json
import os
import resource
import sys

from . import actions, failures, orphans, shutdown, staleness
from .context import Run, _text
from .environment import CannotStart

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_REHEARSAL = (
    b'{"id":"","tag":null,"attempt":1,"catchup":false,"due":0.5,"env":{"WARLOCKD_TASK_ID":""},"rlimits":{},'
    b'"bootstrap":null,"action":{"module":"sys","attributes":["exception"]},"params":[],"kwargs":{}}'
)
_decoder = json.JSONDecoder()


class Runner:
    def __init__(self, setup: "dict[str, Any]", inherited_files: "list[Any]") -> None:
        self._setup = setup
        self._inherited_files = inherited_files

    def live(self, channel: int, output: int, template: int) -> "NoReturn":
        exit_code = 1
        try:
            orphans.on_parent_death(_signal.SIGKILL)
            if os.getppid() == template:
                self._settle(output)
                exit_code = self._serve(channel)
        finally:
            os._exit(exit_code)

    def _settle(self, output: int) -> None:
        os.setsid()
        orphans.adopt_orphans()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)

    def _serve(self, channel: int) -> int:
        run = sys.warlockd_run = Run(channel, self._setup["max_message"])  # type: ignore[attr-defined]
        # Going through the motions now takes the fork's page faults off the path to the real start.
        self._perform(self._study(_REHEARSAL, run), run, [])
        staleness.are_current(self._setup["stamps"] if len(self._setup["stamps"]) < 20 else {})

        line, go = _read_job(channel)
        if not line:
            return 0
        job = self._study(line, run)
        del line
        if job["verify"] and not staleness.are_current(self._setup["stamps"]):
            run._send(b'{"op":"stale"}\n')
            return 0
        if not (go or os.read(channel, 1)):
            return 0

        pid = os.getpid()
        exit_code, report = self._perform(job, run, self._setup["preload"])
        try:
            shutdown.wind_up(self._inherited_files)
        except BaseException:
            shutdown.flush(
                [sys.stdout, sys.stderr]
            )  # Out of memory, or interrupted. The report still counts.
        if os.getpid() == pid:  # A child that the task forked may come this way too.
            try:
                run._send(report + (b"" if orphans.has_children() else b'{"op":"alone"}\n'))
            except OSError:
                return exit_code  # The task closed every descriptor, as a script may.
        return exit_code

    def _study(self, line: bytes, run: Run) -> "dict[str, Any]":
        """All that can be done for a job without anyone being able to tell."""
        job: dict[str, Any] = _decoder.raw_decode(line.decode())[0]
        run._take(job)
        for name, value in job["env"].items():
            os.environ[name] = value
        return job

    def _perform(self, job: "dict[str, Any]", run: Run, modules: list[str]) -> tuple[int, bytes]:
        """The exit code, and the report for the daemon."""
        try:
            _lower_limits(job["rlimits"])
            for module in modules:
                __import__(module)
            if job["bootstrap"]:
                actions.call(job["bootstrap"], [], {})
            if job["action"].get("find_only"):
                return 0, _report_result(run, _find_all(job["params"]))
            return 0, _report_result(run, actions.call(job["action"], job["params"], job["kwargs"]))
        except SystemExit as leave:
            if leave.code is None or isinstance(leave.code, int):
                return (leave.code or 0) & 0xFF, b""
            return 1, _report_error(run, leave)
        except BaseException as error:
            failures.call_excepthook(error)
            return 1, _report_error(run, error)


def _read_job(channel: int) -> tuple[bytes, bytes]:
    """The job's line, or nothing if the daemon has let go; and the word to go, if that has come too."""
    chunks = [os.read(channel, 65536)]
    while chunks[-1] and b"\n" not in chunks[-1]:
        chunks.append(os.read(channel, 1 << 18))
    line, _, go = b"".join(chunks).rpartition(b"\n")
    return line, go


def _lower_limits(rlimits: dict[str, int]) -> None:
    for name, wanted in rlimits.items():
        kind = getattr(resource, f"RLIMIT_{name.upper()}")
        try:
            resource.setrlimit(kind, (wanted, wanted))
        except ValueError:
            most = resource.getrlimit(kind)[1]
            raise CannotStart(f"rlimits.{name} is {wanted}, over the daemon's own limit of {most}") from None


def _find_all(wanted: "list[dict[str, Any]]") -> list[str | None]:
    """For `warlockd check`: what is wrong with each action, found without calling it."""
    faults: list[str | None] = []
    for action in wanted:
        try:
            actions.find(action)
            faults.append(None)
        except BaseException as error:
            kind = "" if isinstance(error, CannotStart) else f"{type(error).__name__}: "
            faults.append(_text(f"{kind}{error}"))
    return faults


def _report_result(run: Run, result: object) -> bytes:
    if result is None:
        return b""
    try:
        return run._encode({"op": "returned", "result": result})
    except Exception as error:
        return run._encode({"op": "returned", "refusal": _text(f"{type(error).__name__}: {error}"[:200])})


def _report_error(run: Run, error: BaseException) -> bytes:
    text = _text(failures.describe(error))
    return run._encode({"op": "raised", "error": text, "suspects": failures.suspect_limits(error)})
