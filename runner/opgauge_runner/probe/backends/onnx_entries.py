"""The catalogue as ONNX nodes. An op that would take several nodes is left out: it would test their arrangement."""

from __future__ import annotations

from opgauge_runner.probe.backends.base import Entry

_UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh det erf exp floor log mish reciprocal relu round selu
    sigmoid sign sin sinh softplus softsign sqrt tan tanh"""
_RENAMED_UNARY = {
    "negative": "Neg", "positive": "Identity", "isinf": "IsInf", "isnan": "IsNaN", "logical_not": "Not",
    "bitwise_invert": "BitwiseNot", "expit": "Sigmoid", "hardswish": "HardSwish", "gelu": "Gelu", "silu": "Swish",
}  # fmt: skip
_BINARY = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "pow": "Pow", "maximum": "Max",
    "minimum": "Min", "equal": "Equal", "greater": "Greater", "greater_equal": "GreaterOrEqual", "less": "Less",
    "less_equal": "LessOrEqual", "logical_and": "And", "logical_or": "Or", "logical_xor": "Xor",
    "bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor", "matmul": "MatMul",
}  # fmt: skip
_INTEGERS = ("int8", "int16", "int32", "int64", "uint8")
_FLOATS = ("float32", "float64", "float16", "bfloat16")
_NARROW_TOTAL = dict.fromkeys(set(_INTEGERS) - {"int64"}, "ONNX accumulates integers in their own dtype")
_ONLY_BOOL = dict.fromkeys(_INTEGERS + _FLOATS, "ONNX has this reduction for bool alone")
_SINGLE_ATTRIBUTE = {"float64": "ONNX holds this op's constants in float32"}
_SOME_TERMS = {"not (must_raise and 0 in shapes[0])": "ONNX defines the extreme of no terms as an infinity"}
_WINDOW = "kernel_shape=[kernel_size] * 2, strides=[stride or kernel_size] * 2, pads=[padding] * 4"


def _reduction(name: str) -> str:
    return f"node({name}, x, ints(axis), keepdims=int(keepdims))"


def _convolution(rank: int) -> Entry:
    return Entry(
        f"node('Conv', x, y, strides=[stride] * {rank}, pads=[padding] * {2 * rank}, dilations=[dilation] * {rank}, "
        "group=groups)"
    )


def _total(name: str) -> Entry:
    needs = {"dtype in (None, within)": "an ONNX reduction keeps its input's dtype"}
    return Entry(_reduction(name), differs=_NARROW_TOTAL, needs=needs)


def _scan(name: str) -> Entry:
    needs = {"not include_initial": f"{name} keeps the length"}
    return Entry(f"node('{name}', x, np.array(axis or 0))", differs=_NARROW_TOTAL, needs=needs)


def _position(name: str) -> Entry:
    found = f"node('{name}', x, axis=axis or 0, keepdims=int(keepdims))"
    return Entry(found, needs={"axis is not None or ndim == 1": f"{name} works along one axis"})


def _sorted(outputs: str) -> Entry:
    return Entry(f"node('TopK', x, ints(x.shape[axis]), axis=axis, largest=int(descending), outputs={outputs})")


ENTRIES = {
    **{op: Entry(f"node('{op.capitalize()}', x)") for op in _UNARY.split()},
    **{op: Entry(f"node('{name}', x)") for op, name in _RENAMED_UNARY.items()},
    **{op: Entry(f"node('{name}', x, y)") for op, name in _BINARY.items()},
    **{op: Entry(_reduction(f"'Reduce{op.capitalize()}'"), needs=_SOME_TERMS) for op in ("max", "min")},
    "mean": Entry(_reduction("'ReduceMean'")),
    "sum": _total("'ReduceSum'"),
    "prod": _total("'ReduceProd'"),
    "all": Entry(_reduction("'ReduceMin'"), differs=_ONLY_BOOL),
    "any": Entry(_reduction("'ReduceMax'"), differs=_ONLY_BOOL),
    "logsumexp": Entry(_reduction("'ReduceLogSumExp'")),
    "vector_norm": Entry(_reduction("f'ReduceL{ord:g}'"), needs={"ord in (1, 2)": "ONNX has the norms 1 and 2"}),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "remainder": Entry("node('Mod', x, y)", differs=dict.fromkeys(_FLOATS, "for floats, ONNX's Mod is fmod")),
    "fmod": Entry("node('Mod', x, y, fmod=1)"),
    "bitwise_left_shift": Entry("node('BitShift', x, y, direction='LEFT')"),
    "bitwise_right_shift": Entry("node('BitShift', x, y, direction='RIGHT')"),
    "astype": Entry("node('Cast', x, to=element_type(dtype))"),
    "clip": Entry("node('Clip', x, like(x, min), like(x, max))"),
    "relu6": Entry("node('Clip', x, like(x, 0), like(x, 6))"),
    "hardtanh": Entry("node('Clip', x, like(x, -1), like(x, 1))"),
    "where": Entry("node('Where', x, y, z)"),
    "leaky_relu": Entry("node('LeakyRelu', x, alpha=float(alpha))", differs=_SINGLE_ATTRIBUTE),
    "elu": Entry("node('Elu', x, alpha=float(alpha))"),
    "prelu": Entry("node('PRelu', x, y.reshape((-1,) + (1,) * (x.ndim - 1 - axis % x.ndim)))"),
    "hardsigmoid": Entry("node('HardSigmoid', x, alpha=1 / 6, beta=0.5)", differs=_SINGLE_ATTRIBUTE),
    "gelu_tanh": Entry("node('Gelu', x, approximate='tanh')"),
    "softmax": Entry("node('Softmax', x, axis=axis)"),
    "log_softmax": Entry("node('LogSoftmax', x, axis=axis)"),
    "cumulative_sum": _scan("CumSum"),
    "cumulative_prod": _scan("CumProd"),
    "sort": _sorted("(True, False)"),
    "argsort": _sorted("(False, True)"),
    "unique_values": Entry("node('Unique', x)"),
    "unique_counts": Entry("node('Unique', x, outputs=(True, False, False, True))"),
    "take": Entry("node('Gather', x, y, axis=axis)"),
    "embedding": Entry("node('Gather', y, x)"),
    "layer_norm": Entry("node('LayerNormalization', x, y, z, epsilon=float(eps))", differs=_SINGLE_ATTRIBUTE),
    "rms_norm": Entry("node('RMSNormalization', x, y, epsilon=float(eps))", differs=_SINGLE_ATTRIBUTE),
    "batch_norm": Entry(
        "node('BatchNormalization', x, y, z, np.zeros_like(y), np.ones_like(y), epsilon=float(eps), training_mode=1, "
        "outputs=(True, False, False))",
        differs=_SINGLE_ATTRIBUTE,
    ),
    "local_response_norm": Entry(
        "node('LRN', x, size=size, alpha=float(alpha), beta=float(beta), bias=float(bias))", differs=_SINGLE_ATTRIBUTE
    ),
    "linear": Entry("node('Gemm', x, y, z, transB=1)", needs={"ndim == 2": "Gemm takes matrices"}),
    "conv1d": _convolution(1),
    "conv2d": _convolution(2),
    "max_pool2d": Entry(f"node('MaxPool', x, {_WINDOW})"),
    "avg_pool2d": Entry(f"node('AveragePool', x, {_WINDOW}, count_include_pad=1)"),
    "attention": Entry(
        "node('Attention', x, y, z, is_causal=int(causal), scale=scale, softcap=softcap)",
        needs={
            "enable_gqa or shapes[0][-3] == shapes[1][-3]": "the heads differ in number",
            "not (window or bottom_right)": "Attention has no window, and starts its causal mask at the top left",
        },
    ),
    "masked_attention": Entry("node('Attention', x, y, z, x3, scale=scale)"),
    "rotary_embedding": Entry(
        "node('RotaryEmbedding', x, y, z, np.tile(np.arange(len(y)), (len(x), 1)), interleaved=int(interleaved), "
        "rotary_embedding_dim=2 * y.shape[-1])",
        needs={"ndim == 4 and len(shapes[1]) == 2": "RotaryEmbedding takes heads, and one table for all sequences"},
    ),
    "cross_entropy": Entry(
        "node('SoftmaxCrossEntropyLoss', x, y, reduction=reduction, ignore_index=ignore_index)",
        needs={"ndim == 2 and not label_smoothing": "ONNX has no label smoothing, and its classes on the second axis"},
    ),
    "outer": Entry("node('Einsum', x, y, equation='i,j->ij')"),
    "vecdot": Entry(
        "node('Einsum', x, y, equation='i...,i...->...' if axis == 0 else '...i,...i->...')",
        needs={
            "axis in (0, -1) and len(shapes[1]) == ndim": "Einsum takes equal ranks, and the first or the last axis"
        },
    ),
    "matrix_transpose": Entry("node('Transpose', x, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])"),
}
