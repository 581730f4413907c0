"""From a line to a request, or to an error that says what is wrong with the line.

A short line is decoded in one call. A long one could hold the loop for seconds that way, so it is first
taken apart into its fields' raw text. Arguments stay raw, at any size. The other fields become Python
objects, so their values are counted before they are decoded.
"""

import re
from typing import Any, get_args

import msgspec
from msgspec import Raw

from warlockd.daemon.api import requests
from warlockd.daemon.api.arrays import outside_strings
from warlockd.daemon.api.requests import Ref, Request
from warlockd.errors import InvalidTask
from warlockd.protocol import MAX_DEPTH, VERSION, depths, in_pieces, nests_deeper
from warlockd.steps import Steps

MAX_VALUES = 50_000
_MAX_LINE_DEPTH = MAX_DEPTH + 2
"""The request is one level, and a batch is another."""
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH}"
_UNCOUNTED = {"params", "kwargs", "batch", "ids", "params_types", "kwargs_types", "batch_types"}
_NAMES = [
    "op",
    *sorted({name for kind in get_args(requests.AnyRequest) for name in kind.__struct_encode_fields__}),
]
"""`op` comes first, so that the decoder need not search a long request for it."""
_Fields = msgspec.defstruct(
    "Fields", [(name, Raw, Raw()) for name in _NAMES], forbid_unknown_fields=True, gc=False
)


class BadRequest(InvalidTask):
    """A line that is no valid request. `ref` is what its answer must carry."""

    def __init__(self, message: str, ref: Ref = None) -> None:
        super().__init__(message)
        self.ref = ref


def decode_short_line(line: bytes) -> Request:
    """Decodes a line of up to `PIECE` bytes. Raises BadRequest."""
    try:
        if nests_deeper(line, _MAX_LINE_DEPTH):
            raise ValueError(_TOO_DEEP)
        _check_encoding(line)
        request = requests.DECODER.decode(line)
        if request.v == VERSION:
            return request
        raise ValueError
    except (ValueError, msgspec.DecodeError) as error:
        raise _explain(line, str(error)) from None


def decode_long_line(line: bytes) -> Steps[Request]:
    """Decodes a line of any length. Raises BadRequest."""
    try:
        line = yield from _check_long_line(line)
        request = requests.DECODER.decode(line)
        if request.v == VERSION:
            yield
            return request
        raise ValueError
    except BadRequest:
        raise
    except (ValueError, msgspec.DecodeError) as error:
        cause = str(error)
    yield
    raise _explain(line, cause)


def _check_encoding(line: bytes) -> None:
    """msgspec does not look inside the text that it passes on raw."""
    if not line.isascii():
        line.decode()


def _check_long_line(line: bytes) -> Steps[bytes]:
    """Raises ValueError, or returns the line with each field once, so that decoding it makes few objects."""
    deepest = top_level_marks = 0
    for piece in depths(in_pieces(line), at_keys=True):
        deepest = max(deepest, max(piece))
        # Each field is at depth 1 twice at most: at its key, and at the end of its value.
        top_level_marks += piece.count(1)
        if top_level_marks > MAX_VALUES:
            raise BadRequest("bad request: it has too many fields. Send one JSON object a line")
        yield
    if deepest > _MAX_LINE_DEPTH:
        raise ValueError(_TOO_DEEP)
    _check_encoding(line)
    yield
    fields: dict[str, Any] = msgspec.structs.asdict(msgspec.json.decode(line, type=_Fields))
    yield
    values = 0
    for name, text in fields.items():
        for structure in outside_strings(memoryview(text)) if name not in _UNCOUNTED else ():
            values += sum(map(structure.count, b",[{"))
            if values > MAX_VALUES:
                raise ValueError(
                    f"{name} has too many values: the limit is {MAX_VALUES:,} in all, "
                    "not counting arguments and ids"
                )
            yield
    line = msgspec.json.encode({name: text for name, text in fields.items() if text})
    yield
    return line


def _explain(line: bytes, cause: str) -> BadRequest:
    try:
        envelope = msgspec.json.decode(line, type=requests.Envelope)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return BadRequest(f"bad request: {cause[:500]}. Send one JSON object a line")
    field = re.search(r" at (?:`key` in )?`\$\.(\w+)[^`]*`$", cause[-500:])
    if envelope.v != VERSION:
        problem = f'this daemon speaks version {VERSION} of the protocol: send "v": {VERSION}, or upgrade it'
    elif field and field[1] in requests.ADVICE:
        problem = f"bad request: {field[1]} must be {requests.ADVICE[field[1]]}"
    else:
        problem = f"bad request: {cause[:500].replace('`$.', '`')}"
    return BadRequest(problem, envelope.ref)
