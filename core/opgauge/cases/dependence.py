"""Which results depend on which inputs, by asking the oracle."""

from collections.abc import Callable

import numpy as np

from opgauge.cases.trial import Trial
from opgauge.numerics.formats import Array, is_inexact, widened
from opgauge.numerics.sizes import median_size


def depending_on(trial: Trial, marked: Callable[[Array], Array]) -> dict[str, Array] | None:
    """For each result, the elements that the marked inputs reach; None where no input is marked.

    A NaN would not tell: a baseline that multiplies by a mask spreads it to outputs that do not depend on it.
    """
    count = len(trial.case.operands)
    masks = [marked(each) if is_inexact(each.dtype.name) else np.zeros((), bool) for each in trial.inputs[:count]]
    if not any(mask.any() for mask in masks):
        return None

    def with_them_at(factor: float) -> dict[str, Array]:
        inputs = [
            np.where(mask, factor * (median_size(each) or 1), widened(each)) if mask.any() else each
            for mask, each in zip(masks, trial.inputs, strict=False)
        ]
        return trial.case.op.oracle.evaluate(trial.case, [*inputs, *trial.inputs[count:]])

    high, low = with_them_at(9), with_them_at(-7)
    return {name: each != low[name] for name, each in high.items() if name in low and low[name].shape == each.shape}
