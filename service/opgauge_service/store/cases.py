"""Cases, each stored once however many runs measure it."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter, itemgetter
from typing import cast

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.records import CaseResult
from opgauge_service.errors import Invalid
from opgauge_service.store.database import after_commit, memory, upsert
from opgauge_service.store.models import CaseRow

# An entry of a PostgreSQL index holds about 2,700 bytes.
MAX_KEY_BYTES = 2000
NAMES_PER_QUERY = 5000
MAX_RESULTS = 400_000  # a head's largest suite, and as many that it removed

Key = tuple[str, str, str]
_KEY_AND_ID = (CaseRow.name, CaseRow.op, CaseRow.dtype, CaseRow.id)
_key_of = attrgetter("id", "op", "dtype")


def ids_for(session: Session, results: Sequence[CaseResult]) -> dict[str, int]:
    """The row of each result's case, by case id and in their order. Cases never seen before are added."""
    remembered: dict[Key, int] = memory(session).setdefault("cases", {})
    keys = list(map(_key_of, results))
    ids = list(map(remembered.get, keys))
    if None in ids or len(ids) > MAX_RESULTS:
        check(results)
        unknown = [key for key, row_id in zip(keys, ids, strict=True) if row_id is None]
        found = _look_up(session, unknown)
        # Sorted, so that two reports which bring the same new cases cannot deadlock.
        if missing := sorted(key for key in unknown if key not in found):
            rows = [{"name": name, "op": op, "dtype": dtype} for name, op, dtype in missing]
            insert = upsert(session, CaseRow).on_conflict_do_nothing().returning(*_KEY_AND_ID)
            found |= {row[:3]: row[3] for row in session.connection().execute(insert, rows)}
            found |= _look_up(session, [key for key in missing if key not in found])  # another report added them
        after_commit(session, lambda: _remember(remembered, found))
        ids = [row_id or found[key] for key, row_id in zip(keys, ids, strict=True)]
    by_name = dict(zip(map(itemgetter(0), keys), ids, strict=True))
    if len(by_name) < len(keys):
        check(results)
    return cast("dict[str, int]", by_name)


def check(results: Sequence[CaseResult]) -> None:
    if len(results) > MAX_RESULTS:
        raise Invalid(f"a report may hold at most {MAX_RESULTS:,} cases")
    for name, count in Counter(result.id for result in results).most_common(1):
        if count > 1:
            raise Invalid(f"the report holds the case {name[:200]!r} {count} times")
    for key in map(_key_of, results):
        if "\0" in (text := "".join(key)) or len(text.encode()) > MAX_KEY_BYTES:
            raise Invalid(f"the case {key[0][:200]!r} has a NUL or over {MAX_KEY_BYTES} bytes in its id, op and dtype")


def _remember(remembered: dict[Key, int], found: dict[Key, int]) -> None:
    if len(remembered) > MAX_RESULTS:
        remembered.clear()
    remembered.update(found)


def _look_up(session: Session, keys: Sequence[Key]) -> dict[Key, int]:
    known: dict[Key, int] = {}
    for start in range(0, len(keys), NAMES_PER_QUERY):
        names = [key[0] for key in keys[start : start + NAMES_PER_QUERY]]
        query = sa.select(*_KEY_AND_ID).where(CaseRow.name.in_(names))
        known |= {(name, op, dtype): row_id for name, op, dtype, row_id in session.execute(query)}
    return known
