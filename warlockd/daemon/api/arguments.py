"""The parts of a submission that can be megabytes long: its arguments, their types and its ids.

They stay JSON text, so only their outline is checked, and a long one is read in steps.
"""

import msgspec
from msgspec import Raw

from warlockd.daemon.api.arrays import split_array
from warlockd.daemon.api.requests import NULL, NewId, Submit
from warlockd.engine.intake import check_count
from warlockd.errors import InvalidTask
from warlockd.protocol import MAX_DEPTH, PIECE, nests_deeper_in_steps, new_ids
from warlockd.steps import Steps

SHALLOW = 2 * MAX_DEPTH
"""JSON of up to this many bytes cannot be nested too deep."""

_ITEMS_PER_STEP = 5000
_LIST, _OBJECT = b"[{"
_BAD_IDS = "bad request: ids must be a list, each of 16 to 32 hex digits in lower case"
_decode_ids = msgspec.json.Decoder(list[NewId] | None).decode


def read_few_ids(raw: Raw | bytes) -> list[str] | None:
    try:
        ids: list[str] | None = _decode_ids(raw)
    except ValueError:
        raise InvalidTask(_BAD_IDS) from None
    return ids


def read_ids(raw: Raw) -> Steps[list[str] | None]:
    if len(raw) <= PIECE:
        return read_few_ids(raw)
    if memoryview(raw)[0] != _LIST:
        raise InvalidTask(_BAD_IDS)
    ids: list[str] = []
    for piece in split_array(raw, _ITEMS_PER_STEP):
        ids += read_few_ids(msgspec.json.encode(piece)) or ()
        yield
    return ids


def make_ids(count: int) -> Steps[list[str]]:
    ids: list[str] = []
    while len(ids) < count:
        if ids:
            yield
        ids += new_ids(min(count - len(ids), _ITEMS_PER_STEP))
    return ids


def check_outline(params: Raw, kwargs: Raw) -> None:
    if memoryview(kwargs)[0] != _OBJECT:
        raise ValueError("kwargs must be an object")
    if memoryview(params)[0] != _LIST:
        raise ValueError("params must be a list")


def check_depth(request: Submit) -> Steps[None]:
    """The request as a whole has been checked, but with room for the extra level that a batch has."""
    for text in (request.kwargs, request.params, request.kwargs_types, request.params_types):
        if len(text) > SHALLOW and (yield from nests_deeper_in_steps(memoryview(text), MAX_DEPTH)):
            raise ValueError(f"the arguments are nested deeper than the limit of {MAX_DEPTH}")


def read_batch(request: Submit) -> Steps[tuple[list[Raw], list[Raw]]]:
    """The params of each task, and their types. The second list is empty if none were sent."""
    if request.batch == NULL:
        if request.batch_types != NULL:
            raise ValueError("batch_types needs a batch: send params_types with params")
        return [request.params], [request.params_types]
    if request.tag or request.every:
        raise ValueError("a batch can have no tag, and cannot repeat")
    if request.params_types != NULL:
        raise ValueError("a batch has its types in batch_types, and not in params_types")
    batch: list[Raw] = []
    types: list[Raw] = []
    if memoryview(request.batch)[0] != _LIST:
        raise ValueError("batch must be a list")
    for piece in split_array(request.batch, _ITEMS_PER_STEP):
        if any(memoryview(params)[0] != _LIST for params in piece):
            raise ValueError("params must be a list")
        batch += piece
        check_count(len(batch))
        yield
    if request.batch_types != NULL:
        is_list = memoryview(request.batch_types)[0] == _LIST
        for piece in split_array(request.batch_types, _ITEMS_PER_STEP) if is_list else ():
            types += piece
            if len(types) > len(batch):
                break
            yield
        if not is_list or len(types) != len(batch):
            raise ValueError("batch_types must be a list as long as batch")
    return batch, types
