"""The config on disk: reading its files, following their links, and checking who can change them."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

SYSTEM_FILE = "/etc/warlockd/warlockd.toml"
LOCAL_FILES = ("configs/agent.json", "configs/agent.toml")
MAX_FILE = 64 * 2**20
HIDDEN = (".", "#")
_MAX_LINKS = 40


class Unreadable(NamedTuple):
    """Stands for the content of a file or folder that could not be read."""

    cause: str


def working_directory() -> str:
    """The working directory as the shell spells it, so a daemon started in a `current` link follows it."""
    spelt = os.environ.get("PWD", "")
    try:
        if os.path.isabs(spelt) and spelt == os.path.normpath(spelt) and os.path.samefile(spelt, "."):
            return spelt
    except OSError:
        pass
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"


def locate(folder: str, path: str) -> str:
    """The absolute path of the file that the kernel would open. Only links before a `..` are resolved."""
    above, parent, rest = os.path.join(folder, path).rpartition("/../")
    return os.path.normpath(os.path.join(os.path.realpath(above + parent), rest) if parent else rest)


def trace(path: str) -> Iterator[tuple[str, str]]:
    """Each real folder, and the name in it, on the way to `path`, as far as the first that is missing."""
    folder, ahead, links = "/", path.split("/")[::-1], 0
    while ahead and links <= _MAX_LINKS:
        name = ahead.pop()
        if name in ("", ".", ".."):
            folder = os.path.dirname(folder) if name == ".." else folder
            continue
        yield folder, name
        step = os.path.join(folder, name)
        try:
            target = os.readlink(step)
        except OSError:
            if not os.path.isdir(step):
                return
            folder = step
        else:
            links += 1
            ahead += target.split("/")[::-1]
            folder = "/" if os.path.isabs(target) else folder


def read(path: str, *, root_only: bool, named: str | None = None) -> bytes | Unreadable:
    """`named` is the main file if it was asked for by name, and None if it was looked for."""
    try:
        if root_only and (weakness := find_weakness(path)):
            return Unreadable(f"the service takes only config that root alone can change, and {weakness}")
        if os.geteuid() == 0 and not root_only and (weakness := find_weakness(path, trusted_writers(named))):
            other_cure = "" if named else ", or name the file with --config if you trust it"
            return Unreadable(
                "root takes no config that it did not name and that others can change, "
                f"and {weakness}{other_cure}"
            )
        if not stat.S_ISREG(os.stat(path).st_mode):
            return Unreadable("not a regular file: name a JSON or TOML file")
        # Without O_NONBLOCK, a FIFO put there since the check would hang the daemon.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE:
                return Unreadable("larger than the limit of 64 MiB: split it into files in conf.d")
            return file.read() or b""
    except OSError as error:
        return _unreadable(error)


def size_of(path: str) -> int:
    """The size of a file, or 0 if it cannot be reached."""
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def list_folder(folder: str) -> list[str] | Unreadable:
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith(HIDDEN))
    except FileNotFoundError as error:
        # A broken link or a missing parent means that a deployment is under way, so the apps must stay.
        is_deleted = os.path.isdir(os.path.dirname(folder)) and not os.path.islink(folder)
        return [] if is_deleted else _unreadable(error)
    except OSError as error:
        return _unreadable(error)


def existing_part(path: str) -> str:
    """`path` itself, or the nearest folder above it that exists."""
    return path if os.path.lexists(path) else existing_part(os.path.dirname(path))


def find_obstacle(path: str, *, makes_folders: bool) -> str | None:
    """What would keep this process from writing a file at `path`, with the cure."""
    if os.path.isdir(path):
        return f"{path} is a folder: name a file"
    if os.path.exists(path):
        return None if os.access(path, os.W_OK) else f"{path} cannot be written: change its mode, or the path"
    folder = existing_part(path) if makes_folders and not os.path.lexists(path) else os.path.dirname(path)
    if not os.path.isdir(folder):
        return f"there is no folder {folder}: create it, or correct the path"
    return None if os.access(folder, os.W_OK) else f"{folder} cannot be written: change its mode, or the path"


def _unreadable(error: OSError) -> Unreadable:
    cure = {errno.ENOENT: ": create it, or correct the path", errno.EACCES: ": run as a user who may read it"}
    return Unreadable(f"cannot be read ({error.strerror}){cure.get(error.errno or 0, '')}")


class Writers(NamedTuple):
    """Those who may be able to change a file without that being a weakness."""

    users: frozenset[int] = frozenset({0})
    groups: frozenset[int] = frozenset()
    is_everyone: bool = False


class Weakness(NamedTuple):
    """What would let someone else write or replace a file."""

    cause: str
    cure: str

    def __str__(self) -> str:
        return f"{self.cause}: run {self.cure}"


def trusted_writers(named: str | None) -> Writers:
    """Whom root relies on outside the service. To name a file is to trust whoever can change that file."""
    # In a user namespace, the real root appears as another user.
    users, groups, is_everyone = {0, os.stat("/").st_uid}, set(), False
    with contextlib.suppress(OSError):
        for _, status, open_to in _steps(named) if named else ():
            users.add(status.st_uid)
            groups |= {status.st_gid} if open_to & stat.S_IWGRP else set()
            is_everyone |= bool(open_to & stat.S_IWOTH)
    return Writers(frozenset(users), frozenset(groups), is_everyone)


def find_weakness(path: str, trusted: Writers = Writers()) -> Weakness | None:  # noqa: B008
    for step, status, open_to in () if trusted.is_everyone else _steps(path):
        if status.st_uid not in trusted.users:
            return Weakness(f"{step} belongs to uid {status.st_uid}", f"chown -h root {step}")
        if open_to & stat.S_IWOTH or (open_to and status.st_gid not in trusted.groups):
            return Weakness(f"others can write to {step}", f"chmod go-w {step}")
    return None


def find_foreign_folder(folder: str, config_file: str | None) -> str | None:
    """What would let someone who cannot change the config put a module in `folder`."""
    trusted = trusted_writers(config_file)
    if os.stat(folder).st_mode & stat.S_IWOTH and not trusted.is_everyone:
        return f"others can write to {folder}"  # A sticky bit does not keep them from adding a file.
    weakness = find_weakness(folder, trusted)
    return weakness.cause if weakness else None


def _steps(path: str) -> Iterator[tuple[str, os.stat_result, int]]:
    """Each file that decides what `path` holds, with the mode bits that let others than its owner do so."""
    for step in ["/", *(os.path.join(folder, name) for folder, name in trace(path))]:
        status = os.lstat(step)
        is_link = stat.S_ISLNK(status.st_mode)
        # A link cannot be edited, and its owner can replace it only in a folder that is open to them.
        if is_link and not os.stat(os.path.dirname(step)).st_mode & 0o022:
            continue
        is_sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
        yield step, status, 0 if is_link or is_sticky else status.st_mode & 0o022
