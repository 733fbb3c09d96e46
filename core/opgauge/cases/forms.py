"""The form that an example's values show, such as gates that are all negative. Other values keep it."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import scipy.special

from opgauge.numerics.formats import Array, Shape

_FEWEST = 8  # fewer normal draws are of one sign too often
# Hard values come by scaling. Negative operands are mostly logarithms, whose sums grow with the length.
_SCALES = {"tiny": 2.0**-12, "large": 128.0}
_LARGE_LOGARITHM = 8.0
FORM_CLASSES = ("normal", "ties", "tiny", "large")  # the classes that differ inside a form


def form_of(values: Array) -> str | None:
    """Of real, finite values."""
    if values.size < _FEWEST:
        return None
    low, high = values.min(), values.max()
    if low >= 0 and values.shape[-1] > 1 and np.allclose(values.sum(-1), 1, atol=0.02):
        return "probabilities"
    if high <= 0 and values.shape[-1] > 1 and np.allclose(np.exp(values).sum(-1), 1, atol=0.05):
        return "log-probabilities"
    if low == high:
        return None  # a buffer to be filled, or a weight as it starts out
    return "negative" if high <= 0 else None if low < 0 else "share" if high <= 1 else "positive"


def in_form(form: str, example: Array, input_class: str, rng: np.random.Generator, shape: Shape) -> Array:
    """The example's own values in another order, scaled as the class has it."""
    own = example.reshape(-1).astype(float)
    values = rng.choice(rng.choice(own, 4) if input_class == "ties" else own, shape)
    scale = _SCALES.get(input_class, 1.0)
    if form.endswith("probabilities"):
        logarithms = values if form.startswith("log") else np.log(np.maximum(values, np.abs(own[own != 0]).min()))
        logarithms = scipy.special.log_softmax(logarithms * min(scale, 2), axis=-1)
        return np.asarray(logarithms if form.startswith("log") else np.exp(logarithms))
    if input_class == "tiny" and example.dtype == np.float16:
        scale = 2.0**-4  # so that few round to 0, which the example may not have
    if form == "share" and input_class == "large":
        return np.asarray(own.max() - (own.max() - values) / scale)
    return np.asarray(values * (min(scale, _LARGE_LOGARITHM) if form == "negative" else scale))


def kept_matrix(values: Array) -> Callable[[Array], Array] | None:
    """What keeps other values triangular or symmetric, where these are."""
    if values.ndim < 2 or min(values.shape[-2:]) <= 2:
        return None
    forms: list[Callable[[Array], Array]] = [np.triu, np.tril, *[_symmetric] * (values.shape[-1] == values.shape[-2])]
    kept = [form for form in forms if np.array_equal(form(values), values)]
    return partial(reduce, lambda array, form: form(array), kept) if kept else None


def _symmetric(array: Array) -> Array:
    return np.where(np.tri(array.shape[-1], dtype=bool), array, array.swapaxes(-1, -2))
