"""The catalogue in torch's words."""

from __future__ import annotations

from opgauge_runner.probe.backends.base import Entry
from opgauge_runner.probe.backends.torch_model_entries import MODEL_ENTRIES

_RENAMED = {
    "bitwise_invert": "bitwise_not", "equal": "eq", "conj": "conj_physical", "gammaln": "lgamma", "expit": "sigmoid",
}  # fmt: skip
_UNARY = """abs acos acosh asin asinh atan atanh bitwise_invert ceil conj cos cosh digamma erf erfc erfinv exp exp2
    expit expm1 floor gammaln i0 log log10 log1p log2 logical_not logit negative reciprocal round rsqrt sigmoid sin sinh
    sqrt square tan tanh trunc"""
_WITH_SCALARS = """add bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign divide equal
    floor_divide fmod greater greater_equal less less_equal multiply not_equal pow remainder subtract xlogy"""
_TENSORS_ONLY = "atan2 heaviside hypot logical_and logical_or logical_xor nextafter"
_SIGNED_TOTAL = {"uint8": "torch accumulates unsigned integers in int64, not in uint64"}
_DTYPE = "dtype=dtype and getattr(torch, dtype)"
_EACH_AXIS = "tuple(range(x.ndim)) if axis is None else axis"


def _pointwise(op: str, others: str = "", *, scalars: bool = False) -> Entry:
    name = _RENAMED.get(op, op)
    return Entry(f"torch.{name}(x{others and ', '}{others})", True, f"x.{name}_({others})", scalars)


def _activation(name: str, arguments: str = "") -> Entry:
    return Entry(f"F.{name}(x{arguments})", inplace=f"F.{name}(x{arguments}, inplace=True)")


def _scan(function: str, start: int) -> Entry:
    scanned = f"torch.{function}(x, axis or 0)"
    padded = f"F.pad({scanned}.movedim(axis or 0, -1), (1, 0), value={start}).movedim(-1, axis or 0)"
    return Entry(f"{padded} if include_initial else {scanned}", differs=_SIGNED_TOTAL)


ENTRIES = {
    **MODEL_ENTRIES,
    **{op: _pointwise(op) for op in _UNARY.split()},
    **{op: _pointwise(op, "y", scalars=True) for op in _WITH_SCALARS.split()},
    **{op: _pointwise(op, "y") for op in _TENSORS_ONLY.split()},
    **{op: Entry(f"torch.{op}(x)") for op in ("isfinite", "isinf", "isnan", "positive", "real", "imag", "signbit")},
    **{op: Entry(f"torch.{op}(x, y)", True) for op in ("maximum", "minimum", "logaddexp", "matmul", "outer")},
    **{op: Entry(f"torch.special.{op}(x)", True) for op in ("entr", "i1", "ndtr", "ndtri")},
    **{op: _activation(op) for op in ("relu", "relu6", "hardtanh", "selu", "silu", "mish", "hardsigmoid", "hardswish")},
    **{op: Entry(f"torch.{op}(x, axis, keepdims)", True) for op in ("mean", "argmax", "argmin")},
    **{op: Entry(f"torch.a{op}(x, {_EACH_AXIS}, keepdims)", True) for op in ("max", "min")},
    **{op: Entry(f"torch.{op}(x, axis, correction=correction, keepdim=keepdims)", True) for op in ("var", "std")},
    **{
        op: Entry(f"torch.{op}(x, {_EACH_AXIS}, keepdims)", True, differs={"uint8": "torch gives uint8, not bool"})
        for op in ("all", "any")
    },
    **{op: Entry(f"torch.linalg.{op}(x)", True) for op in ("det", "inv", "pinv", "eigvalsh", "svdvals")},
    **{op: Entry(f"torch.linalg.{op}(x)") for op in ("slogdet", "qr", "eigh")},
    **{
        op: Entry(f"torch.fft.{op}(x, n, axis, norm)", True) for op in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    },
    **{op: Entry(f"torch.fft.{op}(x, dim=axes, norm=norm)", True) for op in ("fftn", "ifftn", "rfftn", "irfftn")},
    **{op: Entry(f"torch.fft.{op}(x, axes)") for op in ("fftshift", "ifftshift")},
    **{op: Entry(f"F.{op}(x, y, None, stride, padding, dilation, groups)") for op in ("conv1d", "conv2d")},
    **{op: Entry(f"F.{op}(x, kernel_size, stride, padding)") for op in ("max_pool2d", "avg_pool2d")},
    "sign": _pointwise("sgn")._replace(differs={"nan": "torch defines the sign of NaN as 0"}),
    "xlog1py": Entry("torch.special.xlog1py(x, y)", True, scalars=True),
    "astype": Entry("x.to(getattr(torch, dtype))"),
    "clip": Entry("torch.clamp(x, min, max)", True, "x.clamp_(min, max)"),
    "where": Entry("torch.where(x, y, z)", True),
    "leaky_relu": _activation("leaky_relu", ", alpha"),
    "elu": _activation("elu", ", alpha"),
    "prelu": Entry("F.prelu(x.transpose(1, axis), y).transpose(1, axis)"),
    "add_relu": Entry("torch._add_relu(x, y, alpha=alpha)", True, "torch._add_relu_(x, y, alpha=alpha)", True),
    "log_sigmoid": Entry("F.logsigmoid(x)"),
    # torch defines it as x above the threshold, and the default of 20 is too low for float64.
    "softplus": Entry("F.softplus(x, threshold=40)"),
    "softsign": Entry("F.softsign(x)"),
    "gelu": Entry("F.gelu(x)"),
    "gelu_tanh": Entry("F.gelu(x, approximate='tanh')"),
    "sum": Entry(f"torch.sum(x, axis, keepdims, {_DTYPE})", True, differs=_SIGNED_TOTAL),
    # torch multiplies along one axis at a time.
    "prod": Entry(
        f"torch.prod(x, axis, keepdims, {_DTYPE}) if isinstance(axis, int) "
        f"else torch.prod(x, {_DTYPE}).reshape((1,) * x.ndim * keepdims) if axis is None "
        f"else torch.prod(x.movedim(axis, tuple(range(len(axis)))).flatten(0, len(axis) - 1), 0, {_DTYPE})",
        "torch.prod(x, axis, keepdims, dtype=dtype and getattr(torch, dtype), out=out)",
        differs=_SIGNED_TOTAL,
        needs={"form != 'out' or isinstance(axis, int)": "torch.prod takes out= only along one axis"},
    ),
    "count_nonzero": Entry("torch.sum(x != 0, axis, True) if keepdims else torch.count_nonzero(x, axis)"),
    "logsumexp": Entry(f"torch.logsumexp(x, {_EACH_AXIS}, keepdims)", True),
    "vector_norm": Entry("torch.linalg.vector_norm(x, ord, axis, keepdims)", True),
    "cumulative_sum": _scan("cumsum", 0),
    "cumulative_prod": _scan("cumprod", 1),
    "diff": Entry("torch.diff(x, dim=axis)", True),
    "sort": Entry("torch.sort(x, axis, descending).values"),
    "argsort": Entry("torch.argsort(x, dim=axis, descending=descending, stable=True)"),
    "searchsorted": Entry("torch.searchsorted(x, y, side=side)", True),
    "nonzero": Entry("torch.nonzero(x, as_tuple=True)"),
    "unique_values": Entry("torch.unique(x)"),
    "unique_counts": Entry("torch.unique(x, return_counts=True)"),
    "take": Entry("torch.index_select(x, axis, y)", True),
    "softmax": Entry("torch.softmax(x, axis)", True),
    "log_softmax": Entry("torch.log_softmax(x, axis)", True),
    "layer_norm": Entry("F.layer_norm(x, x.shape[-1:], y, z, eps)"),
    "rms_norm": Entry("F.rms_norm(x, x.shape[-1:], y, eps)"),
    "group_norm": Entry("F.group_norm(x, groups, y, z, eps)"),
    "batch_norm": Entry("F.batch_norm(x, None, None, y, z, training=True, eps=eps)"),
    "local_response_norm": Entry("F.local_response_norm(x, size, alpha, beta, bias)"),
    "linear": Entry("F.linear(x, y, z)"),
    "embedding": Entry("F.embedding(x, y)"),
    "vecdot": Entry("torch.linalg.vecdot(x, y, dim=axis)", True),
    "tensordot": Entry("torch.tensordot(x, y, axes)"),
    "cross": Entry("torch.linalg.cross(x, y)", True),
    "matrix_transpose": Entry("x.mT"),
    "diagonal": Entry("torch.diagonal(x, offset, -2, -1)"),
    "trace": Entry("torch.diagonal(x, offset, -2, -1).sum(-1)"),
    "matrix_norm": Entry("torch.linalg.matrix_norm(x, ord)", True),
    "matrix_power": Entry("torch.linalg.matrix_power(x, n)", True),
    "solve": Entry("torch.linalg.solve(x, y)", True),
    "cholesky": Entry("torch.linalg.cholesky(x, upper=upper)", True),
    "svd": Entry("torch.linalg.svd(x, full_matrices=False)"),
}
