"""What the end of a run's process means, in a status and in words."""

import signal
from collections.abc import Mapping

from msgspec import Struct

from warlockd.execution.messages import Exited, Raised
from warlockd.model import Status, format_size

_LIMITS_BY_SIGNAL: dict[int, list[str]] = {signal.SIGXCPU: ["cpu"], signal.SIGXFSZ: ["fsize"]}


class Outcome(Struct, gc=False):
    status: Status
    error: str | None = None
    exit_code: int | None = None
    cpu: float | None = None
    memory: int | None = None
    result: bytes | None = None
    output: str = ""


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"killed by {name}"


def explain_failure(end: Exited, raised: Raised | None, rlimits: Mapping[str, int]) -> str:
    """The traceback, signal or exit status, and any limit that lies behind it."""
    cause = raised.error if raised else describe_exit(end.code)
    # A shell passes on its child's death as 128 plus the signal.
    death = -end.code if end.code < 0 else end.code - 128
    suspects = raised.suspects if raised else _LIMITS_BY_SIGNAL.get(death, [])
    # With one value for both limits, the kernel sends SIGKILL and no SIGXCPU. It counts in coarser ticks.
    if death == signal.SIGKILL and "cpu" in rlimits and (end.cpu or 0) >= 0.9 * rlimits["cpu"] - 0.3:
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
