"""Checksums on what is stored, since SQLite cannot tell that a byte inside a row has flipped."""

import sqlite3
from collections.abc import Callable
from typing import TypeVar

import msgspec
from xxhash import xxh3_64_digest, xxh3_64_intdigest

T = TypeVar("T")

_LENGTH = 8


def seal(label: str, data: bytes) -> bytes:
    """The data behind its checksum. The label says whose it is, so that it cannot pass for another's."""
    return xxh3_64_digest(data, xxh3_64_intdigest(label.encode())) + data


def insert_sealed(
    connection: sqlite3.Connection, table: str, key: tuple[object, ...], label: str, data: bytes
) -> None:
    """Writes a row that is a key and then `data`."""
    insert = f"INSERT OR REPLACE INTO {table} SELECT {'?, ' * len(key)}? WHERE ?1 IS NOT NULL"
    connection.execute(insert, (*key, seal(label, data)))
    # A statement keeps a copy of each value that was last bound to it. This call, which inserts nothing,
    # frees the copy.
    connection.execute(insert, [None] * (len(key) + 1))


def unseal(label: str, sealed: object) -> memoryview | None:
    """The data, or None if it is not what was sealed."""
    if isinstance(sealed, bytes):
        data = memoryview(sealed)[_LENGTH:]
        if sealed[:_LENGTH] == xxh3_64_digest(data, xxh3_64_intdigest(label.encode())):
            return data
    return None


def decode_sealed(decode: Callable[[memoryview], T], label: str, sealed: object) -> T | None:
    """None if it is damaged. A migration seals what it finds, so a good checksum does not rule that out."""
    try:
        return None if (data := unseal(label, sealed)) is None else decode(data)
    except msgspec.DecodeError:
        return None
