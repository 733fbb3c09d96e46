"""A mixture of experts: choosing them, and multiplying each one's rows by its own weights."""

import math

import numpy as np

from opgauge.calls.call import Shapes
from opgauge.catalogue import undefined
from opgauge.catalogue.definition import ACCUMULATED, Definition, Evaluation, Input, Setting
from opgauge.catalogue.families import MODEL_DTYPES, last_length, shaped, single
from opgauge.catalogue.layers import softmax
from opgauge.catalogue.places import ANY, WEIGHT
from opgauge.dtypes import rounded
from opgauge.numerics.formats import Array, Shape, precision


def _route(logits: Array, k: int, renormalize: bool, ranked: Array | None = None) -> tuple[Array, Array]:
    chosen = np.argsort(-(logits if ranked is None else ranked), axis=-1, kind="stable")[..., :k]
    weights = np.take_along_axis(softmax(logits, -1), chosen, -1)
    return weights / weights.sum(axis=-1, keepdims=True) if renormalize else weights, chosen


def _choice_is_open(case: Evaluation) -> Array:
    """Two of the best have the same probability in float32, or one of them has none."""
    k, limits = case.call.keywords["k"], precision("float32")  # type: ignore[attr-defined]
    best = -np.sort(-softmax(case.inputs[0], -1), axis=-1)[..., : k + 1]
    tied = (best[..., 1:] >= best[..., :-1] * (1 - 64 * limits.eps)).any(axis=-1, keepdims=True)
    return np.asarray(tied | ~(best[..., :k] > limits.smallest_normal).all(axis=-1, keepdims=True))


def _kept_apart(logits: Array) -> Array:
    """The same order, without the ties that rounding to 16 bits would make."""
    ranks = np.argsort(np.argsort(logits))
    return np.asarray((ranks + np.tanh(logits) / 4) * 4 / logits.shape[-1] - 2)


def _grouped_matmul(x: Array, weight: Array, sizes: Array) -> Array:
    if sizes.sum() != len(x):
        raise ValueError("the groups' sizes do not add up to the rows")
    parts = zip(np.split(x, np.cumsum(sizes)[:-1]), weight, strict=True)
    return np.concatenate([rows @ matrix for rows, matrix in parts])


def _skipping_empty_groups(x: Array, weight: Array, sizes: Array) -> Array:
    return _grouped_matmul(x, weight[: np.count_nonzero(sizes)], sizes[sizes > 0])


def _group_sizes(rng: np.random.Generator, shape: Shape, shapes: Shapes) -> Array:
    """Uneven, as routing makes them. Of four groups or more, the first, the last and one between are empty."""
    shares = rng.uniform(0.2, 1, shape)
    if len(shares) > 3:
        shares[[0, len(shares) // 2, -1]] = 0
    return rng.multinomial(shapes[0][0], shares / shares.sum())


_TOKENS = shaped(single, (128, 16), (33, 60), (2, 5, 8), (1, 256), (0, 8), gradient=(6, 8), timed=[(2000, 64)],
                 terms=last_length)  # fmt: skip
_GROUPS = shaped(
    lambda shape: (shape, (7, shape[-1], 19), (7,)),
    (67, 33),
    Setting(((300, 16), (2, 16, 32), (2,))),
    Setting(((3, 16), (16, 16, 8), (16,))),
    timed=[(1024, 256)],
    terms=last_length,
    flops=lambda shapes, keywords: 2.0 * math.prod(shapes[0]) * shapes[1][-1],
).with_gradients(Setting(((7, 3), (5, 3, 2), (5,))))

OPS = [
    Definition("topk_routing", _route, _TOKENS, ACCUMULATED, MODEL_DTYPES, (Input(fold=_kept_apart),),
       keywords={"k": 2, "renormalize": True},
       variants=[{"k": 1}, {"k": 6}, {"renormalize": False}], result=("same", "index"),
       classes=("normal", "positive", "negative", "offset", "dominant"),
       undefined=_choice_is_open, stacks=True,
       wrong={"chosen in bfloat16": lambda logits, **keywords:
                  _route(logits, ranked=rounded(logits, "bfloat16").astype(float), **keywords),
              "chosen by magnitude": lambda logits, **keywords: _route(logits, ranked=np.abs(logits), **keywords)}),
    Definition("grouped_matmul", _grouped_matmul, _GROUPS, ACCUMULATED, MODEL_DTYPES,
        (ANY, WEIGHT, Input(dtype="int64", draw=_group_sizes)), classes=("normal", "positive", "large", "offset"),
        undefined=undefined.sum_may_overflow, wrong={"empty groups shift the weights": _skipping_empty_groups}),
]  # fmt: skip
