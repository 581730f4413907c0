"""The JSON that the daemon sends, as types. `warlockd.execution.specs` has the daemon's side of each.

Only type checkers import this module, since `typing` would make every fork slower.
"""

from typing import Any, NotRequired, TypedDict


class Setup(TypedDict):
    """What a fork server reads as it starts. It adds the last three fields, and keeps them across an exec."""

    directory: str
    path: list[str]
    env_file: str | None
    overrides: dict[str, str]
    preload: list[str]
    by_value: bool
    supplied: dict[str, str]
    max_message: int
    app_user: tuple[int, list[int], str] | None
    stamps: NotRequired[dict[str, list[int]]]
    refusal: NotRequired[str | None]
    preload_notes: NotRequired[dict[str, Any]]


class Job(TypedDict):
    """What a runner is told about its one run."""

    id: str
    tag: str | None
    due: float
    attempt: int
    catchup: bool
    env: dict[str, str]
    rlimits: dict[str, int]
    bootstrap: dict[str, Any] | None
    action: dict[str, Any]
    params: list[Any]
    kwargs: dict[str, Any]
    verify: bool
    params_types: Any
    kwargs_types: Any
    stdin: str | None
    leave_running: bool
    command_setup: dict[str, Any] | None
