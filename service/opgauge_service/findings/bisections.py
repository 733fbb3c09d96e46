"""Bisection in the service. Each step is a run of its own, so a pull request can go between two of them."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from opgauge.api.protocol import OPEN_STATUSES
from opgauge.bisection.culprits import Blame, CulpritSearch
from opgauge.bisection.fixes import FixSearch
from opgauge.bisection.readings import read
from opgauge.bisection.search import Comparisons, Step
from opgauge.metrics import changed
from opgauge.records import Finding, Report
from opgauge_service.findings.rechecks import recheck, repeat
from opgauge_service.scheduling.launching import launch
from opgauge_service.store import artifacts, automation, bisections, commits, findings, reports, runs
from opgauge_service.store.models import BisectionRow, BisectionStepRow, CaseRow, FindingRow, ReportRow, RunRow, now

_SHARED_BY_A_SPLIT = (
    *("project_id", "hardware_id", "run_id", "bisection_id", "op", "kind", "size", "sizes"),
    *("state", "note", "muted_until", "triaged_by", "closed_at", "fixed_by", "fixed_after", "repeats"),
)


def look_for_culprits(session: Session, opened: Sequence[FindingRow], run: RunRow, report: Report) -> None:
    """`opened` are findings that the report has just given rise to."""
    traced = [each for each in report.findings if (each.op, each.kind) in {(row.op, row.kind) for row in opened}]
    cases = {case for each in traced for case in each.cases}
    start = Report(verdict=report.verdict, findings=traced, cases=[each for each in report.cases if each.id in cases])
    bisection = _add(session, "culprits", opened[0], run, report=start.model_dump(mode="json"))
    for finding in opened:
        finding.bisection = bisection
    _advance(session, bisection)


def look_for_fix(session: Session, finding: FindingRow, run: RunRow, line: Sequence[str]) -> None:
    if not findings.is_bisecting(finding):  # else it is done once the bisection has ended
        finding.may_be_fixed = False
        _advance(session, _add(session, "fix", finding, run, finding_id=finding.id, line=list(line)))


def look_for_later_fix(session: Session, finding: FindingRow, run: RunRow, seen_at: str) -> None:
    """Among the commits that were judged after one that has the regression."""
    first = commits.position(session, finding.project_id, seen_at)
    newest = commits.newest_judged(session, finding.project_id, finding.hardware_id)
    if first and newest and (last := newest.position or 0) > first:
        look_for_fix(session, finding, run, commits.line_between(session, finding.project_id, first, last))


def retry(session: Session, run_id: int) -> RunRow:
    """A new run of the same commits. It takes the place of a step that gave no verdict, whose bisection goes on."""
    automation.locked(session, runs.get(session, run_id).project_id)
    run = runs.retry(session, run_id)
    if (step := bisections.step_of(session, run)) and step.run.status in ("cancelled", "failed"):
        bisection = session.get_one(BisectionRow, step.bisection_id)
        bisections.drop_step(session, step.run_id)
        session.add(BisectionStepRow(run=run, bisection_id=bisection.id))
        bisection.ended_at = None
        for finding in bisections.findings_of(session, bisection):
            findings.changed(session, finding)
    return run


def step_ended(session: Session, run: RunRow) -> None:
    step = bisections.step_of(session, run)
    if step and (bisection := session.get_one(BisectionRow, step.bisection_id)).ended_at is None:
        _advance(session, bisection)


def resume(session: Session, retry: RunRow) -> None:
    """Takes up the bisections that the run's earlier tries began, and that were cancelled."""
    for earlier in runs.tries(session, retry)[:-1]:
        for bisection in bisections.started_by(session, earlier.id):
            for step in bisections.steps(session, bisection.id):
                if step.status == "cancelled":
                    bisections.drop_step(session, step.id)
                    bisection.ended_at = None
                    _advance(session, bisection)


def _add(session: Session, goal: str, first: FindingRow, run: RunRow, **start: object) -> BisectionRow:
    settings = automation.settings_of(session, run.project_id)
    bisection = BisectionRow(
        project=run.project,
        goal=goal,
        run=run,
        hardware=first.hardware,
        start={"good": first.good, "bad": first.bad, **start},
        most_builds=settings.bisect_builds if settings.bisect else 0,
    )
    session.add(bisection)
    session.flush()
    return bisection


def _advance(session: Session, row: BisectionRow) -> None:
    taken = bisections.steps(session, row.id)
    if any(run.status in OPEN_STATUSES for run in taken):
        return
    if not (concerned := _findings_of(session, row)):
        row.ended_at = now()
        return
    search = _search(session, row, concerned[0])
    for run in taken:
        _record(session, search.comparisons, run)
    row.builds = len(search.comparisons.built)
    if step := search.next_step():
        head = commits.get(session, row.project_id, step.head)
        run = launch(
            session,
            row.project,
            "bisection",
            head=step.head,
            base=step.base,
            like=row.hardware,
            cases=sorted(step.cases),
            # A finding's reproducer is made on its culprit and that one's parent.
            reproducers=row.goal == "culprits" and head is not None and step.base in head.parents,
        )
        session.add(BisectionStepRow(run=run, bisection_id=row.id))
        return
    row.ended_at = now()
    if isinstance(search, CulpritSearch):
        _blame(session, row, concerned, search.blames(), taken)
    else:
        _conclude_fix(session, row, concerned[0], search)


def _findings_of(session: Session, row: BisectionRow) -> list[FindingRow]:
    """Empty where they have been fixed, or found at other commits, since it began."""
    if row.goal == "culprits":
        return bisections.findings_of(session, row)
    finding = session.get(FindingRow, row.start["finding_id"])
    return [finding] if finding and finding.state != "fixed" and finding.good == row.start["good"] else []


def _search(session: Session, row: BisectionRow, first: FindingRow) -> CulpritSearch | FixSearch:
    start = row.start
    if row.goal == "fix":
        return FixSearch(start["good"], start["line"], first.kind, first.cases, row.most_builds)
    report, graph = Report.model_validate(start["report"]), commits.graph_of(session, row.run)
    return CulpritSearch(graph, start["good"], start["bad"], report, report.findings, row.most_builds)


def _record(session: Session, comparisons: Comparisons, run: RunRow) -> None:
    if run.status == "cancelled":
        comparisons.stopped = True
        return
    stored = reports.of_run(session, run.id)
    report = reports.load(session, stored[0]) if stored else Report(verdict="error")
    comparisons.record(Step(run.base or "", run.head, frozenset(run.case_ids or ())), report)


def _conclude_fix(session: Session, row: BisectionRow, finding: FindingRow, search: FixSearch) -> None:
    branch, fix, end = commits.Branch(session, row.project_id), search.fix(), row.start["line"][-1]
    if branch.lacks(end) and not branch.lacks(finding.bad):  # a force push came meanwhile
        look_for_later_fix(session, finding, row.run, finding.bad)
    elif fix is None:
        finding.may_be_fixed |= not search.persists()
    else:
        findings.close(session, finding, fix, after=(last := _last_with(finding, search, row.start["line"], fix)))
        if last == finding.bad:
            _repeat_if_seen_once(session, finding)
        # A push that was compared across the fix would not have shown the regression's return.
        newest = commits.newest_judged(session, row.project_id, row.hardware_id)
        if newest and 0 < branch.position(end) < branch.position(newest.sha):
            recheck(session, row.run, row.hardware, end, newest.sha, finding.cases)


def _last_with(finding: FindingRow, search: FixSearch, line: list[str], fix: str) -> str:
    """The last commit before the fix that was seen to have the regression."""
    for sha in reversed(line[1 : line.index(fix)]):
        results = (each for case in finding.cases for each in search.comparisons.results(finding.good, sha, case))
        if any(read(finding.kind, each) == "bad" for each in results):
            return sha
    return line[0]


def _repeat_if_seen_once(session: Session, finding: FindingRow) -> None:
    """For a slowdown that other measurements have failed to show. If it was never there, no commit is to be named."""
    if finding.kind != "latency" or any(each["found"] for each in finding.repeats or ()):
        return
    if all(step.verdict != "regressed" for step in findings.steps_of(session, finding)):
        repeat(session, finding)


def _blame(
    session: Session, row: BisectionRow, concerned: list[FindingRow], blames: Sequence[Blame], taken: Sequence[RunRow]
) -> None:
    """A finding whose cases have different causes becomes several."""
    for whole in Report.model_validate(row.start["report"]).findings:
        alike = [each for each in concerned if (each.op, each.kind) == (whole.op, whole.kind)]
        own = [each for each in blames if (each.finding.op, each.finding.kind) == (whole.op, whole.kind)]
        for finding, blame in _pairs(session, alike, own) if alike else ():
            # One regression has the figures of the run that found it. A part has those of the step that shows it.
            report = _report_showing(session, row, blame, taken if len(own) > 1 else ())
            seen = whole if len(own) == 1 else _part_in(session, report, blame.finding)
            finding.report, finding.summary, finding.rank = report, seen.summary.replace("\0", "\ufffd"), seen.rank
            finding.cases, finding.layers = seen.cases, seen.layers
            finding.good, finding.bad, finding.suspects = blame.good, blame.bad, blame.suspects
            finding.culprit, finding.undecided = blame.culprit, _why_undecided(session, row, blame)
            finding.reproducer = _reproducer(session, blame, [row.run, *taken])
            session.add(finding)
            session.flush()
            findings.changed(session, finding)
            if not blame.culprit and {step.verdict for step in findings.steps_of(session, finding)} == {"passed"}:
                _repeat_if_seen_once(session, finding)
            if finding.state != "fixed":  # later pushes may have been judged while it was not yet there
                dropped = commits.is_dropped(session, row.project_id, row.start["bad"])
                look_for_later_fix(session, finding, row.run, blame.bad if dropped else row.start["bad"])


def _report_showing(session: Session, row: BisectionRow, blame: Blame, taken: Sequence[RunRow]) -> ReportRow:
    """The last of these steps that shows the blame's first case, or else the report that began the search."""
    seen = blame.finding
    closest = [run for run in taken if (run.base, run.head) == blame.shown_by and seen.cases[0] in (run.case_ids or ())]
    stored = [report for run in (*reversed(closest), row.run) for report in reports.of_run(session, run.id)]
    showing = (report for report in stored if f"{seen.op} {seen.kind}" in report.summary["findings"])
    return next(report for report in showing if report.hardware_id == row.hardware_id or report.run_id != row.run_id)


def _part_in(session: Session, report: ReportRow, part: Finding) -> Finding:
    """With a summary that tells of its own first case in the report, where the report's tells of another."""
    case, own = part.cases[0], reports.header(session, report).findings
    if told := next((each for each in own if (each.kind, each.cases[0]) == (part.kind, case)), None):
        return told.model_copy(update={"cases": part.cases})
    (result,) = reports.select_cases(session, report, CaseRow.name == case)
    symptom = result.accuracy.head.symptom if result.accuracy and result.accuracy.head else None
    worded = (metric.worded(figures) for metric, figures in changed(result, part.kind, "worse").items())
    change, before = next(worded, ("regressed", ""))
    change = symptom or change if part.kind == "accuracy" else change
    summary = f"{result.op} {result.dtype}: {change} in {case}" + f" ({before})" * bool(before)
    return part.model_copy(update={"summary": summary})


def _pairs(session: Session, alike: list[FindingRow], blames: list[Blame]) -> list[tuple[FindingRow, Blame]]:
    """A row for each blame. There are several already where a bisection that had ended was resumed."""
    free, pairs = list(alike), []
    for blame in sorted(blames, key=lambda each: each.culprit not in {row.culprit for row in alike if row.culprit}):
        fitting = [row for row in alike if not set(row.cases).isdisjoint(blame.finding.cases)]
        source = min(fitting or alike, key=lambda row: (row.culprit != blame.culprit, row not in free))
        if source in free:
            free.remove(source)
            pairs.append((source, blame))
        else:
            pairs.append((FindingRow(**{name: getattr(source, name) for name in _SHARED_BY_A_SPLIT}), blame))
    for row in free if blames else ():  # its cases have turned out to share another's cause
        session.delete(row)
    return pairs


def _why_undecided(session: Session, row: BisectionRow, blame: Blame) -> str | None:
    if blame.culprit:
        return None
    if commits.Branch(session, row.project_id).lacks(blame.good) and row.run.purpose == "push":
        return "a force push dropped the commits that were better"
    return blame.reason if row.most_builds else "bisection is turned off"


def _reproducer(session: Session, blame: Blame, made: Sequence[RunRow]) -> str | None:
    """From the closest comparison that has one."""
    for run in sorted(made, key=lambda run: (run.base, run.head) != blame.shown_by):
        scripts = artifacts.reproducers(session, run.id)
        if script := next((scripts[case] for case in blame.finding.cases if case in scripts), None):
            return script
    return None
