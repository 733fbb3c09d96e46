"""A repository in memory whose commits hold planted faults, and the worker's part played from it."""

import hashlib
from datetime import UTC, datetime
from typing import NamedTuple

from opgauge.api.jobs import Artifacts, BranchLine, Commit
from opgauge.records import Accuracy, CaseResult, Finding, Latency, Report, Revision, Score, Timing
from service.samples import HARDWARE

OPS = ("exp", "log", "dot")  # which commits break and mend
# No commit changes the last two: sum is slow when its worker is busy, and tan is wrong on the worker `odd`.
CASES = {op: f"{op}/float32/9/{'timed' if op in ('dot', 'sum') else 'normal'}" for op in (*OPS, "sum", "tan")}
WORKERS = ("bench", "odd")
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
        return self.worsens(self.commits[sha].parent or sha, sha, op)

    def mends(self, sha, op):
        return self.worsens(sha, self.commits[sha].parent or sha, op)

    def worsens(self, base, head, op):
        return op in self.commits[head].faulty - self.commits[base].faulty

    def level(self, sha, op):
        """Its error, or its time."""
        return 100 if op in self.commits[sha].faulty else 1

    def carry_out(self, job, worker, *, busy=False):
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
        return self._report(job, base, worker, busy), artifacts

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

    def _report(self, job, base, worker, busy):
        head, cases, findings = job.head, [], []
        ops = [op for op, case in CASES.items() if job.case_ids is None or case in job.case_ids]
        for op in ops[job.shard :: job.shards]:
            before, after = (self.level(sha or head, op) for sha in (base, head))
            after = 100 if op == "sum" and busy and base else after
            change = (after > before) - (after < before)
            if CASES[op].endswith("timed"):
                interval = {"ratio": after / before, "low": after / before / 1.01, "high": after / before * 1.01}
                times = {"base": Timing(seconds=before), "head": Timing(seconds=after)}
                kind, result = "latency", Latency(verdict=("same", "slower", "faster")[change], **interval, **times)
            else:
                scores = {
                    side: Score(
                        within_tolerance=(op, worker) != ("tan", "odd"), max_error=error, rms_error=error, outputs=999
                    )
                    for side, error in (("base", before), ("head", after))
                }
                kind, result = "accuracy", Accuracy(verdict=("same", "regressed", "improved")[change], **scores)
            cases.append(CaseResult(id=CASES[op], op=op, dtype="float32", **{kind: result}))
            if change > 0:
                summary = f"{op} got worse in run {job.run}"
                findings.append(Finding(op=op, kind=kind, summary=summary, rank="ordinary", cases=[CASES[op]]))
        return Report(
            verdict="regressed" if findings else "passed",
            findings=findings,
            base=base and Revision(name=base, commit=base),
            head=Revision(name=head, commit=head),
            hardware=HARDWARE,
            cases=cases,
        )
