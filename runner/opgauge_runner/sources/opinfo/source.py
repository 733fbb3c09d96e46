"""`include: [torch-opinfo]`: each entry of PyTorch's op database is a case."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from opgauge.cases.tolerances import Tolerance
from opgauge.errors import OpgaugeError
from opgauge.records import Accuracy, CaseResult, Gap, Score
from opgauge.units import counted
from opgauge.verdicts.scores import CaseInfo, Run, Scores, whole
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.probe.distances import narrowest
from opgauge_runner.scoring.distance_scores import foreign_case
from opgauge_runner.sources.opinfo.database import Database
from opgauge_runner.sources.opinfo.scoring import OPINFO, Answer, OpEntry, score_entry
from opgauge_runner.sources.opinfo.script import opinfo_script
from opgauge_runner.sources.source import Source


class Answers(NamedTuple):
    references: Answer  # the base's for each sample that it has, so that a fault in every dtype cannot excuse itself
    head: Answer
    base_references: Answer | None = None
    base: Answer | None = None


class OpinfoSource(Source):
    stage = "PyTorch's op database"
    batch_size = 40  # entries whose outputs are held while the other side makes its own
    mixes_ops = True

    def __init__(self, job: Job, setup: Setup) -> None:
        if setup.head.suite.framework != "torch":
            raise OpgaugeError(f"the built-in suite {OPINFO} needs 'framework: torch'")
        self._job, self._setup = job, setup
        self._head, self._base = Database(setup.head), Database(setup.base) if setup.base else None
        given = setup.held.tolerance
        self._tolerance: Tolerance = given.value if given else "default"

    @cached_property
    def _entries(self) -> dict[str, OpEntry]:
        return {entry.id: entry for entry in self._head.entries() if self._job.wants(entry.id)}

    def cases(self) -> list[CaseInfo]:
        mine = self._job.share_of(each.op for each in self._entries.values())
        stated = not isinstance(self._tolerance, str)
        return [
            foreign_case(each.id, each.op, each.dtype, narrowest(each.dtype), stated=stated)._replace(
                settled=Accuracy(verdict="unsupported", reason=each.skip) if each.skip else None
            )
            for each in self._entries.values()
            if each.op in mine
        ]

    def measure(self, cases: Sequence[CaseInfo], seed: int) -> Iterator[Run]:
        entries = [self._entries[case.id] for case in cases]
        return map(whole, map(self._scores, entries, self._answers(entries, seed)))

    def restart(self) -> None:
        for database in filter(None, (self._head, self._base)):
            database.close()

    def left_out(self, op: str) -> Iterator[Gap]:
        yield Gap(part="gradients", reason="the op database is run forward only")
        yield from super().left_out(op)

    def reproducer(self, result: CaseResult, seed: int) -> str | None:
        if not result.id.startswith(f"{OPINFO}/"):
            return None
        if result.id not in self._entries:
            raise OpgaugeError(f"this torch's op database has no {result.id}")
        entry = self._entries[result.id]
        references, head = self._answers([entry], seed)[0][:2]
        return opinfo_script(self._setup, result, seed, entry, references, head, self._tolerance)

    def _answers(self, entries: Sequence[OpEntry], seed: int) -> list[Answers]:
        first = self._base or self._head
        self._make_way_for(first)
        early = [(first.ask("references", entry, seed), first.ask("outputs", entry, seed)) for entry in entries]
        if self._base is None:
            return [Answers(references, outputs) for references, outputs in early]
        self._make_way_for(self._head)
        return [self._with_head(entry, seed, *found) for entry, found in zip(entries, early, strict=True)]

    def _with_head(self, entry: OpEntry, seed: int, references: Answer, base: Answer) -> Answers:
        head = self._head.ask("outputs", entry, seed)
        shared = references.usable if head.fault else references.usable & head.samples.keys()
        if not shared:
            return Answers(self._head.ask("references", entry, seed), head)
        redrawn = {
            key
            for key in shared & head.samples.keys()
            if head.samples[key].described["content"] != references.samples[key].described["content"]
        }
        own = self._head.ask("references", entry, seed).samples if redrawn else {}
        samples = {key: own.get(key) if key in redrawn else each for key, each in references.samples.items()}
        return Answers(Answer({key: each for key, each in samples.items() if each}), head, references, base)

    def _make_way_for(self, database: Database) -> None:
        for other in (self._head, self._base) if self._setup.head.suite.latency.exclusive else ():
            if other and other is not database:
                other.close()

    def _scores(self, entry: OpEntry, answers: Answers) -> Scores:
        """Over the samples that both sides have. A side that supports none of them has no score."""
        references, head, base_references, base = answers
        keys = references.usable & (base_references or references).usable
        for answer in (each for each in (base, head) if each and not each.fault):
            keys &= answer.samples.keys()
        supported = [keys - _unsupported_keys(answer) if answer else set() for answer in (base, head)]
        common = supported[0] & supported[1]

        def score(answer: Answer | None, yardstick: Answer, own: set[str]) -> Score | None:
            if answer is None or not (own or answer.fault in ("crash", "timeout")):
                return None
            return score_entry(entry, answer, yardstick, common or own, self._tolerance)

        lost = bool(supported[0] - supported[1]) and base is not None and not base.fault
        before = score(base, base_references or references, supported[0])
        after = None if lost else score(head, references, supported[1])
        if after is None and not references.usable:
            return Scores(None, None, unjudged=f"it has no reference in float64: {_first_complaint(references)}")
        unscored = len(head.samples) - len(common or supported[1])
        remark = f"{counted(unscored, 'sample')} with no reference or no support left out" if unscored > 0 else ""
        return Scores(before, after, _first_complaint(head), remark=remark)


def _unsupported_keys(answer: Answer) -> set[str]:
    return {key for key, sample in answer.samples.items() if "unsupported" in sample.described}


def _first_complaint(answer: Answer) -> str:
    said = (each.described.get(kind) for kind in ("unsupported", "error") for each in answer.samples.values())
    return answer.detail or next(filter(None, said), "it has no sample")
