"""How far a function's results move when its inputs are disturbed: by one rounding, or by next to nothing."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from opgauge.numerics.formats import Array

Named = Mapping[str, Array]

DRAWS = 6  # Gaussian; three draws of ±1 cancel too often
# float64 can resolve its own rounding only when that is magnified. A smooth function is linear at that scale.
MAGNIFICATION = 64
# Far below any rounding of float32, and far above that of float64: only a discontinuity answers to it.
_NUDGE = 2.0**-36
ABSORBED = 2.0**-23


def generator() -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(0))


@cache
def _gaussians() -> Array:
    """Drawing them anew would cost more than most references."""
    return np.random.Generator(np.random.SFC64(1)).standard_normal(2**20, np.float32)


def _noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    pool, size = _gaussians(), int(np.prod(shape))
    if size >= pool.size // 2:
        return np.resize(np.roll(pool, rng.integers(pool.size))[:-3], shape)  # an odd period, unlike any row's
    start = rng.integers(pool.size - size)
    return pool[start : start + size].reshape(shape)


def jittered(rng: np.random.Generator, array: Array, size: float) -> Array:
    """With each float changed by a Gaussian share of itself."""
    if array.dtype.kind == "c":
        return np.asarray(jittered(rng, array.real, size) + 1j * jittered(rng, array.imag, size))
    if array.dtype.kind != "f" or not size:
        return array
    factor = np.multiply(_noise(rng, array.shape), size, dtype=array.dtype)
    factor += 1
    return np.asarray(factor * array)


def nudged(arrays: Sequence[Array], steps: int, *, alike: bool) -> list[Array]:
    """Each float a hair off its value, zeros too, and the other way with negative `steps`.

    If `alike`, the elements of one array move together, so that equal ones stay equal and their ratios stay.
    """
    rng, moved = generator(), []
    for position, array in enumerate(arrays):
        step = steps * _NUDGE * (1 + position if alike else _noise(rng, array.shape).astype(float))
        is_float = array.dtype.kind in "fc"
        # A zero has no size of its own, and must stay far below the others.
        least = np.abs(array[np.isfinite(array) & (array != 0)]).min(initial=1) if is_float else 0
        moved.append(np.where(array == 0, step * least, _bounded(array) * (1 + step)) if is_float else array)
    return moved


def _bounded(array: Array) -> Array:
    """No nudge would break a tie among infinities, or in a row of NaN."""
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array
    array = np.where(np.isnan(array).all(-1, keepdims=True) & (array.ndim > 1 and array.shape[-1] > 1), np.inf, array)
    return np.where(np.isinf(array), np.sign(array) * 1e150, array)


def shifted(arrays: Sequence[Array], steps: int, *, alike: bool) -> list[Array]:
    """Like `nudged`, but by a rounding of 1, in which tiny inputs may be lost: exp() of them all is a tie."""
    rng = generator()
    return [
        array + steps * ABSORBED * (4 if alike else _noise(rng, array.shape)) if array.dtype.kind == "f" else array
        for array in arrays
    ]


def distances(values: Named, moved: Named) -> dict[str, Array]:
    """0 where either is no number, and where the shape has changed."""
    found = {}
    for name, value in values.items():
        other = moved.get(name)
        if other is None or other.shape != value.shape:
            found[name] = np.zeros(value.shape)
        elif value.dtype.kind in "fc":
            found[name] = distance = np.asarray(np.abs(other - value))
            distance[~np.isfinite(distance)] = 0
        else:
            found[name] = np.abs(other.astype(float) - value.astype(float))
    return found


def movement(values: Named, runs: Iterable[Named]) -> dict[str, Array]:
    """For each float, the spread of its Gaussian distances over the runs. For an integer, the largest."""
    totals, count = {name: np.zeros(value.shape) for name, value in values.items()}, 0
    for moved in runs:
        count += 1
        for name, distance in distances(values, moved).items():
            (np.add if values[name].dtype.kind in "fc" else np.maximum)(totals[name], distance, out=totals[name])
    spread = 1.25 / max(count, 1)  # from the mean size, since squares could leave the range
    return {name: each * spread if values[name].dtype.kind in "fc" else each for name, each in totals.items()}


def with_noise_if_constant(name: str, parameter: Array) -> Array:
    """A norm's weights start as ones, and a kernel that ignored them would pass. The name seeds the noise."""
    if not parameter.size or (parameter != parameter.flat[0]).any():
        return parameter
    noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(parameter.shape)
    return np.asarray(parameter + 0.25 * noise).astype(parameter.dtype)
