"""Tokens: hashed, scoped and revocable."""

import re
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.protocol import Scope
from opgauge.errors import OpgaugeError
from opgauge_service.errors import Forbidden, NotFound, Unauthenticated
from opgauge_service.store import jobs, workers
from opgauge_service.store.database import upsert
from opgauge_service.store.models import JobRow, TokenRow, WorkerRow, now
from opgauge_service.store.paging import by_id
from opgauge_service.store.secrets import digest_of, new_secret

PREFIX = "opg_"
ADMINISTRATOR = "administrator"
BLAMELESS_ATTEMPTS = 20  # by then it may well be the job that brings the machine down
# Whoever submits a run waits for its verdict, so `submit` reads too.
GRANTED_BY: dict[Scope, set[Scope]] = {
    "read": {"read", "submit", "admin"},
    "submit": {"submit", "admin"},
    "worker": {"worker", "admin"},
    "admin": {"admin"},
}


def issue(session: Session, name: str, scopes: Sequence[Scope], *, role: str | None = None) -> tuple[TokenRow, str]:
    secret = new_secret(PREFIX)
    token = TokenRow(name=name, digest=digest_of(secret), scopes=sorted(set(scopes)), role=role, revoked_at=None)
    session.add(token)
    session.flush()
    return token, secret


def authorize(session: Session, secret: str, scope: Scope) -> TokenRow:
    token = session.scalar(sa.select(TokenRow).where(TokenRow.digest == digest_of(secret)))
    if token is None or token.revoked_at:
        raise Unauthenticated("the token is unknown or was revoked")
    if not allows(token, scope):
        raise Forbidden(f"this needs a token with the scope {scope!r}; yours has {', '.join(token.scopes)}")
    return token


def revoke(session: Session, token_id: int) -> None:
    token = by_id(session, TokenRow, token_id)
    if token is None:
        raise NotFound(f"there is no token {token_id}")
    token.revoked_at = token.revoked_at or now()
    jobs.end(session, "lost", JobRow.token_id == token.id, note="its token was revoked")
    session.execute(sa.update(WorkerRow).filter_by(token_id=token.id).values(online_until=now()))


def revoke_worker(session: Session, name: str) -> WorkerRow:
    """Its token goes too, or it could register under another name; but not one that serves for anything else."""
    worker = workers.named(session, name)
    worker.revoked_at = worker.revoked_at or now()
    jobs.end(session, "lost", JobRow.worker_id == worker.id, note="it was revoked")
    sharing = sa.select(WorkerRow.id).filter_by(token_id=worker.token_id, revoked_at=None).limit(1)
    token = session.get_one(TokenRow, worker.token_id)
    if token.scopes == ["worker"] and token.role is None and not session.scalar(sharing):
        revoke(session, token.id)
    return worker


def allows(token: TokenRow, scope: Scope) -> bool:
    return not GRANTED_BY[scope].isdisjoint(token.scopes)


def in_role(session: Session, role: str) -> list[TokenRow]:
    return list(session.scalars(sa.select(TokenRow).where(TokenRow.role == role, TokenRow.revoked_at.is_(None))))


def revoke_role(session: Session, role: str, *, sparing: TokenRow | None = None) -> None:
    for token in in_role(session, role):
        if token is not sparing:
            revoke(session, token.id)


def retire_own_worker(session: Session, role: str) -> None:
    """A service that was killed took its worker along, which is seldom the job's fault and so counts as no loss."""
    held = JobRow.token_id.in_([token.id for token in in_role(session, role)])
    jobs.end(session, "released", held, JobRow.attempt < BLAMELESS_ATTEMPTS)
    revoke_role(session, role)


def settle_administrator(session: Session, secret: str | None) -> tuple[TokenRow, str | None]:
    """The administrator's token, and its secret where it had to be made. A given secret replaces the one before."""
    if secret is None:
        if live := in_role(session, ADMINISTRATOR):
            return live[0], None
        return issue(session, ADMINISTRATOR, ["admin"], role=ADMINISTRATOR)
    return _settle(session, secret, "OPGAUGE_TOKEN", ADMINISTRATOR, "admin"), None


def settle_workers(session: Session, secret: str) -> None:
    """A token for workers that was chosen before the service first ran, as by a Compose file."""
    if _settle(session, secret, "OPGAUGE_WORKER_TOKEN", "workers", "worker").scopes != ["worker"]:
        raise OpgaugeError("OPGAUGE_WORKER_TOKEN must serve for nothing else")


def _settle(session: Session, secret: str, variable: str, role: str, scope: Scope) -> TokenRow:
    if not re.fullmatch(r"[!-~]+", secret):
        raise OpgaugeError(f"{variable} must be printable ASCII with no spaces")
    values = {"name": role, "digest": digest_of(secret), "scopes": [scope], "role": role}
    session.execute(upsert(session, TokenRow).values(values).on_conflict_do_nothing())
    token = session.scalars(sa.select(TokenRow).where(TokenRow.digest == values["digest"])).one()
    # A shell that still holds a worker's or a CI job's token must not promote it.
    if scope not in token.scopes:
        whose = "an administrator's" if scope == "admin" else "a worker's"
        raise OpgaugeError(f"{variable} is the token {token.name!r}, not {whose}; set another or unset it")
    if token.revoked_at:
        raise OpgaugeError(f"{variable} was revoked or replaced; set a new one, or unset it")
    token.role = role
    revoke_role(session, role, sparing=token)
    return token
