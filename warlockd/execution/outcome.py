"""How a run ended, as a status and as an error message."""

import signal
from collections.abc import Mapping

from msgspec import Struct

from warlockd.execution.messages import Exit, Raised, Returned, Unwound
from warlockd.execution.specs import RunSpec
from warlockd.model import Status, format_size

_LIMITS_BY_SIGNAL: dict[int, list[str]] = {signal.SIGXCPU: ["cpu"], signal.SIGXFSZ: ["fsize"]}


class Outcome(Struct, gc=False):
    """What the observer of a run gets at its end."""

    status: Status
    error: str | None = None
    exit_code: int | None = None
    cpu: float | None = None
    memory: int | None = None
    result: bytes | None = None
    """The return value, as JSON."""
    output: str = ""
    result_types: bytes | None = None
    """The types within the return value, as JSON, unless it is all plain."""


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"killed by {name}"


def judge(spec: RunSpec, end: Exit, ending: Returned | Raised | Unwound | None) -> Outcome:
    """The outcome of a run that nothing stopped, from its exit and from its runner's last report."""
    outcome = Outcome(Status.COMPLETE, None, end.code, end.cpu, end.memory)
    if isinstance(ending, Unwound):
        outcome.status, outcome.exit_code = Status.ERROR, -signal.SIGTERM
        outcome.error = describe_exit(outcome.exit_code)
    elif isinstance(ending, Raised):  # An exception is a failure even if its exit status is a success code.
        outcome.status, outcome.error = Status.ERROR, _explain_failure(end, ending, spec.job.rlimits)
    elif end.code not in spec.success_codes:
        outcome.status, outcome.error = Status.ERROR, _explain_failure(end, None, spec.job.rlimits)
    elif ending and ending.refusal is not None:
        outcome.error = f"the result could not be kept: {ending.refusal}"
    elif ending:
        outcome.result, outcome.result_types = bytes(ending.result) or None, bytes(ending.types) or None
    return outcome


def _explain_failure(end: Exit, raised: Raised | None, rlimits: Mapping[str, int]) -> str:
    """Returns the traceback, signal or exit status, with any resource limit that may have caused it."""
    cause = raised.error if raised else describe_exit(end.code)
    # A shell whose child was killed exits with 128 plus the signal's number.
    signal_number = -end.code if end.code < 0 else end.code - 128
    suspects = raised.suspects if raised else _LIMITS_BY_SIGNAL.get(signal_number, [])
    # The soft and hard CPU limits are equal, so the kernel sends SIGKILL and no SIGXCPU.
    # The kernel enforces the limit in coarser ticks than it reports, hence the margin.
    if signal_number == signal.SIGKILL and "cpu" in rlimits and (end.cpu or 0) >= 0.9 * rlimits["cpu"] - 0.3:
        suspects = ["cpu"]
    if hit := {name: rlimits[name] for name in suspects if name in rlimits}:
        return f"{cause}: it reached the limit {_name_limits(hit)}"
    # A program that is refused memory dies in its own way, so the limit can only be mentioned.
    if not raised and (memory := {name: rlimits[name] for name in ("as", "data") if name in rlimits}):
        return f"{cause}, under the limit {_name_limits(memory)}"
    return cause


def _name_limits(rlimits: Mapping[str, int]) -> str:
    return " or ".join(
        f"rlimits.{name} = {value if name in ('cpu', 'nofile', 'nproc') else format_size(value)}"
        for name, value in rlimits.items()
    )
