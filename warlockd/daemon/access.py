"""Who may use the daemon, and as whom their tasks run."""

import math
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from warlockd.config.resolved import Config
from warlockd.engine.users import ROOT
from warlockd.errors import PermissionDenied
from warlockd.host import credentials
from warlockd.host.clock import Clock
from warlockd.host.credentials import Account, Peer
from warlockd.store.owners import owner_id, uid_in
from warlockd.store.records import Submitter

_DIRECTORY_CACHE_SECONDS = 5
_FRESH_SECONDS = 0.01
_ONE_REQUEST_SECONDS = 0.0005
"""A submission asks about its user three times, and one look at the database serves them all."""
_FROM_DATABASE = -1
"""The gid of a submitter who has an account, and so may not go on as a bare uid once that is deleted."""


class Caller(NamedTuple):
    """The user at the other end of a connection."""

    submitter: Submitter
    owner: int

    @property
    def scope(self) -> int | None:
        """The one owner whose tasks it may see. None for root, who sees all."""
        return None if self.owner == ROOT else self.owner

    def may_see(self, owner: int) -> bool:
        return self.owner in (ROOT, owner)


class _User(NamedTuple):
    """What the user database says of one user."""

    account: Account
    owner: int
    expires: float


class Access:
    """Applies `socket.allow_users` and `socket.allow_groups`, with a short-lived cache of the users.

    Tasks know their user as an owner, which stands for a name and a uid together: see `store.owners`.
    """

    def __init__(self, clock: Clock, config: Callable[[], Config]) -> None:
        self.own_uid = os.geteuid()
        self._config = config
        self._clock = clock
        self._users: dict[str | int, _User | None] = {}
        self._names: dict[int, str] = {}
        self._groups: dict[str, int | None] = {}
        self._version: object = None
        self._refreshed = -math.inf

    def admit(self, peer: Peer) -> Caller:
        """Raises PermissionDenied for a user who may not use the daemon."""
        self.refresh()
        user = self._find(peer.uid)
        held = peer.groups & self._allowed_groups()
        granted = held - set(user.account.groups if user else ())
        if not held and not self._is_named(peer.uid):
            raise self._refusal(peer.uid)
        gid = _FROM_DATABASE if user else peer.gid
        return Caller(Submitter(peer.uid, gid, tuple(sorted(granted))), user.owner if user else peer.uid)

    def confirm(self, submitter: Submitter) -> None:
        """Raises PermissionDenied if someone who was once admitted no longer would be."""
        if submitter.uid in (ROOT, self.own_uid):
            return
        groups = self._account_of(submitter.uid, submitter).groups
        if self._allowed_groups().isdisjoint(groups) and not self._is_named(submitter.uid):
            raise self._refusal(submitter.uid)

    def is_admin(self, owner: int) -> bool:
        return owner in (ROOT, self.own_uid)

    def require_admin(self, caller: Caller, action: str) -> None:
        if not self.is_admin(caller.owner):
            raise PermissionDenied(f"only root may {action}: try again with sudo")

    def owner_of(self, user: str | None) -> int:
        """The owner behind a configured user. None is the daemon's own."""
        if user is None:
            return self.own_uid
        if self._clock.monotonic() > self._refreshed + _FRESH_SECONDS:  # A listing asks for every schedule.
            self.refresh()
        if found := self._find(user):
            return found.owner
        raise PermissionDenied(f"there is no user {user}: create it, or change the config")

    def owner_with(self, uid: int, known: Iterable[int]) -> int:
        """Whom a uid in a filter means: the user who has it, or else the one among `known` who had it."""
        if user := self._find(uid):
            return user.owner
        return next((owner for owner in known if uid_in(owner) == uid), uid)

    def name_of(self, owner: int) -> str:
        """The uid stands in for a user who has no account, or has it no longer."""
        if owner not in self._names:
            user = self._find(uid := uid_in(owner))
            self._names[owner] = user.account.name if user and user.owner == owner else str(uid)
        return self._names[owner]

    def find_account(self, name: str) -> Account | None:
        user = self._find(name)
        return user.account if user else None

    def account_to_run(self, owner: int, submitter: Submitter | None) -> Account:
        """Whom a task runs as. Only root can be anyone else."""
        if owner in (ROOT, self.own_uid):
            user = self._find(self.own_uid)
            return user.account if user else credentials.nameless_account(self.own_uid, os.getegid())
        if self.own_uid != ROOT:
            raise PermissionDenied(f"only a daemon that runs as root can run a task as {self.name_of(owner)}")
        uid = uid_in(owner)
        account = self._account_of(uid, submitter if submitter and submitter.uid == uid else None)
        user = self._find(uid)
        if owner != (user.owner if user else uid):
            raise PermissionDenied(f"its user no longer exists: uid {uid} now belongs to {account.name}")
        return account

    def refresh(self) -> None:
        """Forgets what may have changed: at once for local accounts, and soon for those of a directory."""
        self._refreshed = self._clock.monotonic()
        version = credentials.database_version(), self._refreshed // _DIRECTORY_CACHE_SECONDS
        if version != self._version:
            self._version = version
            self._users.clear()
            self._names.clear()
            self._groups.clear()

    def _account_of(self, uid: int, submitter: Submitter | None) -> Account:
        """The account as it is now, with the allowed groups that only the submitting process held."""
        if self._clock.monotonic() > self._refreshed + _ONE_REQUEST_SECONDS:
            self.refresh()
        if user := self._find(uid):
            account = user.account
            if self._clock.wall() >= user.expires:
                raise PermissionDenied(f"the account of {account.name} has expired: see chage(1) to renew it")
        elif submitter and submitter.gid != _FROM_DATABASE:
            account = credentials.nameless_account(uid, submitter.gid)
        else:
            raise PermissionDenied(f"the user with uid {uid} no longer exists")
        if submitter and submitter.granted:
            granted = self._allowed_groups().intersection(submitter.granted)
            return account._replace(groups=tuple(sorted(granted.union(account.groups))))
        return account

    def _find(self, user: str | int) -> _User | None:
        if user not in self._users:
            self._users[user] = self._look_up(user)
        return self._users[user]

    def _look_up(self, user: str | int) -> _User | None:
        if not (account := credentials.find_account(user)):
            return None
        # Several names may share a uid, and a connection tells only the uid, so the first name counts.
        first = self._find(account.uid) if isinstance(user, str) else None
        owner = first.owner if first else owner_id(account.uid, account.name)
        return _User(account, owner, credentials.expiry_of(account.name))

    def _is_named(self, uid: int) -> bool:
        if self.is_admin(uid):
            return True
        named = self._config().allow_users if self.own_uid == ROOT else ()
        return str(uid) in named or any(
            (user := self._find(name)) and user.account.uid == uid for name in named
        )

    def _allowed_groups(self) -> set[int]:
        names = self._config().allow_groups if self.own_uid == ROOT else ()
        for name in names:
            if name not in self._groups:
                self._groups[name] = credentials.find_group(name)
        return {gid for name in names if (gid := self._groups[name]) is not None}

    def _refusal(self, uid: int) -> PermissionDenied:
        user = self._find(uid)
        name = user.account.name if user else str(uid)
        if self.own_uid != ROOT:
            cure = f"this daemon serves only {self.name_of(self.own_uid)}; start your own with `warlockd run`"
        elif user and self._allowed_groups().intersection(user.account.groups):
            cure = "this process started before the user joined an allowed group: log in again, or restart it"
        elif groups := self._config().allow_groups:
            cure = f"add the user to the {groups[0]} group (adduser {name} {groups[0]}) and log in again"
        else:
            cure = "add the user to socket.allow_users, or one of its groups to socket.allow_groups"
        return PermissionDenied(f"permission denied for user {name}: {cure}")
