"""What someone probably meant to type."""

import difflib
from collections.abc import Iterable


def nearest(typed: str, names: Iterable[str]) -> str | None:
    """Letter case counts for nothing, and `app/tag` is also near to whatever its tag is near to."""
    typed = typed.lower()
    spellings = {each.lower(): name for name in names for each in (name.partition("/")[2], name) if each}
    close = difflib.get_close_matches(typed, spellings, n=1)
    close = close or sorted((each for each in spellings if len(typed) > 2 and typed in each), key=len)
    return spellings[close[0]] if close else None
