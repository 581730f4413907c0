"""Pickles that are the same in every process.

Each web worker may register the same interval as it starts, and the daemon spots the repeats by comparing
their pickles. Three things make cloudpickle's output vary: the order of sets, the random ids of classes, and
which equal strings are one object. The pickler here removes all three.
"""

import enum
import io
import pickle
from typing import Any

_MAX_UNSHARED_LENGTH = 256


class StablePickler(pickle._Pickler):
    """Extends the pure Python pickler, because the C pickler has no hook for sets."""

    def __init__(self, file: io.BytesIO, by_value: Any) -> None:
        """`by_value` is a pickler of cloudpickle's, which says how to copy functions and classes."""
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._by_value = by_value
        self.dispatch_table = self._by_value.dispatch_table

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (set, frozenset) and all(map(_is_plain, value)):
            return type(value), (sorted(value, key=repr),)  # A set's order depends on the hash seed.
        recipe = self._by_value.reducer_override(value)
        if isinstance(value, type) and recipe is not NotImplemented and len(recipe) > 2:
            # Drop the class's random id. The id matters only to a process that loads the class twice.
            make, (*arguments, _, extra), *state = recipe
            return make, (*arguments, None, extra), *state
        return recipe

    def memoize(self, value: object) -> None:
        # Whether two equal strings are one object depends on whether their module came from a .pyc file.
        if type(value) is not str or len(value) > _MAX_UNSHARED_LENGTH:
            super().memoize(value)  # type: ignore[misc]


def _is_plain(value: object) -> bool:
    """Whether the value is too simple to refer back to the set that holds it."""
    if type(value) in (tuple, frozenset):
        return all(map(_is_plain, value))  # type: ignore[call-overload]
    return value is None or isinstance(value, str | bytes | int | float | enum.Enum)
