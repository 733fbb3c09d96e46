"""Findings, as rows and as the API shows them."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import findings as bodies
from opgauge.api.findings import FindingState
from opgauge.bisection.readings import read
from opgauge.records import CaseResult, Check, Verdict
from opgauge_service.errors import NotFound
from opgauge_service.store import bisections, commits, projects, reports, tasks
from opgauge_service.store.models import CaseRow, ChangeRow, FindingRow, ReportRow, RunRow, now
from opgauge_service.store.paging import Window, by_id, page_of

# A push that was compared from further back may show the finding too.
_LATER_RUNS = 5
_FINDINGS_TRIED_FIRST = 200


def get(session: Session, finding_id: int) -> FindingRow:
    finding = by_id(session, FindingRow, finding_id)
    if finding is None:
        raise NotFound(f"there is no finding {finding_id}")
    return finding


def searched_cases(session: Session, project_id: int) -> list[str]:
    """The cases that a search found for the project's latest findings, mended ones too."""
    query = sa.select(FindingRow.cases).filter_by(project_id=project_id).order_by(FindingRow.id.desc())
    found = session.scalars(query.limit(_FINDINGS_TRIED_FIRST))
    return list(dict.fromkeys(case for each in found for case in each[:3] if case.endswith("/searched")))


def newest(
    session: Session,
    window: Window,
    *,
    project: str | None,
    state: FindingState | None = None,
    kind: Check | None = None,
    pull_request: int | None = None,
) -> tuple[list[bodies.TrackedFinding], str | None]:
    """Those of the default branch, or of one pull request."""
    where = [FindingRow.pull_request == pull_request]
    where += [FindingRow.project_id == projects.named(session, project).id] if project else []
    where += [FindingRow.state == state] if state else []
    where += [FindingRow.kind == kind] if kind else []
    rows, cursor = page_of(session, FindingRow, window, *where)
    return [describe(session, row) for row in rows], cursor


def shown_by(session: Session, run: RunRow) -> list[FindingRow]:
    """Those that the run opened, and those of the default branch that came in among its commits."""
    earlier = FindingRow.pull_request.is_(None) & FindingRow.bad.in_(commits.of_run(session, run.id))
    query = sa.select(FindingRow).filter_by(project_id=run.project_id)
    own = (FindingRow.run_id == run.id) | (earlier if run.purpose == "push" else sa.false())
    return list(session.scalars(query.where(own).order_by(FindingRow.id)))


def of_run(session: Session, run_id: int) -> list[FindingRow]:
    return list(session.scalars(sa.select(FindingRow).filter_by(run_id=run_id).order_by(FindingRow.id)))


def compared_in(session: Session, report: ReportRow) -> list[FindingRow]:
    """Those that another run found by comparing the same commits, or that lie between exactly those."""
    pair = {"base_commit": report.base_commit, "head_commit": report.head_commit}
    alike = FindingRow.run_id.in_(sa.select(ReportRow.run_id).filter_by(**pair))
    between = (FindingRow.good == report.base_commit) & (FindingRow.bad == report.head_commit)
    query = sa.select(FindingRow).filter_by(project_id=report.project_id, hardware_id=report.hardware_id)
    rows = session.scalars(query.where(alike | between).order_by(FindingRow.id))
    return [row for row in rows if report.run_id not in (row.run_id, row.report.run_id)]


def unfixed(session: Session, project_id: int) -> list[FindingRow]:
    """Those of the default branch."""
    query = sa.select(FindingRow).filter_by(project_id=project_id, pull_request=None)
    return list(session.scalars(query.where(FindingRow.state.in_(("open", "accepted")))))


def of_project(
    session: Session, project_id: int, *, pull_request: int | None = None, **fields: object
) -> list[FindingRow]:
    """Those of its default branch, or of one pull request."""
    query = sa.select(FindingRow).filter_by(project_id=project_id, pull_request=pull_request, **fields)
    return list(session.scalars(query.order_by(FindingRow.id)))


def still_open(session: Session, project_id: int) -> list[FindingRow]:
    """Also those of pull requests."""
    query = sa.select(FindingRow).filter_by(project_id=project_id, state="open")
    return list(session.scalars(query.order_by(FindingRow.id)))


def mutes_run_out(session: Session, project_id: int) -> list[FindingRow]:
    return [row for row in still_open(session, project_id) if row.muted_until and not is_muted(row)]


def with_ids(session: Session, project_id: int, ids: Sequence[int]) -> list[FindingRow]:
    return list(session.scalars(sa.select(FindingRow).filter_by(project_id=project_id).where(FindingRow.id.in_(ids))))


def is_muted(finding: FindingRow) -> bool:
    return finding.muted_until is not None and finding.muted_until > now()


def is_bisecting(finding: FindingRow) -> bool:
    return finding.bisection is not None and finding.bisection.ended_at is None


def is_ruled_out(finding: FindingRow) -> bool:
    return finding.state == "fixed" and finding.fixed_by is None


def close(session: Session, finding: FindingRow, fixed_by: str | None, *, after: str | None = None) -> None:
    """By no commit, where it was never there. `after` is the last that was seen to have it."""
    finding.state, finding.closed_at, finding.may_be_fixed = "fixed", now(), False
    finding.fixed_by, finding.fixed_after = fixed_by, after
    changed(session, finding)


def revive(session: Session, finding: FindingRow) -> None:
    """It is there after all, and stands as it did before it was closed."""
    finding.state, finding.fixed_by = "accepted" if finding.note else "open", None
    finding.closed_at, finding.announced_at = now() if finding.note else None, None
    changed(session, finding)


def changed(session: Session, finding: FindingRow) -> None:
    """The forge and the chat are to hear of it."""
    spanning = sa.select(RunRow.id).filter_by(project_id=finding.project_id, purpose="push", verdict="regressed")
    others = ChangeRow.run_id.in_(spanning.where(RunRow.id > finding.run_id).order_by(RunRow.id).limit(_LATER_RUNS))
    own = ChangeRow.run_id == finding.run_id
    tasks.request_statuses(session, finding.project_id, own if finding.pull_request else own | others)
    tasks.request(session, finding.project_id, "announce")


def results_in(session: Session, finding: FindingRow, report: ReportRow) -> dict[str, CaseResult]:
    """Those of its cases that the report has."""
    cases = set(finding.cases)
    return {
        each.id: each for each in reports.select_cases(session, report, CaseRow.op == finding.op) if each.id in cases
    }


def steps_of(session: Session, finding: FindingRow) -> list[bodies.SearchStep]:
    """A step may serve several findings, so each reads its own cases in it, as the search did."""
    cases, steps = set(finding.cases), []
    taken = [run for run in bisections.steps(session, finding.bisection_id) if cases & set(run.case_ids or ())]
    shown = results_in(session, finding, finding.report) if taken else {}
    for run in taken:
        readings = {
            read(finding.kind, result, shown.get(case))
            for report in reports.of_run(session, run.id)
            for case, result in results_in(session, finding, report).items()
        }
        verdict: Verdict = "regressed" if "bad" in readings else "passed" if "good" in readings else "error"
        ends = {"base": run.base or "", "head": run.head}
        steps.append(bodies.SearchStep(run=run.id, status=run.status, verdict=verdict if run.verdict else None, **ends))
    return steps


def describe(session: Session, finding: FindingRow) -> bodies.TrackedFinding:
    """The one view of it, from which pages, commands, comments and the chat take all that they say."""
    owner, bisecting = finding.project_id, is_bisecting(finding)
    dropped = not finding.pull_request and commits.is_dropped(session, owner, finding.bad)
    culprit = None if is_ruled_out(finding) else finding.culprit
    culprit_commit, fix = (commits.get(session, owner, sha) for sha in (culprit, finding.fixed_by))
    fixed_by = None if dropped else finding.fixed_by  # the row has the commit at which it was seen to be gone
    derived = {
        "project": finding.project.name,
        "culprit": culprit,
        "culprit_commit": culprit_commit and bodies.CommitFacts.model_validate(culprit_commit),
        "hardware": finding.hardware.fingerprint,
        "run": finding.report.run_id,
        "worker": reports.worker_of(session, finding.report, finding.cases[0]),
        "dropped": dropped,
        "fixed_by": fixed_by,
        "fixed_after": None if not fixed_by or (fix and finding.fixed_after in fix.parents) else finding.fixed_after,
        "repeats": finding.repeats or [],
        "layers": finding.layers or [],
        "bisecting": bisecting,
        "undecided": None if bisecting or is_ruled_out(finding) else finding.undecided,
        "muted_until": finding.muted_until if is_muted(finding) else None,
    }
    stored = {name: getattr(finding, name) for name in bodies.TrackedFinding.model_fields.keys() - derived.keys()}
    return bodies.TrackedFinding(**stored, **derived)


def detail(session: Session, finding: FindingRow) -> bodies.FindingDetail:
    return bodies.FindingDetail(
        **dict(describe(session, finding)),
        suspects=finding.suspects,
        reproducer=finding.reproducer,
        builds=finding.bisection.builds if finding.bisection else 2,
        steps=steps_of(session, finding),
    )
