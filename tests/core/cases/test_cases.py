from dataclasses import replace

import numpy as np
import pytest

from opgauge import dtypes
from opgauge.cases.inputs import make_inputs
from opgauge.catalogue.ops import CATALOGUE
from opgauge.suite.op_plan import Abilities
from opgauge.suite.planning import plan_suite
from opgauge.suite.reading import parse_suite


def cases_of(text, checks=("accuracy", "latency")):
    suite = parse_suite("framework: torch\n" + text).suite
    return plan_suite(suite, Abilities(dtypes.ALL, gradients=True), None, checks).cases


def test_ids_keep_their_form():
    """Stored results are keyed by these."""
    cases = cases_of("ops: [softmax, exp, add, var, matmul]\nmodes: [eager, compiled]\n")
    assert {
        "softmax/float32/256x67/large",
        "softmax/float32/67x64/normal/axis=0",
        "softmax/bfloat16/4x67/normal/grad0/compiled",
        "exp/float32/2000x256/timed",
        "exp/float16/65536/sweep",
        "exp/float32/0d/normal",
        "exp/float32/16x67/normal/step4/out-step2",
        "add/float32,float16/16x67/normal",
        "add/float32/scalar,16x67/normal/operator",
        "add/float32/3x4,5/normal/raises",
        "add/float32/4x67/normal/grad1",
        "var/float64/256x67/normal/axis=-1,correction=1",
        "matmul/float8_e4m3fn/33x67,67x35/normal",
    } <= set(cases)


@pytest.mark.parametrize("op", ["softmax", "log_softmax", "logsumexp", "layer_norm", "cross_entropy"])
def test_long_rows_get_inputs_that_overflow_without_a_guard(op):
    cases = cases_of(f"ops: [{op}]\ndtypes: [float32]\n", ["accuracy"]).values()
    rows = [make_inputs(case)[0] for case in cases if case.shapes[0][-1:] > (1024,) and len(case.shapes[0]) == 2]
    assert any(np.isfinite(each).all() and (each.max(-1) - each[..., 0]).max() > 100 for each in rows)


def test_the_default_is_the_whole_catalogue():
    cases = cases_of("", ["accuracy"])
    assert len(CATALOGUE) >= 150
    assert {case.op.name for case in cases.values()} == set(CATALOGUE)
    assert len(cases) >= 10_000


def test_inputs_follow_from_the_id_and_the_seed_but_not_the_mode():
    case = cases_of("ops: [exp]\n")["exp/float32/16x67/normal"]
    (first,) = make_inputs(case)
    assert np.array_equal(first, make_inputs(replace(case, mode="compiled"))[0])
    assert not np.array_equal(first, make_inputs(case, seed=1)[0])


def test_sweeps_hold_every_half_and_every_binade():
    cases = cases_of("ops: [exp]\n")
    halves = make_inputs(cases["exp/float16/65536/sweep"])[0]
    assert len(np.unique(halves[~np.isnan(halves)].view(np.uint16))) == 65536 - 2046
    for case_id, binades in (("exp/float32/65536/sweep", 277), ("exp/float64/8192/sweep", 2098)):
        values = make_inputs(cases[case_id])[0]
        assert len(np.unique(np.frexp(values[values > 0])[1])) >= binades - 2


def test_exhaustive_chunks_cover_float32_end_to_end():
    chunks = [case for case in cases_of("ops: [exp]\nexhaustive: true\n").values() if case.values.startswith("all-")]
    assert sum(case.shapes[0][0] for case in chunks) == 2**32
    assert make_inputs(chunks[0])[0].view(np.uint32)[0, -1] + 1 == make_inputs(chunks[1])[0].view(np.uint32)[0, 0]


def test_a_binary_op_meets_every_pair_of_special_values():
    x, y = make_inputs(cases_of("ops: [add]\n")["add/float32/16x67/special"])
    pairs = {(str(a), str(b)) for a, b in zip(x.flat, y.flat, strict=True)}
    specials = ["nan", "inf", "-inf", "0.0", "-0.0"]
    assert {(a, b) for a in specials for b in specials} <= pairs


def test_rows_lie_along_the_axis_that_is_reduced():
    (x,) = make_inputs(cases_of("ops: [sum]\n")["sum/float32/8209x2/constant/axis=0"])
    assert (x[0] == x[0, 0]).all()
    assert x[0, 0, 0] != x[0, 0, 1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ops: [exp]\nlatency: {shapes: [[3, 5]]}", {"exp/float32/3x5/timed"}),
        ("ops: [matmul]\nlatency: {shapes: [[3, 5]]}", {"matmul/float32/3x5,5x5/timed"}),
        ("ops: [exp]\nlatency: {shapes: [[3]], gradients: true}", {"exp/float32/3/timed", "exp/float32/3/timed/grad0"}),
    ],
)
def test_timed_cases_follow_the_suite(text, expected):
    assert set(cases_of(text, ["latency"])) == expected


def test_default_timed_cases_have_a_strided_and_a_sorted_operand():
    assert {"sort/float32/200x256/timed/step2", "sort/float32/200x256/timed-sorted"} <= set(cases_of("ops: [sort]"))
