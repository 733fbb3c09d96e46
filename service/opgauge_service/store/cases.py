"""Cases, each stored once however many runs measure it."""

from collections import Counter
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.records import CaseResult
from opgauge_service.refusals import Invalid
from opgauge_service.store.database import upsert
from opgauge_service.store.models import CaseRow

# An entry of a PostgreSQL index holds about 2,700 bytes.
MAX_KEY_BYTES = 2000
NAMES_PER_QUERY = 5000

Key = tuple[str, str, str]


def ids_for(session: Session, results: Sequence[CaseResult]) -> dict[str, int]:
    """The row of each result's case, by case id. Cases never seen before are added."""
    keys = [(result.id, result.op, result.dtype) for result in results]
    _check(keys)
    known = _look_up(session, keys)
    # Sorted, so that two reports which bring the same new cases cannot deadlock.
    if missing := sorted(key for key in keys if key not in known):
        rows = [{"name": name, "op": op, "dtype": dtype} for name, op, dtype in missing]
        session.connection().execute(upsert(session, CaseRow).on_conflict_do_nothing(), rows)
        known |= _look_up(session, missing)
    return {key[0]: known[key] for key in keys}


def _check(keys: Sequence[Key]) -> None:
    for name, count in Counter(key[0] for key in keys).most_common(1):
        if count > 1:
            raise Invalid(f"the report holds the case {name[:200]!r} {count} times")
    for key in keys:
        if "\0" in (text := "".join(key)) or len(text.encode()) > MAX_KEY_BYTES:
            raise Invalid(f"the case {key[0][:200]!r} has a NUL or over {MAX_KEY_BYTES} bytes in its id, op and dtype")


def _look_up(session: Session, keys: Sequence[Key]) -> dict[Key, int]:
    known: dict[Key, int] = {}
    for start in range(0, len(keys), NAMES_PER_QUERY):
        names = [key[0] for key in keys[start : start + NAMES_PER_QUERY]]
        query = sa.select(CaseRow.name, CaseRow.op, CaseRow.dtype, CaseRow.id).where(CaseRow.name.in_(names))
        known |= {(name, op, dtype): row_id for name, op, dtype, row_id in session.execute(query)}
    return known
