"""Holding the samples of one entry of PyTorch's op database to their references."""

from collections.abc import Collection, Iterator

import numpy as np

from opgauge.cases.tolerances import Allclose, Compared, Tolerance, Ulp
from opgauge.numerics.distances import Distance, distance, pooled
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import FORMATS, TORCH_TOLERANCES, Array, narrowest, spacing, widened
from opgauge.numerics.sizes import median_size
from opgauge.records import Score
from opgauge.scoring.faults import faulty
from opgauge.thresholds import THRESHOLDS
from opgauge_runner.probe.opinfo_messages import OpEntry, OpSamples, Sample
from opgauge_runner.scoring.distance_scores import score_of

OPINFO = "torch-opinfo"


def expected_of(entry: OpEntry, reference: Sample, tolerance: Tolerance) -> Iterator[tuple[Expected, Array]]:
    """For each output, with the absolute error that it is allowed."""
    for dtype, (_, values), (_, movement) in zip(reference.dtypes, reference.outputs, reference.movements, strict=True):
        precision = narrowest(dtype) and narrowest(dtype, entry.dtype)
        if precision is None:
            # An index or a count that one rounding of the inputs would change has no right value.
            yield Expected(dtype, values, np.ones(values.shape), np.asarray(movement == 0)), np.zeros(values.shape)
            continue
        size = np.asarray(np.abs(widened(values)))
        # Algorithms that mix all their inputs bound the error of the whole, and leave dust where zeros belong.
        mixes = entry.name.startswith(("linalg.", "fft.")) or len(reference.dtypes) > 1 or (size == 0).any()
        unit = np.maximum(spacing(np.asarray(np.fmax(size, median_size(size) * mixes)), precision), movement)
        # So near to overflow, either a number or infinity will do.
        is_free = np.isfinite(size) & (size + THRESHOLDS.beyond_pytorch * unit > FORMATS[precision].largest)
        if isinstance(tolerance, Ulp | Allclose):
            allowed = tolerance.allowance(Compared(values, values, unit, precision))
        else:
            rtol, atol = np.maximum(TORCH_TOLERANCES.get(precision, (0, 0)), entry.allowed)
            allowed = atol + rtol * size + THRESHOLDS.beyond_pytorch * unit
        yield Expected(precision, values, np.asarray(unit), np.asarray(~is_free)), np.asarray(allowed)


@np.errstate(all="ignore")
def score_sample(entry: OpEntry, got: Sample, reference: Sample, tolerance: Tolerance) -> Distance | Score:
    """A score where the fault is not in the values."""
    where = f"on sample {reference.index}"
    if got.failure:
        return faulty("exception", f"{got.failure.detail}, {where}: {reference.summary}")
    shapes = [[list(each.data.shape) for each in sample.outputs] for sample in (got, reference)]
    if shapes[0] != shapes[1]:
        return faulty("shape", f"shapes {shapes[0]}, expected {shapes[1]}, {where}: {reference.summary}")
    if got.dtypes != reference.dtypes:
        return faulty("dtype", f"dtypes {got.dtypes}, expected {reference.dtypes}, {where}: {reference.summary}")
    pairs = zip(got.outputs, expected_of(entry, reference, tolerance), strict=True)
    found = pooled([distance(output.data, *each) for output, each in pairs] or [Distance()])
    return found._replace(worst=f"{found.worst}, {where}")


def score_entry(
    entry: OpEntry, got: OpSamples, references: OpSamples, keys: Collection[str], tolerance: Tolerance
) -> Score:
    """Over the samples with these keys."""
    if got.failure:
        kind, detail = got.failure
        return faulty(kind if kind in ("crash", "timeout") else "exception", detail)
    parts = []
    for key in (each for each in references.by_key if each in keys):
        found = score_sample(entry, got.by_key[key], references.by_key[key], tolerance)
        if isinstance(found, Score):
            return found
        parts.append(found)
    whole = pooled(parts)
    allowed = "what PyTorch's tests allow" if isinstance(tolerance, str) else str(tolerance)
    exact = not any(narrowest(*references.by_key[key].dtypes) for key in keys)
    return score_of(whole, passed=not whole.wrong_kind and (whole.share or 0) <= 1, exact=exact, allowed=allowed)


def usable_keys(samples: OpSamples) -> set[str]:
    return {key for key, each in samples.by_key.items() if not each.failure}


def unsupported_keys(samples: OpSamples) -> set[str]:
    return {key for key, each in samples.by_key.items() if each.failure and each.failure.kind == "unsupported"}
