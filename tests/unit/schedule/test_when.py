import random

import pytest

from warlockd.schedule.when import parse_when
from warlockd.schedule.zones import check_timezone, format_time


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("30 2 * * 1-5", "at 02:30 on weekdays"),
        ("* * * * *", "every minute"),
        ("*/15 * * * *", "every 15 minutes"),
        ("*/25 * * * *", "at minutes 0, 25 and 50 of every hour"),
        ("17 * * * *", "at minute 17 of every hour"),
        ("@hourly", "every hour"),
        ("0 0,12 * * *", "at 00:00 and 12:00 every day"),
        ("0 9-17 * * 6,7", "every hour from 09:00 to 17:00 on weekends"),
        ("23 */2 * * *", "every 2 hours from 00:23 to 22:23"),
        ("*/10 9-17 * * *", "every 10 minutes from 09:00 to 17:50"),
        ("*/10 22-2 * * *", "every 10 minutes during hours 0 to 2, 22 and 23"),
        ("1-3 4,9 * * *", "at minutes 1 to 3 of hours 4 and 9"),
        ("@weekly", "at 00:00 on Sundays"),
        ("@yearly", "at 00:00 on the 1st of January"),
        ("0 0 12,22,L * *", "at 00:00 on the 12th, 22nd and last day of every month"),
        ("0 0 13 * fri", "at 00:00 on the 13th of every month, and on Fridays"),
        ("0 0 */2 * mon", "at 00:00 on the odd days of every month, if that is a Monday"),
        ("0 0 15 * 0-7", "at 00:00 every day"),
        ("0 0 * jun-aug *", "at 00:00 on every day in June to August"),
        ("@every 1s", "every second"),
        ("@every 200ms", "every 0.2 seconds"),
        ("@every 90m", "every 1 hour and 30 minutes"),
        ("@reboot", "once, each time the daemon starts"),
        (1893456000, "once, at 2030-01-01T00:00:00+00:00"),
    ],
)
def test_in_words(value, words):
    assert parse_when(value, "UTC").describe() == words


@pytest.mark.parametrize(
    "value",
    [
        1893456000,
        1893456000.0,
        " 1893456000",
        "2030-01-01T01:00:00+01:00",
        "2030-01-01 00:00z",
        "20300101T0000Z",
    ],
)
def test_a_one_off_is_due_once(value):
    when = parse_when(value, "Asia/Tokyo")
    assert (when.next(1893455999.9), when.next(1893456000)) == (1893456000, None)
    assert (when.previous(1893455999.9), when.previous(1893456000)) == (None, 1893456000)
    assert not when.recurs and not when.at_boot


def test_reboot_has_no_due_time():
    when = parse_when(" @Reboot", "UTC")
    assert (when.at_boot, when.recurs, when.next(0), when.previous(9e9)) == (True, False, None, None)


def test_every_is_due_at_multiples_since_the_epoch():
    when = parse_when("@every 7m", "Asia/Kathmandu")
    assert (when.previous(1000), when.next(1000), when.previous(1260), when.next(1260)) == (
        840,
        1260,
        1260,
        1680,
    )
    assert when.recurs


def test_fractional_periods_neither_repeat_nor_skip_an_occurrence():
    rng = random.Random(3)
    for _ in range(2000):
        milliseconds = rng.choice([1, 100, 200, 333, rng.randint(1, 10**7)])
        when, now = parse_when(f"@every {milliseconds}ms", "UTC"), rng.uniform(1e9, 4e9)
        due = when.next(now)
        assert when.previous(now) <= now < due
        assert when.previous(due) == due == when.next(when.previous(now))
        assert when.next(due) - due == pytest.approx(milliseconds / 1000, abs=1e-5)


def test_equality_ignores_spacing_and_letter_case_only():
    def distinct(*pairs):
        return len({parse_when(*pair) for pair in pairs})

    assert distinct(("0 9 * * MON", "utc"), (" 0\t9  * * mon", "UTC")) == 1
    assert distinct(("@every 1h 30m", "UTC"), ("@EVERY  1h30m", "UTC")) == 1
    assert distinct(("1 11 * * *", "UTC"), ("11 1 * * *", "UTC"), ("11 1 * * *", "Asia/Tokyo")) == 3


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("@every", "not a duration"),
        ("@every -5s", "not a duration"),
        ("@every 0s", "too short"),
        ("@dayly", "unknown macro"),
        ("daily", "not a schedule"),
        ("", "not a schedule"),
        (True, "not a schedule"),
        (1893456000000, "not milliseconds"),
        (10**400, "not milliseconds"),
        (-1, "between 1970"),
        (float("nan"), "between 1970"),
        ("2030-01-01T09:00:00", "no offset"),
        ("2030-02-30T09:00:00Z", "not a valid time"),
        ("0 25 * * *", "bad hour '25'"),
    ],
)
def test_refusals(value, message):
    with pytest.raises(ValueError, match=message):
        parse_when(value, "UTC")


def test_zone_names_take_any_letter_case():
    assert [check_timezone(name) for name in ("utc", " america/NEW_YORK ")] == ["UTC", "America/New_York"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Europe/Berln", 'did you mean "Europe/Berlin"'),
        ("new york", 'did you mean "America/New_York"'),
        *[
            (name, "unknown time zone")
            for name in ("", "Europe", "../zone", "/UTC", "zone.tab", "a\0", "x" * 999)
        ],
    ],
)
def test_an_unknown_zone_is_refused(name, advice):
    with pytest.raises(ValueError, match=advice):
        check_timezone(name)


def test_times_show_milliseconds_only_where_there_are_some():
    assert format_time(1893456000, "Asia/Tokyo") == "2030-01-01T09:00:00+09:00"
    assert format_time(1893456000.2, "UTC") == "2030-01-01T00:00:00.200+00:00"
