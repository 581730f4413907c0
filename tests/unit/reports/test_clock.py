import pytest

from warlockd.reports.clock import Clock


@pytest.mark.parametrize(
    ("offset", "told"), [(-0.6, "1s ago"), (-0.5, "just now"), (0, "now"), (0.5, "now"), (9000, "in 2h 30m")]
)
def test_relative_times(offset, told):
    assert Clock(1000, "UTC").relative(1000 + offset) == told
