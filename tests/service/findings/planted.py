"""A repository in memory whose commits hold planted faults, and the worker's part played from it."""

import hashlib
from datetime import UTC, datetime
from typing import NamedTuple

from opgauge.api.jobs import Artifacts, BranchLine, Commit
from opgauge.records import Accuracy, CaseResult, Finding, Report, Revision, Score
from service.samples import HARDWARE

OPS = ("exp", "log", "sin")
ERROR = Report(verdict="error", reason="the machine failed")


class Planted(NamedTuple):
    parent: str | None
    faulty: frozenset
    builds: bool = True


class History:
    def __init__(self):
        self.commits, self.gone = {}, set()
        self.tip = self._add(Planted(None, frozenset()))

    def commit(self, toggled=None, *, builds=True):
        """Plants a fault in the op, or mends the one that it has."""
        self.tip = self._add(Planted(self.tip, self.commits[self.tip].faulty ^ ({toggled} - {None}), builds))

    def line(self, sha=None):
        """From the root."""
        sha = sha or self.tip
        return [*self.line(parent), sha] if (parent := self.commits[sha].parent) else [sha]

    def forget_dropped(self):
        self.gone = set(self.commits) - set(self.line())

    def plants(self, sha, op):
        commit = self.commits[sha]
        return op in commit.faulty - self.commits[commit.parent].faulty

    def carry_out(self, job):
        """The report and the artifacts, as a real worker would give them."""
        if job.head in self.gone or (job.options.base == "given" and job.base in self.gone):
            return Report(verdict="error", reason="no such commit"), None
        base = job.base if job.options.base == "given" else self._chosen_base(job)
        line = self.line()
        gained = [sha for sha in self.line(job.head) if not base or sha not in self.line(base)] if base else []
        artifacts = Artifacts(
            base=base and self._told(base),
            commits=[self._told(sha) for sha in gained[::-1] or [job.head]],
            line=BranchLine(root=line[0], length=len(line), newest=line[::-1]),
        )
        if not all(self.commits[sha].builds for sha in (base, job.head) if sha):
            artifacts = artifacts.model_copy(update={"base_failed": self.commits[job.head].builds})
            return Report(verdict="error", reason="the build failed"), artifacts
        return self._report(base, job.head, job.case_ids), artifacts

    def _add(self, commit):
        sha = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[sha] = commit
        return sha

    def _chosen_base(self, job):
        line = self.line()
        later = line[line.index(job.head) + 1 :] if job.head in line else []
        known = (sha for sha in (job.base, *job.options.other_bases) if sha not in self.gone and sha not in later)
        return next(known, self.commits[job.head].parent)

    def _told(self, sha):
        line, parent = self.line(), self.commits[sha].parent
        facts = {"subject": "Change the kernels", "author": "tests", "committed_at": datetime.now(UTC)}
        position = line.index(sha) + 1 if sha in line else None
        return Commit(sha=sha, parents=[parent] if parent else [], position=position, **facts)

    def _report(self, base, head, case_ids):
        cases = []
        for op in (op for op in OPS if case_ids is None or f"{op}/float32/9/normal" in case_ids):
            before, after = (100 if op in self.commits[sha or head].faulty else 1 for sha in (base, head))
            scores = {
                side: Score(within_tolerance=True, max_error=error, rms_error=error, outputs=999)
                for side, error in (("base", before), ("head", after))
            }
            verdict = "regressed" if after > before else "improved" if after < before else "same"
            accuracy = Accuracy(verdict=verdict, **scores)
            cases.append(CaseResult(id=f"{op}/float32/9/normal", op=op, dtype="float32", accuracy=accuracy))
        findings = [
            Finding(op=case.op, kind="accuracy", summary="100 ULP", rank="ordinary", cases=[case.id])
            for case in cases
            if case.accuracy.verdict == "regressed"
        ]
        return Report(
            verdict="regressed" if findings else "passed",
            findings=findings,
            base=base and Revision(name=base, commit=base),
            head=Revision(name=head, commit=head),
            hardware=HARDWARE,
            cases=cases,
        )
