"""Whose a schedule's state and history are. Several projects may use one runtime folder in turn."""

from typing import NamedTuple


class Project(NamedTuple):
    """Where a schedule was configured."""

    app: str
    path: str
    """Its app's `app.path`, or else the main file's. Empty if neither is set."""
    home: str
    """The main file's `app.path`, or else the folder of that file."""

    def may_adopt(self, stored: "Project | None") -> bool:
        """Whether a schedule of this project may go on from what one with the same identity has left."""
        return stored is None or stored.path in ("", self.path)
