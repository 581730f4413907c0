import contextlib
import random

import pytest

from warlockd.model import (
    MAX_SECONDS,
    Command,
    parse_action,
    parse_duration,
    parse_size,
    public_name,
    split_name,
)

ODD_VALUES = [None, True, -1, 10**400, float("nan"), float("inf"), [], {}, [1, 2], "9" * 5000, "\0", "\ud800"]


def scrambles(pieces):
    generator = random.Random(1)
    return [
        *ODD_VALUES,
        *("".join(generator.choices(pieces, k=generator.randint(0, 6))) for _ in range(20_000)),
    ]


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (90, 90),
        ("90", 90),
        (" 1.5 H ", 5400),
        ("1h 30m", 5400),
        ("250ms", 0.25),
        ("2min", 120),
        ("1w", 604800),
    ],
)
def test_durations(value, seconds):
    assert parse_duration(value) == seconds


@pytest.mark.parametrize(
    ("value", "size"),
    [(5, 5), ("512M", 2**29), (" 1.5 kib", 1536), ("2GB", 2**31), ("0", 0)],
)
def test_sizes(value, size):
    assert parse_size(value) == size


@pytest.mark.parametrize("parse", [parse_duration, parse_size, parse_action])
@pytest.mark.parametrize("value", [*ODD_VALUES, "", "1,5", "-1s", "1e3", "1 2", "5 parsecs"], ids=type)
def test_nonsense_is_refused(parse, value):
    with pytest.raises(ValueError, match=" "):
        parse(value)


@pytest.mark.parametrize(("parse", "most"), [(parse_duration, MAX_SECONDS), (parse_size, 2**63 - 1)])
def test_any_quantity_is_refused_or_in_range(parse, most):
    accepted = []
    for value in scrambles([*"0159. -+e_smhdwkKgtib\n²٣", "ms", "min", "9" * 12, "inf"]):
        with contextlib.suppress(ValueError):
            accepted.append(parse(value))
    assert len(accepted) > 100
    assert all(0 <= number <= most for number in accepted)


def test_a_duration_is_the_sum_of_its_parts():
    generator, units = random.Random(2), {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
    for _ in range(1000):
        parts = [(generator.randrange(500), unit) for unit in generator.sample(list(units), 3)]
        text = generator.choice(["", " "]).join(f"{count}{unit}" for count, unit in parts)
        assert parse_duration(text) == sum(count * units[unit] for count, unit in parts)


def test_any_action_is_refused_or_can_be_run():
    accepted = []
    for text in scrambles([*"ab_é1.:\\ -\n\0", "::", "pkg", "Class"]):
        for value in (text, [text, "run"], {"command": text}, {"command": [text, "x"]}):
            with contextlib.suppress(ValueError):
                accepted.append(parse_action(value))
    names = [split_name(action) for action in accepted if not isinstance(action, Command)]
    assert len(names) > 100
    assert all(all(module.split(".")) and all(map(str.isidentifier, path)) for module, path in names)
    assert not any("\0" in str(action) for action in accepted)


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("/usr/bin/curl --token=hunter2", "curl"),
        (["/opt/my tools/sync", "hunter2"], "sync"),
        ("A=hunter2 B='a hunter2' C=\"b hunter2\" D=c\\ hunter2 psql", "psql"),
        ("cd /srv/hunter2 && exec ./run.sh hunter2", "run.sh"),
        ("env A=hunter2 backup", "backup"),
        ("A=$(echo hunter2 hunter2) backup", "sh"),
        ("A=${B:-a hunter2} backup", "sh"),
        ("A=/x/hunter2", "sh"),
        ("A='open hunter2", "sh"),
    ],
)
def test_a_commands_public_name_is_its_program_and_a_digest(command, program):
    name, _, digest = public_name(Command(command)).rpartition("-")
    assert (name, len(digest)) == (program, 8)
    assert digest not in public_name(Command(f"{Command(command)} "))
