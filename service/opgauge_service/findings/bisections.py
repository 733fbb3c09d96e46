"""Bisection in the service. Each step is a run of its own, so a pull request can go between two of them."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.protocol import OPEN_STATUSES
from opgauge.bisection.culprits import Blame, CulpritSearch
from opgauge.bisection.fixes import FixSearch
from opgauge.bisection.search import Comparisons, Step
from opgauge.records import Report
from opgauge_service.scheduling.launching import launch
from opgauge_service.store import automation, commits, findings, reports
from opgauge_service.store.models import ArtifactsRow, BisectionRow, BisectionStepRow, FindingRow, RunRow, now

_SHARED_BY_A_SPLIT = (
    *("project_id", "hardware_id", "run_id", "bisection_id", "op", "kind", "size"),
    *("state", "note", "muted_until", "closed_at"),
)


def look_for_culprits(session: Session, opened: Sequence[FindingRow], run: RunRow, report: Report) -> None:
    """`opened` are findings that the report has just given rise to."""
    traced = [each for each in report.findings if (each.op, each.kind) in {(row.op, row.kind) for row in opened}]
    cases = {case for each in traced for case in each.cases}
    start = Report(verdict=report.verdict, findings=traced, cases=[each for each in report.cases if each.id in cases])
    search = _add(session, "culprits", opened[0], run, report=start.model_dump(mode="json"))
    for finding in opened:
        finding.bisection = search
    _advance(session, search)


def look_for_fix(session: Session, finding: FindingRow, run: RunRow, line: Sequence[str]) -> None:
    if not findings.is_bisecting(finding):  # else it is done once the bisection has ended
        _advance(session, _add(session, "fix", finding, run, finding_id=finding.id, line=list(line)))


def step_ended(session: Session, run_id: int) -> bool:
    """False where the run is no step of a search."""
    step = session.get(BisectionStepRow, run_id)
    if step and (search := session.get_one(BisectionRow, step.bisection_id)).ended_at is None:
        _advance(session, search)
    return step is not None


def _add(session: Session, goal: str, first: FindingRow, run: RunRow, **start: object) -> BisectionRow:
    settings = automation.settings_of(session, run.project_id)
    search = BisectionRow(
        project=run.project,
        goal=goal,
        run=run,
        hardware=first.hardware,
        start={"good": first.good, "bad": first.bad, **start},
        most_builds=settings.bisect_builds if settings.bisect else 0,
    )
    session.add(search)
    session.flush()
    return search


def _advance(session: Session, row: BisectionRow) -> None:
    query = sa.select(BisectionStepRow).filter_by(bisection_id=row.id).order_by(BisectionStepRow.run_id)
    taken = [step.run for step in session.scalars(query)]
    if any(run.status in OPEN_STATUSES for run in taken):
        return
    start, search = row.start, _search(session, row)
    for run in taken:
        _record(session, search.comparisons, run)
    row.builds = len(search.comparisons.built)
    if step := search.next_step():
        # A reproducer is made from a regression against the parent, for cases that have none yet.
        known = session.scalar(sa.select(ArtifactsRow.reproducers).filter_by(run_id=row.run_id)) or {}
        head = commits.get(session, row.project_id, step.head)
        confirming = row.goal == "culprits" and head is not None and step.base in head.parents
        run = launch(
            session,
            row.project,
            "bisection",
            head=step.head,
            base=step.base,
            like=row.hardware,
            cases=sorted(step.cases),
            reproducers=confirming and step.cases.isdisjoint(known),
        )
        session.add(BisectionStepRow(run=run, bisection_id=row.id))
        return
    row.ended_at = now()
    if isinstance(search, CulpritSearch):
        _blame(session, row, search.blames(), taken)
    elif (fix := search.fix()) and (finding := findings.get(session, start["finding_id"])).state != "fixed":
        finding.state, finding.fixed_by, finding.closed_at = "fixed", fix, now()
        findings.changed(session, finding)


def _search(session: Session, row: BisectionRow) -> CulpritSearch | FixSearch:
    start = row.start
    if row.goal == "fix":
        finding = findings.get(session, start["finding_id"])
        return FixSearch(start["good"], start["line"], finding.kind, finding.cases, row.most_builds)
    report, graph = Report.model_validate(start["report"]), commits.graph_of(session, row.run)
    return CulpritSearch(graph, start["good"], start["bad"], report, report.findings, row.most_builds)


def _record(session: Session, comparisons: Comparisons, run: RunRow) -> None:
    if run.status == "cancelled":
        comparisons.stopped = True
        return
    stored = reports.of_run(session, run.id)
    report = reports.load(session, stored[0]) if stored else Report(verdict="error")
    comparisons.record(Step(run.base or "", run.head, frozenset(run.case_ids or ())), report)


def _blame(session: Session, search: BisectionRow, blames: Sequence[Blame], taken: Sequence[RunRow]) -> None:
    """A finding whose cases have different causes becomes several."""
    originals = {(row.op, row.kind): row for row in session.scalars(sa.select(FindingRow).filter_by(bisection=search))}
    scripts: dict[str, str] = {}
    for run in (search.run, *taken):
        scripts |= session.scalar(sa.select(ArtifactsRow.reproducers).filter_by(run_id=run.id)) or {}
    used = set()
    for blame in blames:
        seen = blame.finding
        finding = originals[seen.op, seen.kind]
        if (seen.op, seen.kind) in used:
            finding = FindingRow(**{name: getattr(finding, name) for name in _SHARED_BY_A_SPLIT})
        used.add((seen.op, seen.kind))
        finding.summary, finding.rank, finding.cases = seen.summary.replace("\0", "\ufffd"), seen.rank, seen.cases
        finding.good, finding.bad, finding.suspects = blame.good, blame.bad, blame.suspects
        finding.culprit = blame.culprit
        finding.undecided = None if blame.culprit else blame.reason if search.most_builds else "bisection is turned off"
        own = (scripts[case] for case in seen.cases if case in scripts and seen.kind == "accuracy")
        finding.reproducer = next(own, None)
        session.add(finding)
        session.flush()
        findings.changed(session, finding)
        _look_for_earlier_fix(session, finding, search)


def _look_for_earlier_fix(session: Session, finding: FindingRow, search: BisectionRow) -> None:
    """Later pushes may have been judged while the finding was not yet there."""
    seen_at = commits.position(session, finding.project_id, search.start["bad"])
    newest = commits.newest_judged(session, finding.project_id, finding.hardware_id)
    if seen_at and newest and (last := newest[0].position or 0) > seen_at:
        look_for_fix(session, finding, search.run, commits.line_between(session, finding.project_id, seen_at, last))
