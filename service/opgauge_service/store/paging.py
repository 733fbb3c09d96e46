"""Lists by cursor, newest first, so that rows added meanwhile neither shift nor repeat a page."""

from dataclasses import dataclass
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.errors import Invalid
from opgauge_service.store.models import MAX_ID, Numbered

Row = TypeVar("Row", bound=Numbered)


@dataclass(frozen=True)
class Window:
    cursor: str | None = None
    limit: int = 50


def page_of(session: Session, table: type[Row], window: Window, *where: Any) -> tuple[list[Row], str | None]:
    """The rows in the window, and the cursor of the next one."""
    query = sa.select(table).where(*where).order_by(table.id.desc()).limit(window.limit + 1)
    if cursor := window.cursor:
        query = query.where(table.id < position(cursor))
    rows = list(session.scalars(query))
    shown = rows[: window.limit]
    return shown, str(shown[-1].id) if len(rows) > window.limit else None


def position(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) <= 10 and int(cursor) <= MAX_ID):
        raise Invalid("cursor: give the `next` of the page before")
    return int(cursor)


def by_id(session: Session, table: type[Row], row_id: int) -> Row | None:
    # Both databases raise an error for a number wider than their integers.
    return session.get(table, row_id) if 0 < row_id <= MAX_ID else None
