"""Shrinking one generated case, and writing a script that is proven on both revisions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from opgauge import dtypes
from opgauge.calls.call import Call
from opgauge.calls.results import Results
from opgauge.cases.axes import is_within_limits
from opgauge.cases.case import Case
from opgauge.cases.tolerances import Sqnr, criterion_for
from opgauge.cases.trial import Trial
from opgauge.catalogue.ops import CATALOGUE
from opgauge.errors import OpgaugeError
from opgauge.numerics.errors import Errors, Expected, errors_of
from opgauge.numerics.formats import Array, is_inexact, real_part, widened
from opgauge.records import CaseResult, Score
from opgauge.reporting.text import revision_label
from opgauge.scoring.faults import compared_of, faulty
from opgauge.scoring.first_run import owed_by
from opgauge.scoring.jumps import settled_at_jumps
from opgauge.scoring.score import CALL, numbers_of, scores_of
from opgauge.suite.huge import is_huge
from opgauge.thresholds import THRESHOLDS
from opgauge.verdicts.case_info import case_info
from opgauge.verdicts.judging import rank_of
from opgauge.verdicts.rules import masked_drift, severity
from opgauge_runner.job_setup import Setup
from opgauge_runner.oracles.several_answers import Distribution, Validator
from opgauge_runner.probe import messages
from opgauge_runner.probe_client.both_sides import BothSides
from opgauge_runner.probe_client.launcher import Launcher
from opgauge_runner.probe_client.processes import ProbeFailed
from opgauge_runner.probe_client.side import Side
from opgauge_runner.progress import Progress
from opgauge_runner.repro import checks, circumstances
from opgauge_runner.repro.checks import Limit
from opgauge_runner.repro.sequences import shortest_sequence
from opgauge_runner.repro.shrinking import shrink, single_draws
from opgauge_runner.scripts.proof import is_proven
from opgauge_runner.scripts.script import write_script

_TRIES_WHEN_SLOW = 25  # where each try hangs or compiles
_IMPORT_SECONDS = 30
_MISMATCH_OF_A_DRAW = 0.1


@dataclass
class Reproduction:
    setup: Setup
    result: CaseResult
    seed: int
    progress: Progress

    def __post_init__(self) -> None:
        assert self.result.accuracy is not None
        self._accuracy = accuracy = self.result.accuracy
        self._seen, self._name = accuracy.head, accuracy.result or CALL
        self._fault = accuracy.head.fault if accuracy.head else "exception"
        self._case, self._tolerance = self.setup.plan.cases[self.result.id], self.setup.tolerances[self.result.id]
        self._sides = BothSides(self.setup.base, self.setup.head)
        self._has_values = self._fault in (None, "tolerance", "nonfinite", "dtype") and accuracy.rule not in (
            "wrapped",
            "falls_back",
        )
        # Drift has no tolerance to leave, so the line is drawn between the two sides' errors.
        self._drift_limit = None
        head, right = accuracy.head, accuracy.bar or (accuracy.base if self.setup.base else None)
        if (
            head
            and right
            and right.max_error is not None
            and (self._fault is None or (self._fault == "tolerance" and (accuracy.bar or right.fault == "tolerance")))
        ):
            before, after = masked_drift(right, head) or (right.max_error, head.max_error or 0)
            before = max(before, 0.5)
            self._drift_limit = max(math.sqrt(before * after), 1.25 * before)

    def script(self, trial: Trial) -> str:
        try:
            if text := next(filter(self._proven, filter(None, self._scripts(trial))), None):
                return text
        finally:
            self._sides.restart()
        raise OpgaugeError(f"{self.result.id} fails in opgauge's probe, but not in a script of its own")

    def _scripts(self, trial: Trial) -> Iterator[str | None]:
        """The plainest first."""
        case, guards, damage = (
            trial.case,
            circumstances.guards(self.setup.head.suite.framework, opcheck="opcheck" in trial.case.options),
            self._seen and self._seen.damage,
        )
        if is_huge(case):
            yield self._written(trial, self._gross_limit(trial), [] if "last_of" in case.options else guards)
            return
        is_random = bool(case.op.signature and case.op.signature.random)
        if (is_random and case.gradient) or damage in checks.OF_INVARIANTS:
            yield self._written(trial, [], [])
            return
        start = next(filter(self._fails, single_draws(trial, 2 if damage == "shares_output" else 1)), None)
        if start is not None:
            slow = self._fault == "timeout" or case.mode != "eager" or is_random
            smallest = shrink(start, self._fails, most_tries=_TRIES_WHEN_SLOW) if slow else shrink(start, self._fails)
            # A fault may depend on what else its process has run, so the original is the fallback.
            for candidate in dict.fromkeys((smallest, start)):
                self._sides.head.restart()  # as the script's process is fresh
                judging = self._judging(candidate)
                for around in (
                    [guards] if damage in ("past_the_end", "before_the_start") else [[], *filter(None, [guards])]
                ):
                    yield self._written(candidate, judging, around)
        *own_draws, last = single_draws(trial)
        yield self._written(last, self._gross_limit(last), [circumstances.REPEATED])
        if earlier := shortest_sequence(self.setup, last, own_draws, self.seed, partial(self._fails_after, last)):
            calls_before = circumstances.earlier_calls(
                [(each, source) for each in earlier if (source := self._source(each))]
            )
            yield self._written(last, self._gross_limit(last), calls_before)
        elif start is None:
            raise OpgaugeError(f"{self.result.id} does not fail on this machine, or not every time")

    def _fails_after(self, trial: Trial, earlier: Sequence[Trial]) -> bool:
        self._sides.head.restart()
        self._sides.head.run(earlier)
        return self._fails(trial)

    def _fails(self, trial: Trial) -> bool:
        self.progress(f"Shrinking {self.result.id}", 0, 0)
        return is_within_limits(trial.case, self._case) and self._judging(trial) is not None

    def _judging(self, trial: Trial) -> list[str] | None:
        """The lines that tell the head's results from the base's on this trial, if it shows the fault."""
        case = trial.case
        try:
            expected = {} if case.must_raise else case.op.oracle.expected(trial)
            (sides,) = self._sides.stream([trial])
            expected = settled_at_jumps(trial, expected, sides)
            if self._accuracy.bar and not sides[-1].failure:
                expected, _ = owed_by(trial, expected, sides[-1], case.op.oracle.plain(trial))
            *before, head = (self._score(trial, each, expected) for each in sides)
        except (OpgaugeError, ValueError, IndexError):
            return None  # the smaller shapes do not fit together
        if head is None or not self._is_the_fault(case, head) or any(each is None or severity(each) for each in before):
            return None
        if not (self._has_values and case.op.oracle.has_values):
            return None if any(each and each.fault for each in before) else []
        if self._name not in expected:
            return None
        if isinstance(self._tolerance, Sqnr) and head.sqnr is not None and self._fault in (None, "tolerance"):
            return self._of_decibels(head, before[0] if before else None, expected[self._name])
        own = expected[self._name]
        *right, wrong = (errors_of(numbers_of(trial, each)[self._name], own) for each in sides)
        allowed = self._allowed(trial, right[0] if right else _ideal(own))
        if self._fault != "dtype" and not (_beyond(wrong, allowed) & np.isfinite(allowed)).any():
            return None
        return self._limit(trial, own, allowed).lines()

    def _score(self, trial: Trial, results: Results, expected: Mapping[str, Expected]) -> Score | None:
        if results.is_unsupported:
            return faulty("exception", "")
        scores = scores_of(trial, results, expected, self._tolerance)
        return (
            scores.get(self._name)
            or scores.get(CALL)
            or (next(iter(scores.values()), None) if self._name == CALL else None)
        )

    def _is_the_fault(self, case: Case, head: Score) -> bool:
        seen = self._seen
        if head.fault != self._fault and not (self._drift_limit and head.fault in (None, "tolerance")):
            return False
        if seen and (head.damage != seen.damage or (self._accuracy.rule == "wrapped" and not head.wrapped)):
            return False
        # A gross fault must not shrink into some harmless cancellation that is out of tolerance too.
        is_gross = self._fault == "tolerance" and self._accuracy.rank in ("ordinary", "extreme") and head.sqnr is None
        is_slight = rank_of(case_info(case, self._tolerance), head) == "negligible"
        return not (is_gross and (is_slight or (seen and seen.gross and not head.gross)))

    def _of_decibels(self, head: Score, base: Score | None, expected: Expected) -> list[str] | None:
        """Few outputs would show only luck."""
        seen, earlier, tolerance = self._seen, self._accuracy.base, self._tolerance
        assert seen and seen.sqnr is not None and head.sqnr is not None and isinstance(tolerance, Sqnr)
        if head.outputs < min(THRESHOLDS.statistical_outputs, seen.outputs // self._case.draws):
            return None
        values = widened(expected.values[0])
        if seen.fault and seen.sqnr >= tolerance.decibels:  # a row or a column is lost
            return (
                checks.of_decibels(self._name, values, tolerance.decibels / 2, by_rows=True)
                if head.fault and values.ndim > 1
                else None
            )
        is_drift = base and earlier and earlier.sqnr is not None and (not seen.fault or earlier.fault)
        least = (earlier.sqnr + seen.sqnr) / 2 if is_drift and earlier and earlier.sqnr else tolerance.decibels
        is_between = head.sqnr < least - 0.01 and (base is None or (base.sqnr or 0) >= least + 0.01)
        return checks.of_decibels(self._name, values, least, by_rows=False) if is_between else None

    def _gross_limit(self, trial: Trial) -> list[str]:
        """For a fault that cannot be called up at will: only what no right kernel comes near fails."""
        if not (self._has_values and trial.case.op.oracle.has_values):
            return []
        own = trial.case.op.oracle.expected(trial)[self._name]
        right = self._accuracy.base or self._accuracy.bar
        least = THRESHOLDS.far * max((right and right.max_error) or 0, 1) if is_inexact(own.dtype) else 0
        return self._limit(trial, own, np.fmax(self._allowed(trial, _ideal(own)), least * own.unit)).lines()

    def _allowed(self, trial: Trial, base: Errors) -> Array:
        """For each element, the absolute error; infinite where the base has the wrong kind of value too."""
        expected, is_gradient = base.expected, self._name in trial.case.call.gradient_names
        with np.errstate(all="ignore"):
            allowed = criterion_for(self._tolerance, trial.case, expected.dtype, gradient=is_gradient).allowance(
                compared_of(base)
            )
            if not is_inexact(expected.dtype):
                allowed = expected.unit - 0.5
            elif self._drift_limit:
                allowed = expected.unit * self._drift_limit
            allowed = np.where(np.isfinite(allowed), allowed, 0)
            # Where the base is out of tolerance itself, the head can still be far worse, or NaN.
            far = np.minimum(THRESHOLDS.far * base.ulp * expected.unit, np.finfo(float).max)
            allowed = np.where(_beyond(base, allowed), far, allowed)
            return np.where(expected.scored & ~base.wrong_kind & ~base.wrong_zero_sign, allowed, np.inf)

    def _limit(self, trial: Trial, expected: Expected, allowed: Array) -> Limit:
        stored = dtypes.rounded(expected.values, expected.dtype)
        if is_inexact(expected.dtype):
            # Past the largest value the right answer is infinity; below it, the unrounded reference.
            stored = stored.astype(expected.values.dtype)
            stored = np.where(np.isfinite(stored), expected.values, stored)
            if real_part(expected.dtype) == "float64":  # the script can only hold it rounded
                finite = np.where(np.isfinite(stored), stored, 0)
                allowed = allowed + np.abs(finite - dtypes.rounded(finite, expected.dtype))
        is_index = "index" in trial.case.op.result and expected.dtype == "int64" and self._fault != "dtype"
        formula = trial.case.op.oracle.formula
        return Limit(
            self._name,
            stored[0, ...],
            np.asarray(allowed, float)[0, ...],
            None if is_index or (expected.any_width and "int" in expected.dtype) else expected.dtype,
            expected.signed_zero and expected.dtype in dtypes.FLOATS and bool((stored == 0).any()),
            bool(formula and CATALOGUE[formula].canonical),
            expected.is_projected,
        )

    def _source(self, trial: Trial) -> messages.CallSource | None:
        return next(
            filter(None, (source_of(side, trial.case.call) for side in (self.setup.head, self.setup.base) if side)),
            None,
        )

    def _written(self, trial: Trial, judging: Sequence[str] | None, around: Sequence[str]) -> str | None:
        if judging is None or not (function := self._source(trial)):
            return None
        setup, suite = self.setup, self.setup.head.suite
        title = f"{self.result.id}: fails on {revision_label(setup.head.revision)}"
        title += f", passes on {revision_label(setup.base.revision)}." if setup.base else "."
        seconds = suite.timeout + (_IMPORT_SECONDS if trial.case.mode == "eager" else suite.compile_timeout)
        body, detail = self._body(trial, function.form, judging), (self._seen and self._seen.detail) or ""
        return write_script(title, function, body, setup.head.description.script, self._fault, seconds, detail, around)

    def _body(self, trial: Trial, form: str, judging: Sequence[str]) -> list[str]:
        oracle = trial.case.op.oracle
        if not self._has_values:
            return checks.of_the_call(trial, form, self._seen)
        if isinstance(oracle, Validator):
            return checks.validated(trial, oracle.path)
        if isinstance(oracle, Distribution) and trial.case.gradient:
            return checks.true_to_its_draw(trial, self._name, _MISMATCH_OF_A_DRAW)
        if (
            isinstance(oracle, Distribution)
            and (plain := self.setup.kernels.contender(trial.case))
            and (source := source_of(*plain))
        ):
            return checks.distributed(trial, self._name, source)
        return checks.of_values(trial, form, judging)

    def _proven(self, script: str) -> bool:
        self.progress("Trying the script", 0, 0)
        return is_proven(script, self.setup)


def _ideal(expected: Expected) -> Errors:
    stored = dtypes.rounded(expected.values, expected.dtype)
    return errors_of(stored.astype(expected.values.dtype), expected)


def _beyond(errors: Errors, allowed: Array) -> Array:
    unit = errors.expected.unit if is_inexact(errors.expected.dtype) else 1
    return np.asarray(errors.wrong_kind | errors.wrong_zero_sign | (errors.ulp * unit > allowed))


def source_of(side: Side, call: Call) -> messages.CallSource | None:
    """None where that side cannot make the call."""
    with Launcher(side) as launcher, suppress(ProbeFailed):
        return launcher.ask(messages.WriteCall(call))
    return None
