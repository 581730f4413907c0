"""The clock that the client's timeouts run on."""

from time import CLOCK_MONOTONIC, clock_gettime


def now() -> float:
    """Seconds, as from `time.monotonic`, which freezegun stops and which tests often mock."""
    return clock_gettime(CLOCK_MONOTONIC)
