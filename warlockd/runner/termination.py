"""What SIGTERM does to a Python run."""


class Cancelled(BaseException):
    """Raised in a run's main thread when the run gets SIGTERM."""

    __module__ = "warlockd"
