"""Products of matrices, their factorisations, and Fourier transforms."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.fft

from opgauge.calls.call import Keywords, Shapes
from opgauge.catalogue import factorisations, undefined
from opgauge.catalogue.definition import (
    ACCUMULATED,
    EXACT,
    ROUNDED,
    Combination,
    Definition,
    Family,
    Input,
    Result,
    Setting,
    further,
)
from opgauge.catalogue.factorisations import transposed
from opgauge.catalogue.families import GRID, MODERATE_CLASSES, ROWS, SMALL, TIMED_SHAPES, last_length, shaped, single
from opgauge.catalogue.places import ANY, WEIGHT
from opgauge.dtypes import COMPLEX, FLOAT8, FLOATS, INEXACT, NUMBERS
from opgauge.numerics.formats import Array, Shape

WIDE = ("float32", "float64")


def _orthonormal(rng: np.random.Generator, shape: Shape) -> Array:
    return np.linalg.qr(rng.standard_normal(shape))[0]


def _spectrum(rng: np.random.Generator, shape: Shape) -> Array:
    """Values from 0.5 to 2, kept apart so that each eigenvector is well defined."""
    size = shape[-1]
    return np.asarray(0.5 + 1.5 * (np.arange(size) + rng.uniform(0.3, 0.7, (*shape[:-2], 1, size))) / size)


def _well_conditioned(rng: np.random.Generator, shape: Shape, shapes: Shapes) -> Any:
    return _orthonormal(rng, shape) * _spectrum(rng, shape) @ _orthonormal(rng, (*shape[:-2], shape[-1], shape[-1]))


def _positive_definite(rng: np.random.Generator, shape: Shape, shapes: Shapes) -> Any:
    basis = _orthonormal(rng, shape)
    matrices = basis * _spectrum(rng, shape) @ transposed(basis)
    return (matrices + transposed(matrices)) / 2


def _signs(columns: Array) -> Array:
    """One sign for each column. A weighted sum decides, since a single entry may be near zero."""
    weights = np.cos(np.arange(columns.shape[-2]) * 1.7)[:, None]
    return np.where((columns * weights).sum(axis=-2, keepdims=True) < 0, -1, 1)


def _canonical_qr(q: Array, r: Array) -> tuple[Array, ...]:
    signs = np.sign(np.diagonal(r, axis1=-2, axis2=-1))
    return q * signs[..., None, :], r * signs[..., :, None]


def _canonical_svd(u: Array, values: Array, vh: Array) -> tuple[Array, ...]:
    return u * _signs(u), values, vh * transposed(_signs(u))


def _slogdet(matrices: Array) -> tuple[Array, Array]:
    determinant = factorisations.det(matrices)
    return np.sign(determinant), np.log(np.abs(determinant))


def _pinv(matrices: Array) -> Array:
    return factorisations.solve(transposed(matrices) @ matrices, transposed(matrices))


def _matrix_norm(x: Array, ord: Any) -> Any:
    if ord == "fro":
        return np.sqrt((x * x).sum(axis=(-2, -1)))
    return np.abs(x).sum(axis=-2 if ord == 1 else -1).max(axis=-1)


def _pair(shape: Shape) -> Shapes:
    return shape, shape


def _square(expand: Callable[[Shape], Shapes]) -> Family:
    family = shaped(expand, (256, 5, 5), (33, 33), (1, 1), gradient=(11, 5, 5), timed=[(64, 64)],
                    terms=lambda shapes, keywords: shapes[0][-1] ** 2)  # fmt: skip
    return replace(family, fits=lambda shape: len(shape) > 1 and shape[-1] == shape[-2])


def _decomposition(name: str, reference: Any, family: Family, draw: Any, outputs: int = 1, **rest: Any) -> Definition:
    inputs = (Input(draw=draw), *[WEIGHT] * (len(family.settings[0].shapes) - 1))
    result: tuple[Result, ...] = ("same",)
    result *= outputs
    # Frameworks differ in how they share the gradient between the triangles of a symmetric input.
    smooth = outputs == 1 and draw is _well_conditioned
    return Definition(name, reference, family, ACCUMULATED, WIDE, inputs, result=result, classes=("normal",),
        differentiable=smooth, normwise=True, stacks=len(inputs) == 1, **rest)  # fmt: skip


def _transformed(shapes: Shapes, keywords: Keywords) -> int:
    axes = [keywords["axis"]] if "axis" in keywords else keywords["axes"] or range(len(shapes[0]))
    return math.prod(shapes[0][axis] for axis in axes)


def _mostly_padding(case: Combination) -> bool:
    """Rounding so few inputs moves the result by less than the steps of a longer transform do."""
    return (case.all_keywords.get("n") or 0) > 8 * case.terms


def _transform(name: str, kinds: tuple[str, ...], result: Any) -> Definition:
    keywords: Keywords = {"n": None, "axis": -1, "norm": "backward"}
    variants: list[Keywords] = [{"n": 48}, {"n": 101}, {"axis": 0}]
    if name.endswith("n"):
        keywords, variants = {"axes": None, "norm": "backward"}, [{"axes": (0,)}]
    variants += [{"norm": "ortho"}, {"norm": "forward"}]
    return Definition(name, getattr(scipy.fft, name), _SIGNALS, ACCUMULATED, kinds, keywords=keywords,
        variants=variants, result=(result,), classes=("normal", "positive", "tiny", "large"), differentiable=False,
        pointless=_mostly_padding)  # fmt: skip


def _matmul_flops(shapes: Shapes, keywords: Keywords) -> float:
    return 2.0 * math.prod(shapes[0]) * (shapes[1][-1] if len(shapes[1]) > 1 else 1)


_MATMUL = Family(
    [
        Setting(((33, 67), (67, 35)), values=None),
        Setting(((17, 2053), (2053, 19)), values=("normal", "positive", "constant"), dtypes=FLOATS),
        Setting(((3, 9, 17), (3, 17, 11))),
        Setting(((2, 1, 9, 17), (3, 17, 11))),
        Setting(((256, 67), (67,))),
        Setting(((67,), (67, 256))),
        Setting(((67,), (67,)), draws=256, dtypes=FLOATS),
        Setting(((0, 3), (3, 4))),
        Setting(((3, 0), (0, 4))),
        Setting(((1, 1), (1, 1)), draws=8),
        further(((2, 16, 32), (2, 32, 16)), dtypes=FLOATS),  # fills whole tiles, as a kernel's fast path may ask
        further(((1, 67), (67, 35)), dtypes=FLOATS),
    ],
    gradients=[Setting(((16, 17), (17, 19))), further(((2, 3, 4), (2, 4, 5)))],
    timed=[Setting(((size, size), (size, size))) for size in (8, 64, 256)],
    expand=lambda shape: (shape, (shape[-1], shape[-1])),
    refused=[Setting(((3, 4), (5, 6)))],
    terms=last_length,
    flops=_matmul_flops,
)
_VECDOT = shaped(_pair, ROWS, Setting((ROWS, (67,))), Setting(_pair((256, 1031)), values=("normal", "positive")),
                 Setting(_pair((67, 256)), {"axis": 0}), gradient=SMALL, timed=TIMED_SHAPES,
                 terms=lambda shapes, keywords: shapes[0][keywords["axis"]])  # fmt: skip
_MATRICES = shaped(single, (256, 7, 9), (5, 5), gradient=(4, 7, 9), timed=[(256, 256)], terms=last_length)
_SQUARE = _square(single)
_SYSTEMS = _square(lambda shape: (shape, (*shape[:-1], 3)))
_TALL = replace(_SQUARE, settings=[Setting(((64, 9, 5),)), Setting(((33, 17),))])
_SIGNALS = shaped(single, (16, 64), GRID, (2, 4099), (3, 6, 15), timed=TIMED_SHAPES, terms=_transformed)
_PRODUCT: Mapping[str, Any] = {"inputs": (ANY, ANY), "undefined": undefined.sum_may_overflow}
_OFFSET: Mapping[str, Any] = {"keywords": {"offset": 0}, "variants": [{"offset": 2}, {"offset": -1}]}

OPS = [
    Definition("matmul", np.matmul, _MATMUL, ACCUMULATED, NUMBERS + FLOAT8, operator="@", **_PRODUCT),
    Definition("vecdot", lambda x, y, axis: (np.conj(x) * y).sum(axis), _VECDOT, ACCUMULATED, INEXACT,
        keywords={"axis": -1}, **_PRODUCT),
    Definition("tensordot", np.tensordot,
       shaped(lambda shape: (shape, (*shape[-2:], 19)), (17, 7, 9), Setting(((17, 7, 9), (9, 5)), {"axes": 1}),
              gradient=(13, 4, 5), timed=[(64, 16, 16)], terms=lambda shapes, keywords: math.prod(shapes[1][:-1])),
       ACCUMULATED, INEXACT, keywords={"axes": 2}, **_PRODUCT),
    Definition("outer", np.multiply.outer,
        shaped(lambda shape: (shape[:1], shape[-1:]), (33, 67), (0, 3), gradient=(16, 17), timed=[(256, 256)]), ROUNDED,
        NUMBERS, (ANY, ANY)),
    Definition("cross", np.cross,
        shaped(lambda shape: _pair((*shape[:-1], 3)), (256, 3), gradient=(86, 3), timed=[(2000, 3)]), ACCUMULATED,
        inputs=(ANY, ANY), classes=("normal", "positive", "ties", "near_one")),
    Definition("matrix_transpose", transposed, _MATRICES, EXACT, NUMBERS),
    Definition("diagonal", lambda x, offset: np.diagonal(x, offset, -2, -1), _MATRICES, EXACT, NUMBERS, **_OFFSET),
    Definition("trace", lambda x, offset: np.trace(x, offset, -2, -1), _MATRICES, ACCUMULATED, INEXACT,
        undefined=undefined.sum_may_overflow, **_OFFSET),
    Definition("matrix_norm", _matrix_norm, _MATRICES, ACCUMULATED, keywords={"ord": "fro"}, classes=MODERATE_CLASSES,
        variants=[{"ord": 1}, {"ord": np.inf}], stacks=True),
    _decomposition("matrix_power", lambda x, n: np.linalg.matrix_power(x if n >= 0 else factorisations.inv(x), abs(n)),
                   _SQUARE, _well_conditioned, keywords={"n": 2}, variants=[{"n": n} for n in (0, 1, 5, -2)]),
    _decomposition("det", factorisations.det, _SQUARE, _well_conditioned),
    _decomposition("slogdet", _slogdet, _SQUARE, _well_conditioned, 2),
    _decomposition("inv", factorisations.inv, _SQUARE, _well_conditioned),
    _decomposition("solve", factorisations.solve, _SYSTEMS, _well_conditioned),
    _decomposition("pinv", _pinv, _TALL, _well_conditioned),
    _decomposition("cholesky", lambda x, upper: (transposed if upper else np.asarray)(factorisations.cholesky(x)),
                   _SQUARE, _positive_definite, keywords={"upper": False}, variants=[{"upper": True}]),
    _decomposition("qr", factorisations.qr, _TALL, _well_conditioned, 2, canonical=_canonical_qr),
    _decomposition("eigvalsh", lambda x: factorisations.eigh(x)[0], _SQUARE, _positive_definite),
    _decomposition("eigh", factorisations.eigh, _SQUARE, _positive_definite, 2,
                   canonical=lambda values, vectors: (values, vectors * _signs(vectors))),
    _decomposition("svdvals", lambda x: factorisations.svd(x)[1], _TALL, _well_conditioned),
    _decomposition("svd", factorisations.svd, _TALL, _well_conditioned, 3, canonical=_canonical_svd),
    *(_transform(name, COMPLEX, "complex") for name in ("fft", "ifft", "fftn", "ifftn")),
    *(_transform(name, WIDE, "complex") for name in ("rfft", "rfftn", "ihfft")),
    *(_transform(name, COMPLEX, "real") for name in ("irfft", "irfftn", "hfft")),
    *(Definition(name, getattr(np.fft, name), _SIGNALS, EXACT, INEXACT, keywords={"axes": None},
        variants=[{"axes": (-1,)}], classes=("normal",)) for name in ("fftshift", "ifftshift")),
]  # fmt: skip
