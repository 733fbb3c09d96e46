"""A case's input arrays, made from its id and a seed. Each has a leading axis for the draws."""

import math

import numpy as np
import xxhash

from opgauge import dtypes
from opgauge.cases.case import GIVEN, Case
from opgauge.cases.input_classes import Request, generators, uniform_range
from opgauge.cases.patterns import arranged
from opgauge.dtypes import Array

EXHAUSTIVE_PREFIX = "all-"
EXHAUSTIVE_CHUNK = 2**22
# Exact in every float dtype, so that no framework's way of rounding a scalar counts as error.
SCALARS = {"float": (2.5, 0.375, 3.0), "integer": (3, 2, 5)}
UPSTREAM_LENGTH = 4099


def make_inputs(case: Case, seed: int = 0, *, flushes: bool = False) -> list[Array]:
    """One array for each operand; for a gradient, then the values that the upstream gradient repeats.

    A device that `flushes` gets no subnormal: it may read one as zero in one instruction and not in the next.
    """
    case_seed = xxhash.xxh3_64_intdigest(case.inputs_id.encode(), seed)
    rng = np.random.Generator(np.random.SFC64(case_seed))
    with np.errstate(all="ignore"):
        arrays = [_operand(case, position, rng, case_seed) for position in range(len(case.operands))]
        arrays = arranged(case, arrays, rng)
    arrays = [_repeated(array, each.layout) for array, each in zip(arrays, case.operands, strict=True)]
    if flushes:
        arrays = [dtypes.flushed(array, each.dtype) for array, each in zip(arrays, case.operands, strict=True)]
    if case.gradient:
        upstream = rng.standard_normal((case.draws, UPSTREAM_LENGTH))
        if case.options.get("upstream") == "mean":
            upstream[:] = 1 / max(math.prod(np.broadcast_shapes(*case.shapes)), 1)
        arrays.append(dtypes.rounded(_repeated(upstream, case.upstream_layout), case.dtype))
    return arrays


def _repeated(array: Array, layout: str) -> Array:
    """A stride of 0 can only show values that repeat: along the first axis of each draw, or along all."""
    if not layout.startswith("broadcast"):
        return array
    first = array[(slice(None), *[slice(1)] * (array.ndim - 1 if layout == "broadcast_all" else 1))]
    return np.broadcast_to(first, array.shape).copy()


def _operand(case: Case, position: int, rng: np.random.Generator, case_seed: int) -> Array:
    operand, role = case.operands[position], case.op.inputs[position]
    shape = (case.draws, *operand.shape)
    if case.literal is not None:
        wide = complex if operand.dtype in dtypes.COMPLEX else float if dtypes.is_inexact(operand.dtype) else object
        return dtypes.rounded(np.array(case.literal[position], wide), operand.dtype)[None]
    if case.values == GIVEN and case.op.example and position < len(case.op.example.arrays):
        return dtypes.rounded(case.op.example.arrays[position], operand.dtype)[None]
    if operand.scalar or (not operand.shape and "scalar" in case.options):
        usual = SCALARS["float" if dtypes.is_inexact(operand.dtype) else "integer"]
        values = np.resize(case.options.get("scalar", usual), shape)
    elif role.draw is not None:
        values = np.stack([role.draw(rng, operand.shape, case.shapes) for _ in range(case.draws)])
        if role.padding and role.padding in case.keywords:
            values.reshape(case.draws, -1)[:, 1::3] = case.keywords[role.padding]
    elif math.prod(shape) == 0:
        values = np.zeros(shape)
    elif limits := uniform_range(case.values):
        values = rng.uniform(*limits, shape)
        if operand.dtype in dtypes.COMPLEX and (position or not case.values.startswith("real-")):
            values = values + 1j * rng.uniform(*limits, shape)
    elif (patterns := _bit_patterns(case, operand.dtype)) is not None:
        return patterns[None]
    else:
        values = _from_class(case, position, rng, case_seed)
    array = dtypes.rounded(values, operand.dtype)
    return np.ascontiguousarray(role.repair(array) if role.repair else array)


def _bit_patterns(case: Case, dtype: str) -> Array | None:
    if case.values.startswith(EXHAUSTIVE_PREFIX):
        start = int(case.values.removeprefix(EXHAUSTIVE_PREFIX)) * EXHAUSTIVE_CHUNK
        patterns = np.arange(start, start + EXHAUSTIVE_CHUNK, dtype=np.uint32).view(np.float32)
    elif case.values == "sweep" and dtypes.is_narrow(dtype):
        target = dtypes.numpy_dtype(dtype)
        patterns = np.arange(256**target.itemsize, dtype=f"u{target.itemsize}").view(target)
    else:
        return None
    # No arithmetic makes a signalling NaN, and C lets a function treat one as it likes.
    patterns[np.isnan(patterns)] = np.nan
    return patterns


def _from_class(case: Case, position: int, rng: np.random.Generator, case_seed: int) -> Array:
    operand, role = case.operands[position], case.op.inputs[position]
    available = generators(operand.dtype)
    name = role.values or case.values
    name = name if name in available else "normal"

    # Classes think in rows, so the axis that the op works along goes last.
    axis = case.all_keywords.get("axis", -1)
    along = axis % len(operand.shape) if isinstance(axis, int) and operand.shape else None
    size = math.prod(operand.shape)
    row = size if along is None else operand.shape[along]
    real = dtypes.real_part(operand.dtype)
    request = Request(rng, (case.draws, size // row, row), real, case.op, case.terms, position, case_seed)

    values = available[name](request)
    if operand.dtype in dtypes.COMPLEX and name == "spread":
        # Normal magnitudes, whose squares may leave the range but whose parts can be added.
        limits = dtypes.precision(real)
        values = np.clip(np.abs(values), limits.smallest_normal / limits.eps, limits.largest / 4)
        values = values * np.exp(2j * np.pi * rng.random(values.shape))
    elif operand.dtype in dtypes.COMPLEX and name == "near_root":
        root = np.array(case.op.roots)[np.abs(values[..., None] - case.op.roots).argmin(axis=-1)]
        values = root + (values - root) * np.exp(2j * np.pi * rng.random(values.shape))
    elif operand.dtype in dtypes.COMPLEX and name != "near_overflow":
        # Off the real axis, where the branch cuts lie.
        values = values + 1j * available["normal" if name == "offset" else name](request)
    elif role.fold and name in ("normal", "sorted") and dtypes.is_inexact(operand.dtype):
        values = role.fold(values.astype(np.float64))
    if along is None:
        return values.reshape(case.draws, *operand.shape)
    others = operand.shape[:along] + operand.shape[along + 1 :]
    return np.moveaxis(values.reshape(case.draws, *others, row), -1, along + 1)
