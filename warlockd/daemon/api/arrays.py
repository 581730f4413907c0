"""Splitting a JSON array that may be too long to decode in one turn of the loop.

Decoding 16 MiB of tiny items makes millions of objects, and takes half a second. So the text is scanned a
piece at a time for the commas that separate the array's own items. What lies between the first and the last
such comma of a piece is decoded as a short array. What lies between two pieces' commas is exactly one item,
however long, and needs no decoding.
"""

from collections.abc import Iterator
from itertools import accumulate
from operator import indexOf

import msgspec

from warlockd.protocol import DEPTH_CHANGES, PIECE, in_pieces, without_escapes
from warlockd.steps import pieces

_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_COMMA = ord(",")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def split_array(raw: msgspec.Raw, size: int) -> Iterator[list[msgspec.Raw]]:
    """The items of valid JSON text, in lists of at most `size`. Raises ValueError if it is no array.

    A list is empty where the scan is in the middle of a long item. An empty array gives no list.
    """
    text = memoryview(raw)
    if bytes(text[:1]) != b"[":
        raise ValueError("not an array")
    if len(text) <= PIECE:
        return pieces(_decode_items(text), size)
    return _split(text, size)


def outside_strings(text: memoryview) -> Iterator[bytes]:
    """JSON text in pieces, with the contents of its strings overwritten, so that only structure is left."""
    quotes = 0
    for piece in without_escapes(in_pieces(text)):
        parts = piece.split(b'"')
        strings = slice(1 - quotes % 2, None, 2)
        parts[strings] = map(bytes, map(len, parts[strings]))
        quotes += len(parts) - 1
        yield b'"'.join(parts)


def _split(text: memoryview, size: int) -> Iterator[list[msgspec.Raw]]:
    item_start, offset, depth = 1, 0, 0
    for piece in outside_strings(text):
        brackets = piece.translate(DEPTH_CHANGES, _NOT_BRACKETS)
        end_depth = depth + 2 * brackets.count(1) - len(brackets)
        first = _find_comma(piece, depth, 1) if _may_have_comma(piece, brackets, depth) else None
        if first is None:
            yield []
        else:
            # Read backwards, every bracket has the opposite effect, so the depths are negated.
            last = len(piece) - 1 - (_find_comma(piece[::-1], -end_depth, -1) or 0)
            between = _decode_items(b"[%b]" % bytes(text[offset + first + 1 : offset + last]))
            yield from pieces([*_one_item(text[item_start : offset + first]), *between], size)
            item_start = offset + last + 1
        offset, depth = offset + len(piece), end_depth
    yield _one_item(text[item_start:-1])


def _may_have_comma(piece: bytes, brackets: bytes, depth: int) -> bool:
    """A quick test that spares the search inside a long item, where the depth never comes back to 1."""
    changes = memoryview(brackets.replace(b"\x01\xff", b"") if depth else brackets).cast("b")
    return _COMMA in piece and 1 in accumulate(changes, initial=depth)


def _find_comma(piece: bytes, depth: int, wanted: int) -> int | None:
    """The index of the first comma at the depth `wanted`, in a piece that starts at `depth`."""
    depths = accumulate(memoryview(piece.translate(DEPTH_CHANGES)).cast("b"), initial=depth)
    try:
        return indexOf(zip(piece, depths, strict=False), (_COMMA, wanted))
    except ValueError:
        return None


def _one_item(text: memoryview) -> list[msgspec.Raw]:
    item = bytes(text).strip()
    return [msgspec.Raw(item)] if item else []
