"""The lists of the first page and of the administration's."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store.models import ProjectRow, TokenRow


def by_name(session: Session, *, only_public: bool) -> list[ProjectRow]:
    query = sa.select(ProjectRow).order_by(ProjectRow.name)
    return list(session.scalars(query.where(ProjectRow.public) if only_public else query))


def live_tokens(session: Session) -> list[TokenRow]:
    return list(session.scalars(sa.select(TokenRow).filter_by(revoked_at=None).order_by(TokenRow.id.desc())))
