"""Writes a crontab's jobs as a TOML app file."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping

import xxhash

from warlockd.config.crontab import CRON_UMASK, Comment, Crontab, Job, Note, command_line, lacks_home
from warlockd.model import printable

_PRELIMINARIES = {"cd", "command", "do", "done", "else", "exit", "fi", "for", "if", "sleep", "test", "while"}
_WRAPPERS = {"bash", "chronic", "env", "exec", "ionice", "nice", "nohup", "php", "python3", "sh", "then"}


def write_app_file(crontab: Crontab, source: str) -> str:
    jobs = crontab.jobs
    users = {job.user for job in jobs}
    # In an app of any other user's, a job would be refused whatever that user can write, unlike under cron.
    user = "root" if len(users) > 1 else next(iter(users), crontab.owner)
    homes = {None if lacks_home(job) else job.env.get("HOME") for job in jobs}
    home = homes.pop() if len(homes) == 1 else None
    lines = [
        _comment(f"Imported from {source}. Remove the jobs from cron, or each will run twice."),
        _comment("As under cron, every exit code is a success. Delete success_codes to hear of failures."),
        *_table(None, {"timezone": crontab.timezone}),
        *_table("[app]", {"user": user, "path": home or "/", "umask": CRON_UMASK}),
    ]
    tags: Counter[str] = Counter()
    parts: list[Comment | Note | Job] = [*crontab.comments, *crontab.notes, *jobs]
    follows_table = True
    for part in sorted(parts, key=lambda part: part.line):
        if follows_table:
            lines.append("")
        follows_table = isinstance(part, Job)
        if isinstance(part, Comment):
            lines.append(printable(part.text))
        elif isinstance(part, Note):
            lines.append(_comment(f"NOTE, {part}"))
            lines += [_comment(f"  {part.left_out}")] if part.left_out else []
        else:
            tags[tag := _tag(part)] += 1
            schedule = {
                "tag": tag if tags[tag] == 1 else f"{tag}-{tags[tag]}",
                "when": "@boot" if part.when.lower() == "@reboot" else part.when,
                "timezone": None if part.timezone == crontab.timezone else part.timezone,
                "user": None if crontab.owner else part.user,
                "command": command_line(part, change_folder=not home and not lacks_home(part)),
                "stdin": part.stdin or None,
                # The app's own variables would also reach the tasks that are submitted to it.
                "env": part.env,
                "success_codes": "any",
                "leave_running": True,
                "overlap": "allow",
                "timeout": 0,
                "retries": 0,
                "catchup": False,
            }
            lines += _table("[[schedule]]", schedule)[1:]
    return "\n".join(lines) + "\n"


def _tag(job: Job) -> str:
    """The job's program and a digest of the job, so that editing another line never changes the tag."""
    digest = xxhash.xxh32_hexdigest(json.dumps([job.when, job.user, job.command, job.stdin]).encode())
    return f"{_program(job.command)}-{digest[:6]}"


def _program(command: str) -> str:
    """The name of the program that does the work, past any wrappers and preliminary commands."""
    # A tag is public, so no part of a variable's value may pass for the program.
    command = re.sub(
        r"""(\w=)(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`|\$\([^)]*\)|[^\s;&|])+""", r"\1", command
    )
    for step in re.split(r"[;&|(){}]+", re.sub(r"\[ .*? \]|[<>]+&? ?\S+", "", command)):
        names = [os.path.basename(word) for word in step.split() if not re.match(r"[-!0-9]|\w+=", word)]
        names = [name for name in names if name not in _WRAPPERS]
        if names and names[0] not in _PRELIMINARIES and (words := re.findall(r"\w+", names[0])):
            return "-".join(words)[:40]
    return "job"


def _comment(text: str) -> str:
    return f"# {printable(text)}"


def _table(heading: str | None, values: Mapping[str, object]) -> list[str]:
    pairs = [_pair(key, value) for key, value in values.items() if value not in (None, {})]
    return ["", heading, *pairs] if heading and pairs else pairs


def _pair(key: str, value: object) -> str:
    return f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _toml(key)} = {_toml(value)}"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pair(key, item) for key, item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str) and value.isprintable() and "'" not in value and re.search(r'["\\]', value):
        return f"'{value}'"
    text = json.dumps(value, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in text)
