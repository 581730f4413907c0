"""The ways of Debian's cron: what it adds to a crontab, and where it reads one otherwise than warlockd."""

import contextlib
import re
from collections.abc import Iterator

from warlockd.schedule.fields import MACROS, backward_ranges

PAM_FILES = ("/etc/environment", "/etc/default/locale")

_PAM_VARIABLE = re.compile(r"^[ \t]*(?:export )?(\w+)=([^#\n\0]*)", re.MULTILINE | re.ASCII)
_VALUE = "(?:[0-9]+|[a-z]{3})"
_KNOWN_ITEM = re.compile(rf"{_VALUE}|(?:\*|{_VALUE}-{_VALUE})(?:/[0-9]+)?", re.IGNORECASE)
_KNOWN_VALUE = re.compile(r""""[^"]*"|'[^']*'|[^"'].*""")
_DAY_FIELDS = {2, 4}


def host_variables() -> dict[str, str]:
    """Those that cron gives every job of this host, through pam_env(8)."""
    variables = {}
    for path in PAM_FILES:
        with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            for name, value in _PAM_VARIABLE.findall(file.read()):
                variables[name] = re.sub(r"""^["'](.*?)["']?$""", r"\1", value)
    return variables


def refusal(what: str) -> str:
    return f"Debian's cron refuses {what}, and then runs no job of the crontab; here they all run"


def remarks_on_value(name: str, written: str) -> Iterator[str]:
    """`written` is a variable's value with any quotes around it."""
    if not _KNOWN_VALUE.fullmatch(written):
        yield refusal(f"the quotes in the value of {name}" if written else f"{name}= with nothing after it")


def remarks_on_when(when: str) -> Iterator[str]:
    """`when` is one that warlockd accepts."""
    fields = [field.split(",") for field in when.split()]
    if when.startswith("@"):
        unknown = [] if when in (*MACROS, "@reboot") else [when]
    else:
        unknown = [item for items in fields for item in items if not _KNOWN_ITEM.fullmatch(item)]
    if unknown:
        yield refusal(unknown[0])
    if unknown or when.startswith("@"):
        return
    backward = backward_ranges(when)
    if not (ranges := [item for items in backward for item in items]):
        return
    empty = {place for place, items in enumerate(fields) if items == backward[place]}
    # A date need match only one of the day fields, unless either starts with a star.
    if not any(fields[place][0].startswith("*") for place in _DAY_FIELDS) and not empty >= _DAY_FIELDS:
        empty -= _DAY_FIELDS
    effect = "never ran this job" if empty else "ran this job only at its other times"
    yield (
        f"Debian's cron takes {' and '.join(ranges)} for an empty range, so it {effect}; "
        "here a range wraps around, and the job runs then: remove it if it should not"
    )
