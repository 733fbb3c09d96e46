"""The answers that forms got. They are in the database, since a second click may reach another replica."""

from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store.database import upsert
from opgauge_service.store.models import FormAnswerRow

LIFETIME = timedelta(minutes=10)


def earlier(session: Session, digest: str, *, now: datetime) -> FormAnswerRow | None:
    """None where the form is new. The caller must then deal with it, and `settle` it."""
    session.execute(sa.delete(FormAnswerRow).where(FormAnswerRow.expires_at <= now))
    insert = upsert(session, FormAnswerRow).values(digest=digest, expires_at=now + LIFETIME)
    if session.scalar(insert.on_conflict_do_nothing().returning(FormAnswerRow.digest)):
        return None
    return session.get(FormAnswerRow, digest) or earlier(session, digest, now=now)


def settle(session: Session, digest: str, answer: bytes | None) -> None:
    """With no answer, the form counts as not sent."""
    statement = sa.update(FormAnswerRow).values(answer=answer) if answer else sa.delete(FormAnswerRow)
    session.execute(statement.where(FormAnswerRow.digest == digest))
