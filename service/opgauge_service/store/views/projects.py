"""The lists of the first page and of the administration's."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store.accounts import AccessLists, is_account
from opgauge_service.store.models import ProjectRow, SessionRow, TokenRow, now


def by_name(session: Session, *, only_public: bool) -> list[ProjectRow]:
    query = sa.select(ProjectRow).order_by(ProjectRow.name)
    return list(session.scalars(query.where(ProjectRow.public) if only_public else query))


def live_tokens(session: Session, access: AccessLists) -> list[TokenRow]:
    """Of accounts, only those that are signed in."""
    signed_in = sa.exists().where(SessionRow.token_id == TokenRow.id, SessionRow.expires_at > now())
    rows = session.execute(sa.select(TokenRow, signed_in).filter_by(revoked_at=None).order_by(TokenRow.id.desc()))
    return [token for token, is_in in rows if not is_account(token) or (is_in and access.honour(token))]
