"""Making, listing and revoking tokens."""

from fastapi import APIRouter

from opgauge.api.protocol import IssuedToken, NewToken, Page, Token
from opgauge_service.api.access import ADMIN, TheService, TheWindow
from opgauge_service.store import tokens
from opgauge_service.store.models import TokenRow
from opgauge_service.store.paging import page_of

router = APIRouter(prefix="/tokens", tags=["tokens"], dependencies=[ADMIN])


@router.post("", status_code=201)
def create_token(new: NewToken, service: TheService) -> IssuedToken:
    with service.database.writing() as session:
        token, secret = tokens.issue(session, new.name, new.scopes)
    return IssuedToken(**Token.model_validate(token).model_dump(), token=secret)


@router.get("")
def list_tokens(service: TheService, window: TheWindow) -> Page[Token]:
    with service.database.reading() as session:
        rows, cursor = page_of(session, TokenRow, window)
    return Page(items=[Token.model_validate(row) for row in rows], next=cursor)


@router.delete("/{token_id:int}", status_code=204)
def revoke_token(token_id: int, service: TheService) -> None:
    with service.database.writing() as session:
        tokens.revoke(session, token_id)
