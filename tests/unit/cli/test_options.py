from datetime import datetime

import click
import pytest

from warlockd.cli.options import parse_time

NOW = datetime.fromisoformat(
    "2030-03-30T12:00+01:00"
).timestamp()  # A Saturday. The clocks change that night.


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("now", "2030-03-30T12:00+01:00"),
        ("14:00:30", "2030-03-30T14:00:30+01:00"),
        ("11:00", "2030-03-31T11:00+02:00"),
        (" 5 PM", "2030-03-30T17:00+01:00"),
        ("12am", "2030-03-31T00:00+01:00"),
        ("today 9:30am", "2030-03-30T09:30+01:00"),
        ("Tomorrow  noon", "2030-03-31T12:00+02:00"),
        ("yesterday", "2030-03-29T00:00+01:00"),
        ("sat 13:00", "2030-03-30T13:00+01:00"),
        ("saturday 11:00", "2030-04-06T11:00+02:00"),
        ("2030-07-01", "2030-07-01T00:00+02:00"),
        ("2030-07-01 09:00", "2030-07-01T09:00+02:00"),
        ("2030-07-01t09:00z", "2030-07-01T09:00+00:00"),
        ("1893456000", "2030-01-01T00:00+00:00"),
        ("+1d", "2030-03-31T13:00+02:00"),
        ("1h 30m", "2030-03-30T13:30+01:00"),
        ("in 5min", "2030-03-30T12:05+01:00"),
        ("2h ago", "2030-03-30T10:00+01:00"),
    ],
)
def test_times(text, meant):
    assert parse_time(text, "--at", "Europe/Berlin", NOW) == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize(
    "text", ["", "+", "11", "25:00", "13pm", "fri x", "2030-02-30", "0001-01-01", "9" * 30]
)
def test_what_is_no_time(text):
    with pytest.raises(click.BadParameter, match="is not a time"):
        parse_time(text, "--at", "Europe/Berlin", NOW)
