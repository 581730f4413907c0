"""Making a method that wraps one of the core's descriptions look, to `help` and editors, as it behaves."""

from collections.abc import Callable
from functools import update_wrapper
from types import GenericAlias
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, get_args, get_origin

from warlockd.client.operations import Pages

if TYPE_CHECKING:
    from inspect import Signature

F = TypeVar("F", bound=Callable[..., Any])

_DEFAULTS: dict[object, object] = {bool: False, int: 0}


def present(method: F, describe: Callable[..., Any], owner: str) -> F:
    operation = describe.__annotations__["return"]
    [outcome] = get_args(operation)
    if operation.__origin__ is Pages:
        outcome = GenericAlias(list, outcome)
    update_wrapper(method, describe, assigned=("__name__", "__doc__"))
    method.__qualname__ = f"{owner}.{describe.__name__}"
    method.__annotations__ = {
        **{name: kind for name, kind in describe.__annotations__.items() if name != "client"},
        "return": outcome,
    }
    vars(method)["__wrapped__"] = _Outline(describe, outcome)
    return method


class _Outline:
    """Works out the signature when someone asks: importing `inspect` would double the client's start-up."""

    def __init__(self, describe: Callable[..., Any], outcome: object) -> None:
        self.__wrapped__ = describe
        self._outcome = outcome

    @property
    def __signature__(self) -> "Signature":
        from inspect import Parameter, Signature, signature

        client, *parameters = signature(self.__wrapped__).parameters.values()
        if parameters and get_origin(parameters[-1].annotation) is Unpack:
            [keywords] = get_args(parameters[-1].annotation)
            parameters[-1:] = [
                Parameter(name, Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(kind), annotation=kind)
                for name, kind in keywords.__annotations__.items()
            ]
        return Signature([Parameter("self", client.kind), *parameters], return_annotation=self._outcome)
