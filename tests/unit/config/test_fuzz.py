"""Whatever a file holds, the answer is a config or a printable message, never a crash."""

import json
import random
import tomllib

import pytest

from warlockd.config.appfile import write_app_file
from warlockd.config.crontab import command_line, parse_crontab
from warlockd.config.document import Context, read_document
from warlockd.config.schedule_settings import Schedule
from warlockd.config.settings import Setting, Settings, declared

VALUES = [
    *(
        None,
        True,
        0,
        -1,
        5,
        1.5,
        10**30,
        10**400,
        float("nan"),
        float("inf"),
        [],
        {},
        [[]],
        ["a", "b"],
        [None],
    ),
    *("", " ", "x", "a:b", "5m", "root", "UTC", "../x", "\0", "\ud800", "\x1b[2J\n", "@daily", "* * * * *"),
    *({"command": "ls"}, {"command": ["\ud800"]}, {"cpu": 1}, {"\n": "\n"}, {"": None}, "~x", "é" * 300),
]
TOML = b"""timezone = "UTC"\n[app]\nenv = { A = "b" }\n[development.task]\nretry = "5m"\n[[schedule]]
tag = "a"\nwhen = "*/5 1-3 * jan mon"\naction = "a.b:c"\nargs = [1.5, { a = 2030 }]\n"""
CRON_PIECES = [
    *(
        "* * * * * ",
        "@daily ",
        "0 1 * * 7\t",
        "root ",
        "A=",
        "HOME=",
        "SHELL=",
        "CRON_TZ=",
        "echo ",
        "'''",
        "/",
    ),
    *"\n\n\n\n\r\t \\%&'\"#=~é\0\x1b\x7f\x85\u2028\udcff😀",
]


def check(path, content):
    document = read_document("main", path, content, Context(None, "development", 0))
    assert all(problem.message.replace("\t", "").isprintable() for problem in document.problems)
    assert document.usable or document.problems
    assert all(len(entry.key) == 32 for entry in document.schedules)
    return document


def paths(table):
    for name, member in declared(table).items():
        yield [name]
        if not isinstance(member, Setting):
            yield from ([name, *rest] for rest in paths(member))


@pytest.mark.parametrize("path", [*paths(Settings), ["schedule"], ["live"], ["$schema"]], ids=".".join)
def test_any_value_for_any_setting(path):
    for value in VALUES:
        for name in reversed(path):
            value = {name: value}
        check("a.json", json.dumps(value).encode())


@pytest.mark.parametrize("name", declared(Schedule))
def test_any_value_in_a_schedule_is_taken_or_reported(name):
    for value in VALUES:
        schedule = {"when": "@daily", "command" if name == "command" else "action": "a:b", name: value}
        document = check("a.json", json.dumps({"schedule": [schedule]}).encode())
        assert document.usable
        assert bool(document.schedules) != bool(document.problems)


@pytest.mark.parametrize("path", ["a.toml", "a.json"])
def test_damaged_files(path):
    generator = random.Random(3)
    whole = TOML if path == "a.toml" else json.dumps(tomllib.loads(TOML.decode())).encode()
    outcomes = set()
    for _ in range(2000):
        content = bytearray(whole)
        for _ in range(generator.randint(1, 3)):
            at, source = generator.randrange(len(content)), generator.randrange(len(whole))
            content[at : at + generator.randrange(4)] = whole[source : source + generator.randrange(12)]
        document = check(path, bytes(content))
        outcomes.add((document.usable, bool(document.problems)))
    assert outcomes == {(True, False), (True, True), (False, True)}


@pytest.mark.parametrize("owner", ["root", None])
def test_any_crontab_gives_a_file_that_loads_with_every_job(owner):
    generator = random.Random(4)
    imported = 0
    for _ in range(1500):
        text = "\n".join(
            generator.choice(["", "@daily root ", "A="]) + "".join(generator.choices(CRON_PIECES, k=4))
            for _ in range(3)
        )
        crontab = parse_crontab(text.encode(errors="surrogateescape"), owner, "UTC")
        document = check("a.toml", write_app_file(crontab, text).encode())
        if any(job.user != "root" for job in crontab.jobs):
            continue
        assert (document.problems, document.warnings) == ([], [])
        for job, entry in zip(crontab.jobs, document.schedules, strict=True):
            assert {**document.settings.app.env, **entry.env} == job.env
            assert entry.action.command in [command_line(job, change_folder=cd) for cd in (False, True)]
            imported += 1
    assert imported > 500
