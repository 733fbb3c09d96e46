"""The catalogue in NumPy's and SciPy's words. Only names that NumPy 1.23 has too are used."""

from __future__ import annotations

from opgauge_runner.probe.backends.base import Entry

RENAMED = {
    "acos": "arccos", "acosh": "arccosh", "asin": "arcsin", "asinh": "arcsinh", "atan": "arctan", "atanh": "arctanh",
    "atan2": "arctan2", "pow": "power", "round": "rint", "bitwise_invert": "invert",
    "bitwise_left_shift": "left_shift", "bitwise_right_shift": "right_shift",
}  # fmt: skip
UNARY = """abs acos acosh asin asinh atan atanh bitwise_invert cbrt ceil conj cos cosh exp exp2 expm1 floor isfinite
    isinf isnan log log10 log1p log2 logical_not negative positive reciprocal round sign signbit sin sinh sqrt square
    tan tanh trunc"""
BINARY = """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign divide equal
    floor_divide fmod greater greater_equal heaviside hypot less less_equal logaddexp logical_and logical_or
    logical_xor maximum minimum multiply nextafter not_equal pow remainder subtract"""
_SPECIAL = "digamma entr erf erfc erfinv expit gamma gammaln i0 i1 logit ndtr ndtri"
_REDUCE = "axis=axis, keepdims=keepdims"


def _ufunc(function: str, inputs: str) -> Entry:
    return Entry(f"{function}({inputs})", True, f"{function}({inputs}, out=x)", scalars=True)


def _scan(function: str, start: int) -> Entry:
    scanned = f"np.{function}(x, axis)"
    return Entry(f"np.insert({scanned}, 0, {start}, axis) if include_initial else {scanned}")


ENTRIES = {
    **{op: _ufunc(f"np.{RENAMED.get(op, op)}", "x") for op in UNARY.split()},
    **{op: _ufunc(f"np.{RENAMED.get(op, op)}", "x, y") for op in BINARY.split()},
    **{op: _ufunc(f"special.{op}", "x") for op in _SPECIAL.split()},
    **{op: _ufunc(f"special.{op}", "x, y") for op in ("xlogy", "xlog1py")},
    **{op: Entry(f"np.{op}(x, {_REDUCE})", True) for op in ("mean", "max", "min", "all", "any")},
    **{op: Entry(f"np.{op}(x, {_REDUCE}, dtype=dtype)", True) for op in ("sum", "prod")},
    **{op: Entry(f"np.{op}(x, {_REDUCE})") for op in ("argmax", "argmin", "count_nonzero")},
    **{op: Entry(f"np.{op}(x, {_REDUCE}, ddof=correction)", True) for op in ("var", "std")},
    **{op: Entry(f"np.linalg.{op}(x)") for op in ("det", "slogdet", "inv", "pinv", "qr", "eigh", "eigvalsh")},
    **{op: Entry(f"np.fft.{op}(x, n, axis, norm)") for op in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")},
    **{op: Entry(f"np.fft.{op}(x, axes=axes, norm=norm)") for op in ("fftn", "ifftn", "rfftn", "irfftn")},
    **{op: Entry(f"np.fft.{op}(x, axes)") for op in ("fftshift", "ifftshift")},
    "real": Entry("np.real(x)"),
    "imag": Entry("np.imag(x)"),
    "astype": Entry("x.astype(getattr(np, dtype, None) or getattr(ml_dtypes, dtype))"),
    "clip": Entry("np.clip(x, min, max)", True, "np.clip(x, min, max, out=x)"),
    "where": Entry("np.where(x, y, z)"),
    "sigmoid": _ufunc("special.expit", "x"),
    "log_sigmoid": _ufunc("special.log_expit", "x"),
    # NumPy has no activations; these are the usual one-line spellings.
    "relu": _ufunc("np.maximum", "x, x.dtype.type(0)"),
    "leaky_relu": Entry("np.where(x > 0, x, x.dtype.type(alpha) * x)"),
    "prelu": Entry("np.where(x >= 0, x, x * y.reshape((-1,) + (1,) * (x.ndim - 1 - axis % x.ndim)))"),
    "add_relu": Entry("np.maximum(x + y.dtype.type(alpha) * y, x.dtype.type(0))", True),
    "softplus": Entry("np.logaddexp(x, x.dtype.type(0))", True),
    "softmax": Entry("special.softmax(x, axis)"),
    "log_softmax": Entry("special.log_softmax(x, axis)"),
    "logsumexp": Entry(f"special.logsumexp(x, {_REDUCE})"),
    "vector_norm": Entry(f"np.linalg.vector_norm(x, {_REDUCE}, ord=ord)"),
    "cumulative_sum": _scan("cumsum", 0),
    "cumulative_prod": _scan("cumprod", 1),
    "diff": Entry("np.diff(x, axis=axis)"),
    "sort": Entry("np.flip(np.sort(x, axis), axis) if descending else np.sort(x, axis)"),
    "argsort": Entry(
        "x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, 'stable'), axis) "
        "if descending else np.argsort(x, axis, 'stable')"
    ),
    "argpartition": Entry("np.argpartition(x, kth)"),
    "searchsorted": Entry("np.searchsorted(x, y, side)"),
    "nonzero": Entry("np.nonzero(x)"),
    "unique_values": Entry("np.unique(x)"),
    "unique_counts": Entry("np.unique(x, return_counts=True)"),
    "take": Entry("np.take(x, y, axis)", True),
    "embedding": Entry("y[x]"),
    "matmul": Entry("np.matmul(x, y)", True),
    "vecdot": Entry("np.vecdot(x, y, axis=axis)", True),
    "tensordot": Entry("np.tensordot(x, y, axes)"),
    "outer": Entry("np.outer(x, y)", True),
    "cross": Entry("np.cross(x, y)"),
    "matrix_transpose": Entry("np.swapaxes(x, -1, -2)"),
    "diagonal": Entry("np.diagonal(x, offset, -2, -1)"),
    "trace": Entry("np.trace(x, offset, -2, -1)"),
    "matrix_norm": Entry("np.linalg.norm(x, ord, (-2, -1))"),
    "matrix_power": Entry("np.linalg.matrix_power(x, n)"),
    "solve": Entry("np.linalg.solve(x, y)"),
    "cholesky": Entry("np.linalg.cholesky(x).swapaxes(-1, -2) if upper else np.linalg.cholesky(x)"),
    "svd": Entry("np.linalg.svd(x, full_matrices=False)"),
    "svdvals": Entry("np.linalg.svd(x, compute_uv=False)"),
}
