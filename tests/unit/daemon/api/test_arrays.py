import json
import random

import msgspec
import pytest

from warlockd import protocol
from warlockd.daemon.api import arrays
from warlockd.daemon.api.arrays import split_array
from warlockd.protocol import nests_deeper, nests_deeper_in_steps
from warlockd.steps import finish


def random_value(chance, depth=0):
    def text():
        return "".join(chance.choices('[]{}",:\\ é', k=chance.randrange(6)))

    count = chance.randrange(4)
    match chance.randrange(4 if depth < 5 else 2):
        case 0:
            return text()
        case 1:
            return chance.choice([0, 1.5, None])
        case 2:
            return [random_value(chance, depth + 1) for _ in range(count)]
    return {text(): random_value(chance, depth + 1) for _ in range(count)}


@pytest.fixture
def samples(monkeypatch):
    """Arrays and their text, which is scanned in pieces so short that they end in every kind of place."""

    def generate():
        chance = random.Random(1)
        for _ in range(1500):
            for module in (protocol, arrays):
                monkeypatch.setattr(module, "PIECE", chance.choice([1, 2, 3, 7, 20, 100]))
            items = [random_value(chance) for _ in range(chance.randrange(8))]
            layout = chance.choice([{}, {"indent": 1}, {"separators": (",", ":"), "ensure_ascii": False}])
            yield items, json.dumps(items, **layout).encode()

    return generate()


def test_the_items_are_those_that_one_decoding_gives(samples):
    for _, text in samples:
        found = list(split_array(msgspec.Raw(text), 3))
        assert [item for piece in found for item in piece] == msgspec.json.decode(
            text, type=list[msgspec.Raw]
        )
        assert all(len(piece) <= 3 for piece in found)


def test_depth_is_measured_exactly(samples):
    def depth(value):
        children = value.values() if isinstance(value, dict) else value
        return 1 + max(map(depth, children), default=0) if isinstance(value, list | dict) else 0

    for items, text in samples:
        for limit, expected in ((depth(items) - 1, True), (depth(items), False)):
            assert nests_deeper(text, limit) == finish(nests_deeper_in_steps(text, limit)) == expected


def test_a_long_item_is_passed_in_many_steps():
    item = b"[%b0]" % (b"0," * 10**6)
    found = list(split_array(msgspec.Raw(b"[1,%b,2]" % item), 100))
    assert [bytes(each) for piece in found for each in piece] == [b"1", item, b"2"]
    assert found.count([]) > 20


def test_a_long_array_may_be_empty():
    assert not any(split_array(msgspec.Raw(b"[%b]" % (b" " * 10**6)), 100))


@pytest.mark.parametrize("text", [b"", b"null", b"{}", b'"[]"'])
def test_what_is_no_array_is_refused(text):
    with pytest.raises(ValueError, match="not an array"):
        split_array(msgspec.Raw(text), 100)
