"""What clients and the daemon must agree on: where the socket is, and the limits of a message."""

import os
import struct
from _socket import SO_PEERCRED, SOL_SOCKET, socket
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import accumulate

VERSION = 1
MAX_MESSAGE = 16 * 2**20
MAX_DEPTH = 200
SHORT_ID = 12
UNKNOWN_KEY = "inherited.key is not known: send the environment with it"
SYSTEM_SOCKET = "/run/warlockd/warlockd.sock"
PIECE = 2**16
"""How many bytes of JSON text can be scanned or decoded in a few milliseconds, whatever they hold."""
DEPTH_CHANGES = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))
"""A table for `bytes.translate`, from each character to the change in depth as a signed byte."""
NOT_INHERITED = frozenset(
    [
        # systemd sets these for one unit.
        *("NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "INVOCATION_ID", "JOURNAL_STREAM", "FDSTORE"),
        *("LISTEN_PID", "LISTEN_PIDFDID", "LISTEN_FDS", "LISTEN_FDNAMES", "PIDFILE", "SYSTEMD_EXEC_PID"),
        *("MAINPID", "MAINPIDFDID", "MANAGERPID", "MANAGERPIDFDID", "LOG_NAMESPACE", "CREDENTIALS_DIRECTORY"),
        *(
            "RUNTIME_DIRECTORY",
            "STATE_DIRECTORY",
            "CACHE_DIRECTORY",
            "LOGS_DIRECTORY",
            "CONFIGURATION_DIRECTORY",
        ),
        *("MEMORY_PRESSURE_WATCH", "MEMORY_PRESSURE_WRITE", "DEBUG_INVOCATION"),
        *("TRIGGER_UNIT", "TRIGGER_PATH", "TRIGGER_TIMER_REALTIME_USEC", "TRIGGER_TIMER_MONOTONIC_USEC"),
        # warlockd sets these for one run.
        *("WARLOCKD_TASK_ID", "WARLOCKD_DUE"),
        # A shell changes these all the time.
        *("_", "OLDPWD", "SHLVL"),
    ]
)
"""The variables that do not travel from a caller to its runs."""

_MAX_ADDRESS = 107
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def new_ids(count: int) -> list[str]:
    """Makes task ids. A batch's ids are neighbours in the store's index, yet differ in SHORT_ID digits."""
    if count == 1:
        return [os.urandom(10).hex()]
    first = int.from_bytes(os.urandom(10))
    return [f"{(first + (number << 32)) % 2**80:020x}" for number in range(count)]


def state_folder() -> str:
    """Where a user's own daemon keeps its files."""
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(base, "warlockd")


def own_socket() -> str:
    """Where a user's own daemon listens, unless it is told otherwise."""
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    return os.path.join(os.path.join(runtime, "warlockd") if runtime else state_folder(), "warlockd.sock")


def known_sockets() -> list[str]:
    """Where to look for a daemon, best first. The daemon's environment may differ from the caller's."""
    if chosen := os.environ.get("WARLOCKD_SOCKET"):
        return [chosen]
    session = f"/run/user/{os.geteuid()}/warlockd/warlockd.sock"
    return list(dict.fromkeys([own_socket(), session, f"{state_folder()}/warlockd.sock", SYSTEM_SOCKET]))


def use_address(operation: Callable[[str], object], path: str) -> None:
    """Binds or connects to `path`, even where it is longer than a socket address can be."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS:
        operation(path)
        return
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        operation(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
    finally:
        os.close(folder)


def peer_credentials(connection: socket) -> tuple[int, int, int]:
    """The pid, uid and gid of the process at the other end, as the kernel reports them."""
    pid, uid, gid = struct.unpack("iII", connection.getsockopt(SOL_SOCKET, SO_PEERCRED, 12))
    return pid, uid, gid


def nests_deeper(json: bytes, limit: int) -> bool:
    """Whether JSON text nests deeper than `limit`. A parser would overflow its stack to find that out."""
    # `replace` finds a few brackets in a long text ten times as fast as `count` does, but copies the text.
    if len(json) <= PIECE:
        brackets = len(json) - len(json.replace(b"[", b"", limit + 1).replace(b"{", b"", limit + 1))
    else:
        brackets = json.count(b"[") + json.count(b"{")
    if brackets <= limit:
        return False
    return any(max(piece) > limit for piece in depths(in_pieces(json)))


def nests_deeper_in_steps(json: bytes | memoryview, limit: int) -> Generator[None, None, bool]:
    """`nests_deeper` as steps, since the plain function takes up to 25 ms for each megabyte."""
    for piece in depths(in_pieces(json)):
        if max(piece) > limit:
            return True
        yield
    return False


def in_pieces(json: bytes | memoryview) -> Iterator[bytes]:
    return (bytes(json[start : start + PIECE]) for start in range(0, len(json), PIECE))


def depths(json: Iterable[bytes], *, at_keys: bool = False) -> Iterator[list[int]]:
    """For each piece of JSON text, the depths that its brackets lead to, and with `at_keys` its keys' depths.

    All of the work is done by methods of `bytes`, because a Python loop over the text would take seconds.
    """
    unwanted = _NOT_STRUCTURE.replace(b":", b"") if at_keys else _NOT_STRUCTURE
    depth = quotes = 0
    for piece in without_escapes(json):
        parts = piece.translate(None, unwanted).replace(b'""', b"").split(b'"')
        # Going from one item to its neighbour, "][", reaches no new depth.
        steps = b"".join(parts[quotes % 2 :: 2]).translate(DEPTH_CHANGES).replace(b"\xff\x01", b"")
        reached = list(accumulate(memoryview(steps).cast("b"), initial=depth))
        depth, quotes = reached[-1], quotes + len(parts) - 1
        yield reached[1:] or [0]


def without_escapes(json: Iterable[bytes]) -> Iterator[bytes]:
    """The same pieces, with escaped quotes overwritten, so that each quote opens or closes a string."""
    is_escaped = False
    for piece in json:
        if is_escaped:
            piece = b"_" + piece[1:]
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        is_escaped = piece.endswith(b"\\")
        yield piece
