"""Ops of a project's own that changed their names. A catalogue op keeps its name whatever its function is called."""

from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy.orm import Session

from opgauge.errors import OpgaugeError
from opgauge.records import Report, Revision
from opgauge_service.tracking import automation


def note(session: Session, project_id: int, report: Report) -> None:
    """An op was renamed where it goes, and exactly one with the very same cases comes in its place."""
    if not any(result.accuracy and result.accuracy.verdict == "removed" for result in report.cases):
        return
    before, after = _own_ops(report.base), _own_ops(report.head)
    cases: dict[str, set[str]] = defaultdict(set)
    for result in report.cases:
        cases[result.op].add(result.id.partition("/")[2])
    pairs = [(old, new) for old in before - after for new in after - before if cases[old] and cases[old] == cases[new]]
    names = [name for pair in pairs for name in pair]
    if found := {old: new for old, new in pairs if names.count(old) == names.count(new) == 1}:
        row = automation.locked(session, project_id)
        row.settings = row.settings | {"renames": row.settings.get("renames", {}) | found}


def all_names(renames: Mapping[str, str], op: str) -> set[str]:
    names = {op}
    while more := {name for pair in renames.items() if names.intersection(pair) for name in pair} - names:
        names |= more
    return names


def _own_ops(revision: Revision | None) -> set[str]:
    # The suite's model brings in the whole catalogue, which the service seldom needs.
    from opgauge.suite.reading import parse_suite

    try:
        kernels = parse_suite(revision.suite).suite.kernels if revision else {}
    except OpgaugeError:
        return set()
    return {name for name, kernel in kernels.items() if kernel.reference}
