"""Holding the samples of one entry of PyTorch's op database to their references."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from opgauge.cases.tolerances import Allclose, Tolerance, Ulp
from opgauge.numerics.formats import FORMATS
from opgauge.records import Fault, Score
from opgauge.scoring.faults import faulty
from opgauge_runner.probe.distances import (
    TORCH_TOLERANCES,
    Array,
    Distance,
    distance,
    narrowest,
    pooled,
    spacing,
    widened,
)
from opgauge_runner.probe.messages import Message
from opgauge_runner.scoring.distance_scores import score_of

OPINFO = "torch-opinfo"
# Beyond PyTorch's own tolerance, which is meant for two results of one precision and knows nothing of conditioning.
_ALLOWED_UNITS = 16


class OpEntry(NamedTuple):
    name: str
    dtype: str
    mode: str
    skip: str | None
    allowed: tuple[float, float]  # the rtol and atol that PyTorch grants it

    @property
    def op(self) -> str:
        return f"torch.{self.name.removeprefix('torch.')}"

    @property
    def id(self) -> str:
        return f"{OPINFO}/{self.name}/{self.dtype}" + ("" if self.mode == "eager" else f"/{self.mode}")


class Sample(NamedTuple):
    described: Message
    arrays: list[Array]


class Answer(NamedTuple):
    """What a probe said of an entry."""

    samples: Mapping[str, Sample] = {}  # by key
    fault: Fault | None = None
    detail: str = ""

    @property
    def usable(self) -> set[str]:
        return {key for key, sample in self.samples.items() if "dtypes" in sample.described}


class Yardstick(NamedTuple):
    """For one output."""

    values: Array
    unit: Array
    allowed: Array


def yardsticks(entry: OpEntry, reference: Sample, tolerance: Tolerance) -> Iterator[Yardstick]:
    names = reference.described["dtypes"]
    for dtype, values, movement in zip(names, reference.arrays, reference.arrays[len(names) :], strict=False):
        values = widened(values)
        size = np.abs(values)
        precision = narrowest(dtype) and narrowest(dtype, entry.dtype)
        if precision is None:
            # An index or a count that one rounding of the inputs would change has no right value.
            yield Yardstick(values, np.where(movement > 0, np.inf, 1), np.zeros(size.shape))
            continue
        unit = np.maximum(spacing(size, precision), movement)
        if entry.name.startswith(("linalg.", "fft.")) or len(names) > 1 or (size == 0).any():
            # Algorithms that mix all their inputs bound the error of the whole, and leave dust where zeros belong.
            typical = np.median(size[np.isfinite(size)]) if np.isfinite(size).any() else 0
            unit = np.maximum(unit, spacing(np.asarray(typical), precision))
        # So near to overflow, either a number or infinity will do.
        largest = FORMATS[precision].largest
        unit = np.where(np.isfinite(size) & (size + _ALLOWED_UNITS * unit > largest), np.inf, unit)
        if isinstance(tolerance, Ulp):
            allowed = unit * (tolerance.limit + 2.0**-8)
        elif isinstance(tolerance, Allclose):
            allowed = tolerance.atol + tolerance.rtol * size
        else:
            rtol, atol = np.maximum(TORCH_TOLERANCES.get(precision, (0, 0)), entry.allowed)
            allowed = atol + rtol * size + _ALLOWED_UNITS * unit
        yield Yardstick(values, unit, allowed)


def score_sample(entry: OpEntry, got: Sample, reference: Sample, tolerance: Tolerance) -> Distance | Score:
    """A score where the fault is not in the values."""
    where = f"sample {reference.described['index']}"
    inputs = reference.described["summary"]
    if "error" in got.described:
        return faulty("exception", f"{got.described['error']}, on {where}: {inputs}")
    with np.errstate(all="ignore"):
        expected = list(yardsticks(entry, reference, tolerance))
        shapes = [list(each.shape) for each in got.arrays], [list(each.values.shape) for each in expected]
        if shapes[0] != shapes[1]:
            return faulty("shape", f"shapes {shapes[0]}, expected {shapes[1]}, on {where}: {inputs}")
        if (names := got.described["dtypes"]) != reference.described["dtypes"]:
            return faulty("dtype", f"dtypes {names}, expected {reference.described['dtypes']}, on {where}: {inputs}")
        parts = [distance(widened(actual), *each) for actual, each in zip(got.arrays, expected, strict=True)]
    found = pooled(parts or [Distance()])
    return found._replace(worst=f"{found.worst}, on {where}")


def score_entry(entry: OpEntry, got: Answer, references: Answer, keys: Collection[str], tolerance: Tolerance) -> Score:
    """Over the samples with these keys."""
    if got.fault:
        return faulty(got.fault, got.detail)
    parts = []
    for key, reference in references.samples.items():
        if key in keys:
            found = score_sample(entry, got.samples[key], reference, tolerance)
            if isinstance(found, Score):
                return found
            parts.append(found)
    whole = pooled(parts)
    allowed = "what PyTorch's tests allow" if isinstance(tolerance, str) else str(tolerance)
    passed = not whole.wrong_kind and (whole.share or 0) <= 1
    exact = not any(narrowest(*references.samples[key].described["dtypes"]) for key in keys)
    return score_of(whole, passed=passed, exact=exact, allowed=allowed)
