"""Values come back as they were, from JSON that any parser reads."""

import collections
import dataclasses
import enum
import ipaddress
import json
import pickle
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warlockd import ResultUnavailable, Task, protocol, values
from warlockd.client.results import read_event, read_task, to_json

LONDON = ZoneInfo("Europe/London")
ZONES = st.sampled_from([None, UTC, LONDON, timezone(timedelta(hours=-3, seconds=7), "a;zone=b")])
SCALARS = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(), st.uuids(), st.dates()),
    *(st.decimals(), st.timedeltas(), st.datetimes(timezones=ZONES), st.times(timezones=ZONES)),
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)
MEMBERS = st.recursive(
    st.integers() | st.text() | st.dates() | st.binary(),
    lambda inner: st.frozensets(inner, max_size=3) | st.tuples(inner, inner),
    max_leaves=5,
)
quickly = settings(max_examples=150, derandomize=True, deadline=None, database=None)


class Colour(enum.Enum):
    RED = "red"
    PAIR = (1, 2)


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    price: Decimal
    colour: Colour


def travel(value, **options):
    text, types = values.encode(value, **options)
    return values.restore(msgspec.json.decode(text), msgspec.json.decode(types or "null"))


@quickly
@given(VALUES)
def test_a_value_arrives_as_it_was_sent(value):
    assert repr(travel(value)) == repr(value)


@quickly
@given(st.sets(MEMBERS, max_size=4))
def test_a_set_arrives_with_hashable_members_and_its_order_does_not_show(members):
    assert travel([members]) == [members] and type(travel(members)) is set
    assert values.encode(members) == values.encode({*reversed(list(members))})


@quickly
@given(
    st.dictionaries(
        st.sampled_from([1, "1", -2.5, "-2.5", None, "null", False, "false", 1e99, "1e+99"]), st.none()
    )
)
def test_keys_are_refused_exactly_if_one_would_be_lost(table):
    for value in ([{"deep": [table]}], [table, Decimal(1)]):
        if len(json.loads(json.dumps(table))) < len(table):
            with pytest.raises(ValueError, match="two keys"):
                values.encode(value)
        else:
            assert json.dumps(table, separators=(",", ":")) in values.encode(value)[0]


def test_plain_data_is_never_taken_for_a_type():
    value = [{"0": "decimal"}, ["set", None], "2030-01-01", "NaN"]
    assert values.encode(value)[1] is None
    assert travel([*value, Decimal(1)]) == [*value, Decimal(1)]


def test_the_two_times_of_a_repeated_hour_stay_apart():
    for fold in (0, 1):
        sent = datetime(2030, 10, 27, 1, 30, fold=fold, tzinfo=LONDON)
        assert (travel(sent).tzinfo, travel(sent).timestamp()) == (LONDON, sent.timestamp())


@pytest.mark.parametrize("zone", ["Mars/Base", "../../etc/passwd", "Asia/Tokyo"])
def test_a_zone_that_differs_here_leaves_the_instant_alone(zone):
    arrived = values.restore("2030-07-01T12:00:00+01:00", f"datetime;zone={zone}")
    assert arrived == datetime(2030, 7, 1, 11, tzinfo=UTC)


def test_a_subclass_arrives_as_its_base():
    class Price(Decimal):
        def __str__(self):
            return "a lot"

    class Day(date):
        def isoformat(self):
            return "today"

    point = collections.namedtuple("Point", "x y")(time(1), 2)
    sent = [Price("1.10"), Day(2030, 1, 1), point, collections.OrderedDict(a=bytearray(b"\0"))]
    assert repr(travel(sent)) == repr([Decimal("1.10"), date(2030, 1, 1), [time(1), 2], {"a": bytearray(1)}])


@pytest.mark.parametrize("limit", [4300, 0])
def test_a_huge_integer_is_no_number_in_the_text(limit):
    before = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(limit)
    try:
        text, types = values.encode([-(10**5000)])
    finally:
        sys.set_int_max_str_digits(before)
    assert values.restore(json.loads(text), json.loads(types)) == [-(10**5000)]


def test_types_nest_no_deeper_than_their_value():
    value = {Decimal(1)}
    for _ in range(protocol.MAX_DEPTH - 1):
        value = [value]
    assert not protocol.nests_deeper(values.encode(value)[1].encode(), protocol.MAX_DEPTH)
    assert travel(value) == value
    with pytest.raises(ValueError, match="nested deeper"):
        values.encode([value])


def test_only_a_result_may_hold_the_applications_objects():
    line = Line(Decimal("1.10"), Colour.RED)
    plain = {"price": Decimal("1.10"), "colour": "red"}
    sent = [line, {line}, {Colour.PAIR}, {Colour.RED: 1}]
    assert travel(sent, is_result=True) == [plain, [plain], {(1, 2)}, {"red": 1}]
    for value, is_result in [*((each, False) for each in sent), (Line, True), (Colour, True)]:
        with pytest.raises(TypeError):
            values.encode(value, is_result=is_result)
    with pytest.raises(ValueError, match="two keys"):
        values.encode({Colour.RED: 1, "red": 2}, is_result=True)


def test_a_pydantic_model_in_a_result():
    pydantic = pytest.importorskip("pydantic")

    class Order(pydantic.BaseModel):
        total: Decimal = Decimal("1.10")
        link: pydantic.HttpUrl
        file: Path = Path("/a")
        host: ipaddress.IPv4Address = ipaddress.IPv4Address("10.0.0.1")
        key: pydantic.SecretStr = pydantic.SecretStr("hush")
        by_id: dict[UUID, Colour]

    assert travel(Order(link="https://shop.example/", by_id={UUID(int=0): Colour.RED}), is_result=True) == {
        "total": Decimal("1.10"),
        "link": "https://shop.example/",
        "file": "/a",
        "host": "10.0.0.1",
        "key": "**********",
        "by_id": {str(UUID(int=0)): "red"},
    }


def test_numpy_and_pandas_scalars_in_a_result():
    np, pd = pytest.importorskip("numpy"), pytest.importorskip("pandas")
    pairs = [
        ({np.int64(1): np.bool_(True)}, {"1": True}),
        ([np.float32(0.5), np.longdouble(2), np.float64("inf"), np.str_("a")], [0.5, 2.0, float("inf"), "a"]),
        (np.datetime64("2030-01-01T00:00:01", "ns"), datetime(2030, 1, 1, 0, 0, 1)),
        ([np.timedelta64(10**9, "ns"), pd.Timedelta(-1, "s")], [timedelta(seconds=1), timedelta(seconds=-1)]),
        ([pd.Timestamp("2030-01-01"), pd.NaT, np.datetime64("NaT", "s")], [datetime(2030, 1, 1), None, None]),
    ]
    for sent, arrived in pairs:
        assert repr(travel(sent, is_result=True)) == repr(arrived)
    for lossy in (pd.NaT, pd.Timestamp(1)):
        with pytest.raises(ValueError, match="does not fit"):
            values.encode(lossy)
    with pytest.raises(TypeError, match="datetime64"):
        values.encode(np.datetime64("20300-01-01"), is_result=True)
    with pytest.raises(TypeError, match="tolist"):
        values.encode(np.zeros(2), is_result=True)


NAMES = st.sampled_from(
    ["0", "set", "list", "decimal", "time;zone=", "bytes", "timedelta", "uuid", "int", "x"]
)
ANY_JSON = st.recursive(
    st.none() | st.integers(0, 1) | NAMES,
    lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner),
    max_leaves=5,
)


def view(**members):
    return {**dict.fromkeys(Task._fields), "id": "1234", "status": "complete", **members}


@quickly
@given(ANY_JSON, ANY_JSON)
def test_no_stored_types_break_a_reader(plain, types):
    task = read_task(view(result=plain, result_types=types))
    assert json.dumps(to_json(task)) and read_event(
        {"name": "", "data": plain, "types": types, "task_id": ""}
    )


def test_a_task_without_its_result_is_still_a_tuple():
    task = read_task(view(error="too big", result_unavailable=True, waiting_for="a slot"))
    for twin in (task, pickle.loads(pickle.dumps(task)), task._replace(tag=None)):
        assert twin == task and hash(twin) == hash(task) and repr(twin).startswith("Task(id='1234'")
        assert (len(twin), twin[9], twin._asdict()["result"], twin.waiting_for) == (23, None, None, "a slot")
        with pytest.raises(ResultUnavailable, match="too big") as caught:
            _ = twin.result
        assert caught.value.task_id == "1234"
    assert task._replace(result=5).result == 5
