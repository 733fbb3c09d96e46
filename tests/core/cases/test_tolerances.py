import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opgauge.calls.call import Operand
from opgauge.cases.case import Case
from opgauge.cases.tolerances import Compared, Ulp, criterion_for, passes
from opgauge.numerics.formats import is_inexact, spacing
from opgauge.oracles.catalogue import framework_op


def accepted(profile, actual, expected, dtype="float32", op="exp", gradient=()):
    actual, expected = np.array(actual, float, ndmin=1), np.array(expected, float, ndmin=1)
    case = Case(framework_op(op), dtype, (Operand(dtype, actual.shape),), "normal", gradient=gradient)
    unit = spacing(np.abs(expected), dtype) if is_inexact(dtype) else np.ones(1)
    with np.errstate(all="ignore"):
        return passes(
            criterion_for(profile, case, dtype, gradient=bool(gradient)), Compared(actual, expected, unit, dtype)
        )


def raises_not(check, *arguments):
    try:
        check(*arguments)
    except AssertionError:
        return False
    return True


@given(st.floats(-100, 100), st.floats(-9, -1), st.sampled_from(["float64", "float32"]))
def test_the_torch_and_numpy_profiles_agree_with_the_real_functions(value, exponent, dtype):
    expected = np.array([value], dtype)
    actual = (expected + 10**exponent).astype(dtype)
    by_torch = raises_not(torch.testing.assert_close, torch.from_numpy(actual), torch.from_numpy(expected))
    assert accepted("torch", actual, expected, dtype) == by_torch
    assert accepted("numpy", actual, expected, dtype) == raises_not(np.testing.assert_allclose, actual, expected)


@pytest.mark.parametrize(
    ("profile", "dtype", "expected", "inside", "outside"),
    [
        ("torch", "bfloat16", 1, 1 + 2**-6, 1 + 3 * 2**-7),
        ("paddle", "float64", 1e-9, 1.000009e-9, 1.00002e-9),
        ("paddle", "float16", 0, 9e-4, 1.1e-3),
        ("paddle-ipu", "float32", 0, 9e-11, 2e-10),
        ("tvm", "float64", 1, 1 + 1.9e-7, 1 + 2.1e-7),
        ("jax", "float32", 1, 1 + 1.9e-6, 1 + 2.2e-6),
        ("jax", "int64", 10**9, 10**9 + 99, 10**9 + 101),
        ("onnx", "float64", 1, 1.001, 1.0011),
        ("opencl", "float32", 1, 1 + 3 * 2**-23, 1 + 4 * 2**-23),
        ("opencl", "float16", 1, 1 + 2 * 2**-10, 1 + 3 * 2**-10),
        ("cuda", "float32", 1, 1 + 2 * 2**-23, 1 + 3 * 2**-23),
        ("default", "int32", 5, 5, 6),
        (Ulp(10), "float32", 1, 1 + 10 * 2**-23, 1 + 11 * 2**-23),
    ],
)
def test_each_profile_draws_its_line(profile, dtype, expected, inside, outside):
    assert accepted(profile, inside, expected, dtype)
    assert not accepted(profile, outside, expected, dtype)


def test_profiles_differ_on_nan_as_their_harnesses_do():
    equal = {
        name for name in ("torch", "numpy", "ascend", "paddle", "tvm", "jax", "onnx") if accepted(name, np.nan, np.nan)
    }
    assert equal == {"numpy", "tvm", "jax", "onnx"}


def test_ascend_lets_a_share_of_outputs_be_anything():
    expected = np.ones(20_000)
    assert accepted("ascend", [np.nan] * 2 + [1] * 19_998, expected)
    assert not accepted("ascend", [np.nan] * 3 + [1] * 19_997, expected)
    assert not accepted("ascend", np.inf, np.inf)


def test_ascend_chooses_absolute_or_relative_for_the_whole_tensor():
    assert accepted("ascend", [5e-5], [0])
    assert accepted("ascend", [1000.05], [1000])
    assert not accepted("ascend", [5e-5, 1000.05], [0, 1000])


def test_ascend_computes_in_the_integers_own_dtype():
    assert accepted("ascend", 100_000, 100_005, "int32", "abs")
    assert accepted("ascend", 0, -128, "int8", "abs")
    assert not accepted("ascend", 0, 1, "int8", "abs")


def test_gradient_rules():
    assert accepted("paddle", 0.0049, 0, gradient=(0,))
    assert not accepted("paddle", 0.0101, 0.01, gradient=(0,))
    assert accepted("tvm", [3, 4.5], [3, 4], gradient=(0,))
    assert not accepted("tvm", [3, 4.6], [3, 4], gradient=(0,))
