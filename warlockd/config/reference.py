"""Writes the JSON Schemas and the reference page. In the checkout: `python -m warlockd.config.reference`."""

import enum
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import fields

from warlockd.config.schedule_settings import Schedule
from warlockd.config.settings import Setting, Settings, Table, declared

_INTRODUCTION = """\
# Settings

Every setting of a config file. [Configuration](configuration.md) says how the files are found, merged and
reloaded. This page is generated from `warlockd/config/settings.py` by `python -m warlockd.config.reference`.

| Kind of value | How to write it |
|---|---|
| duration | Seconds, or text with the units `ms`, `s`, `m`, `h`, `d` and `w`: `90`, `"15m"`, `"1h 30m"` |
| size | Bytes, or text with the units `K`, `M`, `G` and `T`, which are powers of 1,024: `"512M"` |
| path | Absolute, or relative to the folder of the file that it is written in |
| callable | `"pkg.mod:func"`, `"pkg.mod:Class.method"`, `"pkg.mod.Class::method"` or `["pkg.mod.Class", "method"]` |
| action | A callable, or a program: `{"command": "shell line"}` or `{"command": ["program", "argument"]}` |

Settings marked † concern the whole daemon, so only the main file may set them.
"""  # noqa: E501


def generated_files() -> dict[str, str]:
    """Each file's text, by its path in the checkout."""
    schemas = {"etc/warlockd.schema.json": schema(is_main=True), "etc/app.schema.json": schema(is_main=False)}
    return {
        "docs/settings.md": "\n".join([_INTRODUCTION, *_sections(Settings, ""), *_sections(Schedule, "")]),
        **{path: json.dumps(content, indent=2) + "\n" for path, content in schemas.items()},
    }


def schema(*, is_main: bool) -> dict[str, object]:
    environment = _table_schema(Settings, is_main)
    schedules = {"description": "What to run, and when.", "type": "array"}
    environment["properties"]["schedule"] = {**schedules, "items": {"$ref": "#/definitions/schedule"}}
    schedule = _table_schema(Schedule, is_main)
    schedule |= {"required": ["when"], "oneOf": [{"required": ["action"]}, {"required": ["command"]}]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "warlockd: the main config file" if is_main else "warlockd: an app's file in conf.d",
        "type": "object",
        "properties": {
            "$schema": {"type": "string"},
            **{
                name: {"$ref": f"#/definitions/environment/properties/{name}"}
                for name in environment["properties"]
            },
        },
        "additionalProperties": {"$ref": "#/definitions/environment"},
        "definitions": {"environment": environment, "schedule": schedule},
    }


def _table_schema(table: type[Table], is_main: bool) -> dict[str, Any]:
    properties: dict[str, object] = {}
    for name, member in declared(table).items():
        if not isinstance(member, Setting):
            if (inner := _table_schema(member, is_main))["properties"]:
                properties[name] = inner
        elif is_main or not member.main_only:
            default = _default(table, name, member).replace("`", "")
            prose = member.prose if default == "none" else f"{member.prose} Default: {default}."
            properties[name] = {"description": prose, **member.kind.schema}
            if member.alias:
                properties[member.alias] = {"description": f"The same as {name}.", **member.kind.schema}
    return {
        "description": table.__doc__,
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
    }


def _sections(table: type[Table], prefix: str) -> Iterator[str]:
    title = {Settings: "Top level", Schedule: "`schedule`"}.get(table, f"`{prefix.rstrip('.')}`")
    yield from (
        f"## {title}\n",
        f"{table.__doc__}\n",
        "| Setting | Value | Default | Meaning |",
        "|---" * 4 + "|",
    )
    for name, member in declared(table).items():
        if isinstance(member, Setting):
            mark = " †" if member.main_only else ""
            prose = f"{member.prose} Also spelt `{member.alias}`." if member.alias else member.prose
            default = _default(table, name, member)
            yield f"| `{prefix}{name}`{mark} | {member.kind.name} | {default} | {prose} |"
    yield ""
    for name, member in declared(table).items():
        if not isinstance(member, Setting):
            yield from _sections(member, f"{prefix}{name}.")


def _default(table: type[Table], name: str, setting: Setting) -> str:
    value = next(field.default for field in fields(table) if field.name == name)
    if isinstance(value, enum.Enum):
        value = value.name.lower()
    return setting.default or (f"`{json.dumps(value)}`" if isinstance(value, str | int | float) else "none")


if __name__ == "__main__":
    for path, text in generated_files().items():
        Path(path).write_text(text, encoding="utf-8")
