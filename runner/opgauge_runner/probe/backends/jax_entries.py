"""The catalogue in JAX's words."""

from __future__ import annotations

from opgauge_runner.probe.backends.base import Entry
from opgauge_runner.probe.backends.numpy_entries import BINARY, RENAMED, UNARY

_SPECIAL = "digamma entr erf erfc erfinv expit gamma gammaln i0 i1 logit ndtr ndtri"
_ACTIVATIONS = "log_sigmoid mish relu relu6 selu sigmoid silu softplus"
_REDUCE = "axis=axis, keepdims=keepdims"
_WINDOWS = (
    "(1, 1, kernel_size, kernel_size), (1, 1) + (stride or kernel_size,) * 2, [(0, 0)] * 2 + [(padding, padding)] * 2"
)
_HEADS_SECOND = "x.swapaxes(1, 2), y.swapaxes(1, 2), z.swapaxes(1, 2)"
_PER_CHANNEL = "reshape((-1,) + (1,) * (x.ndim - 2))"


def _scan(function: str, start: int) -> Entry:
    # Unlike jnp.sum, these keep a narrow integer type unless they are told the standard's.
    total = "{'i': 'int64', 'u': 'uint64'}.get(x.dtype.kind)"
    scanned = f"jnp.{function}(x, axis, {total})"
    return Entry(f"jnp.insert({scanned}, 0, {start}, axis) if include_initial else {scanned}")


def _convolution(rank: int) -> Entry:
    return Entry(
        f"lax.conv_general_dilated(x, y, (stride,) * {rank}, [(padding, padding)] * {rank}, "
        f"rhs_dilation=(dilation,) * {rank}, feature_group_count=groups)"
    )


ENTRIES = {
    **{op: Entry(f"jnp.{RENAMED.get(op, op)}(x)") for op in (*UNARY.split(), "real", "imag", "nonzero")},
    **{op: Entry(f"jnp.{RENAMED.get(op, op)}(x, y)", scalars=True) for op in BINARY.split()},
    **{op: Entry(f"special.{op}(x)") for op in _SPECIAL.split()},
    **{op: Entry(f"special.{op}(x, y)", scalars=True) for op in ("xlogy", "xlog1py")},
    **{op: Entry(f"jax.nn.{op}(x)") for op in _ACTIVATIONS.split()},
    **{f"hard{op}": Entry(f"jax.nn.hard_{op}(x)") for op in ("sigmoid", "swish", "tanh")},
    **{op: Entry(f"jax.nn.{op}(x, alpha)") for op in ("leaky_relu", "elu")},
    **{op: Entry(f"jax.nn.{op}(x, axis)") for op in ("softmax", "log_softmax")},
    **{op: Entry(f"jnp.{op}(x, {_REDUCE}, dtype=dtype)") for op in ("sum", "prod")},
    **{
        op: Entry(f"jnp.{op}(x, {_REDUCE})")
        for op in ("mean", "max", "min", "all", "any", "argmax", "argmin", "count_nonzero")
    },
    **{op: Entry(f"jnp.{op}(x, {_REDUCE}, ddof=correction)") for op in ("var", "std")},
    **{op: Entry(f"jnp.{op}(x, axis, descending=descending)") for op in ("sort", "argsort")},
    **{op: Entry(f"jnp.{op}(x, y)") for op in ("matmul", "outer", "cross")},
    **{op: Entry(f"jnp.{op}(x, offset, -2, -1)") for op in ("diagonal", "trace")},
    **{
        op: Entry(f"jnp.linalg.{op}(x)")
        for op in ("det", "slogdet", "inv", "pinv", "qr", "eigh", "eigvalsh", "svdvals")
    },
    **{op: Entry(f"jnp.fft.{op}(x, n, axis, norm)") for op in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")},
    **{op: Entry(f"jnp.fft.{op}(x, axes=axes, norm=norm)") for op in ("fftn", "ifftn", "rfftn", "irfftn")},
    **{op: Entry(f"jnp.fft.{op}(x, axes)") for op in ("fftshift", "ifftshift")},
    "rsqrt": Entry("lax.rsqrt(x)"),
    "astype": Entry("x.astype(getattr(jnp, dtype))"),
    "clip": Entry("jnp.clip(x, min, max)"),
    "where": Entry("jnp.where(x, y, z)"),
    "softsign": Entry("jax.nn.soft_sign(x)"),
    "gelu": Entry("jax.nn.gelu(x, approximate=False)"),
    "gelu_tanh": Entry("jax.nn.gelu(x, approximate=True)"),
    # JAX has no such functions; these are the usual one-line spellings.
    "prelu": Entry("jax.nn.leaky_relu(x, y.reshape((-1,) + (1,) * (x.ndim - 1 - axis % x.ndim)))"),
    "add_relu": Entry("jax.nn.relu(x + alpha * y)", scalars=True),
    "swiglu": Entry("jax.nn.silu(x) * y"),
    "geglu": Entry("jax.nn.gelu(x, approximate=approximate == 'tanh') * y"),
    "linear": Entry("x @ y.T + z"),
    "embedding": Entry("y[x]"),
    "logsumexp": Entry(f"special.logsumexp(x, {_REDUCE})"),
    "vector_norm": Entry(f"jnp.linalg.vector_norm(x, {_REDUCE}, ord=ord)"),
    "cumulative_sum": _scan("cumsum", 0),
    "cumulative_prod": _scan("cumprod", 1),
    "diff": Entry("jnp.diff(x, axis=axis)"),
    "argpartition": Entry("jnp.argpartition(x, kth)"),
    "searchsorted": Entry("jnp.searchsorted(x, y, side)"),
    "unique_values": Entry("jnp.unique(x)"),
    "unique_counts": Entry("jnp.unique(x, return_counts=True)"),
    "take": Entry("jnp.take(x, y, axis)"),
    "layer_norm": Entry("jax.nn.standardize(x, epsilon=eps) * y + z"),
    "batch_norm": Entry(
        f"jax.nn.standardize(x, (0, *range(2, x.ndim)), epsilon=eps) * y.{_PER_CHANNEL} + z.{_PER_CHANNEL}"
    ),
    "conv1d": _convolution(1),
    "conv2d": _convolution(2),
    "max_pool2d": Entry(f"lax.reduce_window(x, -jnp.inf, lax.max, {_WINDOWS})"),
    "avg_pool2d": Entry(f"lax.reduce_window(x, 0.0, lax.add, {_WINDOWS}) / kernel_size**2"),
    "attention": Entry(
        f"jax.nn.dot_product_attention({_HEADS_SECOND}, scale=scale, is_causal=causal, "
        "local_window_size=window and (window - 1, window - 1)).swapaxes(1, 2)",
        needs={
            "enable_gqa or shapes[0][-3] == shapes[1][-3]": "the heads differ in number",
            "not (softcap or bottom_right)": "JAX has no soft cap, and starts its causal mask at the top left",
            "not window or shapes[0][-2] < shapes[1][-2] + window": "JAX averages the values where no key is seen",
        },
    ),
    "grouped_matmul": Entry("lax.ragged_dot(x, y, z.astype('int32'))"),
    "vecdot": Entry("jnp.vecdot(x, y, axis=axis)"),
    "tensordot": Entry("jnp.tensordot(x, y, axes)"),
    "matrix_transpose": Entry("jnp.matrix_transpose(x)"),
    "matrix_norm": Entry("jnp.linalg.matrix_norm(x, ord=ord)"),
    "matrix_power": Entry("jnp.linalg.matrix_power(x, n)"),
    "solve": Entry("jnp.linalg.solve(x, y)"),
    "cholesky": Entry("jnp.linalg.cholesky(x, upper=upper)"),
    "svd": Entry("jnp.linalg.svd(x, full_matrices=False)"),
}
