"""The kinds of value that settings take. Each has a name for the manual, a check and a JSON Schema."""

import datetime
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from warlockd import model
from warlockd.config.syntax import REPEATED
from warlockd.protocol import MAX_DEPTH
from warlockd.schedule.zones import check_timezone

Schema = Mapping[str, object]

ANY_EXIT_CODE = tuple(range(256))
_UMASKS_IN_DECIMAL = {22, 26, 27, 37, 66, 77, 117, 137, 177, 277, 377}
"""The usual umasks as people say them. Taken as numbers, they would be other and stranger masks."""


class Kind(NamedTuple):
    """A kind of single value, such as a duration or a path."""

    name: str
    parse: Callable[[Any], object]
    """Returns the checked value, or raises ValueError with the cause and the cure."""
    schema: Schema
    secret: bool = False
    """Whether messages must leave the value out."""


class MapKind(NamedTuple):
    """A table whose keys the user chooses. An environment or an app adds to it, key by key."""

    name: str
    parse: Callable[[str, Any], object]
    schema: Schema
    secret: bool = False


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("not text: put it in double quotes")
    if not value.isprintable() and re.search("[\0\ud800-\udfff]", value):
        raise ValueError("holds a NUL character or half a surrogate pair: remove it")
    return value


def _text(value: object) -> str:
    if text := _string(value).strip():
        return text
    raise ValueError("cannot be empty: give it a value, or leave the setting out")


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("write true or false, without quotes")
    return value


def whole(least: int, most: int = 1_000_000) -> Kind:
    def parse(value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, int | float) or value % 1 != 0:
            raise ValueError("write a whole number, without quotes")
        if not least <= value <= most:
            raise ValueError(f"out of range: write a number from {least} to {most:,}")
        return int(value)

    return Kind("whole number", parse, {"type": "integer", "minimum": least, "maximum": most})


def choice(meanings: Mapping[str, object]) -> Kind:
    def parse(value: object) -> object:
        if isinstance(value, str) and (word := value.strip().lower()) in meanings:
            return meanings[word]
        raise ValueError(f"choose from {', '.join(meanings)}")

    return Kind(", ".join(f"`{word}`" for word in meanings), parse, {"enum": list(meanings)})


def _factor(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1 <= value <= 1000:
        raise ValueError("write a number from 1 to 1,000, without quotes")
    return float(value)


def _umask(value: object) -> int:
    if isinstance(value, str) and (match := re.fullmatch(r"(?:0o)?0*([0-7]{1,3})", value.strip().lower())):
        return int(match[1], 8)
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value <= 0o777:
        raise ValueError('not a umask: write three octal digits in quotes, such as "027"')
    if value in _UMASKS_IN_DECIMAL:
        raise ValueError(
            f'this number is {value:03o} in octal: write "{value:03}" or "{value:03o}", in quotes'
        )
    return value


def _exit_codes(value: object) -> tuple[int, ...]:
    if isinstance(value, str) and value.strip().lower() == "any":
        return ANY_EXIT_CODE
    codes: list[Any] = value if isinstance(value, list) else [value]
    if not codes or not all(type(code) is int and code in ANY_EXIT_CODE for code in codes):
        raise ValueError('write a list of exit codes from 0 to 255, such as [0, 1], or "any"')
    return tuple(sorted(set(codes)))


def _names(value: object) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError('write a list of names, such as ["one", "two"]')
    return tuple(map(_text, names))


def _modules(value: object) -> tuple[str, ...]:
    modules = _names(value)
    if not all(re.fullmatch(r"[\w-]+(\.[\w-]+)*", module) for module in modules):
        raise ValueError('write each module as in an import, such as ["shop.models", "numpy"]')
    return modules


def _json(value: object, depth: int = 0) -> object:
    if isinstance(value, list | dict):
        if depth >= MAX_DEPTH:
            raise ValueError(f"nested too deep: the limit is {MAX_DEPTH} lists and tables")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if item is REPEATED:
                raise ValueError(f"the key {key!r} is set twice: remove one")
            _json(key)
            _json(item, depth + 1)
    elif isinstance(value, str):
        _string(value.replace("\0", ""))
    return value


def _action(value: object) -> model.Action:
    return model.parse_action(value.strip() if isinstance(value, str) else _json(value))


def _callable(value: object) -> model.Action:
    action = _action(value)
    if isinstance(action, model.Command):
        raise ValueError('this runs inside the task\'s own process, so write a callable: "pkg.mod:func"')
    return action


def _when(value: object) -> str | float:
    """Checks only the type of a `when`, since its meaning depends on the time zone."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError('write text such as "30 2 * * *", "@daily" or "@every 5m", or a Unix timestamp')
    return _string(value) if isinstance(value, str) else value


def _variable(name: str, value: object) -> str:
    if "=" in name:
        raise ValueError("a name cannot hold =: write the name as the key, and the rest as its value")
    # A fraction is refused because 3.10 would arrive as "3.1".
    text = str(value).lower() if isinstance(value, int) else _string(value)
    model.check_environment({_string(name): text})
    return text


def _queue_limit(name: str, value: object) -> object:
    model.check_queue_name(name)
    return SLOTS.parse(value)


def _table(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


_TEXT = {"type": "string", "minLength": 1}
_WORDS = {"anyOf": [_TEXT, {"type": "array", "items": {"type": "string"}}]}
_QUANTITY = {"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "pattern": r"^\s*[0-9.]"}]}
_EXIT_CODE = {"type": "integer", "minimum": 0, "maximum": 255}
_CALLABLES = [_TEXT, {"type": "array", "items": _TEXT, "minItems": 2, "maxItems": 2}]
_PROGRAM = {
    "type": "object",
    "properties": {"command": _WORDS},
    "required": ["command"],
    "additionalProperties": False,
}

TEXT = Kind("text", _text, _TEXT)
PATH = Kind("path", _text, _TEXT)
FLAG = Kind("true or false", _flag, {"type": "boolean"})
COUNT = whole(0)
SLOTS = whole(1)
FACTOR = Kind("number", _factor, {"type": "number", "minimum": 1, "maximum": 1000})
DURATION = Kind("duration", model.parse_duration, _QUANTITY)
SIZE = Kind("size", model.parse_size, _QUANTITY)
UMASK = Kind("octal digits", _umask, {"type": ["string", "integer"]})
INPUT = Kind("text", _string, {"type": "string"}, secret=True)
EXIT_CODES = Kind(
    "list of numbers",
    _exit_codes,
    {"anyOf": [{"type": "array", "items": _EXIT_CODE, "minItems": 1}, _EXIT_CODE, {"const": "any"}]},
)
NAMES = Kind("list of names", _names, _WORDS)
MODULES = Kind("list of modules", _modules, _WORDS)
TIMEZONE = Kind("time zone", lambda value: check_timezone(_text(value)), _TEXT)
QUEUE = Kind("text", lambda value: model.check_queue_name(_text(value)), _TEXT)
LEVEL = choice({**{level.name.lower(): level for level in model.Level}, "warning": model.Level.WARN})
WHEN = Kind("text or number", _when, {"type": ["string", "number"]})
ACTION = Kind("action", _action, {"anyOf": [*_CALLABLES, _PROGRAM]})
CALLABLE = Kind("callable", _callable, {"anyOf": _CALLABLES})
COMMAND = Kind("text or list", lambda value: model.parse_command(_json(value)), _WORDS, secret=True)
ARGUMENT = Kind("any value", lambda value: (_json(value),), {}, secret=True)
VARIABLES = MapKind("table", _variable, _table({"type": ["string", "integer", "boolean"]}), secret=True)
QUEUES = MapKind("table", _queue_limit, _table(SLOTS.schema))
RLIMITS = MapKind(
    "table",
    model.parse_rlimit,
    {"type": "object", "properties": dict.fromkeys(model.RLIMITS, _QUANTITY), "additionalProperties": False},
)
