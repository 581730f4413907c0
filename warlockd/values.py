"""Arguments, results and events as plain JSON, with their types beside them.

A value that JSON lacks is written as text, and a set as a list. A second JSON value, shaped like the first,
says what to turn back. Since the two are kept apart, no data is ever mistaken for a type, and a reader that
ignores the types still gets good JSON. The type of a value is one of these:

- null, if the value is plain.
- A name such as "decimal". For "datetime" and "time", ";fold" may follow, and then ";zone=KEY" or
  ";name=TEXT".
- An object with the types of a dict's or a list's items, by key or index. Plain items are left out.
- A list such as ["set", TYPE, ...], with the type of each item, or with one type for all of them. It begins
  with "list", "set" or "frozenset", or inside a set with "tuple".

Runners load this file by its path, so it imports nothing of warlockd's, and other modules only as needed.
"""

import json
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Pair = tuple[Any, Any]

MAX_DEPTH = 200

_MAX_DIGITS = 4300
"""Python refuses to read a longer integer from text, unless a program lifts that limit."""
_MAX_BITS = 14_284
"""An integer of up to this many bits has no more digits than that."""
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH}, or holds itself"
_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}

_dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_dumps_sorted = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode
_CONVERTED_KEY = r'":(?<=[0-9el]":)(?:(?<=[0-9]":)|(?<=true":)|(?<=false":)|(?<=null":))'


def encode(value: object, *, is_result: bool = False) -> tuple[str, str | None]:
    """Returns the JSON of the value, and the JSON of its types unless all of it is plain.

    A result may also hold enums, dataclasses, pydantic models and numpy scalars, which become plain values.
    Raises TypeError or ValueError. The caller checks the length of the text, and the depth of plain values.
    """
    if (text := encode_if_plain(value)) is not None:
        return text, None
    try:
        plain, kind = _Splitter(is_result).split(value, 0)
        text, types = _dumps(plain), None if kind is None else _dumps(kind)
        text.encode()
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except UnicodeEncodeError:  # The message may be logged, so it quotes nothing of the value.
        raise ValueError("it holds text that is not UTF-8, which JSON cannot carry: use bytes") from None
    return text, types


def encode_if_plain(value: object) -> str | None:
    """The fast way, which leaves all the work to C. Returns None if the value needs a closer look."""
    try:
        text = _dumps(value)
        if not text.isascii():
            text.encode()
        if "{" in text and re.search(_CONVERTED_KEY, text):
            _dumps_sorted(value)  # Keys can collide only if their types are mixed, and then sorting fails.
    except (TypeError, ValueError, RecursionError):
        return None
    if len(text) > _MAX_DIGITS and not 0 < sys.get_int_max_str_digits() <= _MAX_DIGITS:
        return None
    return text


def restore(plain: "Any", types: "Any") -> "Any":
    """Undoes `encode`, given both of its texts as parsed JSON. Raises ValueError if they do not fit."""
    try:
        return plain if types is None else _join(plain, types)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"the value does not fit its types ({error!r:.200})") from None


class _Splitter:
    """Takes a value apart into its plain form and its type.

    Classes are recognised by name, so that nothing is imported for the test, and so that it still works
    while a tool such as freezegun has replaced `datetime.datetime`.
    """

    def __init__(self, is_result: bool, last_resort: "Callable[[Any], Any] | None" = None) -> None:
        self._is_result = is_result
        self._last_resort = last_resort

    def split(self, value: "Any", depth: int, *, in_set: bool = False) -> "Pair":
        if value is None or isinstance(value, str):
            return value, None
        if isinstance(value, int):
            return (value, None) if value.bit_length() <= _MAX_BITS else (hex(value), "int")
        if isinstance(value, float):
            text = float.__repr__(value)
            return (json.dumps(value), "float") if text[-1] in "nf" else (value, None)
        if isinstance(value, dict | list | tuple | set | frozenset):
            if depth >= MAX_DEPTH:
                raise ValueError(_TOO_DEEP)
            if isinstance(value, dict):
                return self._split_dict(value, depth + 1)
            return self._split_items(value, depth + 1, in_set)
        for cls in type(value).__mro__:
            if write := _WRITERS.get((cls.__module__, cls.__name__)):
                return self._split_scalar(value, cls, write)
        splitter, simpler = self._simplify(value)
        return splitter.split(simpler, depth, in_set=in_set)

    def _split_dict(self, value: "dict[Any, Any]", depth: int) -> "Pair":
        plain, types = {}, {}
        for key, item in value.items():
            name = key if type(key) is str else self._name_of(key)
            if name in plain:
                raise ValueError(f"two keys of a dict would both become {name!r:.100}: use keys of one type")
            plain[name], kind = self.split(item, depth)
            if kind is not None:
                types[name] = kind
        return plain, types or None

    def _name_of(self, key: object) -> str:
        if isinstance(key, str):
            return str.__str__(key)
        if key is None or isinstance(key, int | float):
            return _dumps(key)
        try:
            splitter, simpler = self._simplify(key)
            return splitter._name_of(simpler)
        except TypeError:
            raise TypeError(f"a dict has a key of type {type(key).__name__}: use text or numbers") from None

    def _split_items(self, value: "Any", depth: int, in_set: bool) -> "Pair":
        is_set = isinstance(value, set | frozenset)
        pairs = [self.split(item, depth, in_set=in_set or is_set) for item in value]
        container = "tuple" if in_set and isinstance(value, tuple) else "list"
        if is_set:
            pairs.sort(key=repr)  # Equal sets must give equal text, or equal intervals would differ.
            container = "frozenset" if isinstance(value, frozenset) else "set"
        if container != "list" and not all(map(_is_hashable, pairs)):
            container = "list"  # A set of frozen dataclasses has become a set of dicts.
        plain, types = [item for item, _ in pairs], [kind for _, kind in pairs]
        if types and types.count(types[0]) == len(types):
            del types[1:]
        if container == "list" and (len(types) != 1 or types[0] is None):
            return plain, {str(at): kind for at, kind in enumerate(types) if kind is not None} or None
        return plain, [container, *types]

    def _split_scalar(self, value: "Any", cls: type, write: "Callable[[Any, Any], Pair]") -> "Pair":
        if type(value) is not cls and cls.__module__ == "datetime":
            # pandas has subclasses that hold what the base class cannot: NaT, and nanoseconds.
            is_missing = value != value
            if is_missing and self._is_result:
                return None, None
            has_nanoseconds = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)
            if is_missing or (has_nanoseconds and not self._is_result):
                raise ValueError(f"{value!r} does not fit a {cls.__name__}: convert it first")
        return write(cls, value)

    def _simplify(self, value: "Any") -> "tuple[_Splitter, Any]":
        """Returns what stands for an object in a result, and the splitter to go on with."""
        bases = {(cls.__module__, cls.__name__) for cls in type(value).__mro__}
        if self._is_result:
            if ("enum", "Enum") in bases:
                return self, value.value
            if ("numpy", "generic") in bases and (item := _from_numpy(value)) is not value:
                return self, item
            if ("pydantic.main", "BaseModel") in bases and hasattr(value, "model_dump"):
                # pydantic knows how to write the URLs, paths and secrets that a model may hold.
                return _Splitter(True, sys.modules["pydantic_core"].to_jsonable_python), value.model_dump()
            if bases & {("pydantic.main", "BaseModel"), ("pydantic.v1.main", "BaseModel")}:
                return _Splitter(True, value.__json_encoder__), value.dict()
            if hasattr(type(value), "__dataclass_fields__"):
                import dataclasses

                return self, {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if self._last_resort:
            return _Splitter(True), self._last_resort(value)
        cure = "call its tolist()" if ("numpy", "ndarray") in bases else "convert it to plain values"
        raise TypeError(f"JSON cannot carry a value of type {type(value).__name__}: {cure}")


def _is_hashable(pair: "Pair") -> bool:
    plain, kind = pair
    return not isinstance(plain, dict | list) or (
        isinstance(kind, list) and kind[0] in ("tuple", "frozenset")
    )


def _from_numpy(value: "Any") -> "Any":
    kind, item = value.dtype.kind, value.item()
    if kind in "mM" and isinstance(item, int):
        # numpy gives a bare integer for a time that is too fine or too large for `datetime`.
        is_fine = value.dtype.str.endswith(("ns]", "ps]", "fs]", "as]"))
        return value.astype(f"{kind}8[us]").item() if is_fine else value
    if kind == "f":
        return float(item)
    return value if type(item) is type(value) else item


def _write_clock(cls: "Any", value: "Any") -> "Pair":
    kind, zone = cls.__name__ + (";fold" if value.fold else ""), value.tzinfo
    if isinstance(key := getattr(zone, "key", None), str):
        kind += f";zone={key}"
    elif zone is not None and (name := value.tzname()) and not re.fullmatch(r"UTC([-+][\d:.]+)?", name):
        kind += f";name={name}"
    return cls.isoformat(value), kind


def _write_timedelta(cls: "Any", value: "Any") -> "Pair":
    size = cls.__abs__(value)
    seconds = f"{size.seconds}.{size.microseconds:06}".rstrip("0").rstrip(".")
    return f"{'-' if cls.days.__get__(value) < 0 else ''}P{size.days}DT{seconds}S", "timedelta"


def _write_bytes(cls: type, value: bytes) -> "Pair":
    import binascii

    return binascii.b2a_base64(value, newline=False).decode(), cls.__name__


_WRITERS: "dict[tuple[str, str], Callable[[Any, Any], Pair]]" = {
    ("datetime", "datetime"): _write_clock,
    ("datetime", "time"): _write_clock,
    ("datetime", "date"): lambda cls, value: (cls.isoformat(value), "date"),
    ("datetime", "timedelta"): _write_timedelta,
    ("decimal", "Decimal"): lambda cls, value: (cls.__str__(value), "decimal"),
    ("uuid", "UUID"): lambda cls, value: (cls.__str__(value), "uuid"),
    ("builtins", "bytes"): _write_bytes,
    ("builtins", "bytearray"): _write_bytes,
}


def _join(plain: "Any", kind: "Any") -> "Any":
    if kind is None:
        return plain
    if isinstance(kind, str):
        if not isinstance(plain, str):
            raise TypeError(f"a {kind} is written as text")
        return _read_scalar(plain, kind)
    if isinstance(kind, dict):
        joined = plain.copy()
        for name, inner in kind.items():
            key = int(name) if isinstance(plain, list) else name
            joined[key] = _join(plain[key], inner)
        return joined
    container, *kinds = kind
    if not isinstance(plain, list):
        raise TypeError(f"a {container} is written as a list")
    pairs = zip(plain, kinds * len(plain) if len(kinds) == 1 else kinds, strict=True)
    return _CONTAINERS[container]([_join(item, inner) for item, inner in pairs])


def _read_scalar(text: str, kind: str) -> object:
    match kind.partition(";")[0]:
        case "float":
            return float(text)
        case "int":
            return int(text, 16)
        case "decimal":
            return __import__("decimal").Decimal(text)
        case "uuid":
            return __import__("uuid").UUID(text)
        case "bytes" | "bytearray":
            data = __import__("binascii").a2b_base64(text, strict_mode=True)
            return data if kind == "bytes" else bytearray(data)
        case "date":
            return __import__("datetime").date.fromisoformat(text)
        case "timedelta":
            return _read_timedelta(text)
        case "datetime" | "time":
            return _read_clock(text, kind)
    raise ValueError(f"this version of warlockd knows no type {kind}")


def _read_timedelta(text: str) -> object:
    from datetime import timedelta

    if not (match := re.fullmatch(r"(-?)P(\d+)DT(\d+)(?:\.(\d{1,6}))?S", text)):
        raise ValueError(f"{text} is not a duration such as P1DT2.5S")
    sign, days, seconds, fraction = match.groups("")
    size = timedelta(int(days), int(seconds), int(fraction.ljust(6, "0")))
    return -size if sign else size


def _read_clock(text: str, kind: str) -> object:
    import datetime

    name, _, details = kind.partition(";")
    value = getattr(datetime, name).fromisoformat(text)
    if details.startswith("fold"):
        value, details = value.replace(fold=1), details[len("fold;") :]
    what, _, label = details.partition("=")
    offset = value.utcoffset()
    if what == "name" and offset is not None:
        return value.replace(tzinfo=datetime.timezone(offset, label))
    if what == "zone":
        from zoneinfo import ZoneInfo

        # Where this host lacks the zone, or has other rules for it, the offset keeps the instant right.
        try:
            zoned = value.replace(tzinfo=ZoneInfo(label))
        except (LookupError, ValueError, OSError):
            return value
        return zoned if zoned.utcoffset() == offset else value
    return value
