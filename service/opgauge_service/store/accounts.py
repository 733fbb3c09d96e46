"""Accounts of the team's identity provider. Each stands behind a token whose secret nobody is given."""

import hashlib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.protocol import Scope
from opgauge_service.store import tokens
from opgauge_service.store.models import TokenRow, now

_ROLE = "account "


class AccessLists:
    """Who may do what. A list holds user names, verified e-mail addresses, `group:NAME`, `sub:ID` or `*`."""

    def __init__(self, issuer: str, lists: Mapping[Scope, str]) -> None:
        self._lists = {
            scope: [each.strip() for each in text.split(",") if each.strip()] for scope, text in lists.items()
        }
        # An account's scopes are settled as it signs in, so they hold only while the lists stay as they were.
        self._role = f"{_ROLE}{hashlib.sha256(repr((issuer, self._lists)).encode()).hexdigest()[:16]} "

    @property
    def name_groups(self) -> bool:
        return any(entry.startswith("group:") for entries in self._lists.values() for entry in entries)

    def scopes_of(self, claims: Mapping[str, Any]) -> list[Scope]:
        return [scope for scope, entries in self._lists.items() if any(_matches(each, claims) for each in entries)]

    def honour(self, token: TokenRow) -> bool:
        return not is_account(token) or (token.role or "").startswith(self._role)

    def token_for(self, session: Session, claims: Mapping[str, Any]) -> TokenRow | None:
        """None for an account that no list names, which also ends the sessions that it had."""
        outdated = TokenRow.role.startswith(_ROLE), ~TokenRow.role.startswith(self._role), TokenRow.revoked_at.is_(None)
        session.execute(sa.update(TokenRow).where(*outdated).values(revoked_at=now()))
        role, scopes = self._role + str(claims["sub"]), self.scopes_of(claims)
        if not scopes:
            tokens.revoke_role(session, role)
            return None
        token = next(iter(tokens.in_role(session, role)), None) or tokens.issue(session, "", scopes, role=role)[0]
        token.name, token.scopes = name_of(claims), scopes
        return token


def is_account(token: TokenRow) -> bool:
    return (token.role or "").startswith(_ROLE)


def name_of(claims: Mapping[str, Any]) -> str:
    name = str(claims.get("preferred_username") or claims.get("email") or claims["sub"])
    return "".join(filter(str.isprintable, name))[:200]


def _matches(entry: str, claims: Mapping[str, Any]) -> bool:
    """An entry is held to one claim, so that nobody gets in by naming themselves after an address or a group."""
    kind, _, value = entry.partition(":")
    if kind == "group":
        groups = claims.get("groups")
        return value in (groups if isinstance(groups, list) else [groups])
    if kind == "sub":
        return value == str(claims["sub"])
    if "@" in entry:
        return claims.get("email_verified") is True and fnmatchcase(str(claims.get("email")).lower(), entry.lower())
    return entry == "*" or entry.lower() == str(claims.get("preferred_username") or "").lower()
