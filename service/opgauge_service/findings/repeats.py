"""What later runs of the same comparison say of a finding.

An output that was wrong once was wrong, so an accuracy finding stands whatever they say. A slowdown may have been a
busy machine. One run that does not find it is no better than the one that did, so the service asks for another.
"""

from sqlalchemy.orm import Session

from opgauge.api.findings import Repeat
from opgauge.bisection.readings import read
from opgauge_service.findings import bisections, rechecks
from opgauge_service.store import findings, reports, runs
from opgauge_service.store.models import FindingRow, ReportRow, RunRow

_MISSES_THAT_RULE_OUT = 2  # in a row


def weigh(session: Session, run: RunRow) -> None:
    for report in reports.of_run(session, run.id):
        for finding in findings.compared_in(session, report):
            # A fork's code could send any report, so its runs count only for its own findings.
            trusted = not run.untrusted or runs.get(session, finding.run_id).untrusted
            if trusted and (repeat := _repeat_in(session, finding, report)):
                finding.repeats = [*(finding.repeats or ()), repeat.model_dump()]
                findings.changed(session, finding)
                if finding.kind == "latency" and repeat.found is not None:
                    _decide(session, finding, run)


def _repeat_in(session: Session, finding: FindingRow, report: ReportRow) -> Repeat | None:
    """None where the report did not check its cases."""
    results = findings.results_in(session, finding, report)
    readings = {case: read(finding.kind, result) for case, result in results.items() if getattr(result, finding.kind)}
    if not readings:
        return None
    showing = [case for case, reading in readings.items() if reading == "bad"]
    missed = all(readings.get(case) == "good" for case in finding.cases)
    worker = reports.worker_of(session, report, next(iter(showing or readings)))
    return Repeat(run=report.run_id, worker=worker, found=True if showing else False if missed else None)


def _decide(session: Session, finding: FindingRow, run: RunRow) -> None:
    outcomes = [each["found"] for each in finding.repeats or () if each["found"] is not None]
    if outcomes[-_MISSES_THAT_RULE_OUT:] == [False] * _MISSES_THAT_RULE_OUT:
        findings.close(session, finding, None)
    elif not outcomes[-1]:
        rechecks.repeat(session, finding)
    elif findings.is_ruled_out(finding):
        findings.revive(session, finding)
        if not finding.pull_request:
            bisections.look_for_later_fix(session, finding, run, finding.bad)
