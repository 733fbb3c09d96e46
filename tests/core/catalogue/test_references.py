"""Each reference against a source that shares no code with it: mpmath, or torch in its widest dtypes."""

import mpmath
import numpy as np
import pytest

from opgauge import dtypes
from opgauge.calls.call import Operand
from opgauge.cases.case import Case
from opgauge.cases.input_classes import classes_for
from opgauge.cases.inputs import make_inputs
from opgauge.cases.trial import Trial
from opgauge.cases.variations import is_strided
from opgauge.catalogue import factorisations
from opgauge.catalogue.ops import CATALOGUE
from opgauge.dtypes import HAS_EXTENDED_PRECISION
from opgauge.numerics.formats import precision
from opgauge.oracles.catalogue import framework_op
from opgauge.scoring.score import numbers_of
from opgauge.suite.generation import accuracy_cases
from opgauge_runner.probe.backends.torch_backend import TorchBackend
from opgauge_runner.probe.calls import run_call
from opgauge_runner.probe.functions import Functions

pytestmark = pytest.mark.skipif(not HAS_EXTENDED_PRECISION, reason="this machine has no precision beyond float64")

mp = mpmath.mp.clone()
mp.prec = 1200  # enough for the defining formulas, however much they cancel


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def inverse(function):
    """Newton's method, from the answer that is being checked; it would move away from a wrong one."""
    return lambda x, near: mp.findroot(lambda y: function(y) / x - 1, near, solver="newton", tol=1e-60, verify=False)


SAME_NAME = "sqrt exp expm1 log log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh hypot"
FORMULAS = {
    **{name: getattr(mp, name) for name in [*SAME_NAME.split(), "erf", "erfc", "gamma", "digamma"]},
    "pow": mp.power,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "logaddexp": lambda x, y: mp.log(mp.exp(x) + mp.exp(y)),
    "ndtr": mp.ncdf,
    "gammaln": lambda x: mp.log(abs(mp.gamma(x))),
    "i0": lambda x: mp.besseli(0, x),
    "i1": lambda x: mp.besseli(1, x),
    "expit": sigmoid,
    "sigmoid": sigmoid,
    "logit": lambda p: mp.log(p / (1 - p)),
    "entr": lambda x: -x * mp.log(x),
    "xlogy": lambda x, y: x * mp.log(y),
    "xlog1py": lambda x, y: x * mp.log1p(y),
    "softplus": softplus,
    "log_sigmoid": lambda x: -softplus(-x),
    "silu": lambda x: x * sigmoid(x),
    "mish": lambda x: x * mp.tanh(softplus(x)),
    "gelu": lambda x: x * mp.ncdf(x),
    "gelu_tanh": lambda x: x / 2 * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3))),
    "elu": lambda x: x if x > 0 else mp.expm1(x),
}
INVERSES = {"erfinv": inverse(mp.erf), "ndtri": inverse(mp.ncdf)}


def exactly(value):
    numerator, denominator = value.as_integer_ratio()
    return mp.mpf(numerator) / denominator


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [*FORMULAS, *INVERSES])
def test_reference_is_far_nearer_to_mpmath_than_one_rounding(name, dtype):
    op, checked = framework_op(name), 0
    for values in classes_for(op, dtype, ("normal", "tiny", "large", "hard", "near_root")):
        case = Case(op, dtype, (Operand(dtype, (10,)),) * len(op.inputs), values)
        inputs = make_inputs(case)
        (expected,) = op.oracle.expected(Trial(case, inputs)).values()
        for *point, value, unit in zip(*(each[0] for each in (*inputs, expected.values, expected.unit)), strict=True):
            if not 0 < abs(value) < precision(dtype).largest or max(map(abs, point)) > 1e5:
                continue
            arguments = list(map(exactly, point))
            truth = INVERSES[name](*arguments, exactly(value)) if name in INVERSES else FORMULAS[name](*arguments)
            assert abs(exactly(value) - truth) < 0.02 * exactly(unit), point
            checked += 1
    assert checked >= 10


@pytest.mark.parametrize("name", [name for name in CATALOGUE if name in TorchBackend.entries])
def test_reference_agrees_with_torch(name):
    op, backend = framework_op(name), TorchBackend("cpu", 1)
    kinds = [dtype for dtype in ("float64", "complex128", "int64", "bool") if dtype in op.dtypes] or ["float32"]
    cases = [case for dtype in kinds for case in accuracy_cases(op, dtype, (), gradients=False, exhaustive=False)]
    cases = [case for case in cases if not is_strided(case)]
    checked = 0
    for case in [case for case in cases if case.values == "normal" and case.draws * np.prod(case.shapes[0]) < 20_000]:
        trial = Trial.of(case, 0)
        results = run_call(backend, Functions(backend, {}, []).resolve(case.call), case.call, trial.tensors)
        for actual, expected in zip(
            numbers_of(trial, results).values(), op.oracle.expected(trial).values(), strict=True
        ):
            wanted = dtypes.rounded(expected.values, expected.dtype)
            assert actual.shape == wanted.shape, case.id
            if actual.dtype.name in ("float64", "complex128"):
                np.testing.assert_allclose(actual, wanted, rtol=1e-11, atol=1e-12, err_msg=case.id)
            else:
                # An op that models run in float32 at most is held to that.
                close = {"rtol": 1e-5, "atol": 1e-5} if actual.dtype == np.float32 else {"rtol": 0}
                pair = (each[expected.scored].astype(float) for each in (actual, wanted))
                np.testing.assert_allclose(*pair, **close, err_msg=case.id)
            checked += 1
    assert checked


@pytest.mark.parametrize("kth", [0, 20, 66])
def test_argpartition_agrees_with_numpy_s_selection(kth):
    case = Case(framework_op("argpartition"), "float64", (Operand("float64", (5, 67)),), "normal", {"kth": kth})
    inputs = make_inputs(case)
    actual = case.op.oracle.comparable(Trial(case, inputs), {"out": np.argpartition(inputs[0], kth)})
    np.testing.assert_array_equal(actual["out"], case.op.oracle.evaluate(case, inputs)["out"])


def test_every_op_has_a_second_source():
    assert set(CATALOGUE) <= {*FORMULAS, *INVERSES, *TorchBackend.entries, "argpartition"}


def test_factorisations_are_more_precise_than_float64():
    matrix = make_inputs(Case(framework_op("svd"), "float64", (Operand("float64", (5, 5)),), "normal"))[0][0]
    wide, precise = matrix.astype(np.longdouble), mp.matrix(matrix.tolist())
    with mp.workprec(120):
        left, singular, _ = mp.svd_r(precise)
        pairs = [
            (factorisations.det(wide), [mp.det(precise)]),
            (factorisations.inv(wide), mp.inverse(precise)),
            (factorisations.svd(wide)[1], singular),
            (abs(factorisations.svd(wide)[0]), left.apply(abs)),
        ]
    for ours, theirs in pairs:
        assert max(abs(exactly(one) - other) for one, other in zip(np.ravel(ours), theirs, strict=True)) < 1e-17


@pytest.mark.parametrize(
    ("name", "dtype", "inputs", "expected"),
    [
        ("logsumexp", "float64", ([0, -45],), 2.8625185805493937e-20),
        ("log1p", "complex128", (["1e-18+1e-18j"],), [1e-18 + 1e-18j]),
        ("gelu", "float32", ([-6.0],), [-5.919525870226e-9]),
        ("nextafter", "float16", ([1, 1, 0, np.inf], [0, 2, -1, 0]), [1 - 2**-11, 1 + 2**-10, -(2**-24), 65504]),
        ("remainder", "float32", ([-1, 4.5], [3, np.inf]), [2, 4.5]),
    ],
)
def test_values_that_plain_formulas_get_wrong(name, dtype, inputs, expected):
    case = Case(
        framework_op(name), dtype, tuple(Operand(dtype, np.shape(each)) for each in inputs), "literal", literal=inputs
    )
    np.testing.assert_allclose(
        case.op.oracle.evaluate(case, make_inputs(case))["out"][0].astype(complex), expected, rtol=1e-12
    )
