"""Keeping root from writing a file of someone else's choice, through a link that they have planted.

Root's log may well be in an application's folder, behind that application's `current` link. So a user's link
is followed, but only if the path ends below a folder of that same user's.
"""

import errno
import os
import stat
from pathlib import PurePath

_MAX_LINKS = 40


def resolve(path: str) -> str:
    """The path for this process to write to. Raises PermissionError if a link leads root astray."""
    if os.geteuid():
        return path
    real, ahead = "/", os.path.join("" if path.startswith("/") else os.getcwd(), path).split("/")[::-1]
    links: list[tuple[str, int]] = []
    # The links in /proc, to which /dev/stdout leads, can be followed only by the kernel.
    while ahead and not real.startswith("/proc/") and len(links) <= _MAX_LINKS:
        step = os.path.normpath(os.path.join(real, ahead.pop()))
        if (status := _status_of(step)) and stat.S_ISLNK(status.st_mode):
            links.append((step, status.st_uid))
            ahead += os.path.join(real, os.readlink(step)).split("/")[::-1]
            step = "/"
        real = step
    # In a user namespace the real root appears as another user, who is then the owner of `/`.
    owners = {0, *(status.st_uid for status in map(_status_of, PurePath(real).parents) if status)}
    for link, owner in links:
        if owner not in owners:
            raise PermissionError(
                errno.EACCES,
                f"the link {link} belongs to uid {owner}, and leads out of that user's folders: "
                "remove it, or give it to root with chown -h",
            )
    return os.path.join(real, *reversed(ahead))


def open_file(path: str, flags: int, mode: int) -> int:
    """Works like `os.open`, by the rule of `resolve`."""
    real = resolve(path)
    if not os.geteuid() and not real.startswith("/proc/"):
        flags |= os.O_NOFOLLOW  # A link may have been planted since.
    return os.open(real, flags, mode)


def _status_of(path: str | PurePath) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None
