"""The caller's own context, as members of a request: interpreter, folders, environment, umask and privileges.

Each submission looks at all of them afresh, but encodes them only if they have changed. What was encoded
is kept here and not in a client, because a closure may take a client into the store.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from typing import Any

from warlockd.client import clock, restrictions
from warlockd.client.interpreter import find_interpreter
from warlockd.client.variables import raw_variables
from warlockd.errors import InvalidTask
from warlockd.protocol import NOT_INHERITED

_FRESH_SECONDS = 1.0
"""How long the answers of the file system are trusted. A file may as well go just after a submission."""


class Context:
    """This process's context as it was at one moment, encoded."""

    def __init__(self, facts: tuple[Any, ...]) -> None:
        directory, path, variables, extra, (umask, no_new_privs), _ = facts
        variables = None if variables is None else dict(variables)
        self.facts = (directory, list(path), variables, *facts[3:])
        """A copy of what it was made from."""
        self.interpreter = interpreter = find_interpreter()
        head = b',"context":%b,"inherited":{"umask":%d,"no_new_privs":%b' % (
            _encode_place({"python": interpreter.python, "directory": directory, "path": interpreter.path}),
            umask,
            b"true" if no_new_privs else b"false",
        )
        self.members = self.short_members = head + b',"environment":null}'
        """In the short form, a key stands for the environment, which the daemon may have remembered."""
        if variables is not None:
            head += b',"key":"%b"' % os.urandom(12).hex().encode()
            environment = _encode_variables(variables, extra, interpreter.prefix)
            self.members, self.short_members = b'%b,"environment":%b}' % (head, environment), head + b"}"
        self.was_sent = False
        self.sources: dict[str, bytes] = {}
        """The member `source` for each action that has lately been named as text."""
        self.stale_at = clock.now() + _FRESH_SECONDS


_latest: dict[tuple[bool, bool], Context] = {}


def own_context(inherit_env: bool, extra: dict[str, str] | None) -> Context:
    """The variables in `extra` count as part of this process's environment."""
    try:
        directory = os.getcwd()
    except FileNotFoundError:
        raise InvalidTask("the working directory has been deleted: change to one that exists") from None
    variables, program = (
        raw_variables() if inherit_env else None,
        (sys.executable, sys.prefix, "frozen" in sys.__dict__),
    )
    facts = (directory, sys.path, variables, extra, restrictions.read(), program)
    known = _latest.get(key := (inherit_env, not extra))
    if known and known.facts == facts:
        if (now := clock.now()) < known.stale_at:
            return known
        if os.access(known.interpreter.python, os.X_OK):
            known.sources, known.stale_at = {}, now + _FRESH_SECONDS
            return known
    known = _latest[key] = Context(facts)
    return known


def _encode_place(place: dict[str, object]) -> bytes:
    try:
        return json.dumps(place, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError:
        raise InvalidTask(
            "the working directory or the import path holds text that is not UTF-8, which JSON cannot carry"
        ) from None


def _encode_variables(raw: Mapping[Any, Any], extra: dict[str, str] | None, prefix: str) -> bytes:
    variables = {_to_text(name): _to_text(value) for name, value in raw.items()} | (extra or {})
    variables = {name: variables[name] for name in sorted(variables.keys() - NOT_INHERITED) if name}
    if sys.flags.ignore_environment:  # The run's Python would heed it, and might not start.
        variables.pop("PYTHONHOME", None)
    if prefix != sys.prefix:  # This process's environment is temporary, and `prefix` stands in for it.
        for name in variables.keys() & {"PATH", "VIRTUAL_ENV"}:
            variables[name] = variables[name].replace(sys.prefix, prefix)
    text = json.dumps(variables, separators=(",", ":"))
    if "\\udc" in text:  # The daemon's parser refuses a lone surrogate, so such JSON travels inside a string.
        text = json.dumps(text)
    return text.encode()


def _to_text(value: str | bytes) -> str:
    """The same bytes give the same text in every locale."""
    return os.fsencode(value).decode(errors="surrogateescape")
