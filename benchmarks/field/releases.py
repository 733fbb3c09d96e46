"""What to run for each, and which cases must show it. No entry gives an input value."""

from typing import NamedTuple


class Shipped(NamedTuple):
    title: str
    framework: str
    good: str | None  # None: a defect of one release
    bad: str
    op: str
    dtype: str
    witness: str = "*"  # a flagged case's id must match this, or the op was flagged for something else
    check: str = "accuracy"
    mode: str = "eager"
    kernel: dict | None = None


def _numpy(version):
    return f"numpy=={version}"


def _scipy(version):
    return f"scipy=={version} numpy==2.2.6"


def _jax(version):
    return f"jax=={version} jaxlib=={version} numpy==2.2.6 scipy==1.14.1"


def _ort(version):
    return f"onnxruntime=={version} onnx==1.17.0 numpy==2.2.6"


_RELEASES = {"numpy": _numpy, "scipy": _scipy, "jax": _jax, "onnxruntime": _ort, "torch": "torch=={}".format}


def _entry(package, good, bad, op, dtype, title, witness="*", **rest):
    pins = _RELEASES[package]
    framework = "numpy" if package == "scipy" else package
    return Shipped(title, framework, good and pins(good), pins(bad), op, dtype, witness, **rest)


def _slow(*arguments, **rest):
    return _entry(*arguments, check="latency", **rest)


def _own(name, *shapes):
    return {"call": f"own_ops:{name}", "reference": f"own_ops:{name}_reference", "shapes": [list(shapes)]}


_JIT = {"mode": "compiled"}

SHIPPED = [
    _entry("numpy", "2.0.2", "2.1.0", "negative", "float32", "strided input with a strided out=", "*step4/out*"),
    _entry("numpy", "2.2.6", "2.3.0", "matmul", "float64", "a batch in Fortran order",
           kernel={"call": "own_ops:matmul_in_fortran_order"}),
    _entry("scipy", "1.15.0", "1.14.1", "logsumexp", "float64", "one dominant term", "*dominant*"),
    _entry("scipy", "1.14.1", "1.15.0", "weighted_logsumexp", "float64", "a negative weight on the largest term",
           kernel=_own("weighted_logsumexp", [256, 7], [256, 7])),
    _entry("jax", "0.6.1", "0.6.2", "exp_of_nan_multiple", "float64", "a NaN constant",
           kernel=_own("exp_of_nan_multiple", [16, 67]), **_JIT),
    _entry("jax", "0.9.0", "0.9.1", "max", "float32", "NaN in a long reduction", "*one_nan*"),
    _entry("jax", "0.10.1", "0.10.2", "squared_lengths", "float32", "the tail of a long fused batch",
           kernel=_own("squared_lengths", [40000, 3], [3, 3]), **_JIT),
    _entry("jax", "0.4.33", "0.4.30", "asin", "complex64", "large complex input", "*large*"),
    _entry("jax", "0.4.38", "0.4.33", "gelu", "float32", "the negative tail", "*negative*"),
    _entry("jax", "0.10.0", "0.9.2", "cbrt", "float64", "very large input", "*spread*"),
    _entry("onnxruntime", "1.27.0", "1.26.0", "layer_norm", "float32", "a constant row", "*constant*"),
    _entry("onnxruntime", "1.27.0", "1.26.0", "layer_norm", "float32", "a large mean", "*offset*"),
    _entry("onnxruntime", "1.20.1", "1.21.0", "sin", "float64", "next to a root", "*hard*"),
    _entry("jax", "0.10.2", "0.10.1", "heaviside", "float32", "NaN", "*special*"),

    _slow("numpy", "1.24.4", "1.25.0", "sin", "float64", "contiguous, with AVX-512"),
    _slow("numpy", "1.26.4", "2.0.0", "argpartition", "float64", "sorted data", "*sorted*"),
    _slow("numpy", "2.2.6", "2.3.0", "unique_values", "int64", "distinct values", "*spread*"),
    _slow("numpy", "2.3.0", "2.2.6", "matmul", "float64", "a strided operand", "*step2*"),
    _slow("scipy", "1.14.1", "1.15.0", "logsumexp", "float64", "a tiny array", "*/64/*"),
    _slow("scipy", "1.15.3", "1.16.3", "logsumexp", "float64", "a large array", "*x256/*"),
    _slow("onnxruntime", "1.20.1", "1.21.0", "clip", "int64", "a lower bound alone", "*max=None*"),
    _slow("onnxruntime", "1.20.1", "1.21.0", "local_response_norm", "float32", "contiguous"),
    _slow("jax", "0.4.31", "0.4.33", "softmax", "float32", "contiguous", "*x256/*", **_JIT),
    _slow("jax", "0.4.31", "0.4.33", "looped_maximum", "float32", "scalar steps in a loop",
          kernel=_own("looped_maximum", [20000]), **_JIT),
    _slow("jax", "0.4.31", "0.4.33", "chained_products", "float64", "small products in a loop",
          kernel=_own("chained_products", [2000, 3, 3]), **_JIT),
    _slow("jax", "0.7.2", "0.8.2", "roughness", "float32", "a reduction over slices",
          kernel=_own("roughness", [96, 96, 96]), **_JIT),

    _entry("torch", None, "2.13.0", "gelu", "float32", "NaN at infinity", "*/special"),
    _entry("torch", None, "2.13.0", "gelu", "float32", "overflow near the largest value", "*/sweep"),
    _entry("torch", None, "2.13.0", "gelu", "float32", "the negative tail", "*/negative"),
    _entry("torch", None, "2.13.0", "vector_norm", "float32", "a long reduction", "*/2100013/*"),
    _entry("torch", None, "2.13.0", "vector_norm", "float32", "squares overflow", "*spread*"),
    _entry("torch", None, "2.13.0", "layer_norm", "float32", "squares overflow", "*spread*"),
    _entry("torch", None, "2.13.0", "remainder", "float32", "an infinite divisor", "*special*", **_JIT),
    _entry("torch", None, "2.13.0", "cosh", "float32", "just short of overflow", "*hard*", **_JIT),
    _entry("torch", None, "2.13.0", "expm1", "float32", "tiny input", "*tiny*", **_JIT),
    _entry("torch", None, "2.13.0", "atanh", "float32", "tiny input", "*tiny*", **_JIT),
    _entry("torch", None, "2.13.0", "erfinv", "float64", "next to 1", "*hard*", **_JIT),
    _entry("jax", None, "0.10.2", "log1p", "float64", "a band near −0.414", "*/negative"),
    _entry("onnxruntime", None, "1.32.0", "max", "float32", "a lost NaN", "*special*"),
    _entry("onnxruntime", None, "1.32.0", "elu", "float32", "tiny input", "*tiny*"),
    _entry("onnxruntime", None, "1.32.0", "sum", "float32", "a long reduction", "*/2100013/*"),
    _entry("numpy", None, "2.4.6", "log1p", "complex128", "tiny complex input", "*tiny*"),
    _entry("numpy", None, "2.4.6", "sum", "float16", "a long outer axis", "*8209x2*"),
]  # fmt: skip
