"""What a kernel with no base is held to: only what any right algorithm owes, and plain code gets right."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from opgauge.calls.results import Results
from opgauge.cases.case import GIVEN, LITERAL, Case
from opgauge.cases.dependence import depending_on
from opgauge.cases.input_classes import ORDINARY
from opgauge.cases.inputs import make_inputs
from opgauge.cases.tolerances import Ulp
from opgauge.cases.trial import Trial, jittered_inputs
from opgauge.cases.variations import ordinary
from opgauge.errors import OpgaugeError
from opgauge.numerics import jitter
from opgauge.numerics.errors import Expected, errors_of
from opgauge.numerics.formats import Array, is_inexact, is_narrow, precision, spacing
from opgauge.numerics.sizes import median_size, quartile_size, usual_size
from opgauge.records import Score
from opgauge.scoring.large import is_large, is_plainly_right
from opgauge.scoring.score import CALL, numbers_of, scores_of
from opgauge.thresholds import PERFECT_RMS, THRESHOLDS

_JITTERS, _ROUNDINGS = 8, 4
_SATURATING = ("large", "offset", "dominant", "spread", "constant", "far_below")
_PERFECT = Score(within_tolerance=True, max_error=0, rms_error=0)
_VANISHING = 1e-9
_ANY_ERROR = Ulp(0)  # so that each score names its worst element


class Bar(NamedTuple):
    """How plain code did on the same inputs: the kernel's baseline or reference, or the framework's own op."""

    name: str  # as in "its baseline"
    own: Score
    head: Score  # like `own`, by what any algorithm owes, and without the outputs that plain code gets wrong
    wrong: int = 0  # how many outputs both get wrong


def needs_bar(case: Case, head: Score) -> bool:
    """Unless it is so near that no bar could fail it."""
    if case.values == "near_root" and not case.op.domain.is_known:
        return head.fault is not None
    if is_large(case):
        return not is_plainly_right(case, head)
    lowest = THRESHOLDS.imprecise_narrow if is_narrow(case.dtype) else THRESHOLDS.drift * PERFECT_RMS
    return head.fault is not None or (head.max_error or 0) > THRESHOLDS.plainly_right or (head.rms_error or 0) > lowest


def bars_of(trial: Trial, expected: Mapping[str, Expected], head: Results) -> dict[str, Bar]:
    """For each result, and for the call. `expected` is empty where the head has no values."""
    oracle = trial.case.op.oracle
    plain = oracle.plain(trial)
    plain = None if plain and plain.is_unsupported else plain
    owed, wrong = owed_by(trial, expected, head, plain)
    plains = (
        scores_of(trial, plain, {name: owed[name] for name in owed if name in plain.arrays}, _ANY_ERROR)
        if plain and (owed or plain.failure)
        else {}
    )
    return {
        name: Bar(
            oracle.plain_name,
            plains.get(name) or (plains.get(CALL) if plain and plain.failure else None) or _PERFECT,
            score,
            wrong.get(name, 0),
        )
        for name, score in scores_of(trial, head, owed, _ANY_ERROR).items()
    }


@np.errstate(all="ignore")
def owed_by(
    trial: Trial, expected: Mapping[str, Expected], head: Results, plain: Results | None
) -> tuple[dict[str, Expected], dict[str, int]]:
    """What is expected of the head, and how many outputs of each result both it and plain code get wrong."""

    def fitting(results: Results | None) -> dict[str, Array]:
        found = numbers_of(trial, results) if results and expected else {}
        return {
            name: each for name, each in found.items() if name in expected and each.shape == expected[name].values.shape
        }

    is_extreme, ours, theirs = trial.case.values not in ORDINARY, fitting(head), fitting(plain)
    owed, wrong = {**expected, **_for_any_algorithm(trial, {name: expected[name] for name in ours}, ours)}, {}
    gives_out = {name: errors_of(each, owed[name]).gross for name, each in theirs.items()}
    for name in ours:
        other = errors_of(ours[name], owed[name]).gross
        # A NumPy reference has no gradient in the case's dtype. Where its outputs give out, that may too.
        own = gives_out.get(name, np.full(other.shape, is_extreme and any(each.any() for each in gives_out.values())))
        # Where both overflow, the edge may lie a little further in.
        is_edge = own.any() and (other & ~own).sum() <= own.sum() / 2 + 2 * is_extreme
        owed[name] = owed[name]._replace(scored=owed[name].scored & ~(own | other if is_edge else own))
        wrong[name] = int((own & other).sum())
    return owed, wrong


def _for_any_algorithm(
    trial: Trial, expected: Mapping[str, Expected], actual: Mapping[str, Array]
) -> dict[str, Expected]:
    case = trial.case
    floating = {name: own for name, own in expected.items() if is_inexact(own.dtype)}
    if not floating:
        return dict(expected)
    on_nan, on_special = depending_on(trial, np.isnan), depending_on(trial, lambda each: ~np.isfinite(each))
    on_special = None if case.values == "unread" else on_special  # there it is the very question
    # A sum overflows where a running mean does not.
    limit = precision("float32" if is_narrow(case.dtype) or not is_inexact(case.dtype) else case.dtype).largest / max(
        case.terms, 2
    )
    on_huge = (
        None
        if case.op.family.elementwise
        else depending_on(trial, lambda each: np.isfinite(each) & (np.abs(each.astype(complex)) > limit))
    )
    movements = _movements(trial, floating)
    found = dict(expected)
    typical = _typical_sizes(trial, floating)
    for name, own in floating.items():
        values, limits = own.values, precision(own.dtype)
        # An error below one rounding of the call's typical output is harmless, however small the value that has it.
        # A float32 result of 16-bit inputs may come from 16-bit products.
        rounding = case.dtype if is_narrow(case.dtype) and not is_narrow(own.dtype) else own.dtype
        least = spacing(np.maximum(np.abs(values), typical[name]), rounding)
        # float16's subnormals are normal numbers of the float32 that it is computed in.
        flushed = min(limits.smallest_normal, precision("float32").smallest_normal)
        unit = np.maximum(np.maximum(own.unit, movements.get(name, 0)), np.fmax(least, flushed))
        # NaN may stand for infinity, and may spread, since an algorithm may multiply by 0 what another leaves out.
        free = ~np.isfinite(actual[name]) & (~(np.abs(values) <= limits.largest) | _unreached(on_special, name))
        free |= np.isnan(values) & (_unreached(on_nan, name) if on_nan is not None else True)
        if on_huge is not None:
            free |= on_huge.get(name, True) & np.isfinite(values)
        found[name] = own._replace(unit=unit, scored=own.scored & ~free, signed_zero=False)
    return found


def _typical_sizes(trial: Trial, expected: Mapping[str, Expected]) -> dict[str, float]:
    case, count = trial.case, len(trial.case.operands)
    sizes = {name: usual_size(own.values) for name, own in expected.items()}
    gradients = [name for name in case.call.gradient_names if name in sizes]
    if case.values not in (GIVEN, "normal", LITERAL):
        inputs = make_inputs(ordinary(case))
        usual = case.op.oracle.evaluate(ordinary(case), inputs)
        # A backward pass may read the rounded output. Its terms grow with the inputs, also where they cancel.
        pairs = zip(trial.inputs[:count], inputs, strict=False)
        growth = max(usual_size(now) / (usual_size(before) or math.inf) for now, before in pairs)
        for name, own in expected.items():
            size = usual_size(usual.get(name, own.values))
            is_cancelled = name in gradients and is_narrow(case.dtype) and growth > 1
            sizes[name] = size * growth if is_cancelled else min(size, quartile_size(own.values))
    # A gradient that vanishes, as that of a softmax over one element does, is left with the roundings of the others.
    largest = max((sizes[name] for name in gradients), default=0)
    sizes |= {name: largest for name in gradients if sizes[name] < _VANISHING * largest}
    return {name: max(sizes[name], median_size(own.values)) for name, own in expected.items()}


def _unreached(depending: Mapping[str, Array] | None, name: str) -> Array:
    return np.zeros((), bool) if depending is None else ~depending.get(name, np.zeros((), bool))


def _movements(trial: Trial, expected: Mapping[str, Expected]) -> dict[str, Array]:
    """Beyond those in the oracle's own units."""
    case, rng = trial.case, jitter.generator()
    values = {name: own.values for name, own in expected.items() if not own.is_projected}

    def runs(roundings: float, count: int) -> Iterator[Mapping[str, Array]]:
        for _ in range(count):
            with suppress(OpgaugeError):  # it refuses inputs so far from these
                yield case.op.oracle.evaluate(case, jittered_inputs(trial, rng, roundings))

    # Scores that are rounded to 16 bits can change which of two is the larger, and a saturated softmax with them.
    if is_narrow(case.dtype) and case.values in _SATURATING and not case.op.family.elementwise:
        found = {name: np.zeros(each.shape) for name, each in values.items()}
        for run in runs(_ROUNDINGS / 2, _JITTERS):
            found = {
                name: np.maximum(found[name], each / _ROUNDINGS) for name, each in jitter.distances(values, run).items()
            }
        return found
    return {} if case.op.oracle.bound.conditioned else jitter.movement(values, runs(0.5, jitter.DRAWS))
