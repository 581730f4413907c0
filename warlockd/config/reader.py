"""Checks a table against its declaration, noting every error and keeping every good value."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from msgspec.structs import replace

from warlockd.config.kinds import ACTION, CALLABLE, Kind, MapKind
from warlockd.config.schedule_settings import Schedule
from warlockd.config.settings import Setting, Settings, Table, declared
from warlockd.config.syntax import REPEATED
from warlockd.model import printable

Values = dict[str, Any]
"""The parsed values of the settings that one table gave."""
SomeTable = TypeVar("SomeTable", bound=Table)


class Reader:
    """Parses tables of settings. It collects errors in `errors`, so one pass reports them all."""

    def __init__(self, *, is_main: bool) -> None:
        self.is_main = is_main
        self.errors: list[str] = []

    def refuse(self, path: str, cause: object) -> None:
        self.errors.append(printable(f"{path}: {cause}"))

    def refuse_value(self, path: str, value: object, cause: object) -> None:
        if value is REPEATED:
            self.refuse(path, "is set twice: remove one")
            return
        shown = show(value)
        self.refuse(path, cause if shown in str(cause) and isinstance(value, str) else f"{shown}: {cause}")

    def read_table(self, table: type[Table], given: Mapping[str, object], prefix: str) -> Values:
        values: Values = {}
        members = declared(table)
        for key, value in given.items():
            if value is REPEATED:
                self.refuse_value(prefix + key, value, None)
                continue
            name = key if key in members else self._find_alias(table, key, given, prefix)
            # A null means that the setting is left out, except in `args`, where it is the argument.
            if name is None or (value is None and name != "args"):
                continue
            member = members[name]
            if not isinstance(member, Setting):
                if isinstance(value, dict):
                    values[name] = self.read_table(member, value, f"{prefix}{key}.")
                else:
                    self.refuse_value(prefix + key, value, f"write a table, with {_keys(member)}")
            elif member.main_only and not self.is_main:
                self.refuse(prefix + key, "concerns the whole daemon: move it to the main config file")
            elif isinstance(member.kind, MapKind):
                values[name] = self._read_map(member.kind, value, prefix + key)
            else:
                try:
                    values[name] = member.kind.parse(value)
                except ValueError as error:
                    is_secret = member.kind.secret or _may_be_command(member.kind, value)
                    self._refuse_setting(prefix + key, value, error, is_secret)
        return values

    def _read_map(self, kind: MapKind, given: object, path: str) -> Values:
        values: Values = {}
        if not isinstance(given, dict):
            self._refuse_setting(path, given, "write a table of names and values", kind.secret)
            return values
        for name, value in given.items():
            try:
                values[name] = kind.parse(name, value)
            except ValueError as error:
                self._refuse_setting(f"{path}.{_shorten(name.partition('=')[0])}", value, error, kind.secret)
        return values

    def _refuse_setting(self, path: str, value: object, cause: object, secret: bool) -> None:
        if secret and value is not REPEATED:
            self.refuse(path, cause)
        else:
            self.refuse_value(path, value, cause)

    def _find_alias(
        self, table: type[Table], key: str, given: Mapping[str, object], prefix: str
    ) -> str | None:
        for name, member in declared(table).items():
            if isinstance(member, Setting) and member.alias == key:
                if name in given:
                    self.refuse(prefix + key, f"is set twice, since it is the same as {name}: remove one")
                return name
        key = _shorten(key)
        self.refuse(prefix + key, f"unknown setting: {_cure_for_unknown(table, key)}")
        return None


def _may_be_command(kind: Kind, value: object) -> bool:
    """Whether a command, whose arguments may be secrets, has been written in place of a callable."""
    return kind in (ACTION, CALLABLE) and (isinstance(value, list) or len(str(value).split()) > 1)


def overlay(base: SomeTable, values: Values) -> SomeTable:
    """`base` with `values` on top. Tables are merged, and everything else is replaced."""
    changes = dict(values)
    for name, value in values.items():
        if isinstance(below := getattr(base, name), Table):
            changes[name] = overlay(below, value)
        elif isinstance(below, dict):
            changes[name] = below | value
    return replace(base, **changes)


def show(value: object, *, is_nested: bool = False) -> str:
    """A value for a message: short, and without the contents of tables, where secrets live."""
    if isinstance(value, dict) or value is REPEATED:
        return "{...}"
    if isinstance(value, list):
        if is_nested:
            return "[...]"
        rest = ", ..." if len(value) > 6 else ""
        return f"[{', '.join(show(item, is_nested=True) for item in value[:6])}{rest}]"
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge number"
    if isinstance(value, str):
        return json.dumps(_shorten(value), ensure_ascii=False)
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


def _shorten(text: str) -> str:
    return text if len(text) <= 120 else f"{text[:117]}..."


def keys_of(table: type[Table]) -> list[str]:
    return [*declared(table), "schedule"] if table is Settings else list(declared(table))


def _keys(table: type[Table]) -> str:
    return ", ".join(keys_of(table))


def nearest(word: str, candidates: list[str]) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(word.strip().lower(), candidates, n=1, cutoff=0.7)), None)


@lru_cache(maxsize=64)
def _cure_for_unknown(table: type[Table], key: str) -> str:
    if "." in key and key.partition(".")[0] in declared(table):
        return "write each part of the name as a table of its own, one inside the other"
    if match := nearest(key, keys_of(table)):
        return f"did you mean {match}?"
    homes = [path for path in _paths(Settings, "") if path.rpartition(".")[2] == key]
    if key in declared(Schedule) and not homes:
        return "it belongs in a schedule"
    if homes == [key] or key in keys_of(Settings):
        return "it belongs at the top level, which in TOML is above the first [heading]"
    return f"did you mean {' or '.join(homes)}?" if homes else f"choose from {_keys(table)}"


def _paths(table: type[Table], prefix: str) -> Iterator[str]:
    for name, member in declared(table).items():
        yield prefix + name
        if not isinstance(member, Setting):
            yield from _paths(member, f"{prefix}{name}.")
