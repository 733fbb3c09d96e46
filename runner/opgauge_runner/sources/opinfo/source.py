"""`include: [torch-opinfo]`: runs each entry of PyTorch's op database on each side, and makes sure of every suspect."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from opgauge.cases.tolerances import Tolerance
from opgauge.errors import OpgaugeError
from opgauge.records import Accuracy, CaseResult, Score
from opgauge_runner.adopted.judging import (
    FURTHER_SEEDS,
    Adopted,
    Scores,
    compared_verdict,
    is_confirmed,
    single_verdict,
)
from opgauge_runner.device_lock import using_device
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.probe.wire import Message, Tensor
from opgauge_runner.probe_client.outcomes import COMPILE_SECONDS
from opgauge_runner.probe_client.processes import Probe, ProbeLost
from opgauge_runner.probe_client.side import START_SECONDS, Side
from opgauge_runner.progress import Progress
from opgauge_runner.pytest_plugin.distances import narrowest
from opgauge_runner.sources.opinfo.scoring import Answer, Entry, Sample, score_entry

_AT_A_TIME = 40  # entries whose outputs are held while the other side makes its own
_CALLS_TO_A_TIMEOUT = 4  # an entry is hundreds of small calls, where the suite's timeout is meant for one large one


class Database:
    """One side's. Importing it would touch a CUDA device, so it cannot be left to the probes' parent."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self._probe: Probe | None = None
        self._used = False

    def entries(self) -> list[Entry]:
        try:
            reply, _ = self._ask_fresh(
                {"step": "list", "dtypes": self._side.suite.dtypes, "modes": self._side.suite.modes}
            )
        except ProbeLost as lost:
            reply = {"exception": lost.detail}
        if "entries" not in reply:
            cause = next(iter(reply.values()))
            raise OpgaugeError(f"cannot load PyTorch's op database in {self._side.prepared.name}: {cause}")
        return [Entry(**each) for each in reply["entries"]]

    def _ask_fresh(self, request: Message) -> tuple[Message, list[Tensor]]:
        self.close()
        self._probe, self._used = self._side.open(poison=True), False
        return self._probe.ask({"do": "opinfo", **request}, timeout=START_SECONDS)

    def ask(self, step: str, entry: Entry, seed: int) -> Answer:
        if self._probe is None:
            self._ask_fresh({"step": "list", "dtypes": None, "modes": []})
        assert self._probe is not None
        limit = _CALLS_TO_A_TIMEOUT * self._side.suite.timeout + (0 if entry.mode == "eager" else COMPILE_SECONDS)
        request = {"do": "opinfo", "step": step, "entry": entry._asdict(), "seed": seed}
        try:
            reply, tensors = self._probe.ask(request, timeout=limit)
        except ProbeLost as lost:
            self._probe = None
            # An earlier entry may have corrupted the heap, so only a fresh process's crash counts.
            again = lost.fault == "crash" and self._used
            return self.ask(step, entry, seed) if again else Answer(fault=lost.fault, detail=lost.detail)
        self._used = True
        if "samples" not in reply:
            return Answer(fault="exception", detail=next(iter(reply.values())))
        if any("CUDA error" in each.get("error", "") for each in reply["samples"]):  # such errors stick to the process
            self.close()
        arrays = [tensor.data for tensor in tensors]
        return Answer({each["key"]: Sample(each, arrays[slice(*each["tensors"])]) for each in reply["samples"]})

    def close(self) -> None:
        if self._probe:
            self._probe.close()
        self._probe = None


class Answers(NamedTuple):
    references: Answer  # the base's for each sample that it has, so that a fault in every dtype cannot excuse itself
    head: Answer
    base_references: Answer | None = None
    base: Answer | None = None


@dataclass
class OpinfoCheck:
    setup: Setup
    progress: Progress

    def __enter__(self) -> Self:
        if self.setup.head.suite.framework != "torch":
            raise OpgaugeError("the built-in suite torch-opinfo needs 'framework: torch'")
        self.head = Database(self.setup.head)
        self._base = Database(self.setup.base) if self.setup.base else None
        given = self.setup.yardstick.tolerance
        self.tolerance: Tolerance = given.value if given else "default"
        return self

    def __exit__(self, *details: object) -> None:
        for database in filter(None, (self.head, self._base)):
            database.close()

    def run(self, job: Job, deadline: float = math.inf) -> Adopted:
        entries = [entry for entry in self.head.entries() if job.wants(entry.id)]
        mine = job.share_of(entry.op for entry in entries)
        entries = [entry for entry in entries if entry.op in mine]
        verdicts = {entry.id: _unsupported(entry.skip) for entry in entries if entry.skip}
        open_entries = [entry for entry in entries if not entry.skip]
        for start in range(0, len(open_entries), _AT_A_TIME):
            if time.monotonic() >= deadline:
                break
            self.progress("PyTorch's op database", start, len(open_entries))
            with using_device(self.setup.head.suite.device, self.progress, alone=False):
                verdicts |= self._judge(open_entries[start : start + _AT_A_TIME], job.seed)
        late = _unsupported("not run: the time budget was spent")
        return Adopted(
            [
                CaseResult(id=each.id, op=each.op, dtype=each.dtype, accuracy=verdicts.get(each.id, late))
                for each in entries
            ]
        )

    def answers(self, entries: Sequence[Entry], seed: int) -> list[Answers]:
        first = self._base or self.head
        self._make_way_for(first)
        early = [(first.ask("references", entry, seed), first.ask("outputs", entry, seed)) for entry in entries]
        if self._base is None:
            return [Answers(references, outputs) for references, outputs in early]
        self._make_way_for(self.head)
        return [self._with_head(entry, seed, *found) for entry, found in zip(entries, early, strict=True)]

    def _with_head(self, entry: Entry, seed: int, references: Answer, base: Answer) -> Answers:
        head = self.head.ask("outputs", entry, seed)
        shared = references.usable if head.fault else references.usable & head.samples.keys()
        if not shared:
            return Answers(self.head.ask("references", entry, seed), head)
        redrawn = {
            key
            for key in shared & head.samples.keys()
            if head.samples[key].described["content"] != references.samples[key].described["content"]
        }
        own = self.head.ask("references", entry, seed).samples if redrawn else {}
        samples = {key: own.get(key) if key in redrawn else each for key, each in references.samples.items()}
        return Answers(Answer({key: each for key, each in samples.items() if each}), head, references, base)

    def _make_way_for(self, database: Database) -> None:
        for other in (self.head, self._base) if self.setup.head.suite.latency.exclusive else ():
            if other and other is not database:
                other.close()

    def _scores(self, entry: Entry, answers: Answers) -> Scores:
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
            return score_entry(entry, answer, yardstick, common or own, self.tolerance)

        lost = bool(supported[0] - supported[1]) and base is not None and not base.fault
        before = score(base, base_references or references, supported[0])
        return Scores(before, None if lost else score(head, references, supported[1]), narrowest(entry.dtype))

    def _judge(self, entries: Sequence[Entry], seed: int) -> dict[str, Accuracy]:
        answers = dict(zip((entry.id for entry in entries), self.answers(entries, seed), strict=True))
        seeds = {entry.id: [self._scores(entry, answers[entry.id])] for entry in entries}
        worse = {name: found for name, (scores,) in seeds.items() if (found := scores.worsening)}
        confirmed = {name for name, found in worse.items() if not found.by_chance}
        for offset in FURTHER_SEEDS:
            suspects = [entry for entry in entries if entry.id in worse.keys() - confirmed]
            for entry, again in zip(suspects, self.answers(suspects, seed + offset) if suspects else (), strict=True):
                seeds[entry.id].append(self._scores(entry, again))
                confirmed |= {entry.id} if is_confirmed(seeds[entry.id]) else set()
        return {
            name: self._verdict(name, scores[0], answers[name], worse[name].reason if name in confirmed else None)
            for name, scores in seeds.items()
        }

    def _verdict(self, name: str, scores: Scores, answers: Answers, regression: str | None) -> Accuracy:
        known = self.setup.plan.known_reason(name)
        if scores.head:
            return compared_verdict(scores, regression, known) if self._base else single_verdict(scores, known)
        if not answers.references.usable:
            return _unsupported(f"it has no reference in float64 on the CPU: {_first_complaint(answers.references)}")
        reason = _first_complaint(answers.head)
        if scores.base and scores.base.max_error is not None:
            return Accuracy(
                verdict="regressed", reason=f"no longer supported: {reason}", base=scores.base, rank="ordinary"
            )
        return _unsupported(reason)


def _unsupported(reason: str) -> Accuracy:
    return Accuracy(verdict="unsupported", reason=reason)


def _unsupported_keys(answer: Answer) -> set[str]:
    return {key for key, sample in answer.samples.items() if "unsupported" in sample.described}


def _first_complaint(answer: Answer) -> str:
    said = (each.described.get(kind) for kind in ("unsupported", "error") for each in answer.samples.values())
    return answer.detail or next(filter(None, said), "it has no sample")
