"""Shrinking one generated case, and writing a script that is proven on both revisions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from opgauge import dtypes
from opgauge.cases.reference_values import evaluate
from opgauge.cases.tolerances import Sqnr, Tolerance, rule_for
from opgauge.dtypes import Array
from opgauge.errors import OpgaugeError
from opgauge.records import CaseResult, Score
from opgauge.reporting.text import revision_label
from opgauge.suite.huge import is_huge
from opgauge.verdicts.accuracy import STATISTICAL_OUTPUTS, masked_drift
from opgauge.verdicts.case_info import case_info
from opgauge.verdicts.judging import rank_of
from opgauge_runner.job_setup import Setup
from opgauge_runner.probe.wire import Message, Tensor
from opgauge_runner.probe_client.outcomes import Executor, Outcome, Trial
from opgauge_runner.probe_client.side import START_SECONDS, Side
from opgauge_runner.progress import Progress
from opgauge_runner.repro import circumstances
from opgauge_runner.repro.script import Check, write_script
from opgauge_runner.repro.sequences import shortest_sequence
from opgauge_runner.repro.shrinking import shrink, single_draws
from opgauge_runner.repro.signatures import (
    comparing_distributions,
    has_no_expected_values,
    holding_to_decibels,
    validating,
)
from opgauge_runner.scoring.directions import is_projected
from opgauge_runner.scoring.errors import Errors, allowance, errors_of
from opgauge_runner.scoring.expectation import Expected, expect
from opgauge_runner.scoring.score import score, score_without_values
from opgauge_runner.scripts.parts import array_source
from opgauge_runner.scripts.proof import is_proven

_TRIES_WHEN_SLOW = 25  # where each try hangs or compiles
_IMPORT_SECONDS = 30
_FAR_WORSE = 16


@dataclass
class Reproduction:
    setup: Setup
    result: CaseResult
    seed: int
    progress: Progress

    def __post_init__(self) -> None:
        assert self.result.accuracy is not None
        base, head = self.result.accuracy.base, self.result.accuracy.head
        self._seen = head
        self._fault = head.fault if head else "exception"
        self._detail = (head and head.detail) or ""
        self._is_gross = self._fault == "tolerance" and self.result.accuracy.rank in ("ordinary", "extreme")
        self._loses_digits = bool(head and head.gross)
        self._tolerance: Tolerance = self.setup.tolerances[self.result.id]
        self._head = Executor(self.setup.head)
        self._base = Executor(self.setup.base) if self.setup.base else None
        # Drift has no tolerance to leave, so the line is drawn between the two sides' errors.
        self._drift_limit = None
        is_drift = self._base and base and (self._fault is None or base.fault == self._fault == "tolerance")
        self._least_decibels = None
        if head and head.sqnr is not None and isinstance(self._tolerance, Sqnr) and self._fault in (None, "tolerance"):
            halfway = is_drift and base and base.sqnr is not None and (base.sqnr + head.sqnr) / 2
            self._least_decibels = halfway or self._tolerance.decibels
        # A head that is within the default tolerance may still fall short of its bar.
        if (bar := self.result.accuracy.bar) and head and self._fault == "tolerance" and bar.max_error is not None:
            base, is_drift = bar, True
        if is_drift and base and head:
            before, after = masked_drift(base, head) or (base.max_error or 0, head.max_error or 0)
            before = max(before, 0.5)
            self._drift_limit = max(math.sqrt(before * after), 1.25 * before)

    def script(self, trial: Trial) -> str:
        try:
            if text := next(filter(self._proven, filter(None, self._scripts(trial))), None):
                return text
        finally:
            for executor in filter(None, (self._head, self._base)):
                executor.restart()
        raise OpgaugeError(f"{self.result.id} fails in opgauge's probe, but not in a script of its own")

    def _scripts(self, trial: Trial) -> Iterator[str | None]:
        """The plainest first."""
        guards = circumstances.guards(self.setup.head.suite.framework)
        if is_huge(trial.case):
            yield self._written(trial, self._gross_checks(trial), guards)
            return
        calls = 2 if circumstances.is_aliasing(self._seen) else 1
        start = next(filter(self._fails, single_draws(trial, calls)), None)
        if start is not None:
            is_random = trial.case.op.signature and trial.case.op.signature.random
            slow = self._fault == "timeout" or trial.case.mode != "eager" or is_random
            smallest = shrink(start, self._fails, most_tries=_TRIES_WHEN_SLOW) if slow else shrink(start, self._fails)
            # A fault may depend on what else its process has run, so the original is the fallback.
            for candidate in dict.fromkeys((smallest, start)):
                self._head.restart()  # as the script's process is fresh
                checks = self._checks(candidate)
                for around in [guards] if circumstances.needs_guards(self._seen) else [[], *filter(None, [guards])]:
                    yield self._written(candidate, checks, around)
        *own_draws, last = single_draws(trial)
        yield self._written(last, self._gross_checks(last), [circumstances.REPEATED])
        if earlier := shortest_sequence(self.setup, last, own_draws, self.seed, partial(self._fails_after, last)):
            calls_before = circumstances.earlier_calls([(each, self._described(each)) for each in earlier])
            yield self._written(last, self._gross_checks(last), calls_before)
        elif start is None:
            raise OpgaugeError(f"{self.result.id} does not fail on this machine, or not every time")

    def _fails_after(self, trial: Trial, earlier: Sequence[Trial]) -> bool:
        self._head.restart()
        self._head.run(earlier)
        return self._fails(trial)

    def _gross_checks(self, trial: Trial) -> list[Check]:
        """For a fault that cannot be called up at will: only what no right kernel comes near fails."""
        if trial.case.must_raise or has_no_expected_values(trial.case):
            return []
        expected = expect(trial.case, trial.inputs, flushes=self.setup.yardstick.flushes_subnormals)
        ideal = errors_of(trial, _ideal(expected), expected)
        assert self.result.accuracy is not None and not isinstance(ideal, str)
        right = self.result.accuracy.base or self.result.accuracy.bar
        least = _FAR_WORSE * max((right and right.max_error) or 0, 1)
        return [
            self._check(trial, each, np.fmax(self._limit(trial, each), least * each.expected.unit)) for each in ideal
        ]

    def _fails(self, trial: Trial) -> bool:
        self.progress(f"Shrinking {self.result.id}", 0, 0)
        return self._checks(trial) is not None

    def _checks(self, trial: Trial) -> list[Check] | None:
        """What the head fails and the base meets on this trial, if it shows the fault."""
        case = trial.case
        try:
            expected = (
                [] if case.must_raise else expect(case, trial.inputs, flushes=self.setup.yardstick.flushes_subnormals)
            )
            (head,) = self._head.run([trial])
            scored = self._score(trial, head, expected)
        except (OpgaugeError, ValueError, IndexError):
            return None  # the smaller shapes do not fit together
        if self._least_decibels is not None:
            return [] if self._loses(trial, scored, expected, self._least_decibels) else None
        fault = scored.fault if scored else "exception"
        if fault != self._fault and not (self._drift_limit and fault in (None, "tolerance")):
            return None
        if fault == "mutation" and scored and self._seen and scored.symptom != self._seen.symptom:
            return None
        # A gross fault must not shrink into some harmless cancellation that is out of tolerance too.
        is_slight = rank_of(case_info(case, self._tolerance), scored) == "negligible"
        if self._is_gross and (is_slight or (self._loses_digits and scored and not scored.gross)):
            return None
        base = self._base.run([trial])[0] if self._base else None
        if case.must_raise:
            return [] if base is None or base.fault == "exception" else None
        if base and (base.fault or base.unsupported):
            return None
        if self._seen and self._seen.wrapped and not self._fault:
            return [] if head.wrapped else None
        if has_no_expected_values(case):
            before = base and self._score(trial, base, expected)
            return None if before and before.fault else []
        ideal = _ideal(expected)
        head_errors, base_errors = (errors_of(trial, each or ideal, expected) for each in (head, base))
        if isinstance(base_errors, str):
            return None
        limits = [self._limit(trial, each) for each in base_errors]
        if self._fault in (None, "tolerance", "nonfinite"):
            assert not isinstance(head_errors, str)
            if not any(
                (_beyond(each, limit) & np.isfinite(limit)).any()
                for each, limit in zip(head_errors, limits, strict=True)
            ):
                return None
        checks = [self._check(trial, each, limit) for each, limit in zip(base_errors, limits, strict=True)]
        return [each._replace(any_sign=True) for each in checks] if case.op.canonical else checks

    def _loses(self, trial: Trial, head: Score | None, expected: Sequence[Expected], least: float) -> bool:
        """Whether the head is noisier than that, and the base is not. Few outputs would show only luck."""
        assert self.result.accuracy is not None and self.result.accuracy.head is not None
        enough = min(
            STATISTICAL_OUTPUTS, self.result.accuracy.head.outputs // self.setup.plan.cases[self.result.id].draws
        )
        if not head or head.sqnr is None or head.sqnr >= least - 0.01 or head.outputs < enough:
            return False
        base = self._score(trial, self._base.run([trial])[0], expected) if self._base else None
        return not self._base or bool(base and base.sqnr is not None and base.sqnr >= least + 0.01)

    def _score(self, trial: Trial, outcome: Outcome, expected: Sequence[Expected]) -> Score | None:
        if outcome.unsupported:
            return None
        return score_without_values(trial.case, outcome) or score(trial, outcome, expected, self._tolerance)

    def _limit(self, trial: Trial, base: Errors) -> Array:
        """For each element, the absolute error allowed; infinite where the base has the wrong kind of value too."""
        expected = base.expected
        with np.errstate(all="ignore"):
            limit = allowance(rule_for(self._tolerance, trial.case, expected.dtype), base)
            if self._drift_limit:
                limit = expected.unit * self._drift_limit
            limit = np.where(np.isfinite(limit), limit, 0)
            # Where the base is out of tolerance itself, the head can still be far worse, or NaN.
            far = np.minimum(_FAR_WORSE * base.ulp * expected.unit, np.finfo(float).max)
            limit = np.where(_beyond(base, limit), far, limit)
            return np.where(expected.scored & ~base.wrong_kind & ~base.wrong_zero_sign, limit, np.inf)

    def _check(self, trial: Trial, errors: Errors, limit: Array) -> Check:
        expected, case = errors.expected, trial.case
        stored = expected.stored(expected.values)
        if dtypes.is_inexact(expected.dtype):
            # Past the largest value the right answer is infinity; below it, the unrounded reference.
            stored = np.where(
                np.isfinite(stored.astype(expected.values.dtype)), expected.values, stored.astype(expected.values.dtype)
            )
            if dtypes.real_part(expected.dtype) == "float64":  # the script can only hold it rounded
                finite = np.where(np.isfinite(stored), stored, 0)
                limit = limit + np.abs(finite - dtypes.rounded(finite, expected.dtype))
        is_index = "index" in case.op.result and expected.dtype == "int64" and self._fault != "dtype"
        any_integer = is_index or (case.op.reference_key and "int" in expected.dtype)
        signs = (
            case.op.signed_zero and not case.gradient and expected.dtype in dtypes.FLOATS and bool((stored == 0).any())
        )
        return Check(
            stored[0, ...],
            np.asarray(limit, float)[0, ...],
            None if any_integer else expected.dtype,
            signs,
            projected=is_projected(case),
        )

    def _described(self, trial: Trial) -> Message:
        described = (source_of(side, trial) for side in (self.setup.head, self.setup.base) if side)
        function = next((each for each in described if "source" in each), {})
        if function and trial.case.gradient:
            function["output_shapes"] = [output.shape[1:] for output in evaluate(trial.case, trial.inputs)]
        return function

    def _written(self, trial: Trial, checks: Sequence[Check] | None, around: Sequence[str]) -> str | None:
        if checks is None or not (function := self._described(trial)):
            return None
        setup = self.setup
        function["calling"] = circumstances.calling(trial, function, self._seen)
        if self._least_decibels is not None:
            expected = [
                each.values[0].astype(np.result_type(each.values, float)) for each in expect(trial.case, trial.inputs)
            ]
            function["judging"] = holding_to_decibels(list(map(array_source, expected)), self._least_decibels)
        elif has_no_expected_values(trial.case):
            function["judging"] = self._judging(trial)
        title = f"{self.result.id}: fails on {revision_label(setup.head.revision)}"
        title += f", passes on {revision_label(setup.base.revision)}." if setup.base else "."
        prelude = setup.head.description["script"]
        return write_script(
            title, trial, function, prelude, checks, self._fault, self._seconds(trial), self._detail, around
        )

    def _judging(self, trial: Trial) -> list[str]:
        case, baselines = trial.case, self.setup.baselines
        if validator := baselines.yardsticks[case.op.name].entry.validate:
            return validating(case, validator)
        return comparing_distributions(case, source_of(baselines.side_of(case.op.name), trial))

    def _seconds(self, trial: Trial) -> float:
        suite = self.setup.head.suite
        return suite.timeout + (_IMPORT_SECONDS if trial.case.mode == "eager" else suite.compile_timeout)

    def _proven(self, script: str) -> bool:
        self.progress("Trying the script", 0, 0)
        return is_proven(script, self.setup)


def _ideal(expected: Sequence[Expected]) -> Outcome:
    return Outcome([Tensor(each.dtype, each.stored(each.values)) for each in expected])


def _beyond(errors: Errors, limit: Array) -> Array:
    return np.asarray(errors.wrong_kind | errors.wrong_zero_sign | (errors.ulp * errors.expected.unit > limit))


def source_of(side: Side, trial: Trial) -> Message:
    probe = side.open()
    try:
        return probe.ask(trial.call | {"do": "source"}, timeout=START_SECONDS)[0]
    finally:
        probe.close()
