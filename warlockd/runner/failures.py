"""Describing the exception that ended a run, even when no memory or descriptor is left."""

import errno
import os
import sys
from types import TracebackType

from .environment import CannotStart

_MAX_ERROR = 65536
_MEMORY_LIMITS = ["as", "data"]
_LIMITS_BY_ERRNO = {
    errno.EMFILE: ["nofile"],
    errno.EFBIG: ["fsize"],
    errno.EAGAIN: ["nproc"],
    errno.ENOMEM: _MEMORY_LIMITS,
}


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, CannotStart | SystemExit) else _format_traceback(error)
    if isinstance(error, ModuleNotFoundError):
        gone = [path for path in sys.path if path and not path.endswith(".zip") and not os.path.exists(path)]
        text += f" (missing from the import path: {', '.join(gone)})" if gone else ""
    if len(text) > _MAX_ERROR:
        text = f"{text[: _MAX_ERROR // 2]}\n[...]\n{text[-_MAX_ERROR // 2 :]}"
    return text


def suspect_limits(error: BaseException | None, depth: int = 10) -> list[str]:
    """The resource limits that would cause this error, or one that it was raised from."""
    match error:
        case MemoryError():
            return _MEMORY_LIMITS
        case OSError() if error.errno in _LIMITS_BY_ERRNO:
            return _LIMITS_BY_ERRNO[error.errno]
        case ImportError() if "failed to map segment" in str(error):
            return _MEMORY_LIMITS
        case RuntimeError() if error.args == ("can't start new thread",):
            return ["nproc", *_MEMORY_LIMITS]
        case BaseException() if depth:
            return suspect_limits(error.__cause__ or error.__context__, depth - 1)
    return []


def call_excepthook(error: BaseException) -> None:
    """Calls a custom hook, which error trackers rely on. Python's own would only repeat the traceback."""
    if sys.excepthook is not sys.__excepthook__:
        try:
            sys.excepthook(type(error), error, _first_frame(error))
        except BaseException as hook_error:
            sys.__excepthook__(type(hook_error), hook_error, hook_error.__traceback__)


def _first_frame(error: BaseException) -> TracebackType | None:
    """The first frame of the task's own code, below those of this package and asyncio."""
    frame = error.__traceback__
    while frame and frame.tb_frame.f_globals.get("__package__") in (__package__, "asyncio"):
        frame = frame.tb_next
    return frame


def _format_traceback(error: BaseException) -> str:
    frame = _first_frame(error)
    try:
        import traceback

        return "".join(traceback.format_exception(type(error), error, frame)).rstrip()
    except Exception:
        # `traceback` cannot be imported if a limit has been reached, or if the app has its own `token.py`.
        lines = ["Traceback (most recent call last):"]
        while frame:
            code = frame.tb_frame.f_code
            lines.append(f'  File "{code.co_filename}", line {frame.tb_lineno}, in {code.co_name}')
            frame = frame.tb_next
        return "\n".join([*lines, f"{type(error).__name__}: {error}".removesuffix(": ")])
