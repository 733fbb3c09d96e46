from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from opgauge import dtypes
from opgauge.cases.inputs import make_inputs
from opgauge.suite.op_plan import Abilities
from opgauge.suite.planning import plan_suite
from opgauge.suite.reading import parse_suite
from repositories import planned_cases

LAYOUTS = {"transposed", "fused", "step2", "unaligned", "broadcast"}
OF_RANK_4 = {*LAYOUTS, "swap0-1", "swap1-2", "fortran", "channels_last"}


def cases_of(text):
    suite = parse_suite("framework: torch\ndtypes: [float32]\n" + text).suite
    return plan_suite(suite, Abilities(dtypes.ALL, gradients=True), None, ["accuracy"]).cases


def own_op(shapes="[[[4, 8], [6, 8]], [[2, 3, 4, 5], [2, 3, 6, 5]]]", keywords="[{alpha: 1}, {alpha: 2}]", more=""):
    entry = f"call: 'kernels:f', reference: 'kernels:f', shapes: {shapes}, keywords: {keywords}{more}"
    with TemporaryDirectory() as folder:
        Path(folder, "kernels.py").write_text("def f(x, y, alpha=1): return alpha * x @ y.swapaxes(-1, -2)")
        return planned_cases(
            folder, f"framework: numpy\ndtypes: [float32]\nchecks: accuracy\nkernels: {{own: {{{entry}}}}}"
        )


def levels(case):
    return {
        "shape": case.shapes,
        "layout": case.operands[0].layout,
        "class": case.values,
        "keywords": str(sorted(case.keywords.items())),
    }


def pairs(cases, one, other):
    return {(levels(case)[one], levels(case)[other]) for case in cases}


def test_every_pair_meets_in_a_user_s_own_op():
    cases = [case for case in own_op().values() if not case.gradient]
    matrix, stacked = ((4, 8), (6, 8)), ((2, 3, 4, 5), (2, 3, 6, 5))
    classes, keywords = {"special", "large", "offset", "masked", "far_below", "zero_blocks"}, ["[('alpha', 2)]"]
    without = [case for case in cases if not case.keywords]
    assert pairs(without, "shape", "layout") >= {*product([matrix], LAYOUTS), *product([stacked], OF_RANK_4)}
    assert pairs(without, "shape", "class") >= set(product([matrix, stacked], classes))
    assert pairs(without, "layout", "class") >= set(product(OF_RANK_4, classes))
    assert pairs(cases, "keywords", "shape") >= set(product(keywords, [matrix, stacked]))
    assert pairs(cases, "keywords", "layout") >= set(product(keywords, OF_RANK_4))
    assert pairs(cases, "keywords", "class") >= set(product(keywords, classes))
    assert ((4, 0), (6, 0)) in {case.shapes for case in cases}


def test_adding_a_shape_or_a_keyword_keeps_every_forward_id():
    def forward(cases):
        return {case_id for case_id, case in cases.items() if not case.gradient}

    first = forward(own_op("[[[4, 8], [6, 8]]]"))
    assert first < forward(own_op()) < forward(own_op(keywords="[{alpha: 1}, {alpha: 2}, {alpha: 3}]"))


def test_the_catalogue_s_combinations_keep_their_ids():
    """Stored results are keyed by these."""
    assert {
        "rms_norm/float32/3x5x33,33/normal/swap0-1,contiguous",
        "rms_norm/float32/16x4099,4099/normal/fused",
        "rms_norm/float32/256x67,67/special/eps=0.25/fused",
        "rms_norm/float32/2x3x8,8/normal/upstream-broadcast_all/grad0+1",
        "attention/float32/1x2x9x16,1x2x531x16,1x2x531x16/normal/causal=True",
        "attention/float32/2x2x33x16/normal/contiguous,contiguous,fused",
        "attention/float32/2x2x33x16/normal/softcap=2.0,window=4",
        "attention/float32/2x2x3x2,2x2x5x2,2x2x5x2/normal/causal=True/grad0+1+2",
        "cross_entropy/float32/256x67,256/normal/ignore_index=-100,label_smoothing=0.125,reduction=mean",
        "pow/float32/16x67,scalar/special/with:scalar=0.5",
        "matmul/float32/33x0,0x35/normal",
    } <= set(cases_of("ops: [rms_norm, attention, cross_entropy, pow, matmul]"))


@pytest.mark.parametrize("op", ["attention", "cross_entropy"])
def test_what_an_op_gained_comes_with_a_keyword(op):
    """So that a kernel written without it is unsupported there, and does not fail."""
    for case in cases_of(f"ops: [{op}]").values():
        if not case.keywords.keys() & {
            "enable_gqa",
            "ignore_index",
            "label_smoothing",
            "reduction",
            "window",
            "softcap",
            "bottom_right",
        }:
            if op == "attention":
                assert case.shapes[0][1] == case.shapes[1][1]
            else:
                assert len(case.shapes[0]) == 2
                assert make_inputs(case)[1].min() >= 0


def test_a_kernel_that_works_in_place_gets_no_broadcast_operand():
    assert not any(
        "broadcast," in case_id or case_id.endswith("broadcast") for case_id in own_op(more=", forms: [inplace]")
    )


def test_cases_that_differ_by_a_layout_alone_have_the_same_inputs():
    cases = cases_of("ops: [softmax]")
    fused, swapped, repeated = (
        make_inputs(cases[f"softmax/float32/3x4x32/normal/{layout}"])[0] for layout in ("fused", "swap0-1", "broadcast")
    )
    assert np.array_equal(fused, swapped)
    assert (repeated == fused[:, :1]).all()
