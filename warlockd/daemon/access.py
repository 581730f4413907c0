"""Who may use the daemon, and as whom their tasks run."""

import math
import os
from collections.abc import Callable
from typing import NamedTuple

from warlockd.config.resolved import Config
from warlockd.engine.users import ROOT
from warlockd.errors import PermissionDenied
from warlockd.host import credentials
from warlockd.host.clock import Clock
from warlockd.host.credentials import Account, Peer
from warlockd.store.records import Submitter

_DIRECTORY_CACHE_SECONDS = 5
_FRESH_SECONDS = 0.01
_FROM_DATABASE = -1
"""The gid of a submitter who has an account, and so may not go on as a bare uid once that is deleted."""


class Caller(NamedTuple):
    """The user at the other end of a connection."""

    submitter: Submitter
    uid: int

    @property
    def scope(self) -> int | None:
        """The one owner whose tasks it may see. None for root, who sees all."""
        return None if self.uid == ROOT else self.uid

    def may_see(self, owner: int) -> bool:
        return self.uid in (ROOT, owner)


class Access:
    """Applies `socket.allow_users` and `socket.allow_groups`, with a short-lived cache of the users."""

    def __init__(self, clock: Clock, config: Callable[[], Config]) -> None:
        self.own_uid = os.geteuid()
        self._config = config
        self._clock = clock
        self._accounts: dict[str | int, Account | None] = {}
        self._groups: dict[str, int | None] = {}
        self._version: object = None
        self._refreshed = -math.inf

    def admit(self, peer: Peer) -> Caller:
        """Raises PermissionDenied for a user who may not use the daemon."""
        self.refresh()
        account = self._find(peer.uid)
        held = peer.groups & self._allowed_groups()
        granted = held - set(account.groups if account else ())
        if not held and not self._is_named(peer.uid):
            raise self._refusal(peer.uid)
        gid = _FROM_DATABASE if account else peer.gid
        return Caller(Submitter(peer.uid, gid, tuple(sorted(granted))), peer.uid)

    def confirm(self, submitter: Submitter) -> None:
        """Raises PermissionDenied if someone who was once admitted no longer would be."""
        if self.is_admin(submitter.uid):
            return
        groups = self._account_of(submitter.uid, submitter).groups
        if self._allowed_groups().isdisjoint(groups) and not self._is_named(submitter.uid):
            raise self._refusal(submitter.uid)

    def is_admin(self, uid: int) -> bool:
        return uid in (ROOT, self.own_uid)

    def require_admin(self, caller: Caller, action: str) -> None:
        if not self.is_admin(caller.uid):
            raise PermissionDenied(f"only root may {action}: try again with sudo")

    def uid_of(self, user: str | None) -> int:
        """The uid behind a configured user. None is the daemon's own."""
        if user is None:
            return self.own_uid
        if self._clock.monotonic() > self._refreshed + _FRESH_SECONDS:  # A listing asks for every schedule.
            self.refresh()
        if account := self._find(user):
            return account.uid
        raise PermissionDenied(f"there is no user {user}: create it, or change the config")

    def name_of(self, uid: int) -> str:
        account = self._find(uid)
        return account.name if account else str(uid)

    def account_to_run(self, owner: int, submitter: Submitter | None) -> Account:
        """Whom a task runs as. Only root can be anyone else."""
        if self.own_uid != ROOT and not self.is_admin(owner):
            raise PermissionDenied(f"only a daemon that runs as root can run a task as {self.name_of(owner)}")
        uid = owner if self.own_uid == ROOT else self.own_uid
        if uid == self.own_uid:
            return self._find(uid) or credentials.nameless_account(uid, os.getegid())
        return self._account_of(uid, submitter if submitter and submitter.uid == uid else None)

    def refresh(self) -> None:
        """Forgets what may have changed: at once for local accounts, and soon for those of a directory."""
        self._refreshed = self._clock.monotonic()
        version = credentials.database_version(), self._refreshed // _DIRECTORY_CACHE_SECONDS
        if version != self._version:
            self._version = version
            self._accounts.clear()
            self._groups.clear()

    def _account_of(self, uid: int, submitter: Submitter | None) -> Account:
        """The account as it is now, with the allowed groups that only the submitting process held."""
        self.refresh()
        account = self._find(uid)
        if not account and submitter and submitter.gid != _FROM_DATABASE:
            account = credentials.nameless_account(uid, submitter.gid)
        if not account:
            raise PermissionDenied(f"the user with uid {uid} no longer exists")
        if submitter and submitter.granted:
            granted = self._allowed_groups().intersection(submitter.granted)
            return account._replace(groups=tuple(sorted(granted.union(account.groups))))
        return account

    def _find(self, user: str | int) -> Account | None:
        if user not in self._accounts:
            self._accounts[user] = credentials.find_account(user)
        return self._accounts[user]

    def _is_named(self, uid: int) -> bool:
        if self.is_admin(uid):
            return True
        named = self._config().allow_users if self.own_uid == ROOT else ()
        return str(uid) in named or any(
            (account := self._find(name)) and account.uid == uid for name in named
        )

    def _allowed_groups(self) -> set[int]:
        names = self._config().allow_groups if self.own_uid == ROOT else ()
        for name in names:
            if name not in self._groups:
                self._groups[name] = credentials.find_group(name)
        return {gid for name in names if (gid := self._groups[name]) is not None}

    def _refusal(self, uid: int) -> PermissionDenied:
        name = self.name_of(uid)
        if self.own_uid != ROOT:
            cure = f"this daemon serves only {self.name_of(self.own_uid)}; start your own with `warlockd run`"
        elif (account := self._find(uid)) and self._allowed_groups().intersection(account.groups):
            cure = "this process started before the user joined an allowed group: log in again, or restart it"
        elif groups := self._config().allow_groups:
            cure = f"add the user to the {groups[0]} group (adduser {name} {groups[0]}) and log in again"
        else:
            cure = "add the user to socket.allow_users, or one of its groups to socket.allow_groups"
        return PermissionDenied(f"permission denied for user {name}: {cure}")
