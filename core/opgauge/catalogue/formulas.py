"""Each op's arguments and its definition, as `opgauge ops NAME` prints them."""

from typing import NamedTuple

from opgauge.catalogue.ops import CATALOGUE


class Formula(NamedTuple):
    arguments: tuple[str, ...]  # the arrays, which a kernel is given by position
    text: str


_OF_X = {
    "abs": "|x|",
    "negative": "−x",
    "positive": "x",
    "sign": "x / |x|, and 0 at 0",
    "square": "x·x",
    "reciprocal": "1 / x",
    "conj": "real(x) − i·imag(x)",
    "real": "the real part of x",
    "imag": "the imaginary part of x",
    "ceil": "the least whole number ≥ x",
    "floor": "the greatest whole number ≤ x",
    "trunc": "x without its fraction",
    "round": "the nearest whole number; of two, the even one",
    "clip": "x, raised to min and lowered to max; a bound of None is left out",
    "astype": "x rounded to the nearest value of dtype, or towards 0 for an integer dtype",
    "logical_not": "not x",
    "isfinite": "whether x is neither infinite nor NaN",
    "isinf": "whether |x| = ∞",
    "isnan": "whether x is NaN",
    "signbit": "whether x is negative or −0",
    "bitwise_invert": "~x",
    "sqrt": "√x",
    "rsqrt": "1 / √x",
    "cbrt": "∛x, with the sign of x",
    "exp": "e^x",
    "exp2": "2^x",
    "expm1": "e^x − 1",
    "log": "ln x",
    "log2": "ln x / ln 2",
    "log10": "ln x / ln 10",
    "log1p": "ln(1 + x)",
    **{name: f"{name} x, with x in radians" for name in ("sin", "cos", "tan")},
    "asin": "the y in [−π/2, π/2] with sin y = x",
    "acos": "the y in [0, π] with cos y = x",
    "atan": "the y in [−π/2, π/2] with tan y = x",
    "sinh": "(e^x − e^−x) / 2",
    "cosh": "(e^x + e^−x) / 2",
    "tanh": "sinh x / cosh x",
    "asinh": "ln(x + √(x² + 1))",
    "acosh": "ln(x + √(x + 1)·√(x − 1))",
    "atanh": "(ln(1 + x) − ln(1 − x)) / 2",
    "erf": "2/√π · ∫ e^(−t²) dt, from 0 to x",
    "erfc": "1 − erf(x)",
    "erfinv": "the y with erf(y) = x",
    "ndtr": "Φ(x) = erfc(−x/√2) / 2",
    "gamma": "Γ(x)",
    "gammaln": "ln |Γ(x)|",
    "digamma": "Γ'(x) / Γ(x)",
    **{f"i{order}": f"the modified Bessel function of the first kind, of order {order}" for order in (0, 1)},
    **dict.fromkeys(("expit", "sigmoid"), "1 / (1 + e^−x)"),
    "entr": "−x·ln x; 0 at 0, and −∞ below it",
    "relu": "max(x, 0)",
    "relu6": "min(max(x, 0), 6)",
    "hardtanh": "min(max(x, −1), 1)",
    "leaky_relu": "x where x > 0, else alpha·x",
    "elu": "x where x > 0, else alpha·(e^x − 1)",
    "selu": "1.0507… · elu(x, alpha=1.6732…)",
    "log_sigmoid": "−ln(1 + e^−x)",
    "softplus": "ln(1 + e^x)",
    "softsign": "x / (1 + |x|)",
    "hardsigmoid": "relu6(x + 3) / 6",
    "hardswish": "x·relu6(x + 3) / 6",
    "silu": "x / (1 + e^−x)",
    "mish": "x·tanh(ln(1 + e^x))",
    "gelu": "x·Φ(x) = x·(1 + erf(x/√2)) / 2",
    "gelu_tanh": "x·(1 + tanh(√(2/π)·(x + 0.044715·x³))) / 2",
    "sum": "Σ x along axis (None: all axes), gathered in dtype if one is given",
    "prod": "Π x along axis (None: all axes), gathered in dtype if one is given",
    "mean": "Σ x / n along axis (None: all axes)",
    "var": "Σ (x − mean)² / (n − correction) along axis (None: all axes)",
    "std": "√(Σ (x − mean)² / (n − correction)) along axis (None: all axes)",
    "logsumexp": "ln Σ e^x along axis (None: all axes)",
    "vector_norm": "(Σ |x|^ord)^(1/ord) along axis (None: all axes); max |x| for ord = ∞",
    "max": "the largest of x along axis (None: all axes); NaN if there is one",
    "min": "the least of x along axis (None: all axes); NaN if there is one",
    "argmax": "the first index of the largest along axis (None: in x flattened)",
    "argmin": "the first index of the least along axis (None: in x flattened)",
    "all": "whether every x ≠ 0 along axis (None: all axes)",
    "any": "whether some x ≠ 0 along axis (None: all axes)",
    "count_nonzero": "how many x ≠ 0 along axis (None: all axes)",
    "cumulative_sum": "x[0] + … + x[i] along axis, after a 0 if include_initial",
    "cumulative_prod": "x[0] · … · x[i] along axis, after a 1 if include_initial",
    "diff": "x[i + 1] − x[i] along axis",
    "sort": "x in order along axis",
    "argsort": "the indices that sort x along axis; equal values keep their order",
    "argpartition": "indices along the last axis with that of the kth least at kth, and those of lesser ones before it",
    "nonzero": "the indices where x ≠ 0, as one array for each axis",
    "unique_values": "each value of x once, in any order",
    "unique_counts": "each value of x once, and how often it occurs",
    "softmax": "e^x / Σ e^x along axis",
    "log_softmax": "x − ln Σ e^x along axis",
    "local_response_norm": "x / (bias + alpha·mean(x²))^beta, with the mean over `size` neighbours on axis 1",
    "max_pool2d": "the largest in each square window of x[batch, channel, h, w], padded with −∞",
    "avg_pool2d": "the mean of each square window of x[batch, channel, h, w], padded with zeros that count",
    "fft": "Σ x[j]·e^(−2πi·jk/n) along axis, with x cut or padded to n; norm says which direction has the 1/n",
    "ifft": "Σ x[k]·e^(2πi·jk/n) / n along axis, with x cut or padded to n; norm says which direction has the 1/n",
    "rfft": "the first n/2 + 1 values of fft(x), for real x",
    "irfft": "the real signal of length n whose rfft is x",
    "hfft": "the real fft, of length n, of the Hermitian signal that begins with x",
    "ihfft": "the first n/2 + 1 values of ifft(x), for real x",
    **{f"{name}n": f"{name} along each of axes (None: all)" for name in ("fft", "ifft")},
    "rfftn": "rfft along the last of axes (None: all), and fft along the others",
    "irfftn": "ifft along each of axes (None: all) but the last, and irfft along that",
    "fftshift": "x rolled by n // 2 along each of axes (None: all)",
    "ifftshift": "x rolled by −(n // 2) along each of axes (None: all)",
    **{
        f"quantize_{name}": f"(x / scale rounded to {stored}, scale in float32), where scale = max |x| / {limit} for "
        "each `block` elements of the last axis (None: a whole row). A block of zeros may have any finite scale"
        for name, stored, limit in (("int8", "int8", 127), ("float8", "float8_e4m3fn", 448))
    },
}
_OF_X_AND_Y = {
    **{name: f"x {op.operator} y" for name, op in CATALOGUE.items() if op.operator and len(op.inputs) == 2},
    **{f"logical_{word}": f"x {word} y" for word in ("and", "or", "xor")},
    "floor_divide": "floor(x / y)",
    "remainder": "x − y·floor(x / y), with the sign of y",
    "fmod": "x − y·trunc(x / y), with the sign of x",
    "maximum": "the larger of x and y; NaN if either is",
    "minimum": "the lesser of x and y; NaN if either is",
    "copysign": "|x| with the sign of y",
    "nextafter": "the neighbour of x in the direction of y",
    "heaviside": "0 where x < 0, y where x = 0, and 1 where x > 0",
    "hypot": "√(x² + y²)",
    "logaddexp": "ln(e^x + e^y)",
    "xlogy": "x·ln y, and 0 where x = 0",
    "xlog1py": "x·ln(1 + y), and 0 where x = 0",
    "add_relu": "max(x + alpha·y, 0)",
    "vecdot": "Σ conj(x)·y along axis",
    "tensordot": "Σ x·y over the last `axes` axes of x and the first of y",
    "outer": "x[i]·y[j]",
    "cross": "x × y along the last axis",
}
_OF_MATRICES = {
    "matrix_transpose": "aᵀ",
    "diagonal": "a[i, i + offset]",
    "trace": "Σ a[i, i + offset]",
    "matrix_norm": "√(Σ a²) for ord = 'fro'; the largest Σ |a| of a column for 1, and of a row for ∞",
    "matrix_power": "aⁿ",
    "det": "det a",
    "slogdet": "(the sign of det a, ln |det a|)",
    "inv": "a⁻¹",
    "pinv": "(aᵀa)⁻¹aᵀ",
    "cholesky": "the lower triangle l with l·lᵀ = a, or lᵀ if upper",
    "qr": "(q, r) with q·r = a, in the reduced form",
    "eigvalsh": "the eigenvalues of a symmetric a, rising",
    "eigh": "(the eigenvalues of a symmetric a, rising, its eigenvectors as columns)",
    "svdvals": "the singular values of a, falling",
    "svd": "(u, s, vᵀ) with u·diag(s)·vᵀ = a, in the reduced form",
}
_STANDARDISED = "(x − mean) / √(var + eps) · weight + bias"
_OTHERS = {
    "where": "condition, x, y: x where condition, else y",
    "atan2": "y, x: the angle of the point (x, y), in [−π, π]",
    "ndtri": "p: the x with Φ(x) = p",
    "logit": "p: ln(p / (1 − p))",
    "prelu": "x, slope: x where x ≥ 0, else slope·x, with one slope for each index of axis",
    "swiglu": "gate, up: silu(gate)·up",
    "geglu": "gate, up: gelu(gate)·up, or gelu_tanh(gate)·up if approximate = 'tanh'",
    "searchsorted": "ordered, values: how many of ordered are < each value, or ≤ it if side = 'right'",
    "take": "x, indices: x[indices] along axis",
    "embedding": "indices, table: table[indices]",
    "solve": "a, b: a⁻¹b",
    "linear": "x, weight, bias: x·weightᵀ + bias",
    "layer_norm": f"x, weight, bias: {_STANDARDISED}, along the last axis",
    "group_norm": f"x, weight, bias: {_STANDARDISED}, over each sample's `groups` sets of channels (axis 1)",
    "batch_norm": f"x, weight, bias: {_STANDARDISED}, over the whole batch for each channel (axis 1)",
    "rms_norm": "x, weight: x / √(mean(x²) + eps) · weight, along the last axis",
    "add_rms_norm": "x, residual, weight: (rms_norm(x + residual, weight, eps), x + residual)",
    **{
        f"conv{rank}d": "x, weight: Σ x[b, c, stride·i + dilation·j − padding]·weight[o, c, j] over the window j and "
        "the channels c of o's group, with zeros outside x"
        for rank in (1, 2)
    },
    "attention": "q, k, v: softmax(s)·v with s = scale·q·kᵀ, on [batch, heads, positions, width]. A scale of None is "
    "1/√width. With softcap, s is softcap·tanh(s / softcap). Query i stands at key i, or at key i + keys − queries if "
    "bottom_right. If causal it sees no later key, and with a window only those fewer than `window` places away. A "
    "query that sees no key gives zeros. With enable_gqa, k and v have fewer heads, each shared by neighbouring "
    "heads of q",
    "masked_attention": "q, k, v, mask: softmax(scale·q·kᵀ)·v over the keys where the boolean mask[batch, 1, query, "
    "key] is true. A scale of None is 1/√width. A query that sees no key gives zeros",
    "rotary_embedding": "x, cos, sin: each pair (a, b) of x[..., position, :] becomes (a·cos − b·sin, b·cos + a·sin). "
    "With cos and sin of shape [..., positions, n], pair i is elements i and i + n, or 2i and 2i + 1 if interleaved. "
    "Elements past 2n stay as they are",
    "cross_entropy": "logits, target: −(1 − label_smoothing)·p[target] − label_smoothing·mean(p), where p is "
    "log_softmax(logits) along the last axis; 0 where target = ignore_index. reduction is 'none', 'sum', or 'mean' "
    "over the rows that are not ignored",
    "linear_cross_entropy": "x, weight, target: cross_entropy(x·weightᵀ, target), with the same keywords",
    "topk_routing": "logits: (the k largest of softmax(logits) along the last axis, falling, their int64 indices). "
    "If renormalize, the weights are divided by their sum",
    "grouped_matmul": "x, weight, group_sizes: the first group_sizes[0] rows of x times weight[0], the next "
    "group_sizes[1] times weight[1], and so on. A group may be empty",
    **{
        f"dequantize_{name}": "values, scale: values·scale in the dtype of scale. A row has as many blocks, of equal "
        "length, as it has scales"
        for name in ("int8", "float8")
    },
    **{
        f"scaled_matmul_{name}": f"x, weight, x_scale, weight_scale: dequantize_{name}(x, x_scale) · "
        f"dequantize_{name}(weight, weight_scale)ᵀ, in the dtype of the scales"
        for name in ("int8", "float8")
    },
}


def _parsed(line: str) -> Formula:
    arguments, _, text = line.partition(": ")
    return Formula(tuple(arguments.split(", ")), text)


FORMULAS = {
    **{name: Formula(("x",), text) for name, text in _OF_X.items()},
    **{name: Formula(("x", "y"), text) for name, text in _OF_X_AND_Y.items()},
    **{name: Formula(("a",), f"{text}, for each matrix in the last two axes") for name, text in _OF_MATRICES.items()},
    **{name: _parsed(line) for name, line in _OTHERS.items()},
}
