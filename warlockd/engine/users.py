"""What the engine needs to know of the host's users."""

from typing import Protocol

ROOT = 0


class Users(Protocol):
    """The user database, which the engine's owner supplies."""

    own_uid: int

    def owner_of(self, user: str | None) -> int:
        """Who owns a configured user's tasks. None is `own_uid`. Raises PermissionDenied if it is unknown."""

    def name_of(self, owner: int) -> str:
        """What people call a task's owner."""
