"""The catalogue in Paddle's words."""

from __future__ import annotations

from opgauge_runner.probe.backends.base import Entry

# The ops of the legacy graph that take an `axis`, after "elementwise_".
LEGACY_OPS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "minimum": "min", "maximum": "max",
    "pow": "pow", "remainder": "mod",
}  # fmt: skip
_RENAMED = {
    "negative": "neg", "bitwise_invert": "bitwise_not", "greater": "greater_than", "less": "less_than",
    "gammaln": "lgamma",
}  # fmt: skip
_UNARY_IN_PLACE = """abs acos acosh asin asinh atan atanh bitwise_invert ceil cos cosh digamma erf erfinv exp expm1
    floor gammaln i0 log log10 log1p log2 logical_not logit negative reciprocal round rsqrt sin sinh sqrt square tan
    tanh trunc"""
_UNARY = "conj i1 imag isfinite isinf isnan positive real sign signbit"
_BINARY_IN_PLACE = """add bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign divide
    floor_divide hypot logical_and logical_or logical_xor multiply remainder subtract"""
_BINARY = """atan2 equal greater greater_equal heaviside less less_equal logaddexp matmul maximum minimum nextafter
    not_equal outer"""
_ACTIVATIONS = "gelu hardswish hardtanh log_sigmoid relu6 selu silu softsign"
_BELOW_INT32 = dict.fromkeys(("int8", "int16", "uint8"), "Paddle accumulates these integers in their own dtype")
_SMALL_INTEGERS = _BELOW_INT32 | {"int32": _BELOW_INT32["int8"]}
_AXES = "list(axis) if isinstance(axis, tuple) else axis"


def _pointwise(op: str, others: str = "", *, in_place: bool = False) -> Entry:
    name = _RENAMED.get(op, op)
    return Entry(f"paddle.{name}(x{others})", True, f"paddle.Tensor.{name}_(x{others})" if in_place else None)


def _activation(name: str, arguments: str = "") -> Entry:
    return Entry(f"F.{name}(x{arguments})", inplace=f"F.{name}_(x{arguments})")


def _scan(function: str) -> Entry:
    needs = {"not include_initial": f"Paddle's {function} keeps the length"}
    return Entry(f"paddle.{function}(x, axis or 0)", differs=_SMALL_INTEGERS, needs=needs)


def _spread(function: str) -> Entry:
    needs = {"correction in (0, 1)": "the correction is 0 or 1 here"}
    return Entry(f"paddle.{function}(x, {_AXES}, unbiased=bool(correction), keepdim=keepdims)", needs=needs)


ENTRIES = {
    **{op: _pointwise(op, in_place=True) for op in _UNARY_IN_PLACE.split()},
    **{op: _pointwise(op) for op in _UNARY.split()},
    **{op: _pointwise(op, ", y", in_place=True) for op in _BINARY_IN_PLACE.split()},
    **{op: _pointwise(op, ", y") for op in _BINARY.split()},
    **{op: Entry(f"F.{op}(x)") for op in _ACTIVATIONS.split()},
    **{op: Entry("F.sigmoid(x)") for op in ("sigmoid", "expit")},
    **{op: _activation(op, ", alpha") for op in ("leaky_relu", "elu")},
    **{op: Entry(f"F.{op}(x, axis)") for op in ("softmax", "log_softmax")},
    **{op: Entry(f"paddle.{op}(x, {_AXES}, keepdims)") for op in ("mean", "max", "min", "all", "any", "logsumexp")},
    **{op: Entry(f"paddle.{op}(x, axis, keepdims)") for op in ("argmax", "argmin")},
    **{op: _spread(op) for op in ("var", "std")},
    **{
        op: Entry(f"paddle.linalg.{op}(x)") for op in ("det", "inv", "pinv", "qr", "eigh", "eigvalsh", "svd", "svdvals")
    },
    **{op: Entry(f"paddle.fft.{op}(x, n, axis, norm)") for op in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")},
    **{op: Entry(f"paddle.fft.{op}(x, None, axes, norm)") for op in ("fftn", "ifftn", "rfftn", "irfftn")},
    **{op: Entry(f"paddle.fft.{op}(x, axes)") for op in ("fftshift", "ifftshift")},
    **{op: Entry(f"F.{op}(x, y, None, stride, padding, dilation, groups)") for op in ("conv1d", "conv2d")},
    "pow": Entry("paddle.pow(x, y)", True, scalars=True),
    "astype": Entry("x.astype(dtype)"),
    "clip": Entry("paddle.clip(x, min, max)", inplace="x.clip_(min, max)"),
    "where": Entry("paddle.where(x, y, z)"),
    "relu": _activation("relu"),
    "prelu": Entry("F.prelu(x.moveaxis(axis, 1), y).moveaxis(1, axis) if axis != 1 else F.prelu(x, y)"),
    "gelu_tanh": Entry("F.gelu(x, approximate=True)"),
    "hardsigmoid": Entry("F.hardsigmoid(x, 1 / 6)"),
    "mish": Entry("F.mish(x)"),
    # Paddle defines it as x above the threshold, and the default of 20 is too low for float64.
    "softplus": Entry("F.softplus(x, threshold=40)"),
    "sum": Entry(f"paddle.sum(x, {_AXES}, dtype, keepdims)", differs=_BELOW_INT32),
    "prod": Entry(f"paddle.prod(x, {_AXES}, keepdims, dtype)", True, differs=_SMALL_INTEGERS),
    "count_nonzero": Entry(f"paddle.count_nonzero(x, {_AXES}, keepdims)"),
    "vector_norm": Entry(f"paddle.linalg.vector_norm(x, ord, {_AXES}, keepdims)"),
    "cumulative_sum": _scan("cumsum"),
    "cumulative_prod": _scan("cumprod"),
    "diff": Entry("paddle.diff(x, axis=axis)"),
    "sort": Entry("paddle.sort(x, axis, descending)"),
    "argsort": Entry("paddle.argsort(x, axis, descending, stable=True)"),
    "searchsorted": Entry("paddle.searchsorted(x, y, right=side == 'right')"),
    "nonzero": Entry("paddle.nonzero(x, as_tuple=True)"),
    "unique_values": Entry("paddle.unique(x)"),
    "unique_counts": Entry("paddle.unique(x, return_counts=True)"),
    "take": Entry("paddle.index_select(x, y, axis)"),
    "layer_norm": Entry(
        "F.layer_norm(x, x.shape[-1], y, z, eps)", needs={"eps <= 0.001": "Paddle takes no eps above 0.001"}
    ),
    "rms_norm": Entry("F.rms_norm(x, x.shape[-1:], y, eps)"),
    "group_norm": Entry("F.group_norm(x, groups, epsilon=eps, weight=y, bias=z, data_format='NCHW')"),
    "batch_norm": Entry("F.batch_norm(x, paddle.zeros_like(y), paddle.ones_like(y), y, z, True, epsilon=eps)"),
    "local_response_norm": Entry("F.local_response_norm(x, size, alpha, beta, bias)"),
    "linear": Entry("F.linear(x, y.T, z)"),
    "max_pool2d": Entry("F.max_pool2d(x, kernel_size, stride, padding)"),
    "avg_pool2d": Entry("F.avg_pool2d(x, kernel_size, stride, padding, exclusive=False)"),
    "attention": Entry(
        "F.scaled_dot_product_attention(*(each.transpose([0, 2, 1, 3]) for each in (x, y, z)), is_causal=causal)"
        ".transpose([0, 2, 1, 3])",
        needs={"scale is None": "the scale is fixed here"},
    ),
    "cross_entropy": Entry(
        "F.cross_entropy(x, y, ignore_index=ignore_index, reduction=reduction)",
        needs={
            "not label_smoothing": "Paddle smooths one-hot labels, of which none can be ignored",
            "reduction != 'mean' or ignore_index >= 0": "with a negative ignore_index, Paddle's mean counts every row",
        },
    ),
    "swiglu": Entry("F.swiglu(x, y)"),
    "embedding": Entry("F.embedding(x, y)"),
    "vecdot": Entry("paddle.linalg.vecdot(x, y, axis)"),
    "tensordot": Entry("paddle.tensordot(x, y, axes)"),
    "cross": Entry("paddle.cross(x, y, -1)"),
    "matrix_transpose": Entry("paddle.matrix_transpose(x)"),
    "diagonal": Entry("paddle.diagonal(x, offset, -2, -1)"),
    "trace": Entry("paddle.trace(x, offset, -2, -1)"),
    "matrix_norm": Entry("paddle.linalg.matrix_norm(x, ord)"),
    "matrix_power": Entry("paddle.linalg.matrix_power(x, n)"),
    "slogdet": Entry("[both[part] for both in [paddle.linalg.slogdet(x)] for part in (0, 1)]"),
    "solve": Entry("paddle.linalg.solve(x, y)"),
    "cholesky": Entry("paddle.linalg.cholesky(x, upper)"),
}
