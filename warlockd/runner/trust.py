"""Keeping an app's code from a schedule that runs as another user than the app does.

Such a schedule may run as root, so whatever it executes or imports must be out of the app's user's reach.
The checks are made as the schedule's user, and never in the daemon, which a slow file system must not stall.
"""

import os
import re
import stat
import sys

from .environment import CannotStart

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

_SEARCH_PATHS = (
    *("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT", "BASH_ENV"),
    *(
        "PYTHONPATH",
        "PYTHONHOME",
        "PYTHONUSERBASE",
        "PYTHONPYCACHEPREFIX",
        "PERL5LIB",
        "RUBYLIB",
        "NODE_PATH",
    ),
)
"""The variables that tell common programs where to load code from."""
_INTERPRETER = r"(\w?a?sh|python[\d.]*|perl|ruby|php[\d.]*|node|source|\.)"
_NO_PROGRAM = r"\w+=.*|-.*|exec|command|if|elif|then|else|while|until|do|!|\{"
_WRAPPER = r"env|nice|ionice|chrt|taskset|nohup|setsid|stdbuf|time|timeout|flock|chronic|xargs"
"""Programs that run the program which one of their arguments names, as the same user."""
_CODE = (".py", ".pyc", ".zip", ".egg")
_MAX_LINKS = 40


class AppUser:
    """The user whose code must not run."""

    def __init__(self, uid: int, groups: "Sequence[int]", name: str) -> None:
        self._uid = uid
        self._groups = groups
        self._name = name

    def can_change(self, path: str, links: int = 0) -> bool:
        """Whether the user can write, replace or create `path`, or add files to it if it is a folder."""
        folder, names = "/", (path if path.startswith("/") else f"{os.getcwd()}/{path}").split("/")
        for place, name in enumerate(names):
            step = os.path.normpath(os.path.join(folder, name))
            try:
                status = os.lstat(step)
            except OSError:
                break
            if name not in ("", ".", "..") and self._can_write(folder):
                is_sticky = os.stat(folder).st_mode & stat.S_ISVTX
                if not is_sticky or self._uid in (status.st_uid, os.stat(folder).st_uid):
                    return True
            if stat.S_ISLNK(status.st_mode):
                target = os.path.join(folder, os.readlink(step), *names[place + 1 :])
                return links > _MAX_LINKS or self.can_change(target, links + 1)
            folder = step
        return self._can_write(folder)

    def refuse(self, path: str) -> None:
        if self.can_change(path):
            raise CannotStart(
                f"{path} can be changed by the app's user, {self._name}, so it is not run as another user: "
                "give it to root, or take `user` off the schedule"
            )

    def without_own_code(self, variables: dict[str, str]) -> dict[str, str]:
        """Returns the variables, less the user's files and folders in those that say where code is."""
        safe = dict(variables)
        for name in variables.keys() & _SEARCH_PATHS:
            places = [place for place in _places(name, variables) if not self.can_change(place)]
            safe[name] = ":".join(places)
            if not places:
                del safe[name]  # An empty PATH would mean the working directory.
        return safe

    def check_command(self, command: str | list[str], variables: dict[str, str], folder: str = "") -> None:
        """Refuses the programs and scripts that a command names. What those go on to run cannot be told."""
        folder = folder or os.getcwd()
        for words in _split(command) if isinstance(command, str) else [command]:
            if words[-2:-1] == ["cd"] and isinstance(command, str):
                folder = os.path.join(folder, words[-1])
            else:
                self._check_words(words, folder, variables)

    def check_interpreter(self, python: str, variables: dict[str, str]) -> None:
        """Refuses an interpreter if the user can change it, or anything that it reads as it starts."""
        self.refuse(python := _find_program(python, os.getcwd(), variables) or python)
        for name in (variables.keys() - {"PATH"}) & {*_SEARCH_PATHS}:
            for place in _places(name, variables):
                self.refuse(place)
        self.refuse(os.path.join(variables.get("HOME", "/"), ".local"))
        trees = variables.get("PYTHONPATH", "").split(":")
        for prefix in {os.path.dirname(os.path.dirname(path)) for path in (python, os.path.realpath(python))}:
            if prefix not in ("/", "/usr"):
                self.refuse(prefix)
                self.refuse(f"{prefix}/pyvenv.cfg")
                trees.append(f"{prefix}/lib")
        for tree in filter(None, trees):
            self.refuse(tree)
            for folder, folders, files in os.walk(tree):
                for path in (f"{folder}/{name}" for name in (*folders, *files)):
                    if os.path.islink(path) or self._can_write(path):
                        self.refuse(path)
                    if path.endswith(".pth"):
                        self._check_path_file(path)

    def guard_imports(self) -> None:
        """From now on, this process and its forks fail to import a file that the user can change."""

        def audit(event: str, arguments: tuple[object, ...]) -> None:
            if event == "import" and isinstance(extension := arguments[1], str):
                self.refuse(extension)
            elif event == "open" and isinstance(path := arguments[0], str) and path.endswith(_CODE):
                reader = sys._getframe(1).f_code.co_filename
                if re.search("importlib|zipimport|runpy", reader):  # A backup may read the file as data.
                    self.refuse(path)

        sys.addaudithook(audit)

    def _check_path_file(self, path: str) -> None:
        """Python looks for `sitecustomize` in the folders that such a file adds."""
        with open(path, errors="surrogateescape") as file:
            for line in filter(None, map(str.strip, file)):
                if os.path.isdir(folder := os.path.join(os.path.dirname(path), line)):
                    self.refuse(folder)

    def _check_words(self, words: list[str], folder: str, variables: dict[str, str]) -> None:
        wanted = [word for word in words if not re.fullmatch(_NO_PROGRAM, word, re.DOTALL)]
        if not wanted:
            return
        name, arguments = os.path.basename(wanted[0]), wanted[1:]
        if program := _find_program(wanted[0], folder, variables):
            self.refuse(program)
        if re.fullmatch(_WRAPPER, name):
            # Its own arguments come first, such as a duration or a lock file.
            for place in range(words.index(wanted[0]) + 1, len(words)):
                if name == "flock" and words[place] in ("-c", "--command"):
                    self.check_command("".join(words[place + 1 :]), variables, folder)
                    break
                if os.access(_find_program(words[place], folder, variables) or "", os.X_OK):
                    self._check_words(words[place:], folder, variables)
                    break
        elif arguments and re.fullmatch(_INTERPRETER, name):
            if os.path.isfile(script := os.path.join(folder, arguments[0])):
                self.refuse(script)
            elif name.endswith("sh") and any(re.fullmatch(r"-\w*c\w*", word) for word in words):
                self.check_command(arguments[0], variables, folder)

    def _can_write(self, path: str) -> bool:
        status = os.stat(path)
        if status.st_uid == self._uid or status.st_mode & stat.S_IWOTH:
            return True
        return bool(status.st_mode & stat.S_IWGRP) and (
            status.st_gid in self._groups or self._is_listed(path)
        )

    def _is_listed(self, path: str) -> bool:
        """Whether the file's access control list lets the user, or a group of the user's, write it."""
        import struct

        try:
            entries = os.getxattr(path, "system.posix_acl_access")[4:]
        except OSError:
            return False
        holders = {(2, self._uid), *((8, gid) for gid in self._groups)}
        return any(
            (kind, who) in holders and mode & 2 for kind, mode, who in struct.iter_unpack("<HHI", entries)
        )


def _places(name: str, variables: dict[str, str]) -> list[str]:
    return re.split("[: ]" if name == "LD_PRELOAD" else ":", variables[name])


def _find_program(name: str, folder: str, variables: dict[str, str]) -> str | None:
    places = [folder] if "/" in name else os.get_exec_path(variables)
    return next((path for place in places if os.path.isfile(path := os.path.join(place, name))), None)


def _split(line: str) -> "Iterator[list[str]]":
    """The words of each simple command in a shell's line, as far as they can be told without a shell."""
    words: list[str] = []
    for token in re.findall(r"""(?:'[^']*'|"[^"]*"|[<>]&|[^\s;&|()`])+|[;&|()`\n]""", line + "\n"):
        if token not in ";&|()`\n":
            words.append(os.path.expandvars(re.sub(r"""(['"])(.*?)\1""", r"\2", token)))
        elif words:
            yield words
            words = []
