"""What a browser holds in place of a token: a sign-in link's code, then a cookie. Both end with their token."""

from datetime import datetime, timedelta
from typing import Literal

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store.models import SessionRow, TokenRow
from opgauge_service.store.secrets import digest_of, new_secret

Kind = Literal["link", "cookie"]
LIFETIME: dict[Kind, timedelta] = {"link": timedelta(minutes=15), "cookie": timedelta(days=7)}


def issue(session: Session, kind: Kind, token_id: int, *, now: datetime, lifetime: timedelta | None = None) -> str:
    session.execute(sa.delete(SessionRow).where(SessionRow.expires_at <= now))
    secret, end = new_secret(), now + (lifetime or LIFETIME[kind])
    session.add(SessionRow(digest=digest_of(secret), kind=kind, token_id=token_id, expires_at=end))
    return secret


def token_behind(session: Session, kind: Kind, secret: str, *, now: datetime) -> int | None:
    return session.scalar(
        sa.select(TokenRow.id)
        .join(SessionRow)
        .where(SessionRow.digest == digest_of(secret), SessionRow.kind == kind)
        .where(SessionRow.expires_at > now, TokenRow.revoked_at.is_(None))
    )


def withdraw(session: Session, secret: str) -> bool:
    """Whether it was there. Of two requests at once, only one is told so."""
    ended = sa.delete(SessionRow).where(SessionRow.digest == digest_of(secret)).returning(SessionRow.digest)
    return session.scalar(ended) is not None


def redeem_link(session: Session, code: str, *, now: datetime) -> int | None:
    """The id of its token. A link lies in logs and terminals, so it works once."""
    token_id = token_behind(session, "link", code, now=now)
    return token_id if token_id and withdraw(session, code) else None
