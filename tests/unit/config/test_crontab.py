import os
import pwd
import subprocess
import tomllib

import pytest
from click.testing import CliRunner

from warlockd.cli.commands.crontab import import_crontab
from warlockd.config.appfile import write_app_file
from warlockd.config.crontab import parse_crontab
from warlockd.config.load import ConfigSource

ME = pwd.getpwuid(os.geteuid())


@pytest.fixture
def convert(write):
    """Imports a crontab, and loads the result both as the main file and as an app."""

    def convert(text, owner=ME.pw_name):
        toml = write_app_file(parse_crontab(text.encode(), owner, "Europe/Dublin"), "crontab")
        write("conf.d/cron.toml", toml)
        config = ConfigSource(write("main.toml", toml), None, uid=0).load()
        assert (config.problems, config.warnings) == ((), ())
        return config.apps["cron"]

    return convert


def outputs(app):
    def run(entry):
        command = entry.action.command
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        env = {**app.env, **entry.env}
        return subprocess.check_output(argv, cwd=app.path, env=env, input=entry.stdin or "", text=True)

    return [run(entry) for entry in app.schedules]


def notes(text, owner=ME.pw_name):
    return [str(note) for note in parse_crontab(text.encode(), owner, "UTC").notes]


@pytest.mark.parametrize(
    ("command", "output"),
    [
        (r"date -u -d @0 +\%Y-\%m", "1970-01\n"),
        ("cat%one%two", "one\ntwo\n"),
        ("cat%one%%", "one\n\n"),
        ("cat%", ""),
        (r"""cat%it's "100\%" $HOME \n `x`""", 'it\'s "100%" $HOME \\n `x`\n'),
        ("read a; read b; echo $b $a # swap%1%2", "2 1\n"),
        (r"printf '\%s' 'a\\b\c'", r"a\b\c"),
        (r"cat; : '\\\\'%in", "in\n"),
        ("A=b; echo $A=c", "b=c\n"),
        ("echo 'café\t\"☕\"'", 'café\t"☕"\n'),
    ],
)
@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
def test_a_command_does_what_it_did_under_cron(convert, folder, shell, command, output):
    assert outputs(convert(f"SHELL={shell}\nHOME={folder}\n* * * * * {command}\n")) == [output]


def test_variables_apply_to_later_jobs_only(convert, folder):
    show = '@daily echo "$0|$PATH|$LOGNAME|$HOME|$(pwd)|$A|$B"\n'
    app = convert(
        f"{show}A = ' x ' \n'B'=$A # no comment  \nHOME={folder}\nLOGNAME=other\n{show}"
        f'SHELL=/bin/bash\nPATH=/bin\nA=""\nB=a="b"\n{show}'
    )
    home = ME.pw_dir if os.path.isdir(ME.pw_dir) else "/"
    assert outputs(app) == [
        f"/bin/sh|/usr/bin:/bin|{ME.pw_name}|{ME.pw_dir}|{home}||\n",
        f"/bin/sh|/usr/bin:/bin|{ME.pw_name}|{folder}|{folder}| x |$A # no comment\n",
        f'/bin/bash|/bin|{ME.pw_name}|{folder}|{folder}||a="b"\n',
    ]


def test_a_system_crontab_keeps_its_times_users_and_manners(convert):
    app = convert("09,39 *\t* * 7\troot\t[ -x /a ] && /usr/lib/clean --all=1\n@weekly nobody true\n", None)
    assert [(entry.when.text, entry.user, entry.env["LOGNAME"]) for entry in app.schedules] == [
        ("09,39 * * * 7", "root", "root"),
        ("@weekly", "nobody", "nobody"),
    ]
    assert app.schedules[0].tag.startswith("clean-")
    assert {
        (entry.when.timezone, entry.overlap, entry.timeout, entry.retries, entry.catchup.wanted)
        for entry in app.schedules
    } == {("Europe/Dublin", "allow", 0, 0, False)}


def test_input_and_variables_are_only_the_jobs_own(convert):
    app = convert("PYTHONHOME=/opt\n@reboot root PASS='a hunter2' login%hunter2\n@daily nobody true\n", None)
    boot, _ = app.schedules
    assert (app.env, app.user, app.umask, boot.env["PYTHONHOME"]) == ({}, "root", 0o22, "/opt")
    assert (boot.when.text, boot.stdin, boot.leave_running) == ("@boot", "hunter2\n", True)
    assert boot.action.command.endswith(" login")
    assert boot.tag.startswith("login-")


def test_with_one_home_the_command_is_untouched(convert, folder):
    app = convert(f"HOME={folder}\n@daily bin/backup >>log 2>&1\n")
    assert (app.user, app.path) == (ME.pw_name, str(folder))
    assert app.schedules[0].action.command == "bin/backup >>log 2>&1"


def test_cron_tz_sets_the_zone_of_later_jobs(convert):
    app = convert("TZ=Asia/Seoul\n@daily a\nCRON_TZ=Asia/Tokyo\n@daily b\n")
    assert [entry.when.timezone for entry in app.schedules] == ["Europe/Dublin", "Asia/Tokyo"]


def test_tags_are_unique_and_do_not_depend_on_other_lines(convert):
    (alone,) = convert("@daily backup\n").schedules
    tags = [entry.tag for entry in convert("@hourly backup\n@daily backup\n@daily backup\n").schedules]
    assert (len(set(tags)), tags[1]) == (3, alone.tag)


def test_a_file_from_windows_reads_like_a_clean_one(convert):
    assert convert("\ufeffA=é\r\n\r\n \t# note\r\n  0  1\t* * *   echo $A ") == convert(
        "A=é\n0 1 * * * echo $A\n"
    )


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("MAILTO=ops@example.org", "MAILTO does not carry over"),
        ("0 22-2 * * * work", "takes 22-2 for an empty range, so it never ran this job"),
        ("0 0 * * FRI-mon work", "takes FRI-mon for an empty range, so it never ran this job"),
        ("0 0 * * mon-sun work", "never ran this job"),
        ("0 0 * nov-feb/2 * work", "never ran this job"),
        ("0 0 */2 * 7-1 work", "never ran this job"),
        ("0 0 28-3 * 5-0 work", "28-3 and 5-0 for an empty range, so it never ran this job"),
        ("0 22-2,15 * * * work", "ran this job only at its other times"),
        ("0 0 4 * fri-mon work", "ran this job only at its other times"),
        ("0 0 L * * work", "refuses L, and then runs no job"),
        ("5/15 * * * * work", "refuses 5/15"),
        ("0 0 ? * * work", "refuses ?"),
        ("0 0 * * monday work", "refuses monday"),
        ("MAILTO= ", "refuses MAILTO= with nothing after it"),
        ('A="one" two', "refuses the quotes in the value of A"),
        ("@DAILY work", "refuses @DAILY"),
        ("@daily root run-parts /etc/cron.daily", "add --system"),
        ("61 * * * * work", 'left out: "61 * * * *"'),
        ("0 0 31 2 * work", "left out"),
        ("@sometimes work", "left out"),
        ("* * * * *", "left out: a job is five time fields"),
        ("0\u00a01 * * * work now", "the line holds U+00A0"),
        ("export A=b", "left out"),
        ("CRON_TZ=Nowhere", "left out"),
        ("@daily echo \0", "left out"),
    ],
)
def test_what_cannot_carry_over_is_named_with_its_line(folder, line, note):
    (found,) = notes(f"HOME={folder}\n{line}\n")
    assert found.startswith("line 2: ")
    assert note in found


@pytest.mark.parametrize(
    "line",
    [
        'MAILTO=""',
        "@reboot setsid serve &",
        "*/5 0-23/2 1,15 Jan-mar sun-sat work",
        "0 0 * * 6-7 work",
    ],
)
def test_an_ordinary_line_needs_no_note(folder, line):
    assert notes(f"HOME={folder}\n{line}\n") == []


def test_doubtful_users_and_homes_are_named():
    assert "no user no-such-user" in notes("@daily no-such-user work", None)[0]
    assert "leave out --system" in notes("@daily /bin/work now", None)[0]
    assert "does not exist, so it runs in /" in notes("HOME=/no/such/home\n@daily work")[0]


def test_the_command_prints_the_file_and_fails_if_a_line_is_left_out(monkeypatch):
    monkeypatch.setenv("TZ", ":Asia/Tokyo")
    crontab = b"# caf\xe9\n@daily root work\n@often root \x1b[2Jplay\n"
    result = CliRunner().invoke(import_crontab, ["--system", "-"], input=crontab)
    assert result.exit_code == 1
    assert "standard input: line 3: left out" in result.output
    assert "#   @often root \\x1b[2Jplay" in result.output
    result = CliRunner().invoke(import_crontab, ["--user", "root", "-"], input="HOME=/\n@daily work\n")
    document = tomllib.loads(result.output)
    assert (result.exit_code, document["timezone"], document["app"]["user"]) == (0, "Asia/Tokyo", "root")


def test_a_crontab_with_no_job_gives_an_app_with_none(convert):
    assert convert("# Nothing.\nPATH=/bin\n", None).schedules == ()
    assert "no job" in CliRunner().invoke(import_crontab, ["--system", "-"], input="").output


def test_only_a_last_job_or_variable_needs_a_newline():
    for last in ("@daily true", "A=1"):
        assert "line 2: Debian's cron refuses a last line with no newline" in notes(f"\n{last}")[0]
    assert notes('A=""\nB=it\'s "so"\n@daily true\n# end') == notes("@daily true\n  ") == []


def test_jobs_get_the_hosts_variables_below_crons_and_their_own(monkeypatch, write):
    environment = "# OFF=1\nPATH=/opt\nHOME=/opt\nexport proxy=http://p:1\nA=host\n B='b c'\nLANG=C\n"
    files = write("environment", environment), "/no/such/file", write("locale", 'LANG="de_DE.UTF-8"')
    monkeypatch.setattr("warlockd.config.debian_cron.PAM_FILES", files)
    result = CliRunner().invoke(import_crontab, ["--user", "root", "-"], input="A=own\n@daily work\n")
    crons = {"SHELL": "/bin/sh", "PATH": "/usr/bin:/bin", "HOME": "/root", "LOGNAME": "root"}
    others = {"proxy": "http://p:1", "A": "own", "B": "b c", "LANG": "de_DE.UTF-8"}
    assert tomllib.loads(result.output)["schedule"][0]["env"] == crons | others
