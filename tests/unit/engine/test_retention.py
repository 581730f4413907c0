"""How much history must go."""

import pytest

from warlockd.engine.retention import MAX_HISTORY_SIZE, excess
from warlockd.store.interface import Space

ROOMY = Space(free=2**40, reserve=100)


@pytest.mark.parametrize(
    ("history", "space", "dropped"),
    [
        pytest.param(MAX_HISTORY_SIZE, ROOMY, 0, id="at the limit"),
        pytest.param(MAX_HISTORY_SIZE + 7, ROOMY, 7, id="over the limit"),
        pytest.param(5000, Space(400, 100), 0, id="four reserves are free"),
        pytest.param(5000, Space(390, 100), 10, id="the disk is filling"),
        pytest.param(MAX_HISTORY_SIZE + 7, Space(390, 100), 10, id="the greater need counts"),
        pytest.param(250, Space(0, 100), 150, id="a little stays on a full disk"),
        pytest.param(80, Space(0, 100), 0, id="there is only a little"),
        pytest.param(5000, Space(0, 0), 0, id="the store has no file"),
    ],
)
def test_excess(history, space, dropped):
    assert max(0, excess(history, space)) == dropped
