"""The plain code that a kernel is held to and raced against: its baseline, or the framework's own op."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from opgauge.cases.case import CONTIGUOUS, Case
from opgauge.cases.tolerances import Tolerance
from opgauge.catalogue.ops import CATALOGUE
from opgauge.records import Score
from opgauge.suite.generation import is_strided
from opgauge.verdicts.accuracy import DRIFT_FACTOR, NO_VALUES, PERFECT_RMS, STATISTICAL_OUTPUTS
from opgauge.verdicts.case_info import case_info
from opgauge.verdicts.scores import Bar, Scores
from opgauge_runner.job_setup import Setup
from opgauge_runner.probe_client.baselines.kernels import with_kernels
from opgauge_runner.probe_client.outcomes import Executor, Outcome, Trial
from opgauge_runner.probe_client.side import Side
from opgauge_runner.scoring.bars import beside_bar
from opgauge_runner.scoring.score import score, score_without_values
from opgauge_runner.scoring.scorer import Scorer
from opgauge_runner.timing.workload import Contender


class _Plain(NamedTuple):
    name: str
    side: Side
    case: Case


class Bars:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._executors: dict[Side, Executor] = {}
        self._mismatches: dict[str, str | None] = {}

    def contender(self, case: Case) -> Contender | None:
        plain = self._plain(case)
        return plain and Contender(plain.side, Trial(plain.case, ()).call)

    def bar(self, trial: Trial, outcome: Outcome, head: Score, tolerance: Tolerance, scorer: Scorer) -> Bar | None:
        """None where there is none, or where the head's verdict is plain without it."""
        op = trial.case.op
        decides = op.oracle is not None
        is_stated = not isinstance(tolerance, str) or case_info(trial.case, tolerance).facts.stated
        if is_stated or op.validator or (op.signature and op.signature.random):
            return None
        if head.fault is None and (not decides or _is_rounded_once(head)):
            return None
        plain = self._plain(trial.case)
        if plain is None or (theirs := self._run(plain, trial, outcome)).unsupported:
            return None
        key = f"bar {trial.digest} {op.reference_key} {op.alias_of} {tolerance} {outcome.digest} {theirs.digest}"
        if (kept := scorer.recall(key)) is None:
            settled = [score_without_values(trial.case, each) for each in (theirs, outcome)]
            expected, wrong = ([], 0) if all(settled) else beside_bar(trial, scorer.expected(trial), theirs, outcome)
            pairs = zip(settled, (theirs, outcome), strict=True)
            scores = [known or score(trial, each, expected, tolerance) for known, each in pairs]
            kept = "\n".join([*(each.model_dump_json() for each in scores), str(wrong)])
            scorer.remember(key, kept)
        own, beside, count = kept.split("\n")
        return Bar(plain.name, Score.model_validate_json(own), Score.model_validate_json(beside), decides, int(count))

    def unless_mismatched(self, first: Case, batch: Iterator[Scores]) -> Iterator[Scores]:
        """A kernel whose first cases all differ from its baseline in shape is another op, and none of it is judged."""
        op = first.op
        if op.oracle is None or (op.signature and op.signature.untrusted):
            return batch
        found = list(batch)
        if op.name not in self._mismatches:
            heads = [each.head for each in found if each.head and each.head.fault not in NO_VALUES]
            differs = heads and all(head.fault == "shape" for head in heads) and not any(each.base for each in found)
            self._mismatches[op.name] = f"it disagrees with its baseline: {heads[0].detail}" if differs else None
        reason = self._mismatches[op.name]
        return iter([Scores(None, None, unjudged=reason)] * len(found) if reason else found)

    def restart(self) -> None:
        for executor in self._executors.values():
            executor.restart()

    def _run(self, plain: _Plain, trial: Trial, head: Outcome) -> Outcome:
        executor = self._executors.setdefault(plain.side, Executor(plain.side))
        (outcome,) = executor.run([Trial(plain.case, trial.inputs)])
        if outcome.fault == "exception" != head.fault and is_strided(plain.case):
            # Plain code may call `view`. A kernel that does take the layout is held to its values all the same.
            operands = tuple(each._replace(layout=CONTIGUOUS) for each in plain.case.operands)
            (outcome,) = executor.run([Trial(replace(plain.case, operands=operands), trial.inputs)])
        if plain.side.suite.latency.exclusive:
            executor.restart()
        return outcome

    def _plain(self, case: Case) -> _Plain | None:
        setup, op = self._setup, case.op
        kernel = setup.plan.suite.kernels.get(op.name)
        if kernel is None:
            return None
        case = replace(case, form="plain", out_layout=CONTIGUOUS, options=_usual_options(case))
        if op.signature:
            if not setup.baselines.yardsticks[op.name].entry.baseline:
                return None
            op = replace(op, signature=op.signature._replace(untrusted=False))
            return _Plain("its baseline", setup.baselines.side_of(op.name), replace(case, op=op))
        if op.reference_key or op.name in setup.head.framework_ops:
            return None
        own = replace(op, name=CATALOGUE[op.alias_of or op.name].name)
        return _Plain(f"{setup.plan.suite.framework}'s own {own.name}", self._framework, replace(case, op=own))

    @cached_property
    def _framework(self) -> Side:
        return with_kernels(self._setup.head, {})


def _usual_options(case: Case) -> dict[str, object]:
    return {name: value for name, value in case.options.items() if name not in ("calls", "omitted", "rows")}


def _is_rounded_once(head: Score) -> bool:
    """No bar could be so low that it would fail."""
    is_usual = head.outputs >= STATISTICAL_OUTPUTS and (head.rms_error or 0) <= DRIFT_FACTOR * PERFECT_RMS
    return (head.max_error or 0) <= (8 if is_usual else 1)
