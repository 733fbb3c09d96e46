"""torch's dispatcher ops in the catalogue's words."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from opgauge.catalogue.ops import CATALOGUE

Arguments = Mapping[str, Any]  # by the names in the op's schema; a tensor is its shape, dtype and strides


class NoCase(Exception):
    """The call has no counterpart in the catalogue, for the reason that it gives."""


class Mapped(NamedTuple):
    op: str
    inputs: Sequence[Any]
    keywords: Mapping[str, Any] = {}
    remark: str = ""  # how the case differs from the call


_RENAMED = {
    "sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative", "eq": "equal", "ne": "not_equal",
    "gt": "greater", "ge": "greater_equal", "lt": "less", "le": "less_equal", "lgamma": "gammaln", "sgn": "sign",
    "bitwise_not": "bitwise_invert", "log_sigmoid_forward": "log_sigmoid", "mm": "matmul", "bmm": "matmul",
    "mv": "matmul", "dot": "matmul",
}  # fmt: skip
_REDUCTIONS = {
    "sum": "sum", "mean": "mean", "prod": "prod", "amax": "max", "amin": "min", "max": "max", "min": "min",
    "argmax": "argmax", "argmin": "argmin", "all": "all", "any": "any", "logsumexp": "logsumexp", "var": "var",
    "std": "std", "linalg_vector_norm": "vector_norm",
}  # fmt: skip
# Further arguments of a plain op that leave it plain.
_NEUTRAL: Arguments = {"alpha": 1, "rounding_mode": None, "out": None, "eps": None, "decimals": 0}


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise NoCase(reason)


def _single(values: Sequence[int], name: str) -> int:
    _require(len(set(values)) == 1, f"the catalogue takes one {name} for all axes")
    return values[0]


def _plain(name: str, arguments: Arguments) -> Mapped:
    op = CATALOGUE.get(_RENAMED.get(name, name))
    _require(op and not op.keywords and (op.family.elementwise or op.name == "matmul"), "the catalogue has no such op")
    assert op is not None
    given = list(arguments.items())
    for key, value in given[len(op.inputs) :]:
        _require(value == _NEUTRAL.get(key, ...), f"the catalogue's {op.name} has no {key}")
    _require(len(given) >= len(op.inputs), f"the catalogue's {op.name} takes {len(op.inputs)} inputs")
    return Mapped(op.name, [value for _, value in given[: len(op.inputs)]])


def _reduction(name: str, a: Arguments) -> Mapped:
    if "other" in a:
        return Mapped({"max": "maximum", "min": "minimum"}[name], [a["self"], a["other"]])
    axes = a.get("dim")
    axis = (axes[0] if len(axes) == 1 else axes or None) if isinstance(axes, list) else axes
    keywords = {"axis": axis, "keepdims": bool(a.get("keepdim"))}
    _require(a.get("dtype") in (None, a["self"]["dtype"]), "it accumulates in another dtype")
    if name in ("var", "std"):
        keywords["correction"] = 1 if a.get("correction") is None else a["correction"]
    if "ord" in a:
        _require(not isinstance(a["ord"], str), "its order is infinite")
        keywords["ord"] = a["ord"]
    remark = "without its indices" if name in ("max", "min") and axis is not None else ""
    return Mapped(_REDUCTIONS[name], [a["self"]], keywords, remark)


def _addmm(a: Arguments) -> Mapped:
    bias, weight = a["self"], a["mat2"]
    if (a["alpha"], a["beta"]) != (1, 1) or bias["shape"] != weight["shape"][1:]:
        return Mapped("matmul", [a["mat1"], weight], remark="without its scales and its added term")
    stored = {**weight, "shape": weight["shape"][::-1], "strides": weight["strides"][::-1]}
    return Mapped("linear", [a["mat1"], stored, bias])


def _attention(a: Arguments) -> Mapped:
    _require(not a.get("dropout_p"), "it has dropout")
    inputs, mask = [a["query"], a["key"], a["value"]], a.get("attn_mask") or a.get("attn_bias")
    is_grouped = a["query"]["shape"][-3] != a["key"]["shape"][-3]
    if mask is None:
        return Mapped("attention", inputs, {"causal": a["is_causal"], "scale": a["scale"], "enable_gqa": is_grouped})
    _require(not (a["is_causal"] or is_grouped), "the catalogue has no mask beside causal or grouped heads")
    return Mapped("masked_attention", [*inputs, {**mask, "dtype": "bool"}], {"scale": a["scale"]}, "with a bool mask")


def _like(tensor: Arguments, shape: Sequence[int]) -> Arguments:
    return {"shape": shape, "dtype": tensor["dtype"], "strides": [1]}


def _norm(op: str, a: Arguments, names: Sequence[str], axis: int, **keywords: Any) -> Mapped:
    x = a["input"]
    _require(len(a.get("normalized_shape", [1])) == 1, "the catalogue normalises over the last axis alone")
    added = [name for name in names if a[name] is None]
    inputs = [x, *(a[name] or _like(x, [x["shape"][axis]]) for name in names)]
    keywords |= {} if a["eps"] is None else {"eps": a["eps"]}
    return Mapped(op, inputs, keywords, f"with a {' and a '.join(added)}" if added else "")


def _batch_norm(a: Arguments) -> Mapped:
    _require(a.get("training"), "the catalogue's batch_norm takes no running statistics")
    return _norm("batch_norm", a, ("weight", "bias"), 1)


def _convolution(a: Arguments) -> Mapped:
    rank = len(a["weight"]["shape"]) - 2
    _require(rank in (1, 2) and not a["transposed"], "the catalogue has plain convolutions over one or two axes")
    keywords = {key: _single(a[key], key) for key in ("stride", "padding", "dilation")} | {"groups": a["groups"]}
    return Mapped(f"conv{rank}d", [a["input"], a["weight"]], keywords, "without its bias" if a["bias"] else "")


def _pool(op: str, a: Arguments) -> Mapped:
    is_usual = set(a.get("dilation", [1])) == {1} and a.get("count_include_pad", True) and not a.get("divisor_override")
    _require(
        is_usual and not a["ceil_mode"] and len(a["self"]["shape"]) == 4, "the catalogue lacks one of its settings"
    )
    sizes = {"kernel_size": a["kernel_size"], "stride": a["stride"] or a["kernel_size"], "padding": a["padding"]}
    return Mapped(op, [a["self"]], {key: _single(values, key) for key, values in sizes.items()})


def _cast(a: Arguments) -> Mapped:
    _require(a["dtype"] not in (None, a["self"]["dtype"]), "it only copies")
    return Mapped("astype", [a["self"]], {"dtype": a["dtype"]})


def _clip(x: Arguments, low: Any, high: Any) -> Mapped:
    _require(all(isinstance(each, int | float | None) for each in (low, high)), "its bounds are not finite numbers")
    return Mapped("clip", [x], {"min": low, "max": high})


def _elu(a: Arguments) -> Mapped:
    _require((a["scale"], a["input_scale"]) == (1, 1), "the catalogue's elu has no scales")
    return Mapped("elu", [a["self"]], {"alpha": a["alpha"]})


def _along(op: str) -> Callable[[Arguments], Mapped]:
    return lambda a: Mapped(op, [a["self"]], {"axis": a["dim"]})


_RULES: Mapping[str, Callable[[Arguments], Mapped]] = {
    "addmm": _addmm,
    "baddbmm": lambda a: Mapped("matmul", [a["batch1"], a["batch2"]], remark="without its scales and its added term"),
    "convolution": _convolution,
    "embedding": lambda a: Mapped("embedding", [a["indices"], a["weight"]]),
    "index_select": lambda a: Mapped("take", [a["self"], a["index"]], {"axis": a["dim"]}),
    "native_layer_norm": lambda a: _norm("layer_norm", a, ("weight", "bias"), -1),
    "_fused_rms_norm": lambda a: _norm("rms_norm", a, ("weight",), -1),
    "native_group_norm": lambda a: _norm("group_norm", a, ("weight", "bias"), 1, groups=a["group"]),
    **dict.fromkeys(("native_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit"), _batch_norm),
    **dict.fromkeys(("max_pool2d", "max_pool2d_with_indices"), lambda a: _pool("max_pool2d", a)),
    "avg_pool2d": lambda a: _pool("avg_pool2d", a),
    **dict.fromkeys(("_softmax", "_safe_softmax"), _along("softmax")),
    "_log_softmax": _along("log_softmax"),
    "cumsum": _along("cumulative_sum"),
    "cumprod": _along("cumulative_prod"),
    "sort": lambda a: Mapped(
        "sort", [a["self"]], {"axis": a["dim"], "descending": a["descending"]}, "without its indices"
    ),
    "gelu": lambda a: Mapped("gelu_tanh" if a["approximate"] == "tanh" else "gelu", [a["self"]]),
    "leaky_relu": lambda a: Mapped("leaky_relu", [a["self"]], {"alpha": a["negative_slope"]}),
    "elu": _elu,
    "softplus": lambda a: Mapped("softplus", [a["self"]], remark="with the usual beta and a higher threshold"),
    "hardtanh": lambda a: _clip(a["self"], a["min_val"], a["max_val"]),
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), lambda a: _clip(a["self"], a.get("min"), a.get("max"))),
    "rsub": lambda a: _plain("sub", {"self": a["other"], "other": a["self"], "alpha": a["alpha"]}),
    "_to_copy": _cast,
}


def map_call(qualified: str, arguments: Arguments) -> Mapped:
    """Raises NoCase. An op that works in place maps as its plain twin."""
    namespace, _, name = qualified.partition("::")
    _require(namespace == "aten", "it is a custom op; name it under 'kernels', with a baseline")
    name = name.removesuffix("_")
    if name.startswith("_scaled_dot_product_") and "query" in arguments:
        return _attention(arguments)
    if name in _REDUCTIONS:
        return _reduction(name, arguments)
    return _RULES[name](arguments) if name in _RULES else _plain(name, arguments)
