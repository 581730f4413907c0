"""Suggests the name that a mistyped one was meant to be."""

import difflib
from collections.abc import Iterable


def nearest(typed: str, names: Iterable[str]) -> str | None:
    """Ignores case. A name of the form `app/tag` also matches by its tag alone."""
    typed = typed.lower()
    spellings = {each.lower(): name for name in names for each in (name.partition("/")[2], name) if each}
    close = difflib.get_close_matches(typed, spellings, n=1)
    close = close or sorted((each for each in spellings if len(typed) > 2 and typed in each), key=len)
    return spellings[close[0]] if close else None
