"""Comparisons of a few cases over a stretch of the default branch in which a regression could hide."""

import hashlib
from collections.abc import Sequence

from sqlalchemy.orm import Session

from opgauge_service.scheduling.launching import launch
from opgauge_service.store import runs
from opgauge_service.store.commits import Branch
from opgauge_service.store.models import HardwareRow, RunRow

_MOST_FAILURES = 3  # an old commit may never build again


def recheck(
    session: Session,
    cause: RunRow,
    hardware: HardwareRow,
    base: str,
    head: str,
    cases: Sequence[str],
    *,
    anew: bool = False,
) -> None:
    """The same comparison is made once, or with `anew` once for each run that gives cause."""
    asked = repr((base, head, hardware.id, sorted(cases))) + (f" {cause.id}" if anew else "")
    key = hashlib.sha256(asked.encode()).hexdigest()
    launch(session, cause.project, "recheck", head=head, base=base, like=hardware, cases=cases, key=key)


def outstanding(session: Session, project_id: int, branch: Branch) -> list[RunRow]:
    """Those that have given no verdict yet, and still matter."""
    return [
        run
        for run in runs.unfinished(session, project_id, "recheck")
        if not (branch.lacks(run.base) or branch.lacks(run.head))
        and sum(each.status == "failed" for each in runs.tries(session, run)) < _MOST_FAILURES
    ]


def retry_outstanding(session: Session, project_id: int, branch: Branch) -> None:
    for run in outstanding(session, project_id, branch):
        if run.finished_at:
            runs.retry(session, run.id)
