"""Importing `app.preload` once for all runs, unless that would make them share something."""

import _thread
import fcntl
import gc
import os
import stat
import sys

from . import orphans

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tempfile import TemporaryDirectory


def preload(modules: list[str]) -> tuple[list[str], str | None]:
    """Imports the modules. Returns their source files, and the reason if runs must not be forked now."""
    known_modules, known_fds = set(sys.modules), _open_files()
    files: list[str] = []
    refusal = None
    for module in modules:
        try:
            __import__(module)
        except BaseException as error:
            import traceback

            files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
            files += [error.filename] if isinstance(error, SyntaxError) and error.filename else []
            refusal = f"{module} raised {type(error).__name__}: {error}"
        else:
            refusal = _find_shared(module, known_fds)
        if refusal:
            break
    for name, loaded in list(sys.modules.items()):
        # `getattr` would make a lazy module load itself.
        file = object.__getattribute__(loaded, "__dict__").get("__file__") if _is_module(loaded) else None
        if name not in known_modules and isinstance(file, str) and not _is_standard(file):
            files.append(file)
    return files, refusal


def appended_files() -> list[str]:
    """The files, such as logs, that preloaded modules hold open."""
    return [path for fd, path in _open_files().items() if fd > 2 and _is_appended(fd)]


def _is_module(value: object) -> bool:
    return issubclass(type(value), type(sys))


def _is_standard(file: str) -> bool:
    return file.startswith(os.path.dirname(os.__file__) + "/") and "-packages/" not in file


def _find_shared(module: str, known_fds: dict[int, str]) -> str | None:
    if _thread._count() or len(os.listdir("/proc/self/task")) > 1:
        return f"{module} starts a thread, which a fork would leave behind with its locks held"
    if orphans.has_children():
        return f"{module} starts a process, which every run would share"
    for fd, target in _open_files().items():
        if fd in known_fds:
            continue
        if b"\nlock:" in _read_proc(f"fdinfo/{fd}"):
            return f"{module} holds a lock on {target}, which every run would share"
        if not _is_appended(fd) and not stat.S_ISCHR(os.fstat(fd).st_mode):
            what = "a socket" if target.startswith("socket:") else target
            return f"{module} keeps {what} open, which every run would share"
    if b" rw-s " in _read_proc("maps"):
        return f"{module} maps shared memory, as a multiprocessing lock does, which every run would share"
    if folders := _temporary_folders():
        for folder in folders:
            folder.cleanup()  # The fork server is about to exec, which runs no finalizer.
        return f"{module} keeps a temporary directory, which the first run to end would delete"
    return None


def _read_proc(name: str) -> bytes:
    with open(f"/proc/self/{name}", "rb") as file:
        return file.read()


def _temporary_folders() -> "list[TemporaryDirectory[str]]":
    kind = getattr(sys.modules.get("tempfile"), "TemporaryDirectory", None)
    return [item for item in gc.get_objects() if type(item) is kind and os.path.exists(item.name)]


def _is_appended(fd: int) -> bool:
    return stat.S_ISREG(os.fstat(fd).st_mode) and bool(fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_APPEND)


def _open_files() -> dict[int, str]:
    links = {int(name): f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")}
    return {fd: os.readlink(link) for fd, link in links.items() if os.path.islink(link)}
