import numpy as np
import pytest
from scipy.special import softmax

from opgauge.cases.case import make_case
from opgauge.cases.inputs import make_inputs
from opgauge.catalogue.definition import Setting
from opgauge.oracles.catalogue import framework_op


def inputs_of(op, values, *shapes, dtype="float32", **keywords):
    arrays = make_inputs(make_case(framework_op(op), dtype, Setting(shapes, keywords), values))
    return [array if array.dtype.kind in "bi" else array.astype(float) for array in arrays]


def test_a_masked_row_loses_whole_blocks_but_never_its_label():
    (logits,), (labels,) = inputs_of("cross_entropy", "masked", (8, 4096), (8,))
    hidden = np.isneginf(logits)
    assert not hidden[np.arange(8), labels].any()
    assert hidden[0, :3584].all()
    assert hidden[2, 1024:3072].sum() >= 2047
    assert hidden[3].sum() == 4095


def test_masks_lie_along_the_axis_that_is_reduced():
    ((x,),) = inputs_of("softmax", "masked", (64, 5), axis=0)
    assert np.isneginf(x[:56, 0]).all()
    assert np.isfinite(x).any(axis=0).all()


def test_a_boolean_mask_hides_blocks_and_whole_rows():
    q, *_, mask = inputs_of("masked_attention", "masked", *[(2, 1, 16, 4)] * 3, (2, 1, 16, 16))
    assert np.isfinite(q).all()
    assert not mask[0, 0, ..., :12].any()
    assert 0 < mask.any(axis=-1).mean() < 1


@pytest.mark.parametrize(("dtype", "stand_in"), [("float32", -1e30), ("bfloat16", -1e30), ("float16", -65504)])
def test_scores_lie_below_what_kernels_take_for_minus_infinity(dtype, stand_in):
    q, k, _ = inputs_of("attention", "far_below", *[(1, 2, 9, 16)] * 3, dtype=dtype)
    scores = q @ k.swapaxes(-1, -2) / 4
    assert np.abs(scores).max() < 1e37
    assert scores.max(axis=-1).min() < stand_in
    (x,) = inputs_of("softmax", "far_below", (9, 16), dtype=dtype)
    assert np.isfinite(x).all()
    assert x.max(axis=-1).min() < (-3e4 if dtype == "float16" else stand_in)


def test_confident_logits_give_their_label_what_half_precision_rounds_to_one():
    (logits,), (labels,) = inputs_of("cross_entropy", "confident", (32, 1000), (32,))
    doubt = 1 - softmax(logits, -1)[np.arange(32), labels]
    assert (doubt > 2**-13.1).all()
    assert (doubt < 2**-11).all()


def test_zeros_fill_blocks_rows_and_a_whole_tensor():
    (x,) = inputs_of("quantize_int8", "zero_blocks", (8, 256))
    assert not x[0, :, :128].any()
    assert list(x[0].any(axis=-1)) == [True, True, True, False] * 2
    assert not x[1].any()
