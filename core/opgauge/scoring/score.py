"""Holding one side's results to what was expected: a score for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opgauge.calls.results import DAMAGE, Results
from opgauge.cases.case import Case
from opgauge.cases.tolerances import Allclose, Ascend, Compared, Criterion, Sqnr, Tolerance, Ulp, criterion_for, passes
from opgauge.cases.trial import Trial
from opgauge.numerics.bias import bias_of
from opgauge.numerics.errors import Errors, Expected, errors_of, flat_part
from opgauge.numerics.formats import Array, is_inexact
from opgauge.numerics.sizes import median_size
from opgauge.records import Score
from opgauge.scoring.faults import Elements, compared_of, fault_of, faulty, with_tf32_named
from opgauge.scoring.lossy import lost_slice, sqnr_of
from opgauge.thresholds import PERFECT_RMS, THRESHOLDS

CALL = ""  # in the place of a result's name, for what concerns the whole call
_BLOCK = 2**18  # elements that are scored at once, so that a large result has no float64 copy


def scores_of(
    trial: Trial, results: Results, expected: Mapping[str, Expected], tolerance: Tolerance
) -> dict[str, Score]:
    case, oracle = trial.case, trial.case.op.oracle
    if settled := score_without_values(case, results):
        return {CALL: settled}
    damage = _damage(case, results)
    if not oracle.has_values:
        return damage | oracle.scores(trial, results)
    actual = numbers_of(trial, results)
    if mismatch := _mismatch(actual, expected):
        return {CALL: faulty("shape", mismatch)}
    found = {}
    for name, own in expected.items():
        if name in results.unscored:
            continue
        if "nan" in results.unscored and not case.gradient:
            own = own._replace(scored=own.scored & ~np.isnan(trial.inputs[0]))
        criterion = criterion_for(tolerance, case, own.dtype, gradient=name in case.call.gradient_names)
        with np.errstate(all="ignore"):
            found[name] = _with_dtype(
                _score(trial, name, actual[name], own, criterion), results.arrays[name].dtype, own
            )
        found[name] = with_tf32_named(case, found[name], own.dtype, results.tf32)
    # A gradient that is read from stray memory differs between passes by chance, and its values say more.
    is_garbled = any(found[name].gross for name in case.call.gradient_names if name in found)
    damage = {} if is_garbled and damage and damage[CALL].damage == "second_backward" else damage
    how = {"fallback": results.fallback, "wrapped": results.is_wrapped, "flat": oracle.is_flat}
    return damage | {name: each.model_copy(update=how) if any(how.values()) else each for name, each in found.items()}


def numbers_of(trial: Trial, results: Results) -> Mapping[str, Array]:
    return trial.case.op.oracle.comparable(trial, {name: each.numbers() for name, each in results.arrays.items()})


def score_without_values(case: Case, results: Results) -> Score | None:
    """Where no oracle is needed to say how it went."""
    failure = results.failure
    if failure and failure.kind in ("exception", "crash", "timeout"):
        is_due = case.must_raise and failure.kind == "exception"
        return Score(within_tolerance=True) if is_due else faulty(failure.kind, failure.detail)
    if case.must_raise:
        score = faulty("exception", "it returned a result where it must raise")
        return score.model_copy(update={"symptom": "no error for an invalid call"})
    return _damage(case, results).get(CALL) if not results.arrays and results.damage else None


def _damage(case: Case, results: Results) -> dict[str, Score]:
    damage = results.damage
    if results.changed and not damage:
        damage = "changes_input", f"{case.op.inputs[results.changed[-1]].name} was changed"
    if damage is None:
        return {}
    kind, particulars = damage
    detail = particulars if kind == "changes_input" else f"it {DAMAGE[kind]}: {particulars}"
    return {CALL: Score(within_tolerance=False, fault="mutation", damage=kind, symptom=DAMAGE[kind], detail=detail)}


def _mismatch(actual: Mapping[str, Array], expected: Mapping[str, Expected]) -> str | None:
    if actual.keys() != expected.keys():
        return f"its results are {', '.join(actual) or 'none'}; expected {', '.join(expected) or 'none'}"
    for name, own in expected.items():
        if actual[name].shape != own.values.shape:
            return f"{name} has the shape {list(actual[name].shape[1:])}, expected {list(own.values.shape[1:])}"
    return None


def _with_dtype(score: Score, dtype: str, expected: Expected) -> Score:
    if dtype == expected.dtype or (expected.any_width and "int" in dtype and "int" in expected.dtype):
        return score
    words = {"symptom": f"a {dtype} result", "detail": f"dtype {dtype}, expected {expected.dtype}"}
    return score.model_copy(update={"within_tolerance": False, "fault": "dtype", **words})


def _score(trial: Trial, name: str, actual: Array, expected: Expected, criterion: Criterion) -> Score:
    case, size = trial.case, actual.size
    step = _BLOCK if isinstance(criterion, Ulp | Allclose) else max(size, 1)  # the others are of the whole
    tally = _Tally()
    for start in range(0, size, step):
        errors = errors_of(flat_part(actual, start, start + step), expected.part(start, start + step))
        tally.add(Elements(trial, errors, actual.shape, start), _within(case, errors, criterion))
    count = tally.scored
    fault = tally.lead and not tally.is_within and fault_of(tally.lead, criterion)
    if not fault and isinstance(criterion, Sqnr) and (lost := lost_slice(actual, expected, criterion)):
        fault = "tolerance", "a lost row or column", lost
    # What the baseline leaves of a cache, and the kernel too, would thin out the errors of the rest.
    left = _left_alone(trial, name, actual, expected)
    rms = (tally.squares / max(count - left - tally.wrong_kind, 1)) ** 0.5
    has_errors = tally.wrong_kind < count or not tally.wrong_kind
    is_large = tally.largest > THRESHOLDS.dominant and count - tally.wrong_kind >= THRESHOLDS.statistical_outputs
    # Large inputs excuse no error in small outputs, as those of a softmax are.
    needs_rank = tally.absolute and (fault or rms > 2 * PERFECT_RMS)  # only then could it make a finding
    scale = max(median_size(expected.values), min(median_size(trial.inputs[0]), 1), 1e-300) if needs_rank else 0
    lead = tally.lead.errors if tally.lead else None
    return Score(
        within_tolerance=tally.is_within and not fault,
        max_error=short(tally.largest) if has_errors else None,
        usual_error=short(np.quantile(lead.ulp[lead.expected.scored & ~lead.wrong_kind], 0.75))
        if is_large and lead and (lead.expected.scored & ~lead.wrong_kind).any()
        else None,
        rms_error=short(rms) if has_errors else None,
        max_absolute_error=short(tally.absolute),
        scaled_error=short(tally.absolute / scale) if scale else None,
        bias=None if fault else _bias(case, name, actual, expected),
        outputs=count,
        unscored=size - count,
        gross=tally.gross if fault else 0,
        sqnr=sqnr_of(lead) if lead and isinstance(criterion, Sqnr) else None,
        exact=not is_inexact(expected.dtype),
        wrong_kind=tally.wrong_kind,
        wrong_zero_sign=tally.wrong_zero_sign,
        **dict(zip(("fault", "symptom", "detail"), fault or (), strict=False)),
    )


@dataclass
class _Tally:
    """Over the blocks of one result."""

    scored: int = 0
    wrong_kind: int = 0
    wrong_zero_sign: int = 0
    gross: int = 0
    squares: float = 0
    largest: float = 0
    absolute: float = 0
    is_within: bool = True
    lead: Elements | None = None  # the worst block
    _badness: tuple[bool, bool, float] = (False, False, -1)

    def add(self, elements: Elements, is_within: bool) -> None:
        errors = elements.errors
        largest, wrong_kind = float(errors.ulp.max()), int(np.count_nonzero(errors.wrong_kind))
        self.scored += int(np.count_nonzero(errors.expected.scored))
        self.wrong_kind += wrong_kind
        self.wrong_zero_sign += int(np.count_nonzero(errors.wrong_zero_sign))
        self.gross += 0 if is_within and not wrong_kind else int(np.count_nonzero(errors.gross))
        self.squares += float(np.dot(errors.ulp, errors.ulp))
        self.largest = max(self.largest, largest)
        self.absolute = max(self.absolute, _largest_absolute(errors) if largest >= 1 else 0)
        self.is_within &= is_within
        if (badness := (wrong_kind > 0, not is_within, largest)) > self._badness:
            self.lead, self._badness = elements, badness


def short(value: Any) -> float:
    return float(f"{min(float(value), 1e300):.4g}")


def _left_alone(trial: Trial, name: str, actual: Array, expected: Expected) -> int:
    names = trial.case.call.names
    before = trial.inputs[names.index(name)] if name in names else None
    if before is None or before.shape != actual.shape:
        return 0
    return int(np.count_nonzero((expected.values == before) & (actual == before) & expected.scored))


def _bias(case: Case, name: str, actual: Array, expected: Expected) -> float | None:
    """Only on normal inputs: on others the outputs often share one value, and with it one error."""
    if case.values != "normal" or name in case.call.gradient_names:
        return None
    return bias_of(actual, expected, 1 if case.op.family.elementwise or actual.ndim < 3 else actual.shape[-1] or 1)


def _largest_absolute(errors: Errors) -> float:
    """Among outputs that are not just rounded: a large output's last bit says nothing of a fault's size."""
    if not is_inexact(errors.expected.dtype):
        return float(errors.ulp.max())
    beyond = errors.ulp > 1
    distance = np.abs(errors.actual[beyond] - errors.expected.values[beyond])
    return float(np.where(np.isfinite(distance), distance, (errors.ulp * errors.expected.unit)[beyond]).max(initial=0))


def _within(case: Case, errors: Errors, criterion: Criterion) -> bool:
    expected = errors.expected
    if isinstance(criterion, Ulp):
        compared = Compared(errors.ulp.max(), np.zeros(()), np.ones(()), "float64")
        return passes(criterion, compared) and not (errors.wrong_kind.any() or errors.wrong_zero_sign.any())
    judged = expected.scored
    if case.literal is None:
        # Several harnesses fail a NaN even where it is right. Their own tests feed none; generated cases do.
        judged = judged & (np.isfinite(errors.actual) | errors.wrong_kind)
    if not isinstance(criterion, Ascend) and errors.wrong_kind.any():
        return False
    return passes(criterion, compared_of(errors, judged))
