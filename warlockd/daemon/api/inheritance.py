"""What a submission hands down from its caller's process: an environment, a umask and `no_new_privs`."""

import json

import msgspec
from xxhash import xxh3_128_hexdigest

from warlockd.daemon.api.requests import NULL, Inheritance
from warlockd.model import check_environment, format_size
from warlockd.protocol import UNKNOWN_KEY, nests_deeper
from warlockd.store.records import Inherited

MAX_ENVIRONMENT = 4 * 2**20
"""Twice what Linux lets a program start with by default, which leaves room for JSON's escapes."""

_MAX_REMEMBERED = 10_000
_MAX_KEYS = 1000
_MAX_KEYED_SIZE = 2**20
_MAX_COMMAS = 60_000
"""This bounds the time that parsing takes."""
_QUOTE = ord('"')


class Inheritances:
    """Names each environment by a digest, and checks it only the first time that it comes."""

    def __init__(self) -> None:
        self._checked: set[str] = set()
        self._by_key: dict[tuple[int, str], tuple[str, bytes]] = {}
        self._keyed_size = 0

    def read(self, sent: Inheritance, owner: int) -> tuple[Inherited, bytes | None]:
        """What the payload gets, and the JSON of the environment. Raises ValueError."""
        found: tuple[str | None, bytes | None] | None
        if sent.environment != NULL:
            found = self._take(bytes(sent.environment), owner, sent.key)
        elif not (found := self._by_key.get((owner, sent.key)) if sent.key else (None, None)):
            raise ValueError(UNKNOWN_KEY)
        return Inherited(found[0], sent.umask, sent.no_new_privs), found[1]

    def _take(self, environment: bytes, owner: int, key: str | None) -> tuple[str, bytes]:
        """Returns its digest and its JSON."""
        if environment[0] == _QUOTE:
            # The request's parser refuses lone surrogates, so an object that has some comes inside a string.
            environment = msgspec.json.decode(environment, type=str).encode()
        # Collisions of this hash can be made, so the owner stands beside it and not inside.
        digest = f"{owner}:{xxh3_128_hexdigest(environment)}"
        if digest not in self._checked:
            _check(environment)
            if len(self._checked) >= _MAX_REMEMBERED:
                self._checked.clear()
            self._checked.add(digest)
        if key:
            if self._keyed_size > _MAX_KEYED_SIZE or len(self._by_key) >= _MAX_KEYS:
                self._by_key, self._keyed_size = {}, 0
            self._by_key[owner, key] = digest, environment
            self._keyed_size += len(environment)
        return digest, environment


def _check(environment: bytes) -> None:
    """No message shows a value, since that may be a secret."""
    if len(environment) > MAX_ENVIRONMENT or environment.count(b",") > _MAX_COMMAS:
        raise ValueError(
            f"the caller's environment is too large (the limit is {format_size(MAX_ENVIRONMENT)}): "
            "unset some variables, or use Client(inherit_env=False)"
        )
    try:
        # Unlike msgspec, this parser takes the lone surrogates that stand for bytes which are not UTF-8.
        variables = None if nests_deeper(environment, 1) else json.loads(environment.decode())
    except ValueError:
        variables = None
    if not isinstance(variables, dict) or not all(isinstance(value, str) for value in variables.values()):
        raise ValueError("inherited.environment must be a mapping from text to text, or null")
    check_environment(variables)
    try:
        "".join([*variables, *variables.values()]).encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise ValueError("inherited.environment holds a lone surrogate that stands for no byte") from None
