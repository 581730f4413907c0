"""Reads a crontab as cron does: its jobs, and a note wherever warlockd would behave differently."""

import os
import pwd
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from warlockd.config.debian_cron import refusal, remarks_on_value, remarks_on_when
from warlockd.config.document import exists
from warlockd.config.reader import show
from warlockd.config.settings import EMPTY
from warlockd.config.syntax import name_lookalike
from warlockd.model import printable
from warlockd.schedule.when import parse_when
from warlockd.schedule.zones import check_timezone

CRON_SHELL = "/bin/sh"
CRON_PATH = "/usr/bin:/bin"
CRON_UMASK = "022"

_VARIABLE = re.compile(r"""("[^"=]+"|'[^'=]+'|[^\s="']+)[ \t]*=[ \t]*(.*)""", re.DOTALL)
_CRONS_OWN = ("HOME", "PATH", "SHELL")
"""Only the crontab can change these."""
_MAIL = "warlockd sends no mail, so read the output in its log, and set task.error_handler for failures"
_CRON_ONLY = {
    "MAILTO": _MAIL,
    "MAILFROM": _MAIL,
    "RANDOM_DELAY": 'set jitter on the schedules that should be spread out, such as jitter = "10m"',
    "START_HOURS_RANGE": "it belongs to anacron; task.catchup runs what was missed",
}


class Note(NamedTuple):
    """A remark on one line, for the person who imports the crontab."""

    line: int
    text: str
    left_out: str | None = None
    """The text of the line, if no part of it could be imported."""

    def __str__(self) -> str:
        return printable(f"line {self.line}: {self.text}")


class Comment(NamedTuple):
    """A comment line, which is copied into the app file."""

    line: int
    text: str


class Job(NamedTuple):
    """One job line, with the time zone and the variables that were in force there."""

    line: int
    when: str
    timezone: str
    user: str
    command: str
    stdin: str
    env: dict[str, str]
    """Every variable that cron would give the job. HOME is missing if this host has no such user."""


@dataclass
class Crontab:
    """All that one crontab holds."""

    owner: str | None
    """The user whose crontab it is. None for a system crontab, where each job names its user."""
    timezone: str
    jobs: list[Job] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    comments: list[Comment] = field(default_factory=list)


def parse_crontab(
    content: bytes, owner: str | None, timezone: str, host_variables: Mapping[str, str] = EMPTY
) -> Crontab:
    """Parses a crontab. It never raises: a line that cannot be read becomes a note."""
    crontab = Crontab(owner, timezone)
    variables = {name: value for name, value in host_variables.items() if name not in _CRONS_OWN}
    for number, raw in enumerate(re.split(r"\r?\n|\r", content.decode("utf-8-sig", "surrogateescape")), 1):
        line = raw.lstrip(" \t")
        try:
            if line.startswith("#"):
                crontab.comments.append(Comment(number, line))
            elif re.search("[\0\ud800-\udfff]", line):
                raise ValueError("it is not UTF-8 text: save the file as UTF-8")
            elif variable := _VARIABLE.fullmatch(line):
                name, written = _unquote(variable[1]), variable[2].rstrip(" \t")
                value = _unquote(written)
                crontab.notes += [Note(number, text) for text in remarks_on_value(name, written)]
                if name == "CRON_TZ":
                    timezone = check_timezone(value) if value else crontab.timezone
                variables[name] = value
                crontab.notes += [Note(number, text) for text in _remarks_on_variable(name, value)]
            elif line.strip():
                job = _parse_job(number, line, owner, timezone, variables)
                crontab.jobs.append(job)
                crontab.notes += [Note(number, text) for text in _remarks_on_job(job, owner)]
        except ValueError as error:
            crontab.notes.append(Note(number, f"left out: {error}{name_lookalike(line)}", line))
    if line.strip() and not line.startswith("#"):
        crontab.notes.append(Note(number, refusal("a last line with no newline at its end")))
    return crontab


def local_timezone() -> str | None:
    """The name of the zone that `date` shows, if it has one."""
    link = os.readlink("/etc/localtime") if os.path.islink("/etc/localtime") else ""
    names = [os.environ.get("TZ", "").lstrip(":"), link]
    if os.path.isfile("/etc/timezone"):
        with open("/etc/timezone", encoding="utf-8-sig", errors="replace") as file:
            names.append(file.read().strip())
    if not os.path.exists("/etc/localtime"):
        names.append("UTC")
    for name in filter(None, names):
        try:
            return check_timezone(name.rpartition("zoneinfo/")[2].removeprefix("posix/"))
        except ValueError:
            continue
    return None


def split_input(text: str) -> tuple[str, str]:
    """The command, and its standard input: all after the first unescaped %, with each further % a newline."""
    command = re.split(r"(?<!\\)((?:\\\\)*)%", text, maxsplit=1)
    stdin = re.sub(r"\\.|%", lambda part: {"%": "\n", "\\%": "%"}.get(part[0], part[0]), "".join(command[2:]))
    ending = "\n" if stdin and not stdin.endswith("\n") else ""
    return re.sub(r"\\([%\\])", r"\1", "".join(command[:2])), stdin + ending


def _unquote(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _parse_job(number: int, line: str, owner: str | None, timezone: str, variables: dict[str, str]) -> Job:
    count = 1 if line.startswith("@") else 5
    before_command = count + 1 if owner is None else count
    words = re.split(r"[ \t]+", line, maxsplit=before_command)
    command, stdin = split_input("".join(words[before_command:]))
    if not command.rstrip(" \t").endswith("\\"):
        command = command.rstrip(" \t")
    if not command.strip():
        needs = "a command" if owner else "a user and a command"
        raise ValueError(f"a job is five time fields or a macro, then {needs}; a variable is NAME=value")
    when, user = " ".join(words[:count]), owner or words[count]
    try:
        parse_when(when, timezone)
    except ValueError as error:
        raise ValueError(f"{show(when)}: {error}") from None
    if not exists(pwd.getpwnam, user) and not re.fullmatch(r"\w[\w.@\\-]*\$?", user):
        raise ValueError(f"{show(user)} is no user's name: for a user's own crontab, leave out --system")
    home = {"HOME": pwd.getpwnam(user).pw_dir} if exists(pwd.getpwnam, user) else {}
    env = {"SHELL": CRON_SHELL, "PATH": CRON_PATH, **home, **variables, "LOGNAME": user}
    return Job(number, when, timezone, user, command, stdin, env | {"SHELL": env["SHELL"] or CRON_SHELL})


def _remarks_on_variable(name: str, value: str) -> list[str]:
    if name == "CRON_TZ":
        return ["CRON_TZ sets the time zone of the jobs below, as in cronie; Debian's cron ignores it"]
    if name == "LOGNAME":
        return ["cron does not let a crontab set LOGNAME, so it stays the user's name"]
    return [f"{name} does not carry over: {_CRON_ONLY[name]}"] if value and name in _CRON_ONLY else []


def _remarks_on_job(job: Job, owner: str | None) -> list[str]:
    remarks = list(remarks_on_when(job.when))
    if not exists(pwd.getpwnam, job.user):
        remarks.append(f"there is no user {job.user} here: create the account before this file is loaded")
    if lacks_home(job):
        remarks.append(f"its home, {job.env['HOME']}, does not exist, so it runs in /: check relative paths")
    first = job.command.split()[0]
    if owner and exists(pwd.getpwnam, first) and not shutil.which(first, path=job.env["PATH"]):
        remarks.append(f"{first} is a user and no program: if this is a system crontab, add --system")
    return remarks


def lacks_home(job: Job) -> bool:
    return "HOME" in job.env and not os.path.isdir(job.env["HOME"])


def command_line(job: Job, *, change_folder: bool) -> str | list[str]:
    """The schedule's `command`: the job under its own shell, in its home if need be."""
    argv = [job.env["SHELL"], "-c", job.command]
    if not change_folder:
        return job.command if argv[0] == CRON_SHELL else argv
    line = job.command if argv[0] == CRON_SHELL else f"exec {shlex.join(argv)}"
    return f'cd "$HOME" || exit; {line}'
