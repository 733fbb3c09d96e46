"""How a project's default branch stands. It is healthy only where its newest commit was judged, and found so."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from sqlalchemy.orm import Session

from opgauge.api.findings import CommitFacts, Health
from opgauge.records import Finding
from opgauge.reporting.text import failing_findings
from opgauge_service.findings import rechecks, sizes
from opgauge_service.scheduling.changes import Pushes, is_judged
from opgauge_service.store import changes, commits, findings, reports, runs, tasks
from opgauge_service.store.models import CaseRow, ChangeRow, ProjectRow, ReportRow, RunRow

_TASKS = {"answer": "The forge", "announce": "The outgoing webhook", "follow": "Findings", "schedule": "The schedule"}


class _State(NamedTuple):
    state: Literal["unknown", "healthy", "regressed", "error"]
    detail: str = ""


def health_of(session: Session, project: ProjectRow) -> Health:
    branch = _DefaultBranch(session, project)
    live = findings.unfixed(session, project.id)
    states = ["muted" if row.state == "open" and findings.is_muted(row) else row.state for row in live]
    state, detail = next(branch.doubts(), _State("healthy"))
    if "open" in states and not branch.is_new:
        state = "regressed"
    judged = branch.last_judged()
    commit = commits.get(session, project.id, judged)
    return Health(
        project=project.name,
        state=state,
        detail=detail,
        newest=branch.newest,
        commit=CommitFacts.model_validate(commit) if commit else None,
        run=next((report.run_id for report in branch.reports_on(judged)), None),
        open=states.count("open"),
        muted=states.count("muted"),
        accepted=states.count("accepted"),
        awaiting_approval=changes.count_waiting(session, project.id),
        problems=[*branch.remarks(), *_problems(session, project)],
    )


class _DefaultBranch:
    def __init__(self, session: Session, project: ProjectRow) -> None:
        self._session, self._project = session, project
        self._places = commits.Branch(session, project.id)
        self._pushes = Pushes(session, project.id, changes.default_branch(session, project.id))
        since, last = project.repository_changed_at, self._pushes.last
        self._push = last if last and last.run and not (since and last.run.created_at < since) else None
        # Pushes say where the branch is, but a run may have come upon a later commit whose push was missed.
        placed = commits.newest(session, project.id)
        self.newest = self._push.head if self._push else None
        if placed and (self.newest is None or 0 < self._places.position(self.newest) < (placed.position or 0)):
            self.newest = placed.sha
        self._reports = self.reports_on(self.newest)
        # Nothing has been judged since the project was given another repository.
        self.is_new = since is not None and not self.reports_on(self.last_judged())

    def reports_on(self, sha: str | None) -> list[ReportRow]:
        since = self._project.repository_changed_at
        return commits.reports_on(self._session, self._project.id, sha, since=since) if sha else []

    def last_judged(self) -> str | None:
        if self._reports and (self._push is None or self._is_settled(self._push)):
            return self.newest
        settled = [push.head for push in self._pushes.all if self._is_settled(push)]
        if self._push and not self._is_settled(self._push):
            candidates = settled[-1:]
        else:
            newest = commits.newest_judged(self._session, self._project.id)
            candidates = [newest.sha] if newest else []
        return next((sha for sha in candidates if self.reports_on(sha)), None)

    def doubts(self) -> Iterator[_State]:
        """Why it is not healthy, findings apart; the weightiest first."""
        session, project_id = self._session, self._project.id
        for report in self._reports:
            if report.verdict == "failed" and not _is_excused(session, report):
                yield _State("regressed", f"Commit {self._short} fails its checks in run {report.run_id}.")
        if self._push and self._push.run and not is_judged(self._push):
            yield _unjudged(self._push.head, self._push.run)
        if self.is_new:
            yield _State("unknown", "No commit has been judged since the repository was changed.")
        if self.newest is None:
            yield _State("unknown", "No commit of the default branch has been judged yet.")
        elif not self._reports or not any(
            runs.get(session, each.run_id).status == "finished" for each in self._reports
        ):
            yield _unjudged(self.newest, runs.latest_of(session, project_id, self.newest))
        for _, run in runs.unfollowed(session, project_id, failed=True):
            if self.newest in (run.head, run.head_commit):
                yield _State("error", f"The service failed to draw the findings of run {run.id}.")
        for push in self._pushes.all:
            if push.run and changes.stands(push) and not self._is_settled(push):
                yield _State("unknown", f"The earlier push of {push.head[:8]} has not been judged yet.")
        for _, run in runs.unfollowed(session, project_id, failed=False):
            if run.verdict == "regressed" and run.purpose not in ("pull_request", "merge_queue"):
                yield _State("unknown", f"The findings of run {run.id} are being drawn.")
        for run in rechecks.outstanding(session, project_id, self._places):
            yield _State("unknown", f"Run {run.id}, which looks for a hidden regression, {_fate(run)}.")

    def remarks(self) -> Iterator[str]:
        """What casts doubt on the newest verdict."""
        push = self._push
        if push and push.run and is_judged(push) and push.compared_with and push.run.base:
            skipped = self._places.position(push.run.base) - self._places.position(push.compared_with)
            if self._places.position(push.compared_with) and skipped > 0:
                first, last = push.compared_with[:8], push.run.base[:8]
                yield f"The commits after {first} up to {last} were never compared, since {first} does not build."
        yield from _disagreements(self._session, self._reports)

    @property
    def _short(self) -> str:
        return (self.newest or "")[:8]

    def _is_settled(self, push: ChangeRow) -> bool:
        return is_judged(push) and not self._pushes.has_gap(push)


def _unjudged(sha: str, run: RunRow | None) -> _State:
    cause = f": run {run.id} {_fate(run)}" if run and run.status != "finished" else ""
    state: Literal["error", "unknown"] = "error" if run and run.status == "failed" else "unknown"
    return _State(state, f"The newest commit, {sha[:8]}, has not been judged{cause}.")


def _fate(run: RunRow) -> str:
    return {"failed": "ended in an error", "cancelled": "was cancelled"}.get(run.status, f"is {run.status}")


def _is_excused(session: Session, stored: ReportRow) -> bool:
    """Whether all that a run of one commit fails on is a finding that was accepted or muted, and has not grown."""
    live = [row for row in findings.unfixed(session, stored.project_id) if row.hardware_id == stored.hardware_id]
    if not (quiet := [row for row in live if row.state == "accepted" or findings.is_muted(row)]):
        return False
    results = reports.select_cases(session, stored, CaseRow.op.in_({row.op for row in quiet}))
    report = reports.header(session, stored).model_copy(update={"cases": results})

    def is_covered(seen: Finding) -> bool:
        # A split finding's cases belong to several rows.
        parts = [(row, list(set(row.cases) & set(seen.cases))) for row in quiet]
        covered = (cases for row, cases in parts if sizes.covers(row, seen.model_copy(update={"cases": cases}), report))
        return set(seen.cases) <= set().union(*covered)

    failing = failing_findings(report)
    return bool(failing) and all(map(is_covered, failing))


def _disagreements(session: Session, stored: Sequence[ReportRow]) -> Iterator[str]:
    """Workers with one fingerprint count as one machine, so it matters when they do not behave as one."""
    alike: dict[object, list[ReportRow]] = defaultdict(list)
    for report in stored:
        alike[report.hardware_id, report.base_commit, str(runs.get(session, report.run_id).checks)].append(report)
    for group in (group for group in alike.values() if len(group) > 1):
        for bad in (each for each in group if each.verdict != "passed"):
            yield from islice(_passes_elsewhere(session, bad, group), 1)


def _passes_elsewhere(session: Session, bad: ReportRow, alike: Sequence[ReportRow]) -> Iterator[str]:
    ruled_out = [(row.op, row.kind) for row in findings.of_run(session, bad.run_id) if findings.is_ruled_out(row)]
    for seen in (each for each in reports.header(session, bad).findings if (each.op, each.kind) not in ruled_out):
        for good in (each for each in alike if f"{seen.op} {seen.kind}" not in each.summary["findings"]):
            failing, passing = (reports.worker_of(session, each, seen.cases[0]) for each in (bad, good))
            if failing and passing and failing != passing:
                yield (
                    f"Workers of like hardware disagree on {(bad.head_commit or '')[:8]}: {seen.op} {bad.verdict} on "
                    f"{failing} (run {bad.run_id}) and passed on {passing} (run {good.run_id})."
                )


def _problems(session: Session, project: ProjectRow) -> Iterator[str]:
    for task in tasks.held(session, project.id):
        yield f"{_TASKS[task.kind]}: {task.problem}"
    if problem := changes.latest_refusal(session, project.id):
        yield problem[0].upper() + problem[1:]
    for _, run in runs.unfollowed(session, project.id, failed=True)[-1:]:
        yield f"Findings: the service failed on run {run.id}; its log has the cause. Retry the run."
    for run in runs.with_purpose(session, project.id, "schedule", limit=1):
        if run.status == "failed":
            yield f"The schedule: run {run.id} failed: {runs.cause_of(run)}"
