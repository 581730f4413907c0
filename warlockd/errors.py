"""Everything that warlockd raises. Each message names the cause and the cure."""

import sys


class WarlockdError(Exception):
    """The root of warlockd's exceptions."""

    def __init__(self, message: str, task_id: str | None = None) -> None:
        super().__init__(message)
        self.task_id = task_id


class Unavailable(WarlockdError):
    """The daemon cannot be reached, or cannot store anything. With a `task_id`, the task may be stored."""


class PermissionDenied(WarlockdError):
    """The daemon does not serve this user, or the client does not trust this daemon."""


class InvalidTask(WarlockdError, ValueError):
    """The request cannot be accepted as it stands."""


class UnknownTask(WarlockdError, LookupError):
    """No task or schedule that the caller may see has that id or tag."""


class DuplicateTag(WarlockdError):
    """The unfinished task `task_id` holds the tag already."""


class ResultUnavailable(WarlockdError):
    """The task `task_id` completed, but what it returned could not be kept."""


class ConfigError(WarlockdError):
    """A config file cannot be used."""


class WaitTimeout(WarlockdError, TimeoutError):
    """The task was not over in time. It goes on."""


class Cancelled(BaseException):
    """Raised in a run's main thread by SIGTERM, so that `finally` and `with` do their work."""


# The runner may come from another copy of this package than the app's, and its class is the one raised.
globals()["Cancelled"] = getattr(sys, "warlockd_cancelled", Cancelled)
