import os
import shutil

import pytest

from tests.support.configs import names, repoint
from warlockd.config.load import ConfigSource
from warlockd.steps import finish


def jobs(*tags, when="@daily", **settings):
    return {**settings, "schedule": [{"tag": tag, "when": when, "action": "a:b"} for tag in tags]}


@pytest.fixture
def source(write):
    write("etc/conf.d/shop.json", jobs("a"))
    source = ConfigSource(write("etc/main.json", jobs("a")), None)
    assert names(source.load()) == ["a", "shop/a"]
    return source


def test_only_content_counts_as_a_change(source, write):
    write("etc/main.json", jobs("a"))
    write("etc/conf.d/.shop.json.swp", "x")
    assert not source.changed()
    write("etc/main.json", jobs("b"))
    assert source.changed()
    assert names(source.reload()) == ["b", "shop/a"]
    assert not source.changed()


def test_unchanged_schedules_stay_equal_and_unchanged_files_are_not_read_again(source, write):
    before = source.reload()
    write("etc/main.json", jobs("new", "a", log={"level": "debug"}))
    after = source.reload()
    assert after.main.schedules[1] == before.main.schedules[0]
    assert after.apps["shop"].schedules is before.apps["shop"].schedules


@pytest.mark.parametrize("bad", ["", "\ufeff \r\n", '{"schedule": [', jobs("b", when="x"), jobs("b", lgo=1)])
@pytest.mark.parametrize(
    ("broken", "other", "expected"),
    [("main", "conf.d/shop", ["a", "shop/c"]), ("conf.d/shop", "main", ["c", "shop/a"])],
)
def test_a_bad_file_keeps_its_last_good_version_while_others_apply(
    source, write, bad, broken, other, expected
):
    file = write(f"etc/{broken}.json", bad)
    write(f"etc/{other}.json", jobs("c"))
    for _ in range(2):
        config = source.reload()
        assert (names(config), {problem.file for problem in config.problems}) == (expected, {file})
    write(f"etc/{broken}.json", jobs("c"))
    config = source.reload()
    assert (names(config), config.problems) == (["c", "shop/c"], ())


def test_a_new_file_with_one_bad_schedule_is_not_applied_at_all(source, write):
    write("etc/conf.d/new.json", {"schedule": [*jobs("a")["schedule"], {}]})
    assert list(source.reload().apps) == ["main", "shop"]


def test_what_ran_from_the_start_despite_a_bad_schedule_goes_on(write):
    source = ConfigSource(write("a.json", {"schedule": [*jobs("a")["schedule"], {"when": "@daily"}]}), None)
    started = source.load()
    assert (names(started), len(started.problems)) == (["a"], 1)
    assert source.reload() == started


def test_an_app_follows_the_main_file_even_while_its_own_is_broken(source, write):
    write("etc/conf.d/shop.json", "{")
    write("etc/main.json", jobs(timezone="Asia/Tokyo"))
    assert [(entry.name, entry.when.timezone) for entry in source.reload().schedules] == [
        ("shop/a", "Asia/Tokyo")
    ]


@pytest.mark.parametrize(
    ("remove", "expected", "problems"),
    [
        (lambda: os.remove("etc/conf.d/shop.json"), ["a"], 0),
        (lambda: shutil.rmtree("etc/conf.d"), ["a"], 0),
        (lambda: os.remove("etc/main.json"), ["a", "shop/a"], 1),
        (lambda: shutil.rmtree("etc"), ["a", "shop/a"], 2),
        (lambda: repoint("etc/conf.d/shop.json", "nowhere"), ["a", "shop/a"], 1),
    ],
)
def test_only_deleting_an_apps_file_removes_anything(source, remove, expected, problems):
    remove()
    assert source.changed()
    config = source.reload()
    assert (names(config), len(config.problems)) == (expected, problems)


def test_an_app_can_move_from_json_to_toml(source, write):
    write("etc/conf.d/shop.toml", "[[schedule]]\ntag = 'b'\nwhen = '@daily'\naction = 'a:b'")
    assert names(source.reload()) == ["a", "shop/a"]
    os.remove("etc/conf.d/shop.json")
    assert names(source.reload()) == ["a", "shop/b"]


def test_the_environment_and_the_working_directory_stay_as_at_start(write, folder, monkeypatch):
    write("a.json", {"live": jobs("a")})
    source = ConfigSource("a.json", None)
    source.load()
    write("a.json", {"live": jobs("b"), "development": jobs("c")})
    monkeypatch.chdir("/")
    config = source.reload()
    assert (config.environment, names(config), config.main.path) == ("live", ["b"], str(folder))


def test_a_file_that_appears_after_the_start_is_taken_up(write, folder):
    source = ConfigSource(None, None)
    assert source.load().file is None
    assert (str(folder), "configs") in finish(source.watched())
    write("configs/agent.json", jobs("a"))
    assert source.changed()
    assert names(source.reload()) == ["a"]


def test_every_link_and_folder_on_the_way_is_watched(write, folder):
    write("v1/..2030/main.json", jobs("a"))
    write("apps/shop.json", jobs("a"))
    write("v2/main.json", jobs("b"))
    os.mkdir("v1/conf.d")
    os.symlink("v1", "current")
    os.symlink("..2030", "v1/..data")
    os.symlink("..data/main.json", "v1/main.json")
    os.symlink(folder / "apps/shop.json", "v1/conf.d/shop.json")
    source = ConfigSource("current/main.json", None)
    assert names(source.load()) == ["a", "shop/a"]

    def watched():
        inside = [(where, name) for where, name in finish(source.watched()) if where.startswith(str(folder))]
        return {os.path.relpath(f"{where}/{name or '*'}") for where, name in inside}

    assert (str(folder.parent), folder.name) in finish(source.watched())
    assert watched() == {
        *("current", "v1", "v1/main.json", "v1/..data", "v1/..2030", "v1/..2030/main.json"),
        *("v1/conf.d", "v1/conf.d/*", "apps", "apps/shop.json"),
    }
    repoint("current", "v2")
    assert names(source.reload()) == ["b"]
    assert watched() == {"current", "v2", "v2/main.json", "v2/conf.d"}


def test_a_name_on_the_command_line_stays_with_the_file_that_had_it(source, write):
    main = write("etc/main.json", jobs("a", "shop/a"))
    config = source.reload()
    assert names(config) == ["a", "shop/a"]
    assert [(problem.file, problem.message[:15]) for problem in config.problems] == [
        (main, "schedule[1].tag")
    ]

    write("etc/main.json", jobs("shop/b"))
    assert not source.reload().problems
    app = write("etc/conf.d/shop.json", jobs("b", "c"))
    assert names(source.reload()) == ["shop/b", "shop/a"]
    config = source.preview()
    assert names(config) == ["shop/b", "shop/c"]
    assert [str(problem) for problem in config.problems] == [
        f'{app}: schedule[0].tag: "b": {main} has a schedule called "shop/b" too: change one of the tags'
    ]
