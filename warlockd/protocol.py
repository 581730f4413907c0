"""The wire between a client and the daemon: where the socket is, and what may cross it."""

import os
import struct
from _socket import SO_PEERCRED, SOL_SOCKET, socket
from collections.abc import Callable
from itertools import accumulate

VERSION = 1
MAX_MESSAGE = 16 * 2**20
MAX_DEPTH = 200
SHORT_ID = 12
SYSTEM_SOCKET = "/run/warlockd/warlockd.sock"

_MAX_ADDRESS = 107
_PIECE = 2**16
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def new_ids(count: int) -> list[str]:
    """Task ids. Those of a batch are neighbours in the store's index, yet differ within SHORT_ID digits."""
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
    """Where to look for a daemon, best first. It may have been started with other variables than ours."""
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
    """The pid, uid and gid at the other end, on the kernel's word."""
    pid, uid, gid = struct.unpack("iII", connection.getsockopt(SOL_SOCKET, SO_PEERCRED, 12))
    return pid, uid, gid


def nests_deeper(json: bytes, limit: int) -> bool:
    """Whether JSON text nests deeper than `limit`, found without parsing it."""
    if json.count(b"[") + json.count(b"{") <= limit:
        return False
    structure = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    structure = structure.replace(b'""', b"")
    depth = quotes = 0
    for start in range(0, len(structure), _PIECE):
        parts = structure[start : start + _PIECE].split(b'"')
        # Going from one item to its neighbour, "][", reaches no new depth.
        steps = b"".join(parts[quotes % 2 :: 2]).translate(_STEPS).replace(b"\xff\x01", b"")
        depths = list(accumulate(memoryview(steps).cast("b"), initial=depth))
        if max(depths) > limit:
            return True
        depth, quotes = depths[-1], quotes + len(parts) - 1
    return False
