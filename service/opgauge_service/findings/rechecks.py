"""Comparisons of a few cases that the service asks for: where a regression could hide, or may not be real."""

import hashlib
from collections.abc import Sequence

from sqlalchemy.orm import Session

from opgauge_service.scheduling.launching import launch
from opgauge_service.store import runs
from opgauge_service.store.commits import Branch
from opgauge_service.store.models import FindingRow, HardwareRow, RunRow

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


def repeat(session: Session, finding: FindingRow) -> None:
    """Its own comparison once more."""
    launch(
        session,
        finding.project,
        "repeat",
        head=finding.bad,
        base=finding.good,
        like=finding.hardware,
        cases=finding.cases,
        reproducers=False,
        untrusted=runs.get(session, finding.run_id).untrusted,
        key=f"{finding.id} {finding.report_id} {len(finding.repeats or ())}",
    )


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
