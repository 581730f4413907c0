"""From a file's bytes to plain tables and lists, whether it is JSON or TOML."""

import json
import re

from warlockd.model import printable

REPEATED = object()
"""Stands for the value of a key that a JSON object has twice, so that it is reported with its path."""


def parse_document(path: str, content: bytes) -> dict[str, object]:
    """Raises ValueError with the place and the cause. No line is quoted, since it may hold a secret."""
    text = decode(content)
    name = path.lower()
    is_json = name.endswith(".json") or (not name.endswith(".toml") and text.lstrip().startswith("{"))
    try:
        return _parse_json(text) if is_json else _parse_toml(text)
    except RecursionError:
        raise ValueError("lists and tables are nested too deep: the limit is 200") from None


def decode(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text: save the file as UTF-8") from None


def is_blank(content: bytes) -> bool:
    return not content.removeprefix(b"\xef\xbb\xbf").strip()


def name_lookalike(line: str) -> str:
    """Names what a web page or a word processor put in place of a space or a quote, if anything."""
    found = re.search(r"[^\S \t\n]|[\u200b\u2018-\u201f\ufeff]", line)
    return (
        f": the line holds U+{ord(found[0]):04X} in place of a plain space, quote or newline" if found else ""
    )


def _parse_json(text: str) -> dict[str, object]:
    try:
        document = json.loads(text, object_pairs_hook=_mark_repeats)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        place = f"at line {error.lineno}, column {error.colno}"
        cure = _json_cure(error) or name_lookalike(text[error.pos : error.pos + 1])
        raise ValueError(f"not valid JSON: {cause} ({place}){cure}") from None
    if not isinstance(document, dict):
        raise ValueError("a JSON config is one object: write { ... } around the settings")
    return document


def _mark_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    table: dict[str, object] = {}
    for key, value in pairs:
        table[key] = REPEATED if key in table else value
    return table


def _json_cure(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not error.doc.strip():
        return ": the file is empty; write {} for the defaults"
    if "escape" in error.msg:
        return ": write each backslash twice"
    if "trailing comma" in error.msg or (before.endswith(",") and after.startswith(("}", "]"))):
        return ": remove the last comma"
    if after.startswith(("//", "/*", "#")):
        return ": JSON has no comments; remove it, or write the file in TOML"
    return ""


def _parse_toml(text: str) -> dict[str, object]:
    import tomllib

    try:
        # Without a last newline, tomllib gives no line number for an error on the last line.
        return tomllib.loads(text + "\n")
    except tomllib.TOMLDecodeError as error:
        raise ValueError(printable(f"not valid TOML: {error}{_toml_cure(str(error), text)}")) from None


def _toml_cure(message: str, text: str) -> str:
    place = re.search(r"at line (\d+), column (\d+)", message)
    lines = text.replace("\r\n", "\n").split("\n")[: int(place[1])] if place else []
    if place and (cure := name_lookalike(lines[-1][int(place[2]) - 1 :][:1])):
        return cure
    if message.startswith("Unescaped"):
        return ": write each backslash twice, or put the text in single quotes"
    if message.startswith(("Invalid value", "Expected newline")):
        return ': text goes in double quotes, as in "90s", and true and false are in lower case'
    if message.startswith("Cannot declare"):
        return ": keep a table's settings under one heading, and start each schedule with [[schedule]]"
    if message.startswith("Cannot overwrite"):
        for line in reversed(lines):
            if key := re.match(r"""\s*(?:([\w."'-][\w."' \t-]*)=|\[+([\w. -]+)\])""", line):
                return f": {(key[1] or key[2]).strip()} is set twice; remove one"
    return ""
