from dataclasses import replace

import numpy as np
import pytest

from opgauge.calls.call import Operand
from opgauge.calls.results import Results, Tensor
from opgauge.cases.case import Case
from opgauge.cases.trial import Trial
from opgauge.numerics.formats import precision
from opgauge.oracles.catalogue import framework_op
from opgauge.scoring.score import scores_of

LARGEST = precision("float32").largest


def trial_of(op, *inputs, dtype="float32", **rest):
    operands = tuple(Operand(dtype, np.shape(each)) for each in inputs)
    return Trial.of(Case(framework_op(op), dtype, operands, "literal", literal=inputs, **rest), 0)


def scored(trial, output, dtype=None, flushes=False):
    dtype = dtype or trial.case.dtype
    trial, results = replace(trial, flushes=flushes), Results({"out": Tensor(dtype, np.array([output], dtype))})
    (score,) = scores_of(trial, results, trial.case.op.oracle.expected(trial), "default").values()
    return score


def test_error_is_in_units_of_the_spacing_at_the_reference():
    result = scored(trial_of("sqrt", [1, 4]), [1, 2 + 6 * 2**-22])
    assert (result.max_error, result.rms_error, result.fault) == (6, pytest.approx(18**0.5, 1e-3), "tolerance")


def test_float64_is_judged_in_more_than_float64():
    assert scored(trial_of("divide", [1], [3], dtype="float64"), [1 / 3]).max_error == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.parametrize(
    ("op", "inputs", "output", "fault"),
    [
        ("relu", ([np.nan],), [0], "nonfinite"),
        ("relu", ([np.nan],), [np.nan], None),
        ("exp", ([1],), [np.nan], "nonfinite"),
        ("exp", ([100],), [np.inf], None),
        ("exp", ([100],), [LARGEST], "nonfinite"),
        ("exp", ([100],), [-np.inf], "nonfinite"),
        ("add_relu", ([np.inf], [0]), [LARGEST], "nonfinite"),
        ("negative", ([0.0],), [0.0], "tolerance"),
        ("maximum", ([0.0], [-0.0]), [-0.0], None),
        ("multiply", ([1e-40], [2]), [0], "tolerance"),
        ("exp", ([0],), [[1]], "shape"),
        ("sum", ([LARGEST, LARGEST, -LARGEST],), np.inf, None),
        ("sum", ([1, 2],), np.inf, "nonfinite"),
        ("prod", ([1e30, 1e30, 1e-30],), np.inf, None),
        ("vector_norm", ([3e20, 4e20],), np.inf, "nonfinite"),
    ],
)
def test_the_kind_of_fault(op, inputs, output, fault):
    result = scored(trial_of(op, *inputs), output)
    assert result.fault == fault
    assert result.within_tolerance == (fault is None)


def test_a_wrong_dtype_is_a_fault_whose_values_are_still_scored():
    result = scored(trial_of("exp", [0]), [1], "float64")
    assert (result.fault, result.max_error) == ("dtype", 0)


def test_a_device_that_flushes_is_excused_only_for_subnormals():
    assert scored(trial_of("multiply", [1e-40, 1], [2, 2]), [0, 2], flushes=True).fault is None
    assert scored(trial_of("multiply", [1e-40, 1], [2, 2]), [0, 0], flushes=True).fault == "tolerance"


def test_cancellation_in_a_sum_is_no_error_of_the_kernel():
    assert (
        scored(trial_of("sum", [1e4, 1e-3, -1e4]), np.float32(1e4) + np.float32(1e-3) - np.float32(1e4)).max_error < 1
    )


def test_integers_wrap_and_are_exact_to_the_last_bit():
    assert scored(trial_of("multiply", [100], [2], dtype="int8"), [-56]).fault is None
    assert scored(trial_of("add", [2**62], [1], dtype="int64"), [2**62]).fault == "tolerance"


@pytest.mark.parametrize(("dtype", "precision"), [("float32", 1e-10), ("float64", 1e-14)])
def test_numerical_gradients_match_the_calculus(dtype, precision):
    trial = trial_of("softmax", [0.5, -1.0, 2.0], dtype=dtype, gradient=(0,))
    x, upstream = trial.inputs[0][0].astype(float), trial.inputs[1][0, :3].astype(float)
    y = np.exp(x) / np.exp(x).sum()
    (gradient,) = trial.case.op.oracle.expected(trial).values()
    assert gradient.scored.all()
    np.testing.assert_allclose(gradient.values[0].astype(float), y * (upstream - upstream @ y), atol=precision)


@pytest.mark.parametrize(
    ("op", "inputs"), [("relu", ([0, 1],)), ("elu", ([0, 1],)), ("atan2", ([0, 1], [0, 1])), ("exp", ([89, 1],))]
)
def test_a_gradient_at_a_kink_a_jump_or_an_overflow_is_not_scored(op, inputs):
    trial = trial_of(op, *inputs, gradient=(0,))
    assert trial.case.op.oracle.expected(trial)[trial.case.call.gradient_names[0]].scored[0].tolist() == [False, True]
