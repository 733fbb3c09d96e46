"""Accounts of the team's identity provider. Each stands behind a token whose secret nobody is given."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.protocol import Scope
from opgauge_service.store import tokens
from opgauge_service.store.models import TokenRow, now

_ROLE = "account "
_GROUPS_NAMED = 50

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Account:
    """What a provider said of someone, whichever way it words that."""

    sub: str
    user: str
    email: str
    verified: bool
    groups: list[str] | None  # None where the claim did not come

    @classmethod
    def of(cls, claims: Mapping[str, Any], groups_claim: str = "groups") -> Self:
        groups = claims.get(groups_claim)
        return cls(
            sub=str(claims["sub"]),
            user=str(claims.get("preferred_username") or ""),
            email=str(claims.get("email") or ""),
            # Cognito sends it as text. Entra never does, and vouches for the address's domain in its place.
            verified=claims.get("email_verified", claims.get("xms_edov")) in (True, "true"),
            groups=None if groups is None else list(map(str, groups if isinstance(groups, list) else [groups])),
        )

    @property
    def name(self) -> str:
        return _printable(self.user or self.email or self.sub)

    def __str__(self) -> str:
        """In the words of a list's entries."""
        groups = [f"group:{group}" for group in self.groups or ()]
        claims = [
            f"sub:{self.sub}",
            f"user:{self.user}" if self.user else "no user name",
            self.email + " (not verified)" * (not self.verified) if self.email else "no e-mail address",
            *(groups[:_GROUPS_NAMED] or ["no claim of groups" if self.groups is None else "no groups"]),
            *[f"and {len(groups) - _GROUPS_NAMED:,} more groups"] * (len(groups) > _GROUPS_NAMED),
        ]
        return ", ".join(map(_printable, claims))

    def matches(self, entry: str) -> bool:
        """An entry is held to one claim, so that nobody gets in by naming themselves after an address or a group."""
        kind, colon, value = entry.partition(":")
        if kind == "group" and colon:  # Keycloak sends a group's path
            return _lower(value).lstrip(b"/") in (_lower(group).lstrip(b"/") for group in self.groups or ())
        if kind == "sub" and colon:
            return value == self.sub
        if kind == "user" and colon:
            return bool(self.user) and fnmatchcase(_lower(self.user), _lower(value))
        if "@" in entry:
            return self.verified and fnmatchcase(_lower(self.email), _lower(entry))
        return entry == "*" or _lower(entry) == _lower(self.user)


class AccessLists:
    """Who may do what, as lists of the entries that `Account.matches` takes."""

    def __init__(self, issuer: str, lists: Mapping[Scope, str]) -> None:
        self._lists = {
            scope: [each.strip() for each in text.split(",") if each.strip()] for scope, text in lists.items()
        }
        # An account's scopes are settled as it signs in, so they hold only while the lists stay as they were.
        self._role = f"{_ROLE}{hashlib.sha256(repr((issuer, self._lists)).encode()).hexdigest()[:16]} "
        self.groups = [entry for entries in self._lists.values() for entry in entries if entry.startswith("group:")]

    def scopes_of(self, account: Account) -> list[Scope]:
        return [scope for scope, entries in self._lists.items() if any(map(account.matches, entries))]

    def honour(self, token: TokenRow) -> bool:
        return not is_account(token) or (token.role or "").startswith(self._role)

    def token_for(self, session: Session, account: Account) -> TokenRow | None:
        """None for an account that no list names, which also ends the sessions that it had."""
        outdated = TokenRow.role.startswith(_ROLE), ~TokenRow.role.startswith(self._role), TokenRow.revoked_at.is_(None)
        session.execute(sa.update(TokenRow).where(*outdated).values(revoked_at=now()))
        role, scopes = self._role + account.sub, self.scopes_of(account)
        # Where no group fits, a list may well be misspelt.
        fits = scopes and (not self.groups or any(map(account.matches, self.groups)))
        outcome = f"signed in with the scopes {', '.join(scopes)}" if scopes else "is on no list"
        log.log(logging.INFO if fits else logging.WARNING, "%s %s; its claims: %s", account.name, outcome, account)
        if not scopes:
            tokens.revoke_role(session, role)
            return None
        token = next(iter(tokens.in_role(session, role)), None) or tokens.issue(session, "", scopes, role=role)[0]
        token.name, token.scopes, token.claims = account.name, scopes, str(account)
        return token


def is_account(token: TokenRow) -> bool:
    return (token.role or "").startswith(_ROLE)


def _lower(text: str) -> bytes:
    """Of ASCII alone: by Unicode's rules, a name with the Kelvin sign would pass for one with a k."""
    return text.encode(errors="backslashreplace").lower()


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))[:200]
