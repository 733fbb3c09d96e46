"""What a report means for a project's findings: which are new, which are known, and which may be gone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy.orm import Session

from opgauge.metrics import changed
from opgauge.records import CaseResult, Check, Finding, Report
from opgauge.reporting.text import failing_findings
from opgauge_service.findings import bisections, rechecks, sizes, triage
from opgauge_service.scheduling.changes import Pushes
from opgauge_service.store import artifacts, changes, commits, findings
from opgauge_service.store.models import FindingRow, HardwareRow, ReportRow, RunRow, now


@dataclass
class Review:
    session: Session
    run: RunRow
    stored: ReportRow
    report: Report
    base: str
    head: str

    def on_default_branch(self) -> None:
        if self._position(self.base) > self._position(self.head) > 0:
            return  # backwards, where every fix looks like a regression
        earlier = [each for each in self._findings(pull_request=None) if not findings.is_ruled_out(each)]
        kept = [finding for finding in earlier if not self._lacks(finding.bad)]
        dropped = [finding for finding in earlier if finding not in kept and finding.state != "fixed"]
        for finding in kept:
            self._follow_up(finding)
        opened = []
        for seen in failing_findings(self.report):
            if known := [finding for finding in kept if self._explains(finding, seen)]:
                self._check_between(known, seen)
            elif moved := next((each for each in dropped if _alike(each, seen) and self._spans(each)), None):
                dropped.remove(moved)
                opened.append(self._move(moved, seen))
            else:
                opened.append(self._open(seen))
                self._inherit_acceptance(opened[-1], seen)
        if opened:
            bisections.look_for_culprits(self.session, opened, self.run, self.report)
        if dropped and self._is_newest():
            for finding in dropped:
                self._settle(finding)

    def of_pull_request(self, number: int) -> None:
        """A pull request has one finding for each op and kind, kept over its pushes so that it can be accepted."""
        earlier = {(each.op, each.kind): each for each in self._findings(pull_request=number)}
        for seen in self.report.findings:
            finding = earlier.pop((seen.op, seen.kind), None) or self._open(seen, pull_request=number)
            if finding.note and sizes.covers(finding, seen, self.report):  # also where it was gone for a push
                # It shows this run's figures, and goes on covering what was accepted.
                cases = list(dict.fromkeys([*seen.cases, *finding.cases]))
                kept = {name: getattr(finding, name) for name in ("note", "closed_at", "size", "sizes")}
                self._renew(finding, seen, **kept, state="accepted", cases=cases)
            else:
                self._renew(finding, seen)
        for finding in earlier.values():
            repeated = (finding.good, finding.bad) == (self.base, self.head)
            if finding.state != "fixed" and not (repeated or self._is_blind_to(finding)):
                findings.close(self.session, finding, self.head, after=finding.bad)

    @cached_property
    def hardware(self) -> HardwareRow:
        return self.session.get_one(HardwareRow, self.stored.hardware_id)

    @cached_property
    def _results(self) -> dict[str, CaseResult]:
        return {result.id: result for result in self.report.cases}

    @cached_property
    def _reproducers(self) -> dict[str, str]:
        return artifacts.reproducers(self.session, self.run.id)

    @cached_property
    def _commits(self) -> list[str]:
        return commits.of_run(self.session, self.run.id)[::-1] or [self.head]

    @cached_property
    def _branch(self) -> commits.Branch:
        return commits.Branch(self.session, self.run.project_id)

    def _position(self, sha: str | None) -> int:
        return self._branch.position(sha)

    def _lacks(self, sha: str | None) -> bool:
        """Where the worker does not find even the pushed head on the branch, its view of that is no guide."""
        return self._branch.lacks(sha) and not self._branch.lacks(self.head)

    def _findings(self, *, pull_request: int | None) -> list[FindingRow]:
        owner = self.run.project_id
        return findings.of_project(self.session, owner, pull_request=pull_request, hardware_id=self.hardware.id)

    def _results_of(self, finding: FindingRow) -> list[CaseResult]:
        return [self._results[case] for case in finding.cases if case in self._results]

    def _is_blind_to(self, finding: FindingRow) -> bool:
        """Whether the regression could be there and not show in this report."""
        asked = self.run.case_ids is None or set(finding.cases) <= set(self.run.case_ids)
        checked = self.run.checks is None or finding.kind in self.run.checks
        unjudged = any(each.accuracy and each.accuracy.verdict == "unjudged" for each in self._results_of(finding))
        return unjudged or not (asked and checked)

    def _fields(self, seen: Finding) -> dict[str, Any]:
        return {
            **seen.model_dump(include={"op", "kind", "rank", "cases"}),
            **sizes.stored_sizes(seen, self.report),
            "run_id": self.run.id,
            "report": self.stored,
            "repeats": None,
            "summary": seen.summary.replace("\0", "\ufffd"),
            "layers": seen.layers,
            "reproducer": self._reproducers.get(seen.cases[0]),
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

    def _renew(self, finding: FindingRow, seen: Finding, **kept: object) -> None:
        afresh = {"state": "open", "note": None, "closed_at": None, "fixed_by": None}
        for name, value in (self._fields(seen) | afresh | kept).items():
            setattr(finding, name, value)

    def _inherit_acceptance(self, finding: FindingRow, seen: Finding) -> None:
        """What was accepted on a pull request does not alarm again when it is merged."""
        for number in changes.merged_among(self.session, self.run.project_id, self._commits):
            for each in self._findings(pull_request=number):
                if each.state == "accepted" and sizes.covers(each, seen, self.report):
                    triage.accept(self.session, finding.id, each.note or "", by=each.triaged_by)
                    return

    # A finding whose commit is on the branch

    def _follow_up(self, finding: FindingRow) -> None:
        if finding.state != "fixed":
            self._look_for_fix(finding)
        elif self._branch.line and self._position(finding.fixed_by) < self._position(finding.bad):
            # A force push has dropped its fix, or brought its commit back.
            findings.revive(self.session, finding)
            bisections.look_for_later_fix(self.session, finding, self.run, finding.bad)
        elif finding.fixed_by in self._commits[:-1] and finding.bad not in self._commits and self.run.case_ids is None:
            # This run's base still had the regression, so its return after the fix would not have shown.
            self._recheck(finding.fixed_by or "", self.head, finding.cases)

    def _look_for_fix(self, finding: FindingRow) -> None:
        if self._position(finding.bad) >= self._position(self.head) > 0:
            return
        results = self._results_of(finding)
        # An anchor from before the regression shows a fix as no change at all.
        unseen = finding.bad in self._commits and not any(_alike(finding, each) for each in self.report.findings)
        if finding.may_be_fixed and self.run.case_ids is None and self._position(finding.bad):
            bisections.look_for_later_fix(self.session, finding, self.run, finding.bad)
        elif (unseen and results) or any(_got_better(finding.kind, result) for result in results):
            line = commits.graph_of(self.session, self.run).line(self.base, self.head)
            since = line.index(finding.bad) if finding.bad in line else 0  # no earlier commit can be its fix
            bisections.look_for_fix(self.session, finding, self.run, line[since:])
        elif self.run.purpose == "push" and self._is_blind_to(finding):
            finding.may_be_fixed = True

    def _explains(self, finding: FindingRow, seen: Finding) -> bool:
        """Whether the head has it and the base does not, as far as the commits tell."""
        if self._lacks(self.base) and finding.state != "fixed":  # the dropped commits may have held its fix
            return _alike(finding, seen) and 0 < self._position(finding.bad) <= self._position(self.head)
        fixed = finding.fixed_by in self._commits or 0 < self._position(finding.fixed_by) <= self._position(self.head)
        return _alike(finding, seen) and not fixed and not set(self._commits).isdisjoint(finding.suspects)

    def _check_between(self, known: Sequence[FindingRow], seen: Finding) -> None:
        """A known regression must not hide another, so the stretches around it are compared by themselves."""
        ends = [self.base]
        for finding in sorted(known, key=lambda each: self._position(each.bad)):
            ends += [finding.good, finding.bad]
        for base, head in zip(ends[::2], [*ends[1::2], self.head], strict=True):
            if (base, head) != (self.base, self.head):
                self._recheck(base, head, seen.cases)

    def _recheck(self, base: str, head: str, cases: Sequence[str]) -> None:
        if 0 < self._position(base) < self._position(head):
            rechecks.recheck(self.session, self.run, self.hardware, base, head, cases)

    # A finding whose commit has left the branch. A rebase keeps the regression, so only a comparison closes it.

    def _start_of(self, finding: FindingRow) -> str | None:
        """A commit from before it to compare the head with; None in a repository that shares no history."""
        return self._branch.last_kept(finding.good) or (finding.good if self._lacks(self.base) else None)

    def _spans(self, finding: FindingRow) -> bool:
        start = self._start_of(finding)
        return start == self.base or 0 < self._position(self.base) <= self._position(start)

    def _is_newest(self) -> bool:
        owner = self.run.project_id
        last = Pushes(self.session, owner, changes.default_branch(self.session, owner)).last
        judged = commits.newest_judged(self.session, owner, self.hardware.id)
        latest = (last.head if last else None, judged.sha if judged else None)
        return max(map(self._position, latest)) <= self._position(self.head)

    def _move(self, finding: FindingRow, seen: Finding) -> FindingRow:
        """It is traced anew among the branch's present commits, and stays accepted unless it has grown."""
        note = finding.note if sizes.covers(finding, seen, self.report) else None
        self._renew(finding, seen)
        finding.culprit = finding.undecided = None
        if note:
            finding.state, finding.note, finding.closed_at = "accepted", note, now()
        findings.changed(self.session, finding)
        return finding

    def _settle(self, finding: FindingRow) -> None:
        start, whole = self._start_of(finding), self.run.case_ids is None
        if start is None or start == self.head or (self._spans(finding) and not self._is_blind_to(finding)):
            findings.close(self.session, finding, self.head, after=finding.bad)
        elif whole:
            rechecks.recheck(self.session, self.run, self.hardware, start, self.head, finding.cases, anew=True)


def _alike(finding: FindingRow, seen: Finding) -> bool:
    return (finding.op, finding.kind) == (seen.op, seen.kind)


def _got_better(kind: Check, result: CaseResult) -> bool:
    """By however little, since the last of several small steps may complete a fix."""
    accuracy, latency = result.accuracy, result.latency
    if changed(result, kind, "better"):
        return True
    if kind == "latency":
        return bool(latency and (latency.high or 1) < 1)
    if accuracy is None or accuracy.verdict != "same":
        return accuracy is not None and accuracy.verdict == "new"
    return bool(accuracy.base and accuracy.head and (accuracy.head.rms_error or 0) < (accuracy.base.rms_error or 0))
