"""The caller's own context, as members of a request: interpreter, folders, environment, umask and privileges.

Each submission looks at all of them afresh, but encodes them only if they have changed. What was encoded
is kept here and not in a client, because a closure may take a client into the store.
"""

import json
import os
import sys
from typing import Any

from warlockd.client import restrictions
from warlockd.client.interpreter import Interpreter, find_interpreter
from warlockd.client.variables import raw_variables
from warlockd.errors import InvalidTask
from warlockd.protocol import NOT_INHERITED

_place: tuple[Any, bytes, Interpreter] | None = None
_variables: tuple[Any, bytes] = None, b""
"""Each of these two begins with a copy of the facts that its JSON was made from."""


def own_context(*, inherit_env: bool, extra: dict[str, str] | None = None) -> tuple[bytes, str | None]:
    """Returns the members `context` and `inherited`, and the reason if no function could run there.

    The variables in `extra` count as part of this process's environment.
    """
    _, place, interpreter = _encode_place()
    umask, no_new_privs = restrictions.read()
    members = b',"context":%b,"inherited":{"umask":%d,"no_new_privs":%b,"environment":%b}' % (
        place,
        umask,
        b"true" if no_new_privs else b"false",
        _encode_variables(interpreter.prefix, extra) if inherit_env else b"null",
    )
    return members, interpreter.problem


def _encode_place() -> tuple[Any, bytes, Interpreter]:
    global _place
    try:
        directory = os.getcwd()
    except FileNotFoundError:
        raise InvalidTask("the working directory has been deleted: change to one that exists") from None
    facts = (directory, sys.path[:], sys.executable, sys.prefix, "frozen" in sys.__dict__)
    if (known := _place) and known[0] == facts and os.access(known[2].python, os.X_OK):
        return known
    interpreter = find_interpreter()
    context = {"python": interpreter.python, "directory": directory, "path": interpreter.path}
    try:
        text = json.dumps(context, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError:
        raise InvalidTask(
            "the working directory or the import path holds text that is not UTF-8, which JSON cannot carry"
        ) from None
    known = _place = facts, text, interpreter
    return known


def _encode_variables(prefix: str, extra: dict[str, str] | None) -> bytes:
    global _variables
    present = raw_variables()
    if (known := _variables)[0] == (present, prefix, extra):
        return known[1]
    copy = dict(present)
    variables = {_to_text(name): _to_text(value) for name, value in copy.items()} | (extra or {})
    variables = {name: variables[name] for name in sorted(variables.keys() - NOT_INHERITED) if name}
    if prefix != sys.prefix:  # This process's environment is temporary, and `prefix` stands in for it.
        for name in variables.keys() & {"PATH", "VIRTUAL_ENV"}:
            variables[name] = variables[name].replace(sys.prefix, prefix)
    text = json.dumps(variables, separators=(",", ":"))
    if "\\udc" in text:  # The daemon's parser refuses a lone surrogate, so such JSON travels inside a string.
        text = json.dumps(text)
    known = _variables = (copy, prefix, extra), text.encode()
    return known[1]


def _to_text(value: str | bytes) -> str:
    """The same bytes give the same text in every locale."""
    return os.fsencode(value).decode(errors="surrogateescape")
