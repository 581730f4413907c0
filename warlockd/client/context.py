"""The caller's own context, as members of a request: interpreter, folders, environment, umask and privileges.

Each submission looks at all of them afresh, but encodes them only if they have changed. What was encoded
is kept here and not in a client, because a closure may take a client into the store.
"""

import json
import os
import posix  # eventlet and gevent replace the functions of `os` with slower ones.
import sys
from typing import Any, NamedTuple

from warlockd.client.interpreter import Interpreter, find_interpreter
from warlockd.client.variables import raw_variables
from warlockd.errors import InvalidTask, Unavailable
from warlockd.protocol import NOT_INHERITED


class _Encoded(NamedTuple):
    """Some JSON, and a copy of what it was made from."""

    facts: Any
    text: bytes


_place: tuple[_Encoded, Interpreter] | None = None
_variables = _Encoded(None, b"")


def own_context(*, inherit_env: bool) -> tuple[bytes, str | None]:
    """Returns the members `context` and `inherited`, and the reason if no function could run there."""
    place, interpreter = _encode_place()
    umask, no_new_privs = _read_restrictions()
    members = b',"context":%b,"inherited":{"umask":%d,"no_new_privs":%b,"environment":%b}' % (
        place.text,
        umask,
        b"true" if no_new_privs else b"false",
        _encode_variables(interpreter.prefix) if inherit_env else b"null",
    )
    return members, interpreter.problem


def _encode_place() -> tuple[_Encoded, Interpreter]:
    global _place
    try:
        directory = os.getcwd()
    except FileNotFoundError:
        raise InvalidTask("the working directory has been deleted: change to one that exists") from None
    facts = (directory, sys.path[:], sys.executable, sys.prefix, "frozen" in sys.__dict__)
    if (known := _place) and known[0].facts == facts and posix.access(known[1].python, os.X_OK):
        return known
    interpreter = find_interpreter()
    context = {"python": interpreter.python, "directory": directory, "path": interpreter.path}
    try:
        text = json.dumps(context, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError:
        raise InvalidTask(
            "the working directory or the import path holds text that is not UTF-8, which JSON cannot carry"
        ) from None
    known = _place = _Encoded(facts, text), interpreter
    return known


def _encode_variables(prefix: str) -> bytes:
    global _variables
    present = raw_variables()
    if (known := _variables).facts == (present, prefix):
        return known.text
    copy = dict(present)
    variables = {
        name: value
        for name, value in sorted((_to_text(name), _to_text(value)) for name, value in copy.items())
        if name and name not in NOT_INHERITED
    }
    if prefix != sys.prefix:  # This process's environment is temporary, and `prefix` stands in for it.
        for name in variables.keys() & {"PATH", "VIRTUAL_ENV"}:
            variables[name] = variables[name].replace(sys.prefix, prefix)
    text = json.dumps(variables, separators=(",", ":"))
    if "\\udc" in text:  # The daemon's parser refuses a lone surrogate, so such JSON travels inside a string.
        text = json.dumps(text)
    known = _variables = _Encoded((copy, prefix), text.encode())
    return known.text


def _to_text(value: str | bytes) -> str:
    """The same bytes give the same text in every locale."""
    return os.fsencode(value).decode(errors="surrogateescape")


def _read_restrictions() -> tuple[int, bool]:
    """This thread's umask and no_new_privs. `os.umask` would have to change the umask, for every thread."""
    try:
        descriptor = posix.open("/proc/thread-self/status", os.O_RDONLY)
    except (FileNotFoundError, PermissionError):
        return _probe_umask(), True  # With no /proc to tell, the run must not gain a privilege.
    except OSError as error:
        raise Unavailable(f"cannot read this process's umask: {error.strerror}") from None
    try:
        status = posix.read(descriptor, 4096)
        while (privileges := status.find(b"\nNoNewPrivs:\t", 0, -1)) < 0:  # A user may be in many groups.
            if not (more := posix.read(descriptor, 2**16)):
                break
            status += more
    finally:
        posix.close(descriptor)
    mask = status.find(b"\nUmask:\t")
    umask = _probe_umask() if mask < 0 else int(status[mask + 8 : mask + 12], 8)
    return umask, status.startswith(b"\nNoNewPrivs:\t1", privileges)


def _probe_umask() -> int:
    """Makes a file with no name, and looks at which permissions it was denied."""
    for folder in ("/dev/shm", "/tmp", "."):
        try:
            descriptor = posix.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o777)
        except OSError:
            continue
        mode = posix.fstat(descriptor).st_mode
        posix.close(descriptor)
        return ~mode & 0o777
    return 0o077
