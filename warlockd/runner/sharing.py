"""Whether a preload has left something that runs would share, or that a fork would break.

Some libraries look after a fork themselves, through `pthread_atfork` or `os.register_at_fork`. They stop
their threads before it, or start new ones and drop their connections in the child. So a thread or a
descriptor is not refused on sight. A trial fork shows what a runner would really be left with.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import fcntl
import gc
import json
import os
import select
import stat
import sys
import time
from types import FrameType

from . import orphans

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tempfile import TemporaryDirectory
    from threading import Thread
    from typing import Any

_TRIAL_SECONDS = 10
_BLOCKING_CALLS = [(select, "poll", getattr(select, "poll", None)), (os, "waitpid", os.waitpid)]
"""The fork server needs the real ones. gevent and eventlet replace or remove them."""
_ALLOCATOR_THREAD = "jemalloc_bg_thd"
"""jemalloc's fork handler hands this thread's work to the child's own threads, which no trial can see."""


def find(known_fds: dict[int, str]) -> str | None:
    """Returns what the imports have done that rules out forking runs, worded to follow a module's name."""
    if any(getattr(module, name, None) is not own for module, name, own in _BLOCKING_CALLS):
        return "patches the standard library for green threads, whose event loop every run would share"
    if _shared_files(known_fds):
        gc.collect()  # A connection that has been dropped may still be part of a cycle.
    if b" rw-s " in _read_proc("maps"):
        return "maps shared memory, as a multiprocessing lock does, which every run would share"
    if orphans.has_children():
        return "starts a process, which every run would share"
    for fd, target in open_files().items():
        if fd not in known_fds and b"\nlock:" in _read_proc(f"fdinfo/{fd}"):
            return f"holds a lock on {target}, which every run would share"
    if (_has_threads() or _shared_files(known_fds)) and (found := _try_fork(known_fds)):
        return found
    if writer := _compressing_writer():
        return f"keeps a {type(writer).__name__} open, which every run would finish in its own way"
    if folders := _temporary_folders():
        for folder in folders:
            folder.cleanup()  # The fork server is about to exec, which runs no finalizer.
        return "keeps a temporary directory, which the first run to end would delete"
    return None


def allow_threads() -> None:
    """Prepares for forking beside the threads that `find` has accepted."""
    if not _has_threads():
        return
    _silence_fork_warning()
    fork_server = os.getpid()
    os.register_at_fork(after_in_child=lambda: _cut_connections(fork_server))


def open_files() -> dict[int, str]:
    links = {int(name): f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")}
    return {fd: os.readlink(link) for fd, link in links.items() if os.path.islink(link)}


def appended_files() -> list[str]:
    """The files, such as logs, that preloaded modules hold open."""
    return [path for fd, path in open_files().items() if fd > 2 and _is_appended(fd)]


def _try_fork(known_fds: dict[int, str]) -> str | None:
    _silence_fork_warning()
    shared = _shared_files(known_fds)
    holders = [(thread, _holders(thread)) for thread in _python_threads()]
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            dropped = [_work_of(thread) for thread, held_by in holders if _is_dropped(thread, held_by)]
            kept = [target for fd, target in open_files().items() if shared.get(fd) == target]
            os.write(writer, json.dumps([_thread_work() + dropped, kept[:1]]).encode())
        finally:
            os._exit(0)
    os.close(writer)
    poll = select.poll()
    poll.register(reader, select.POLLIN)
    report = os.read(reader, 65536) if poll.poll(1000 * _TRIAL_SECONDS) else b""
    os.close(reader)
    os.kill(pid, _signal.SIGKILL)
    os.waitpid(pid, 0)
    orphans.end_descendants()
    if not report:
        return "has a fork handler that exits or hangs"
    looked_after, kept = json.loads(report)
    if kept:
        what = "a socket" if kept[0].startswith("socket:") else kept[0]
        return f"keeps {what} open, which every run would share"
    # The kernel lists a thread for a moment after it has been joined.
    for _ in range(20):
        work = _thread_work()
        if all(work.count(each) <= looked_after.count(each) for each in work):
            return None
        time.sleep(0.005)
    return "starts a thread, which a fork would leave behind with its locks held"


def _has_threads() -> bool:
    return len(os.listdir("/proc/self/task")) > 1


def _python_threads() -> "list[Thread]":
    threads: list[Thread] = getattr(sys.modules.get("threading"), "enumerate", list)()
    return [thread for thread in threads if getattr(thread, "native_id", None) not in (None, os.getpid())]


def _thread_work() -> list[str]:
    """Names what each thread but the main one does, in a way that holds for its replacement too."""
    known = {thread.native_id: _work_of(thread) for thread in _python_threads()}
    work = []
    for thread_id in {*map(int, os.listdir("/proc/self/task"))} - {os.getpid()}:
        try:
            work.append(
                known.get(thread_id) or _read_proc(f"task/{thread_id}/comm").decode("latin-1").strip()
            )
        except OSError:
            continue  # The thread has just ended.
    return [each for each in work if each != _ALLOCATOR_THREAD]


def _work_of(thread: "Thread") -> str:
    target = getattr(thread, "_target", None) or type(thread)
    return f"{getattr(target, '__module__', '')}:{getattr(target, '__qualname__', '')}"


def _holders(thread: "Thread") -> "list[Any]":
    """What refers to the thread, apart from the records that the interpreter itself drops at a fork."""
    running = sys.modules["threading"]._active
    return [
        holder
        for holder in gc.get_referrers(thread)
        if holder is not running and not isinstance(holder, FrameType)
    ]


def _is_dropped(thread: "Thread", holders: "list[Any]") -> bool:
    """A library that forgets its thread in the child starts another when it next needs one."""
    return any(all(held is not thread for held in gc.get_referents(holder)) for holder in holders)


def _silence_fork_warning() -> None:
    """Python 3.12 and later warn of a fork beside threads. The filter covers only this package's forks."""
    import warnings

    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning, module=f"{__package__}[.]")


def _cut_connections(fork_server: int) -> None:
    """A thread of the fork server may connect at any time. A runner finds that connection closed."""
    if os.getppid() != fork_server:
        return
    for fd, target in open_files().items():
        if fd > 2 and target.startswith("socket:") and _describe_socket(fd)[2] and not _may_share(fd):
            dead, peer = _socket.socketpair()
            peer.close()
            os.dup2(dead.fileno(), fd, inheritable=False)
            dead.close()


def _describe_socket(fd: int) -> "tuple[int, Any, Any]":
    """Returns its type, its address and its peer's. The daemon's channels have no addresses."""
    is_blocking, socket = os.get_blocking(fd), _socket.socket(fileno=fd)
    try:
        return socket.type, socket.getsockname(), socket.getpeername()
    except OSError:
        return socket.type, None, None
    finally:
        os.set_blocking(socket.detach(), is_blocking)  # An app's default timeout makes it non-blocking.


def _shared_files(known_fds: dict[int, str]) -> dict[int, str]:
    return {fd: target for fd, target in open_files().items() if fd not in known_fds and not _may_share(fd)}


def _may_share(fd: int) -> bool:
    """A device, a log file, or a socket such as syslog's, which sends whole messages and can get none."""
    mode = os.fstat(fd).st_mode
    if stat.S_ISSOCK(mode):
        kind, address, peer = _describe_socket(fd)
        return kind == _socket.SOCK_DGRAM and not address and bool(peer)
    return stat.S_ISCHR(mode) or _is_appended(fd)


def _read_proc(name: str) -> bytes:
    with open(f"/proc/self/{name}", "rb") as file:
        return file.read()


def _compressing_writer() -> object:
    """Runs can all append to a plain file, but not through a compressor, which has state and a trailer."""
    names = (("gzip", "GzipFile"), ("bz2", "BZ2File"), ("lzma", "LZMAFile"), ("compression.zstd", "ZstdFile"))
    kinds = tuple(kind for module, name in names if (kind := getattr(sys.modules.get(module), name, None)))
    files = (item for item in gc.get_objects() if issubclass(type(item), kinds)) if appended_files() else ()
    return next((file for file in files if not file.closed and file.writable()), None)


def _temporary_folders() -> "list[TemporaryDirectory[str]]":
    kind = getattr(sys.modules.get("tempfile"), "TemporaryDirectory", None)
    return [item for item in gc.get_objects() if type(item) is kind and os.path.exists(item.name)]


def _is_appended(fd: int) -> bool:
    return stat.S_ISREG(os.fstat(fd).st_mode) and bool(fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_APPEND)
