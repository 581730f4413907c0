"""The line with which a runner tells the daemon how its task ended."""

from .. import values
from . import failures
from .context import Run, _text

UNWOUND = b'{"op":"unwound"}\n'
ALONE = b'{"op":"alone"}\n'


def of_result(run: Run, result: object) -> bytes:
    if result is None:
        return b""
    try:
        return run._encode_value('"op":"returned","result"', *values.encode(result, is_result=True))
    except Exception as error:
        is_worded = type(error) in (TypeError, ValueError)
        reason = str(error) if is_worded else f"{type(error).__name__}: {error}".removesuffix(": ")
        return run._encode({"op": "returned", "refusal": _text(reason[:500])})


def of_error(run: Run, error: BaseException) -> bytes:
    text = _text(failures.describe(error))
    return run._encode({"op": "raised", "error": text, "suspects": failures.suspect_limits(error)})
