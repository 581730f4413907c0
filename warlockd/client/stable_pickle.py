"""Pickles that come out the same in every process, so that the daemon can tell an interval that it has."""

import enum
import io
import pickle
from typing import Any

import cloudpickle

_LONGEST_UNSHARED = 256


def dumps(function: object) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file).dump(function)
        return file.getvalue()


class _Pickler(pickle._Pickler):
    """The pickler that is written in Python, since the faster one lets nobody near a set."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._by_value = cloudpickle.Pickler(file)
        self.dispatch_table = self._by_value.dispatch_table

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (set, frozenset) and all(map(_is_plain, value)):
            return type(value), (sorted(value, key=repr),)  # Their own order follows the hash seed.
        recipe = self._by_value.reducer_override(value)
        if isinstance(value, type) and recipe is not NotImplemented and len(recipe) > 2:
            # A class gets a random id, which only serves a process that loads it twice.
            make, (*arguments, _, extra), *state = recipe
            return make, (*arguments, None, extra), *state
        return recipe

    def memoize(self, value: object) -> None:
        # Whether two equal strings are one object depends on whether their module came from a .pyc file.
        if type(value) is not str or len(value) > _LONGEST_UNSHARED:
            super().memoize(value)  # type: ignore[misc]


def _is_plain(value: object) -> bool:
    """Whether it cannot lead back to the set that holds it."""
    if type(value) in (tuple, frozenset):
        return all(map(_is_plain, value))  # type: ignore[call-overload]
    return value is None or isinstance(value, str | bytes | int | float | enum.Enum)
