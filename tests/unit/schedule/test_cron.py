import calendar
import json
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from warlockd.schedule.cron import Cron

CASES = Path(__file__).parents[2] / "data" / "cron-cases.jsonl"


def coming(expression, start, count, timezone="UTC"):
    cron, moment, times = Cron(expression, timezone), datetime.fromisoformat(start), []
    for _ in range(count):
        moment = cron.next(moment)
        times.append(moment.isoformat())
    return times


def test_every_recorded_case():
    cases = [json.loads(line) for line in CASES.read_text().splitlines()]
    assert len(cases) == 415
    for case in cases:
        assert coming(case["when"], case["from"], len(case["next"]), case["timezone"]) == case["next"], case
        previous = Cron(case["when"], case["timezone"]).previous(datetime.fromisoformat(case["from"]))
        assert previous.isoformat() == case["previous"], case


@pytest.mark.parametrize(
    ("expression", "same"),
    [
        ("5/15 * * * *", "5,20,35,50 * * * *"),
        ("0 0 ? * mon", "0 0 * * 1"),
        ("0 0 13 * ?", "0 0 13 * *"),
        ("0 0 * * fri-mon", "0 0 * * 0,1,5,6"),
        ("0 0 * * FRIDAY-sunday", "0 0 * * 5-7"),
        ("0 0 * * 7-2", "0 0 * * 0,1,2"),
        ("0 0 * * sat-tue/2", "0 0 * * 1,6"),
        ("0 22-3/2 * * *", "0 0,2,22 * * *"),
        ("0 0 1 november-Feb *", "0 0 1 1,2,11,12 *"),
        ("0 0 30-2 * *", "0 0 1,2,30,31 * *"),
        ("0 0 l 4 *", "0 0 30 4 *"),
        ("\t09,39  *\t* * * \r\n", "9,39 * * * *"),
        (" @DAILY ", "0 0 * * *"),
    ],
)
def test_spellings(expression, same):
    start = "2030-01-01T00:00:00+00:00"
    assert coming(expression, start, 20) == coming(same, start, 20)


def test_last_day_of_february():
    days = [time[:10] for time in coming("0 0 L 2 *", "2031-01-01T00:00:00+00:00", 2)]
    assert days == ["2031-02-28", "2032-02-29"]


def test_forty_years_between_occurrences():
    assert coming("0 0 29 2 */7", "2088-03-01T00:00:00+00:00", 1) == ["2128-02-29T00:00:00+00:00"]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("60 * * * *", "bad minute '60': choose from 0 to 59"),
        ("* 1-24 * * *", "bad hour '1-24': choose from 0 to 23"),
        ("* * 0 * *", "bad day of month '0'"),
        ("* * 15W * *", "bad day of month '15W'"),
        ("* * * janu *", "bad month 'janu'"),
        ("* * * * 8", "bad day of week '8'"),
        ("* * * * L", "bad day of week 'L'"),
        ("* * * * 1#2", "bad day of week '1#2'"),
        ("*/0 * * * *", "bad minute '*/0': a step is 1 or more"),
        ("1,,2 * * * *", "bad minute '1,,2'"),
        ("\u0663 * * * *", "bad minute '\u0663'"),
        ("\x1b[2J * * * *", r"bad minute '\x1b[2J'"),
        ("0 0 31 2 *", "February has no day 31"),
        ("0 0 31 4,6 */2", "April and June have no day 31"),
        ("* * * * * *", 'has 6; for seconds, write "@every 30s"'),
        ("", "has 0"),
        ("@reboot", "unknown macro '@reboot'"),
    ],
)
def test_a_bad_expression_is_refused_with_its_field_and_value(expression, message):
    with pytest.raises(ValueError) as refusal:
        Cron(expression)
    assert message in str(refusal.value)


def test_a_naive_datetime_is_refused():
    with pytest.raises(ValueError, match="no time zone"):
        Cron("@daily").next(datetime(2030, 1, 1))


@pytest.mark.parametrize(
    ("expression", "timezone", "year"),
    [("* 2 8-14 3 */7", "America/New_York", 2030), ("0 0 1 1 *", "UTC", 9999)],
)
def test_a_search_that_cannot_succeed_ends(expression, timezone, year):
    with pytest.raises(ValueError, match="never due"):
        Cron(expression, timezone).next(datetime(year, 6, 1, tzinfo=UTC))


def test_croniter_is_loaded_only_for_a_cron_search():
    program = (
        "import sys; from warlockd.schedule.when import parse_when;"
        "parse_when('@every 5s', 'UTC').next(0); print('croniter' in sys.modules);"
        "parse_when('@daily', 'UTC').next(0); print('croniter' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]


def random_field(rng, low, high, likely=()):
    """A field's text, and the values that it was built from."""
    first = rng.choice([*likely, rng.randint(low, high)])
    last, step = rng.randint(first, high), rng.randint(1, 7)
    return rng.choice(
        [
            ("*", set(range(low, high + 1))),
            (f"*/{step}", set(range(low, high + 1, step))),
            (f"{first}", {first}),
            (f"{first},{last}", {first, last}),
            (f"{first}-{last}/{step}", set(range(first, last + 1, step))),
        ]
    )


def ticking_model(texts, values, clock):
    """Due times, found as a cron daemon finds them: by looking at the wall clock once a minute."""
    minutes, hours, days, months, weekdays = values

    def matches(wall):
        by_day, by_weekday = wall.day in days, wall.isoweekday() % 7 in weekdays
        date = (by_day and by_weekday) if "*" in (texts[2][0], texts[4][0]) else (by_day or by_weekday)
        return wall.minute in minutes and wall.hour in hours and wall.month in months and date

    if "*" in (texts[0][0], texts[1][0]):
        return [instant for instant, wall, _ in clock if matches(wall)]
    return [instant for instant, _, reached in clock if any(map(matches, reached))]


def wall_clock(timezone, day):
    """For each minute around a day: its instant, what the clock shows, and the times newly reached."""
    middle = int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())
    clock, furthest = [], None
    for instant in range(middle - 2 * 86400, middle + 3 * 86400, 60):
        wall = datetime.fromtimestamp(instant, ZoneInfo(timezone)).replace(tzinfo=None)
        furthest = furthest or wall - timedelta(minutes=1)
        gained = (wall - furthest) // timedelta(minutes=1)
        clock.append((instant, wall, [wall - timedelta(minutes=back) for back in range(gained)]))
        furthest = max(furthest, wall)
    return clock


@pytest.mark.parametrize(
    ("timezone", "day"),
    [
        ("Europe/Dublin", "2024-03-31"),
        ("Europe/Dublin", "2024-10-27"),  # Its winter time is the one that counts as daylight saving.
        ("Antarctica/Troll", "2023-03-26"),  # Two hours.
        ("Antarctica/Troll", "2023-10-29"),
        ("America/Havana", "2022-03-13"),  # No midnight.
        ("America/Havana", "2022-11-06"),  # Two midnights.
        ("America/Goose_Bay", "2005-10-30"),  # Back from 00:01 to the day before.
        ("America/Nuuk", "2025-03-30"),  # The day's last hour is skipped.
        ("Pacific/Apia", "2011-12-30"),  # The whole day is skipped.
        ("Asia/Pyongyang", "2015-08-15"),
        ("Australia/Lord_Howe", "2041-10-06"),
        ("Asia/Kolkata", "2096-02-29"),
    ],
)
def test_agrees_with_a_model_that_ticks(timezone, day):
    rng, clock, date = random.Random(timezone + day), wall_clock(timezone, day), datetime.fromisoformat(day)
    compared = 0
    for _ in range(40):
        texts, values = zip(
            random_field(rng, 0, 59, [0, 30]),
            random_field(rng, 0, 23, [0, 1, 2, 23]),
            random_field(rng, 1, 31, [date.day] * 5),
            ("*", range(1, 13)),
            random_field(rng, 0, 6, [date.isoweekday() % 7] * 3),
            strict=True,
        )
        cron, dues = Cron(" ".join(texts), timezone), ticking_model(texts, values, clock)
        for earlier, later in pairwise(dues):
            for origin in (earlier, rng.uniform(earlier, later - 1), later - 0.001):
                found = (cron.previous_timestamp(origin), cron.next_timestamp(origin))
                assert found == (earlier, later), (cron, origin)
            compared += 1
    assert compared > 500


def test_finds_the_same_dates_as_a_walk_through_the_calendar():
    rng = random.Random(1)
    dates = [datetime(2095, 1, 1, tzinfo=UTC) + timedelta(days=number) for number in range(3700)]
    ends = {date for date in dates if date.day == calendar.monthrange(date.year, date.month)[1]}
    for _ in range(150):
        (day, days), (month, months) = (
            random_field(rng, 1, 31, [1, 29, 30, 31]),
            random_field(rng, 1, 12, [2]),
        )
        (weekday, weekdays), last = random_field(rng, 0, 6), rng.random() < 0.3
        combine = all if "*" in (day[0], weekday[0]) else any
        dues = [
            date
            for date in dates
            if date.month in months
            and combine([date.day in days or (last and date in ends), date.isoweekday() % 7 in weekdays])
        ]
        pairs = list(pairwise(dues))
        for earlier, later in rng.sample(pairs, min(len(pairs), 15)):
            cron = Cron(f"0 0 {day}{',L' * last} {month} {weekday}")
            origin = earlier + (later - earlier) * rng.random()
            assert (cron.previous(origin), cron.next(origin)) == (earlier, later), (cron, origin)


def test_any_text_is_refused_or_works():
    rng, now, accepted = random.Random(2), datetime(2030, 5, 5, tzinfo=UTC), 0
    odd = [*"*?,-/L#@ \0\u00b2", "0", "7", "31", "60", "feb", "Mon", "9" * 5000, ""]
    for _ in range(5000):
        words = [rng.choice(["*", "1", "2-5", "*/3"]) for _ in range(5)]
        words[rng.randrange(5)] = "".join(rng.choices(odd, k=rng.randint(1, 4)))
        try:
            cron = Cron(" ".join(words))
        except ValueError as refusal:
            assert str(refusal).startswith(("bad ", "never due", "a cron expression has", "unknown macro"))
        else:
            assert cron.previous(now) <= now < cron.next(now)
            assert cron.describe().startswith(("at ", "every "))
            accepted += 1
    assert accepted > 200
