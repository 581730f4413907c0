import os
import pwd
import sys

import pytest

from tests.support.configs import names
from warlockd import protocol
from warlockd.config import load
from warlockd.config.load import ConfigSource, load_config
from warlockd.config.resolve import find_obstacles
from warlockd.config.resolved import RetryPolicy
from warlockd.errors import ConfigError
from warlockd.model import Command, Level
from warlockd.schedule.entry import CatchupPolicy, history_key

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a file that the service trusts")


def job(tag="job", **more):
    return {"tag": tag, "when": "@daily", "action": "shop:work", **more}


def complaints(file, *arguments, **options):
    """Every problem's message, whether or not the file can still be used."""
    try:
        problems = map(str, load_config(file, *arguments, **options).problems)
    except ConfigError as error:
        problems = str(error).split("\n")
    return [problem.removeprefix(f"{file}: ") for problem in problems]


def test_defaults_apply_with_no_file(folder):
    config = load_config()
    assert (config.file, config.environment, config.timezone) == (None, "development", "UTC")
    assert (config.socket_path, config.runtime_path) == (protocol.own_socket(), protocol.state_folder())
    assert (config.schedule_limit, config.exit_wait, config.boot_delay, config.keep) == (32, 30, 5, 604800)
    assert config.limit >= 5
    assert config.history_file == f"{config.runtime_path}/schedule.db"
    app = config.main
    assert (app.path, app.path_is_set, app.python, app.user) == (str(folder), False, sys.executable, None)
    assert (app.timeout, app.retry, config.catchup) == (3600, RetryPolicy(0, 10, 2), False)


def test_json_is_found_before_toml(write):
    toml = write("configs/agent.toml", "")
    assert list(map(str, load_config().warnings)) == [f"{toml}: is empty, so the defaults apply"]
    json = write("configs/agent.json", {})
    config = load_config()
    assert (config.file, [warning.file for warning in config.warnings]) == (json, [toml])


def test_socket_comes_from_the_file_then_the_variable(write, folder, monkeypatch):
    monkeypatch.setenv("WARLOCKD_SOCKET", "variable.sock")
    assert load_config().socket_path == f"{folder}/variable.sock"
    assert load_config(write("a.json", {"socket": {"path": "/x.sock"}})).socket_path == "/x.sock"


def test_a_hazaar_config_loads(write):
    schedules = [
        {"tag": "ship", "when": "0 0,12 * * *", "action": "App\\Jobs\\Ship::run", "catchup_max_age": 28800},
        {"tag": "poll", "when": "15 * * * *", "action": ["App\\Jobs\\Ship", "poll"], "catchup": False},
    ]
    task = {"boot_delay": 7, "catchup": {"enabled": True, "stagger": 10, "buffer": 60}}
    development = {"task": task, "schedule": schedules, "app": {"runtimePath": "/state"}}
    config = load_config(write("a.json", {"$schema": "x", "development": development}))
    assert (config.boot_delay, config.catchup, config.stagger) == (7, True, 10)
    assert (config.history_file, config.problems, config.warnings) == ("/state/schedule.db", (), ())
    assert [(entry.action, entry.catchup) for entry in config.schedules] == [
        ("App\\Jobs\\Ship::run", CatchupPolicy(True, 28800, 60)),
        ("App\\Jobs\\Ship::poll", CatchupPolicy(False, 0, 60)),
    ]


def test_every_key_of_a_schedule_arrives(write):
    me = pwd.getpwuid(os.geteuid()).pw_name
    file = write(
        "a.toml",
        f"""[[schedule]]
        when = "0 9 * * *"
        command = ["ls", "-l"]
        timezone = "Asia/Tokyo"
        timeout = "2m"
        retries = 3
        rlimits = {{ as = "1G", cpu = "1m" }}
        queue = "mail"
        env = {{ A = " b ", PORT = 80, DEBUG = true }}
        user = "{me}"
        jitter = 30
        overlap = " Queue"
        catchup_rerun_interrupted = true
        [[schedule]]
        when = 2040-01-01T01:00:00+01:00
        action = "a:b"
        args = [1, 2]""",
    )
    one, two = load_config(file).schedules
    assert (one.action, one.when.timezone, one.timeout) == (Command(["ls", "-l"]), "Asia/Tokyo", 120)
    assert (one.retries, one.rlimits, one.queue, one.user) == (3, {"as": 2**30, "cpu": 60}, "mail", me)
    assert (one.env, one.jitter, one.overlap) == ({"A": " b ", "PORT": "80", "DEBUG": "true"}, 30, "queue")
    assert one.catchup.rerun_interrupted
    assert (two.when.next(0), two.params) == (2208988800, ([1, 2],))


def test_null_is_unset_except_as_an_argument(write):
    config = load_config(write("a.json", {"log": None, "schedule": [job(args=None, timeout=None), job("b")]}))
    assert [(entry.params, entry.timeout) for entry in config.schedules] == [((None,), None), ((), None)]


def test_paths_start_from_the_file_and_keep_links(write, folder):
    app = {"path": "..", "python": "../venv/bin/python", "env_file": ".env", "runtime_path": "run"}
    write("v1/configs/a.json", {"app": app, "log": {"file": "log"}, "task": {"catchup": {"file": "h.db"}}})
    os.symlink("v1", "current")
    config, current = load_config("current/configs/a.json"), folder / "current"
    assert (config.main.path, config.main.python) == (f"{current}", f"{current}/venv/bin/python")
    assert (config.main.env_file, config.log_file) == (f"{current}/configs/.env", f"{current}/configs/log")
    assert config.history_file == f"{current}/configs/run/h.db"
    assert load_config(write("b.json", {"app": {"python": "python3.12"}})).main.python == "python3.12"


def test_a_linked_working_directory_is_kept_yet_dots_mean_what_the_kernel_means(write, folder, monkeypatch):
    file = write("releases/a.json", {})
    (folder / "releases/v1").mkdir()
    os.symlink("releases/v1", "current")
    monkeypatch.chdir("current")
    monkeypatch.setenv("PWD", f"{folder}/current")
    config = load_config("../a.json")
    assert (config.file, config.main.path) == (file, f"{folder}/current")


def test_an_environment_goes_on_top(write):
    top = {"app": {"env": {"A": "1", "B": "1"}}, "process": {"timeout": 5, "nice": 3}, "schedule": [job("a")]}
    live = {"app": {"env": {"B": "2"}}, "process": {"timeout": 9}, "timezone": "Asia/Tokyo"}
    file = write(
        "a.json", {**top, "live": {**live, "schedule": [job("b")]}, "test": {"schedule": [job("c")]}}
    )
    config = load_config(file, "live")
    assert (config.main.env, config.main.timeout, config.main.nice) == ({"A": "1", "B": "2"}, 9, 3)
    assert [(entry.tag, entry.when.timezone) for entry in config.schedules] == [
        ("a", "Asia/Tokyo"),
        ("b", "Asia/Tokyo"),
    ]


def test_how_the_environment_is_chosen(write, monkeypatch):
    several = write("several.json", {"development": {}, "a": {}, "b": {}})
    assert load_config(write("one.json", {"only": {}})).environment == "only"
    assert load_config(several).environment == "development"
    monkeypatch.setenv("APPLICATION_ENV", "a")
    assert (load_config(several).environment, load_config(several, "b").environment) == ("a", "b")
    assert load_config(write("none.json", {})).environment == "a"
    with pytest.raises(ConfigError, match='has no environment "a", only only'):
        load_config("one.json")


def test_other_environments_are_checked_except_for_their_users(write):
    other = {"app": {"user": "no-such-user"}, "schedule": [job(user="no-such-user"), job("b", when="soon")]}
    (message,) = complaints(write("a.json", {"development": {}, "live": other}))
    assert message.startswith('live.schedule[1].when: "soon": ')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("process.timout = 5", "process.timout: unknown setting: did you mean timeout?"),
        ("proces.timeout = 5", "proces: unknown section: did you mean process?"),
        ("Log.level = 'info'", "Log: unknown section: did you mean log?"),
        ("catchup.enabled = true", "catchup.enabled: unknown setting: did you mean task.catchup.enabled?"),
        ("retries = 5", "retries: unknown setting: did you mean task.retries?"),
        ("[log]\ntimezone = 'UTC'", "log.timezone: unknown setting: it belongs at the top level"),
        ("'log.level' = 'info'", "log.level: unknown setting: write each part of the name as a table"),
        ("[[schedules]]", "schedules: unknown setting: did you mean schedule?"),
        ("[schedule]\nwhen = '@daily'", "start each with [[schedule]]"),
        ("log = 'debug'", 'log: "debug": write a table, with level, file'),
        ("live.log.level = 'loud'", 'live.log.level: "loud": choose from debug, info, notice, warn, error'),
        ("timezone = 'Mars/Olympus'", "Mars/Olympus"),
        ("process.limit = 0", "process.limit: 0: out of range"),
        ("process.limit = true", "process.limit: true: write a whole number"),
        ("process.timeout = nan", "process.timeout: nan: a duration lies between"),
        ("process.rlimits.ram = 1", "process.rlimits.ram: 1: not a resource limit"),
        ("process.queues.'a b' = 1", "process.queues.a b: 1: a queue's name"),
        ("task.catchup.enabled = 'no'", 'task.catchup.enabled: "no": write true or false'),
        ("app.user = 'no-such-user'", 'app.user: "no-such-user": no such user'),
        ("app.bootstrap.command = 'ls'", "write a callable"),
        ("app.preload = ['a/b.py']", 'app.preload: ["a/b.py"]: write each module as in an import'),
        ("app.runtimePath = 'a'\napp.runtime_path = 'b'", "app.runtimePath: is set twice"),
        ('app.path = "a\\u0000"', "holds a NUL"),
        ('"\\u001b[2J" = 1', "\\x1b[2J: unknown setting"),
        ("[log]\nlevel = 'info'\nlevel = 'warn'", "level is set twice"),
        ("timezone =\u00a0'UTC'", "the line holds U+00A0 in place of a plain space"),
        ('{"timezone": \u201cUTC\u201d}', "the line holds U+201C"),
        ("process.timeout = 90s", "text goes in double quotes"),
        ('app.path = "C:\\shop"', "write each backslash twice"),
        (b"\n# caf\xe9", "line 2 is not UTF-8 text"),
        ("a = " + "[" * 5000, "nested too deep"),
        ('{"log": {"level": "info", "level": "warn"}}', "log.level: is set twice"),
        ('{"live": {}, "live": {}}', "live: is set twice"),
        ('{"schedule": [], "schedule": []}', "schedule: is set twice"),
        ('{"app": {"env": {"A": "1", "A": "2"}}}', "app.env.A: is set twice"),
        ('{"log": {},}', "remove the last comma"),
        ('{// note\n"log": {}}', "JSON has no comments"),
        ('{"app": {"bootstrap": "App\\Models::x"}}', "(at line 1, column 27): write each backslash twice"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_setting_makes_the_main_file_unusable(write, text, message):
    file = write("config", text)
    with pytest.raises(ConfigError) as raised:
        load_config(file)
    assert str(raised.value).startswith(f"{file}: ")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"when": "0 0 31 2 *"}, 'schedule[1].when: "0 0 31 2 *"'),
        ({"when": None}, "schedule[1].when: is missing"),
        ({"when": True}, "schedule[1].when: true: write text"),
        ({"action": None}, "schedule[1].action: is missing"),
        ({"action": "shop.work"}, 'schedule[1].action: "shop.work": not the name of a callable'),
        ({"command": "ls"}, "schedule[1]: has both an action and a command"),
        ({"action": None, "command": "ls", "args": 1}, "schedule[1].args: is only for an action"),
        ({"stdin": 1}, "schedule[1].stdin: not text"),
        ({"success_codes": []}, "schedule[1].success_codes: []: write a list of exit codes"),
        ({"success_codes": [0, 256]}, "schedule[1].success_codes: [0, 256]: write a list"),
        ({"success_codes": [True]}, "schedule[1].success_codes: [true]: write a list"),
        ({"args": "\ud800"}, "schedule[1].args: holds a NUL character or half a surrogate"),
        ({"overlap": "never"}, 'schedule[1].overlap: "never": choose from skip, queue, allow'),
        ({"user": "no-such-user"}, 'schedule[1].user: "no-such-user": no such user'),
        ({"timezone": "Nowhere"}, "schedule[1].timezone: "),
        ({"timout": 1}, "schedule[1].timout: unknown setting: did you mean timeout?"),
    ],
)
def test_a_bad_schedule_is_left_out_and_keeps_its_history(write, change, message):
    config = load_config(write("a.json", {"schedule": [job("a"), job("bad") | change, job("c")]}))
    (problem,) = config.problems
    assert problem.message.startswith(message)
    assert (names(config), problem.key) == (["a", "c"], history_key("tag:bad"))


def test_an_untagged_bad_schedule_has_a_key_only_where_it_is_certain(write):
    good = job(None, args={"a": 1})
    bad = [good | {"when": "x"}, good | {"tga": "x"}, good | {"action": 1}, good | {"tag": 1}, "text"]
    config = load_config(write("a.json", {"schedule": [good, *bad]}))
    assert [problem.key for problem in config.problems] == [config.schedules[0].key, None, None, None, None]


def test_args_are_of_bounded_depth(write):
    def toml(args):
        return write("a.toml", f"[[schedule]]\nwhen = '@daily'\naction = 'a:b'\nargs = {args}")

    assert complaints(toml("[" * 200 + "]" * 200)) == []
    assert "the limit is 200" in complaints(toml("[" * 201 + "]" * 201))[0]


@pytest.mark.parametrize("text", ['"027"', '"27"', '"0027"', "' 0O027 '", "0o027", "0o27"])
def test_a_umask_is_read_as_people_write_it(write, text):
    assert load_config(write("a.toml", f"\ufeff[app]\r\n  umask={text}  \r\n")).main.umask == 0o27


@pytest.mark.parametrize("text", ["27", "22", "77", '"089"', '"u=rwx"', "true", "-1", "0o1000", "2.0"])
def test_a_doubtful_umask_is_refused(write, text):
    with pytest.raises(ConfigError, match=r"app\.umask: .* in quotes"):
        load_config(write("a.toml", f"app.umask = {text}"))


@pytest.mark.parametrize(
    "bad",
    [
        {"command": ["curl", "--token=hunter2", 3]},
        {"command": "curl --token=hunter2 \0"},
        {"action": "curl --token=hunter2"},
        {"action": ["curl", "--token=hunter2"]},
        {"command": "cat", "stdin": ["hunter2"]},
    ],
)
def test_a_problem_does_not_quote_a_command(write, bad):
    problems = complaints(write("a.json", {"schedule": [{"when": "@daily", **bad}]}))
    assert problems and "hunter2" not in str(problems)


def test_every_problem_is_reported_at_once(write):
    document = {"log": {"level": 1}, "task": {"retry": "x"}, "schedule": [job(when="x", jitter=-1), {}]}
    assert [message.partition(":")[0] for message in complaints(write("a.json", document))] == [
        "log.level",
        "task.retry",
        "schedule[0].jitter",
        "schedule[0].when",
        "schedule[1].when",
        "schedule[1].action",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "app.env = 'A=hunter2'",
        "app.env = ['A=hunter2']",
        "app.env.A = ['hunter2']",
        "app.env.'A=hunter2' = ''",
        'app.env.A = "hunter2\\u0000"',
        "app.env.A = hunter2",
        "app.env.A = 'hunter2'\napp.env.A = 'hunter2'",
        "app.evn.A = 'hunter2'",
        "[[app]]\nenv.A = 'hunter2'",
        "[schedule]\nenv.A = 'hunter2'",
        "[[schedule]]\nargs = ['hunter2', nan]",
    ],
)
def test_secrets_stay_out_of_messages(write, text):
    messages = complaints(write("a.toml", text))
    assert messages
    assert "hunter2" not in str(messages)


def test_a_second_schedule_with_a_tag_needs_overwrite(write):
    config = load_config(
        write(
            "a.json", {"schedule": [job("a"), job("b"), job("a", args=2), job("b", args=3, overwrite=True)]}
        )
    )
    assert [(entry.tag, entry.params) for entry in config.schedules] == [("a", ()), ("b", (3,))]
    assert [warning.message.partition(":")[0] for warning in config.warnings] == ["schedule[2].tag"]
    assert len(load_config(write("b.json", {"schedule": [job(None), job(None)]})).schedules) == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", '[log]\nlevel\t=  " WARN"\n[[schedule]]\ntag="café"\nwhen=" @Daily"\naction=" a:b "'),
        (
            "A.JSON",
            '{"log":{"level":"Warning"},\n"schedule":[{"tag":"café","when":"@daily","action":"a:b"}]}',
        ),
    ],
)
def test_a_file_from_windows_reads_like_a_clean_one(write, name, text):
    config = load_config(write(name, text.replace("\n", "\r\n").encode("utf-8-sig")))
    assert (config.log_level, names(config), config.schedules[0].action) == (Level.WARN, ["café"], "a:b")


def test_accounts_that_may_come_later_are_only_warned_of(write):
    config = load_config(
        write("a.json", {"socket": {"allow_users": "nobody-yet", "allow_groups": ["none-yet"]}})
    )
    assert (config.allow_users, config.allow_groups, config.problems) == (("nobody-yet",), ("none-yet",), ())
    assert len(config.warnings) == 2


def test_an_allowed_uid_or_gid_needs_no_account(write):
    config = load_config(write("a.json", {"socket": {"allow_users": "4242", "allow_groups": "4243"}}))
    assert (config.allow_users, config.allow_groups, config.warnings) == (("4242",), ("4243",), ())


def test_only_a_root_daemon_may_choose_another_user(write):
    file = write("a.json", {"app": {"user": "root"}})
    assert ConfigSource(file, None, uid=0).load().main.user == "root"
    with pytest.raises(ConfigError, match="only a root daemon"):
        ConfigSource(file, None, uid=4242).load()


def test_too_many_schedules_are_refused_before_they_are_read(write):
    (message,) = complaints(write("a.json", {"schedule": [{}] * 100_001}))
    assert "at most 100,000 schedules" in message


def test_the_limit_on_schedules_counts_every_file(write, monkeypatch):
    monkeypatch.setattr(load, "MAX_SCHEDULES", 2)
    for name in ("main.json", "conf.d/a.json", "conf.d/b.json"):
        write(name, {"schedule": [job()]})
    config = load_config("main.json")
    assert (names(config), [problem.app for problem in config.problems]) == (["job", "a/job"], ["b"])


def test_what_is_no_file_is_refused_without_hanging(folder):
    os.mkfifo("fifo.toml")
    os.symlink("loop.toml", "loop.toml")
    with open("huge.toml", "wb") as huge:
        huge.truncate(2**27)
    for name, cause in [
        ("fifo", "not a regular"),
        ("loop", "links"),
        ("none", "No such"),
        ("huge", "64 MiB"),
    ]:
        assert cause in complaints(f"{folder}/{name}.toml")[0]


def test_an_app_inherits_what_concerns_one_run(write, folder):
    main = {
        "timezone": "Asia/Tokyo",
        "app": {"path": "/main", "env": {"A": "1"}},
        "process": {"timeout": 7, "rlimits": {"cpu": 1, "core": 0}},
        "task": {
            "retries": 2,
            "error_handler": {"command": "mail"},
            "catchup": {"enabled": True, "buffer": 9},
        },
        "schedule": [job()],
    }
    write(
        "etc/conf.d/shop.json",
        {"process": {"rlimits": {"cpu": 5}}, "task": {"retry": 1}, "schedule": [job()]},
    )
    write("etc/conf.d/off.json", {"task": {"catchup": {"enabled": False}}, "schedule": [job()]})
    config = load_config(write("etc/main.json", main))
    shop = config.apps["shop"]
    assert (shop.timeout, shop.rlimits, shop.retry) == (7, {"cpu": 5, "core": 0}, RetryPolicy(2, 1, 2))
    assert (shop.path, shop.env, shop.error_handler) == (str(folder), {}, None)
    assert (config.main.error_handler, config.warnings) == (Command("mail"), ())
    assert [(entry.name, entry.when.timezone, entry.catchup) for entry in config.schedules] == [
        ("job", "Asia/Tokyo", CatchupPolicy(True, buffer=9)),
        ("off/job", "Asia/Tokyo", CatchupPolicy(False, buffer=9)),
        ("shop/job", "Asia/Tokyo", CatchupPolicy(True, buffer=9)),
    ]


def test_opting_in_to_catch_up_while_it_is_off_is_warned_of(write):
    write("conf.d/shop.toml", "task.catchup.enabled = true")
    config = load_config(write("a.json", {"schedule": [job(catchup=True)]}))
    paths = [warning.message.partition(":")[0] for warning in config.warnings]
    assert (config.catchup, paths) == (False, ["schedule[0].catchup", "task.catchup.enabled"])


def test_bad_app_files_are_left_out_and_droppings_ignored(write):
    for name in ("good.json", "main.json", "twice.json", "twice.toml", "new\nline.json"):
        write(f"conf.d/{name}", {"schedule": [job()]})
    for name in (".good.json", "good.json~", "good.json.dpkg-old", "#good.json#", "4913", "other.yaml"):
        write(f"conf.d/{name}", "nonsense")
    write("conf.d/wide.toml", "process.limit = 3")
    write("conf.d/empty.toml", " \n")
    write("conf.d/elsewhere.toml", "[production]")
    config = load_config(write("a.json", {}))
    assert list(config.apps) == ["main", "good"]
    assert {problem.app: problem.key for problem in config.problems} == dict.fromkeys(
        ["main", "twice", "new\nline", "wide", "empty", "elsewhere"]
    )
    assert [os.path.basename(warning.file) for warning in config.warnings] == ["other.yaml"]


@as_root
def test_the_service_has_defaults_of_its_own(write, monkeypatch):
    monkeypatch.setenv("WARLOCKD_SOCKET", "/elsewhere.sock")
    monkeypatch.setattr(load, "SYSTEM_FILE", write("etc/warlockd.toml", "# Nothing yet."))
    write("etc/conf.d/shop.json", {})
    config = load_config(system=True)
    assert (config.environment, config.runtime_path) == ("production", "/var/lib/warlockd")
    assert config.socket_path == protocol.SYSTEM_SOCKET
    assert [app.user for app in config.apps.values()] == ["warlockd", "warlockd"]
    looked_at = load_config(or_system=True)
    assert looked_at == load_config("etc/warlockd.toml", or_system=True)
    assert (looked_at.system, looked_at.main.user, looked_at.main.path) == (True, "warlockd", "/")
    assert load_config().file is None
    write("configs/agent.json", {})
    assert not load_config(or_system=True).system


@as_root
@pytest.mark.parametrize("weak", ["real/deep/a.json", "real/deep", "real", "etc"])
@pytest.mark.parametrize("weaken", [lambda path: os.chown(path, 4242, 0), lambda path: os.chmod(path, 0o775)])
def test_the_service_refuses_what_others_could_change(write, folder, weak, weaken):
    write("real/deep/a.json", {})
    os.mkdir("etc")
    os.symlink("../real/deep/a.json", "etc/a.json")
    source = ConfigSource("etc/a.json", None, system=True)
    assert source.load().problems == ()
    weaken(weak)
    assert source.changed()
    assert source.reload().problems[0].message.endswith(f" {folder}/{weak}")
    with pytest.raises(ConfigError, match="root alone can change"):
        load_config("etc/a.json", system=True)
    assert load_config("etc/a.json").problems == ()


@as_root
def test_in_a_sticky_folder_only_roots_own_entries_are_trusted(write):
    file = write("a.json", {})
    write("conf.d/roots.json", {})
    os.chown(write("conf.d/theirs.json", {}), 4242, 0)
    os.symlink(file, "conf.d/link.json")
    os.lchown("conf.d/link.json", 4242, 0)
    os.chmod("conf.d", 0o1777)
    assert list(load_config(file, system=True).apps) == ["main", "roots"]
    os.chmod("conf.d", 0o777)
    assert list(load_config(file, system=True).apps) == ["main"]


@pytest.mark.parametrize(
    ("history", "log", "refused", "use"),
    [
        ("tasks.db", None, "task.catchup.file", "the task store"),
        ("../link/tasks.db-wal", None, "task.catchup.file", "the task store"),
        ("warlockd.lock", None, "task.catchup.file", "the runtime folder's lock"),
        ("warlockd.pid", None, "task.catchup.file", "the pid file"),
        ("warlockd.log", None, "task.catchup.file", "the log"),
        ("../sock.lock", None, "task.catchup.file", "the socket"),
        ("../main.json", None, "task.catchup.file", "a config file"),
        ("schedule.db", "state/tasks.db", "log.file", "the task store"),
        ("schedule.db", "state/warlockd.log", None, None),
    ],
)
def test_no_setting_may_name_another_of_the_daemons_files(folder, write, history, log, refused, use):
    (folder / "state").mkdir()
    (folder / "link").symlink_to("state")
    settings = {
        "socket": {"path": "sock"},
        "app": {"runtime_path": "state"},
        "log": {"file": log},
        "task": {"catchup": {"file": history}},
    }
    found = [problem.message for problem in find_obstacles(load_config(write("main.json", settings)))]
    assert [message.partition(":")[0] for message in found] == ([refused] if refused else [])
    assert all(f"is in use for {use}:" in message for message in found)
