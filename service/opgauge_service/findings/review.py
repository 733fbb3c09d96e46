"""What a report means for a project's findings: which are new, which are known, and which may be gone."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.records import CaseResult, Check, Finding, Report
from opgauge.reporting.text import failing_findings
from opgauge_service.findings import bisections, sizes, triage
from opgauge_service.scheduling.launching import launch
from opgauge_service.store import commits, findings
from opgauge_service.store.models import ArtifactsRow, ChangeRow, FindingRow, HardwareRow, RunRow, now


@dataclass
class Review:
    session: Session
    run: RunRow
    hardware: HardwareRow
    report: Report
    base: str
    head: str

    def on_default_branch(self) -> None:
        earlier = self._findings(pull_request=None)
        for finding in earlier:
            if finding.state != "fixed" and self._may_fix(finding):
                line = commits.graph_of(self.session, self.run).line(self.base, self.head)
                bisections.look_for_fix(self.session, finding, self.run, line)
        opened = []
        for seen in failing_findings(self.report):
            if known := [finding for finding in earlier if self._explains(finding, seen)]:
                self._check_between(known, seen)
            else:
                opened.append(self._open(seen))
                self._inherit_acceptance(opened[-1], seen)
        if opened:
            bisections.look_for_culprits(self.session, opened, self.run, self.report)

    def of_pull_request(self, number: int) -> None:
        """A pull request has one finding for each op and kind, kept over its pushes so that it can be accepted."""
        earlier = {(each.op, each.kind): each for each in self._findings(pull_request=number)}
        for seen in self.report.findings:
            finding = earlier.pop((seen.op, seen.kind), None) or self._open(seen, pull_request=number)
            if finding.note and sizes.covers(finding, seen, self.report):  # also where it was gone for a push
                finding.run_id, finding.good, finding.bad = self.run.id, self.base, self.head
                finding.state, finding.fixed_by = "accepted", None
                continue
            for name, value in self._fields(seen).items():
                setattr(finding, name, value)
            finding.state, finding.note, finding.closed_at, finding.fixed_by = "open", None, None, None
        for finding in earlier.values():
            if finding.state != "fixed":
                finding.state, finding.fixed_by, finding.closed_at = "fixed", self.head, now()

    @cached_property
    def _results(self) -> dict[str, CaseResult]:
        return {result.id: result for result in self.report.cases}

    @cached_property
    def _commits(self) -> list[str]:
        return commits.of_run(self.session, self.run.id)[::-1] or [self.head]

    def _position(self, sha: str | None) -> int:
        return commits.position(self.session, self.run.project_id, sha) or 0

    def _findings(self, *, pull_request: int | None) -> list[FindingRow]:
        query = sa.select(FindingRow).filter_by(project_id=self.run.project_id, hardware_id=self.hardware.id)
        return list(self.session.scalars(query.filter_by(pull_request=pull_request).order_by(FindingRow.id)))

    def _fields(self, seen: Finding) -> dict[str, Any]:
        artifacts = self.session.get(ArtifactsRow, self.run.id)
        return {
            "run_id": self.run.id,
            "op": seen.op,
            "kind": seen.kind,
            "rank": seen.rank,
            "summary": seen.summary.replace("\0", "\ufffd"),
            "cases": seen.cases,
            "size": sizes.size_of(seen, self.report).most,
            "reproducer": artifacts.reproducers.get(seen.cases[0]) if artifacts and seen.kind == "accuracy" else None,
            "good": self.base,
            "bad": self.head,
            "suspects": self._commits,
        }

    def _open(self, seen: Finding, *, pull_request: int | None = None) -> FindingRow:
        owner = {"project_id": self.run.project_id, "hardware_id": self.hardware.id, "pull_request": pull_request}
        finding = FindingRow(**owner, **self._fields(seen), state="open")
        self.session.add(finding)
        self.session.flush()
        findings.changed(self.session, finding)
        return finding

    def _inherit_acceptance(self, finding: FindingRow, seen: Finding) -> None:
        """What was accepted on a pull request does not alarm again when it is merged."""
        merged = sa.select(ChangeRow.pull_request).where(
            ChangeRow.project_id == self.run.project_id,
            ChangeRow.head.in_(self._commits) | ChangeRow.merged_as.in_(self._commits),
        )
        like = {name: getattr(finding, name) for name in ("project_id", "hardware_id", "op", "kind")}
        query = sa.select(FindingRow).filter_by(**like, state="accepted").where(FindingRow.pull_request.in_(merged))
        for accepted in self.session.scalars(query).all():
            if sizes.covers(accepted, seen, self.report):
                triage.accept(self.session, finding.id, accepted.note or "")

    def _explains(self, finding: FindingRow, seen: Finding) -> bool:
        """Whether it came in, and was not fixed, among this run's commits."""
        alike = (finding.op, finding.kind) == (seen.op, seen.kind)
        return alike and finding.fixed_by not in self._commits and not set(self._commits).isdisjoint(finding.suspects)

    def _check_between(self, known: Sequence[FindingRow], seen: Finding) -> None:
        """A known regression must not hide another, so the stretches around it are compared by themselves."""
        ends = [self.base]
        for finding in sorted(known, key=lambda each: self._position(each.bad)):
            ends += [finding.good, finding.bad]
        for base, head in zip(ends[::2], [*ends[1::2], self.head], strict=True):
            if 0 < self._position(base) < self._position(head) and (base, head) != (self.base, self.head):
                asked = repr((base, head, self.hardware.id, sorted(seen.cases))).encode()
                launch(
                    self.session,
                    self.run.project,
                    "recheck",
                    head=head,
                    base=base,
                    like=self.hardware,
                    cases=seen.cases,
                    key=hashlib.sha256(asked).hexdigest(),
                )

    def _may_fix(self, finding: FindingRow) -> bool:
        if self._position(finding.bad) >= self._position(self.head) > 0:
            return False
        results = [self._results[case] for case in finding.cases if case in self._results]
        # An anchor from before the regression shows a fix as no change at all.
        from_before = finding.bad in self._commits and bool(results)
        still_seen = any((each.op, each.kind) == (finding.op, finding.kind) for each in self.report.findings)
        return (from_before and not still_seen) or any(_got_better(finding.kind, result) for result in results)


def _got_better(kind: Check, result: CaseResult) -> bool:
    accuracy, latency = result.accuracy, result.latency
    if kind == "accuracy":
        if accuracy is None or accuracy.verdict != "same":
            return accuracy is not None and accuracy.verdict in ("improved", "new")
        return bool(accuracy.base and accuracy.head and (accuracy.head.rms_error or 0) < (accuracy.base.rms_error or 0))
    if latency is None:
        return False
    costs = (latency.first_call, latency.peak_memory)
    return (latency.high or 1) < 1 or any(cost and cost.verdict == "improved" for cost in costs)
