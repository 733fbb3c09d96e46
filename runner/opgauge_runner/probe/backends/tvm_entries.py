"""The catalogue in the words of topi, TVM's inventory of ops."""

from __future__ import annotations

from collections.abc import Mapping

from opgauge_runner.probe.backends.base import Entry

_RENAMED = {
    "positive": "identity", "bitwise_invert": "bitwise_not", "expit": "sigmoid", "pow": "power", "fmod": "mod",
    "remainder": "floor_mod", "logaddexp": "log_add_exp", "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
}  # fmt: skip
_UNARY = """abs acos acosh asin asinh atan atanh bitwise_invert ceil cos cosh erf exp expit floor isfinite isinf isnan
    log log10 log2 logical_not negative positive round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"""
_BINARY = """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor divide equal
    floor_divide fmod greater greater_equal less less_equal logaddexp logical_and logical_or logical_xor maximum minimum
    multiply not_equal pow remainder subtract"""
_NARROW_TOTAL = dict.fromkeys(("int8", "int16", "int32", "uint8"), "topi accumulates integers in their own dtype")
_ONLY_BOOL = {"within == 'bool'": "topi has this reduction for bool alone"}
_SOME_TERMS = {"not (must_raise and 0 in shapes[0])": "topi does not check that a reduction has terms"}
_WINDOW = "(kernel_size,) * 2, (stride or kernel_size,) * 2, (1, 1), (padding,) * 4"


def _entry(expression: str, differs: Mapping[str, str] = {}, needs: Mapping[str, str] = {}) -> Entry:
    return Entry(expression, f"Into(out, {expression})", differs=differs, needs=needs)


def _total(name: str) -> Entry:
    return _entry(f"topi.{name}(x.astype(dtype) if dtype else x, axis, keepdims)", _NARROW_TOTAL)


def _scan(name: str) -> Entry:
    return _entry(f"topi.{name}(x, axis)", _NARROW_TOTAL, {"not include_initial": f"{name} keeps the length"})


ENTRIES = {
    **{op: _entry(f"topi.{_RENAMED.get(op, op)}(x)") for op in _UNARY.split()},
    **{op: _entry(f"topi.{_RENAMED.get(op, op)}(x, y)") for op in _BINARY.split()},
    **{op: _entry(f"topi.{op}(x, axis, keepdims)", needs=_SOME_TERMS) for op in ("max", "min", "argmax", "argmin")},
    **{op: _entry(f"topi.{op}(x, axis, keepdims)", needs=_ONLY_BOOL) for op in ("all", "any")},
    **{op: _total(op) for op in ("sum", "prod")},
    **{op: _entry(f"topi.nn.{op}(x, axis)") for op in ("softmax", "log_softmax")},
    **{f"{kind}_pool2d": _entry(f"topi.nn.pool2d(x, {_WINDOW}, '{kind}')") for kind in ("max", "avg")},
    "astype": _entry("topi.cast(x, dtype)"),
    "clip": _entry(
        "topi.minimum(x, max) if min is None else topi.maximum(x, min) if max is None else topi.clip(x, min, max)"
    ),
    "relu6": _entry("topi.clip(x, 0, 6)"),
    "hardtanh": _entry("topi.clip(x, -1, 1)"),
    "where": _entry("topi.where(x, y, z)"),
    "relu": _entry("topi.nn.relu(x)"),
    "leaky_relu": _entry("topi.nn.leaky_relu(x, alpha)"),
    "prelu": _entry("topi.nn.prelu(x, y, axis % x.ndim)"),
    # topi defines it as x above the threshold, and the default of 20 is too low for float64.
    "softplus": _entry("topi.nn.softplus(x, threshold=40.0)"),
    "cumulative_sum": _scan("cumsum"),
    "cumulative_prod": _scan("cumprod"),
    "sort": _entry("topi.sort(x, axis, not descending)"),
    "argsort": _entry("topi.argsort(x, None, axis, not descending, 'int64')"),
    "searchsorted": _entry("topi.searchsorted(x, y, side == 'right')"),
    "take": _entry("topi.take(x, y, axis)"),
    "embedding": _entry("topi.take(y, x, 0)"),
    "layer_norm": _entry("topi.nn.layer_norm(x, y, z, [-1], eps)"),
    "rms_norm": _entry("topi.nn.rms_norm(x, y, [-1], eps)"),
    "group_norm": _entry("topi.nn.group_norm(x, y, z, groups, 1, list(range(2, x.ndim)), eps)"),
    "batch_norm": _entry("topi.nn.batch_norm(x, y, z, y, y, 1, eps, training=True)[0]"),
    "local_response_norm": _entry("topi.nn.lrn(x, size, 1, alpha, beta, bias)"),
    "linear": _entry("topi.nn.dense(x, y, z)"),
    "conv1d": _entry("topi.nn.group_conv1d_ncw(x, y, stride, padding, dilation, groups)"),
    "conv2d": _entry("topi.nn.group_conv2d_nchw(x, y, stride, padding, dilation, groups)"),
    "matmul": _entry("topi.nn.matmul(x, y)", needs={"min(map(len, shapes)) > 1": "topi multiplies only matrices"}),
    "tensordot": _entry("topi.tensordot(x, y, axes)"),
    "outer": _entry("topi.tensordot(x, y, 0)"),
    "matrix_transpose": _entry("topi.transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])"),
}
