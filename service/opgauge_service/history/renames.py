"""Kernels that changed their names in the suite file. What their functions are called does not matter."""

from collections import defaultdict
from itertools import product

from sqlalchemy.orm import Session

from opgauge.errors import OpgaugeError
from opgauge.records import Report, Revision
from opgauge_service.store import automation


def note(session: Session, project_id: int, report: Report) -> None:
    """A kernel was renamed where it goes, and exactly one of the same op and cases comes in its place."""
    if not any(result.accuracy and result.accuracy.verdict == "removed" for result in report.cases):
        return
    before, after = _kernels(report.base), _kernels(report.head)
    cases: dict[str, set[str]] = defaultdict(set)
    for result in report.cases:
        cases[result.op].add(result.id.partition("/")[2])
    pairs = [
        (old, new)
        for old, new in product(before.keys() - after.keys(), after.keys() - before.keys())
        if before[old] == after[new] and cases[old] and cases[old] == cases[new]
    ]
    names = [name for pair in pairs for name in pair]
    if found := {old: new for old, new in pairs if names.count(old) == names.count(new) == 1}:
        row = automation.locked(session, project_id)
        kept = {old: new for old, new in row.settings.get("renames", {}).items() if old not in found.values()}
        row.settings = row.settings | {"renames": kept | found}


def _kernels(revision: Revision | None) -> dict[str, str | None]:
    """The catalogue op that each computes; None for an op of the project's own."""
    # The suite's model brings in the whole catalogue, which the service seldom needs.
    from opgauge.suite.reading import parse_suite

    try:
        kernels = parse_suite(revision.suite).suite.kernels if revision else {}
    except OpgaugeError:
        return {}
    return {name: None if kernel.reference else kernel.op or name for name, kernel in kernels.items()}
