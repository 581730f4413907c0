"""What the engine needs to know of the host's users."""

from typing import Protocol

ROOT = 0


class Users(Protocol):
    """The user database, which the engine's owner supplies."""

    own_uid: int

    def uid_of(self, user: str | None) -> int:
        """The uid behind a configured user. None is `own_uid`. Raises PermissionDenied if there is none."""
