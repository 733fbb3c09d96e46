"""Cross-entropy, alone and fused with the layer that makes its logits. The classes lie along the last axis."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opgauge.catalogue.definition import ACCUMULATED, Combination, Definition, Evaluation, Input, Setting, further
from opgauge.catalogue.families import (
    GRADIENT_CLASSES,
    MODEL_DTYPES,
    ROWS,
    SMALL,
    TIMED_SHAPES,
    VOCABULARY,
    last_length,
    shaped,
)
from opgauge.catalogue.layers import log_softmax
from opgauge.catalogue.places import ANY
from opgauge.catalogue.reductions import indices_into
from opgauge.numerics.formats import Array, precision


def _reduced(losses: Array, counted: Array, reduction: str) -> Any:
    if reduction == "none":
        return losses
    return losses.sum(axis=tuple(range(-counted.ndim, 0))) / (counted.sum() if reduction == "mean" else 1)


def _cross_entropy(logits: Array, target: Array, label_smoothing: float, ignore_index: int, reduction: str) -> Any:
    logs, counted = log_softmax(logits, -1), target != ignore_index
    losses = -np.take_along_axis(logs, np.broadcast_to(target * counted, logs.shape[:-1])[..., None], -1)[..., 0]
    if label_smoothing:
        losses = (1 - logs.dtype.type(label_smoothing)) * losses - label_smoothing * logs.mean(axis=-1)
    return _reduced(np.where(counted, losses, 0), counted, reduction)


def _smoothing_ignored_rows(logits: Array, target: Array, reduction: str, **keywords: Any) -> Any:
    losses = _cross_entropy(logits, target, reduction="none", **keywords)
    counted = target != keywords["ignore_index"]
    smoothing = -keywords["label_smoothing"] * log_softmax(logits, -1).mean(axis=-1)
    return _reduced(np.where(counted, losses, smoothing), counted, reduction)


def _mean_of_all_rows(logits: Array, target: Array, reduction: str, **keywords: Any) -> Any:
    return _reduced(_cross_entropy(logits, target, reduction="none", **keywords), np.ones_like(target), reduction)


def _no_right_loss(case: Evaluation) -> Array:
    """Beside +inf, one formula gives NaN and another 0. A sum of many large logits may overflow."""
    logits, target = case.inputs
    keywords = case.call.keywords  # type: ignore[attr-defined]
    rows = np.isposinf(logits).any(axis=-1)
    if keywords["label_smoothing"] or keywords["reduction"] != "none":
        limit = precision(case.dtype).largest / (2 * logits.shape[-1] * (1 + target.size * (case.dtype != "float16")))
        rows |= (np.isfinite(logits) & (np.abs(logits) > limit)).any(axis=-1)
    # Whether an ignored row's NaN is multiplied by 0 or never read is a matter of convention too.
    rows |= (target == keywords["ignore_index"]) & np.isnan(logits).any(axis=-1)
    return np.asarray(rows if keywords["reduction"] == "none" else rows.any())


def _no_loss_to_judge(case: Combination) -> bool:
    """One special value spoils a total, and smoothing over a class of -inf makes the loss infinite."""
    if case.values == "special":
        return bool(case.all_keywords["reduction"] != "none")
    return case.values == "masked" and bool(case.gradient and case.all_keywords["label_smoothing"])


def _fused(loss: Any) -> Any:
    return lambda x, weight, target, **keywords: loss(x @ weight.T, target, **keywords)


def _labels(classes_in: int, axis: int) -> Input:
    return replace(indices_into(classes_in, axis), padding="ignore_index")


_WRONG = {"ignored rows are smoothed too": _smoothing_ignored_rows, "the mean counts ignored rows": _mean_of_all_rows}
_KEYWORDS: Mapping[str, Any] = {
    "keywords": {"label_smoothing": 0.0, "ignore_index": -100, "reduction": "none"},
    "variants": [{"label_smoothing": 0.125}, {"ignore_index": -100}, {"ignore_index": 0}, {"reduction": "mean"},
                 {"reduction": "sum"}],
}  # fmt: skip
_LOGITS = shaped(
    lambda shape: (shape, shape[:-1]),
    ROWS,
    Setting(((256, 1031), (256,)), values=("normal", "large")),
    further(((2, VOCABULARY), (2,)), values=("normal", "masked", "confident"), dtypes=MODEL_DTYPES),
    # A kernel with none of these keywords may take matrices alone, so each setting of rank 3 names one.
    further(((4, 9, 64), (4, 9)), {"ignore_index": -100}),
    further(((3, 5, 33), (3, 5)), {"reduction": "none"}),
    timed=TIMED_SHAPES[1:],
    terms=last_length,
).with_gradients(
    Setting((SMALL, (4,)), values=(*GRADIENT_CLASSES, "confident", "masked")),
    further(((6, 8), (6,))),
    further(((3, 40_009), (3,)), dtypes=MODEL_DTYPES),
    further(((2, 3, 8), (2, 3)), {"ignore_index": -100}),
)
_HIDDEN = shaped(
    lambda shape: (shape, (131, shape[-1]), shape[:-1]),
    (67, 33),
    (3, 11, 16),
    Setting(((5, 8), (9001, 8), (5,))),
    timed=[(256, 128)],
    terms=lambda shapes, keywords: sum(shapes[1]),
    flops=lambda shapes, keywords: 2.0 * math.prod(shapes[0]) * shapes[1][0],
).with_gradients(Setting(((6, 4), (5, 4), (6,))), further(((67, 33), (1031, 33), (67,)), {"reduction": "mean"}))
# Logits of a size that models have, whatever the width.
_OUTPUT_WEIGHT = Input(draw=lambda rng, shape, shapes: 2 * rng.standard_normal(shape) / math.sqrt(shape[-1] or 1))

OPS = [
    Definition("cross_entropy", _cross_entropy, _LOGITS, ACCUMULATED, inputs=(ANY, _labels(0, -1)),
        undefined=_no_right_loss, patterns=("masked", "far_below", "confident"), wrong=_WRONG,
        pointless=_no_loss_to_judge, stacks=True, **_KEYWORDS),
    Definition("linear_cross_entropy", _fused(_cross_entropy), _HIDDEN, ACCUMULATED, MODEL_DTYPES,
        (ANY, _OUTPUT_WEIGHT, _labels(1, 0)), classes=("normal", "positive", "large"),
        wrong={name: _fused(loss) for name, loss in _WRONG.items()}, **_KEYWORDS),
]  # fmt: skip
