"""A case's input arrays, made from its id and a seed. Each has a leading axis for the draws."""

import math

import numpy as np
import xxhash

from opgauge import dtypes
from opgauge.cases.case import GIVEN, Case
from opgauge.cases.forms import in_form
from opgauge.cases.indices import with_other_indices
from opgauge.cases.input_classes import Draw, generator_for, uniform_range
from opgauge.cases.memory import refuse_if_too_large
from opgauge.cases.patterns import arranged
from opgauge.numerics.formats import Array, eps_of, is_inexact, is_narrow, precision, real_part, widened

EXHAUSTIVE_PREFIX = "all-"
EXHAUSTIVE_CHUNK = 2**22
# Exact in every float dtype, so that no framework's way of rounding a scalar counts as error.
SCALARS = {"float": (2.5, 0.375, 3.0), "integer": (3, 2, 5)}
UPSTREAM_LENGTH = 4099
NUDGES = 8  # of each operand of a random op, each up and down


def make_inputs(case: Case, seed: int = 0, *, flushes: bool = False) -> list[Array]:
    """One array for each operand; for a gradient, then the values that the upstream gradient repeats.

    A device that `flushes` gets no subnormal: it may read one as zero in one instruction and not in the next.
    """
    refuse_if_too_large(case)
    case_seed = xxhash.xxh3_64_intdigest(case.inputs_id.encode(), seed)
    rng = np.random.Generator(np.random.SFC64(case_seed))
    with np.errstate(all="ignore"):
        arrays = [_operand(case, position, rng, case_seed) for position in range(len(case.operands))]
        arrays = arranged(case, with_other_indices(case, arrays, rng), rng)
    arrays = [_repeated(array, each.layout) for array, each in zip(arrays, case.operands, strict=True)]
    if case.gradient and case.op.signature and case.op.signature.random and case.draws > 1:
        arrays = [_nudged(case, position, array, rng) for position, array in enumerate(arrays)]
    if flushes:
        arrays = [dtypes.flushed(array, each.dtype) for array, each in zip(arrays, case.operands, strict=True)]
    if case.gradient:
        upstream = rng.standard_normal((case.draws, UPSTREAM_LENGTH))
        if case.options.get("upstream") == "mean":
            upstream[:] = 1 / max(math.prod(np.broadcast_shapes(*case.shapes)), 1)
        arrays.append(dtypes.rounded(_repeated(upstream, case.upstream_layout), case.dtype))
    return arrays


def _nudged(case: Case, position: int, array: Array, rng: np.random.Generator) -> Array:
    """Every draw is the first one, but for those in which it is this operand's turn to move."""
    array = np.repeat(array[:1], len(array), 0)
    if position in case.gradient:
        first, point = 1 + 2 * NUDGES * case.gradient.index(position), widened(array[0, ...])
        steps = rng.choice([-1, 1], (NUDGES, *point.shape)) * np.abs(point) * eps_of(array.dtype.name) ** 0.4
        array[first : first + 2 * NUDGES] = np.stack([point + steps, point - steps], 1).reshape(-1, *point.shape)
    return array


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
        wide = complex if operand.dtype in dtypes.COMPLEX else float if is_inexact(operand.dtype) else object
        return dtypes.rounded(np.array(case.literal[position], wide), operand.dtype)[None]
    if role.example is not None and case.values == GIVEN:
        return np.repeat(dtypes.rounded(role.example, operand.dtype)[None], case.draws, 0)
    if operand.scalar or (not operand.shape and "scalar" in case.options):
        usual = SCALARS["float" if is_inexact(operand.dtype) else "integer"]
        values = np.resize(case.options.get("scalar", usual), shape)
    elif role.draw is not None:
        values = np.stack([role.draw(rng, operand.shape, case.shapes) for _ in range(case.draws)])
        if role.padding and role.padding in case.keywords:
            values.reshape(case.draws, -1)[:, 1::3] = case.keywords[role.padding]
    elif math.prod(shape) == 0:
        values = np.zeros(shape)
    elif role.form and role.example is not None:
        values = in_form(role.form, role.example, case.values, rng, shape)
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
    elif case.values == "sweep" and is_narrow(dtype):
        target = dtypes.numpy_dtype(dtype)
        patterns = np.arange(256**target.itemsize, dtype=f"u{target.itemsize}").view(target)
    else:
        return None
    # No arithmetic makes a signalling NaN, and C lets a function treat one as it likes.
    patterns[np.isnan(patterns)] = np.nan
    return patterns


def _from_class(case: Case, position: int, rng: np.random.Generator, case_seed: int) -> Array:
    operand, role = case.operands[position], case.op.inputs[position]
    name = role.values or case.values

    # Classes think in rows, so the axis that the op works along goes last.
    axis = case.all_keywords.get("axis", -1)
    along = axis % len(operand.shape) if isinstance(axis, int) and operand.shape else None
    size = math.prod(operand.shape)
    row = size if along is None else operand.shape[along]
    real = real_part(operand.dtype)
    draw = Draw(rng, (case.draws, size // row, row), real, case.op, case.terms, position, case_seed)

    values = generator_for(name, operand.dtype)(draw)
    if operand.dtype in dtypes.COMPLEX and name == "spread":
        # Normal magnitudes, whose squares may leave the range but whose parts can be added.
        limits = precision(real)
        values = np.clip(np.abs(values), limits.smallest_normal / limits.eps, limits.largest / 4)
        values = values * np.exp(2j * np.pi * rng.random(values.shape))
    elif operand.dtype in dtypes.COMPLEX and name == "near_root":
        root = np.array(case.op.domain.roots)[np.abs(values[..., None] - case.op.domain.roots).argmin(axis=-1)]
        values = root + (values - root) * np.exp(2j * np.pi * rng.random(values.shape))
    elif operand.dtype in dtypes.COMPLEX and name != "near_overflow":
        # Off the real axis, where the branch cuts lie.
        values = values + 1j * generator_for("normal" if name == "offset" else name, operand.dtype)(draw)
    elif role.fold and name in ("normal", "sorted") and is_inexact(operand.dtype):
        values = role.fold(values.astype(np.float64))
    if along is None:
        return values.reshape(case.draws, *operand.shape)
    others = operand.shape[:along] + operand.shape[along + 1 :]
    return np.moveaxis(values.reshape(case.draws, *others, row), -1, along + 1)
