"""The vocabulary that every layer shares: statuses, actions, durations, sizes and limits."""

import enum
import math
import os
import re
import shlex
from _blake2 import blake2s  # hashlib would load OpenSSL into every client.
from collections.abc import Mapping, Sequence
from functools import lru_cache

MAIN_APP = "main"
"""The name of the app that the main config file describes."""

RLIMITS = ("cpu", "as", "data", "nofile", "nproc", "fsize", "core")
MAX_SECONDS = 1000 * 365 * 86400
_MAX_VARIABLE = 32 * os.sysconf("SC_PAGESIZE")
"""Linux's limit on one string that is given to a new program."""


class Status(enum.StrEnum):
    """Where a task stands. Each compares equal to its name in lower case."""

    PENDING = "pending"
    RUNNING = "running"
    COMPLETE = "complete"
    ERROR = "error"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"

    @property
    def is_over(self) -> bool:
        return self not in (Status.PENDING, Status.RUNNING)

    @property
    def is_failure(self) -> bool:
        return self in (Status.ERROR, Status.TIMEOUT, Status.INTERRUPTED)


class Level(enum.IntEnum):
    """Log levels, numbered as the `logging` module numbers them."""

    DEBUG = 10
    INFO = 20
    NOTICE = 25
    WARN = 30
    ERROR = 40


class Command:
    """A program to run: a line for `/bin/sh -c`, or a list of the program and its arguments."""

    __slots__ = ("command",)

    def __init__(self, command: str | Sequence[str | os.PathLike[str]]) -> None:
        self.command: str | list[str] = (
            command
            if isinstance(command, str)
            else [os.fspath(word) if isinstance(word, os.PathLike) else word for word in command]
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Command) and self.command == other.command

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"Command({self.command!r})"

    def __str__(self) -> str:
        return self.command if isinstance(self.command, str) else shlex.join(self.command)


Action = str | Command
"""What to run: a callable's name, in the spelling that its author used, or a program."""


def public_name(action: Action) -> str:
    """An action's name where others can read it, as in the log: `pkg.mod:func`, or `pg_dump-3fa91c07`.

    A command's arguments may hold secrets, so it goes by its program and a digest of the whole.
    """
    return _command_name(str(action)) if isinstance(action, Command) else action


@lru_cache(256)
def _command_name(line: str) -> str:
    digest = blake2s(line.encode(errors="surrogatepass"), digest_size=4).hexdigest()
    return f"{program_of(line)}-{digest}"


def program_of(line: str) -> str:
    """The program that a shell line starts with, past its variables and a `cd`. It is never an argument."""
    word = r"""(?:[^\s'"\\`;&|<>(){}]|\\.|'[^']*'|"(?:[^"\\`(]|\\.)*")"""
    lead = rf"\w+={word}*+\s+|cd\s+{word}++\s*(?:&&|;)\s*|(?:env|exec|nice|nohup)\s+(?!-)"
    found = re.match(rf"[\s({{]*(?:{lead})*+({word}++)", line)
    name = found[1].replace("'", "").replace('"', "") if found else "="
    name = "" if "=" in name else name.rpartition("/")[2]
    return name[:40] if re.fullmatch(r"\w[\w.+-]*", name) else "sh"


def parse_action(value: object) -> Action:
    """An action from its JSON form: a name, `[class, method]` or `{"command": ...}`."""
    match value:
        case str():
            split_name(value)
            return value
        case [str(owner), str(method)]:
            return parse_action(f"{owner}::{method}")
        case {"command": command, **rest} if not rest:
            return parse_command(command)
    raise ValueError('an action is "pkg.mod:func", ["pkg.mod.Class", "method"] or {"command": ...}')


def parse_command(value: object) -> Command:
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise ValueError("a command is a shell line, or a list of strings")
    if not words or not words[0].strip():
        raise ValueError("a command cannot be empty")
    if any("\0" in word for word in words):
        raise ValueError("a command cannot hold a NUL character")
    return Command(value if isinstance(value, str) else words)


@lru_cache(256)
def split_name(name: str) -> tuple[str, tuple[str, ...]]:
    """The module and the attribute path that a callable's name stands for, in any of its spellings."""
    if len(name) > 1000:
        raise ValueError("the name of a callable is at most 1,000 characters")
    if "::" in name:
        owner, _, method = name.lstrip("\\").replace("\\", ".").partition("::")
        module, dot, cls = owner.rpartition(".")
        module, attributes = (module, [cls, method]) if dot else (cls, [method])
    else:
        module, _, path = name.partition(":")
        attributes = path.split(".")
    # A module is a file, so its name may be one that no import statement could spell.
    if all(map(str.isidentifier, attributes)) and re.fullmatch(r"[\w-]+(\.[\w-]+)*", module):
        return module, tuple(attributes)
    raise ValueError('not the name of a callable: write "pkg.mod:func" or "pkg.mod:Class.method"')


_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"


def parse_duration(value: object) -> float:
    """Seconds, from a number or from text such as "90s", "8h" or "1h 30m"."""
    if isinstance(value, str):
        text = value.strip().lower()
        part = rf"({_NUMBER})\s*(ms|min|[smhdw])\s*"
        if re.fullmatch(_NUMBER, text):
            value = float(text)
        elif re.fullmatch(f"(?:{part})+", text):
            value = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError('not a duration: write seconds, or text such as "90s", "15m", "8h" or "7d"')
    if not 0 <= value <= MAX_SECONDS:
        raise ValueError("a duration lies between 0 seconds and 1,000 years")
    return float(value)


def format_duration(seconds: float) -> str:
    """Text such as "12ms", "1.5s" or "2h 30m", to the precision that a reader wants."""
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.3g}ms" if seconds >= 0.001 else f"{seconds * 1000:.2f}ms"
    if seconds < 59.95:
        return f"{seconds:.3g}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    day, hour = divmod(hours, 24)
    parts = [(day, "d"), (hour, "h"), (minute, "m"), (second, "s")]
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)


def parse_size(value: object) -> int:
    """Bytes, from a number or from text such as "512M". Units are powers of 1,024."""
    if isinstance(value, str) and (
        match := re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])i?)?b?", value.strip().lower())
    ):
        value = float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 2**63:
        raise ValueError('not a size: write bytes, or text such as "64K", "512M" or "2G"')
    return int(value)


def format_size(size: float) -> str:
    for unit in ("B", "K", "M", "G"):
        if size < 1024:
            return f"{size:.1f}".removesuffix(".0") + unit
        size /= 1024
    return f"{size:.1f}".removesuffix(".0") + "T"


def parse_rlimit(name: str, value: object) -> int:
    """One resource limit, in the kernel's unit: seconds, bytes or a count."""
    if name not in RLIMITS:
        raise ValueError(f"not a resource limit: choose from {', '.join(RLIMITS)}")
    if name == "cpu":
        return math.ceil(parse_duration(value))
    if name not in ("nofile", "nproc"):
        return parse_size(value)
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < 2**63:
        raise ValueError("not a count: write a whole number, 0 or more")
    return value


def check_queue_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.:/-]{0,199}", name):
        raise ValueError(
            "a queue's name is up to 200 letters, digits and _ . : / -, with none of . : / - first"
        )
    return name


def check_environment(variables: Mapping[str, str]) -> None:
    """Refuses what no process could be given. The message leaves values out: they may be secrets."""
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name:
            raise ValueError(f"{name!r} cannot be the name of an environment variable")
        if "\0" in value:
            raise ValueError(f"the value of {name} holds a NUL character")
        if len(f"{name}={value}".encode(errors="replace")) >= _MAX_VARIABLE:
            limit = format_size(_MAX_VARIABLE)
            raise ValueError(f"the variable {name[:100]} is over {limit}, which no program can start with")


def printable(text: str) -> str:
    """Someone's text with its line breaks, escape sequences and other controls spelt out. Tabs stay."""
    if text.isprintable():
        return text
    return re.sub(
        r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
        lambda control: ascii(control[0])[1:-1],
        text,
    )


def headline(error: str) -> str:
    """The line that names the exception, or else the last. The start of the error may have been cut off.

    Notes, more of the message or an exception group's members may follow that line.
    """
    lines = error.strip("\n").split("\n")
    # A group is drawn with margins and rules. If its own line is cut off, its last member stands for it.
    outer = [line.removeprefix("  | ") for line in lines]
    inner = [re.sub(r"^ +\| ", "", line) for line in lines if not re.match(r" +\+[-+]", line)]
    return _line_after_frames(outer) or _line_after_frames(inner) or (inner or lines)[-1]


def _line_after_frames(lines: list[str]) -> str | None:
    found, is_in_frames = None, False
    for line in lines:
        if line.startswith('  File "'):
            is_in_frames = True
        elif is_in_frames and not line.startswith(" "):
            found, is_in_frames = line, False
    return found
