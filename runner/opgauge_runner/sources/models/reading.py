"""Scoring a pass's results as the probes send them, so that none has to be kept."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property, partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from opgauge.cases.trial import digest_of
from opgauge.numerics.formats import Array
from opgauge.numerics.sizes import median_size
from opgauge_runner.probe.model_messages import FREE_OUTPUT, Computed, LayerResult
from opgauge_runner.probe.models.tape import Tape
from opgauge_runner.sources.models.layer_errors import LayerErrors, layer_errors, pooled_errors
from opgauge_runner.sources.models.process import ModelFailure

_SAMPLED = 1024


class _Part(NamedTuple):
    errors: LayerErrors
    digest: str
    size: int
    sample: Array


class Reading:
    """What one version's layers gave in one pass."""

    def __init__(self, tape: Tape, dtype: str, scored: dict[object, _Part]) -> None:
        """The versions of one pass share what is `scored`, since most of their bits are the same."""
        self._tape, self._dtype, self._scored = tape, dtype, scored
        self._parts: dict[LayerResult, dict[str, _Part]] = defaultdict(dict)
        self.failure: ModelFailure | None = None

    def take(self, computed: Computed) -> None:
        result, key, tensor = computed
        has_bias = not result.gradient and result != FREE_OUTPUT
        digest = digest_of("", [tensor]) if tensor else ""
        if (known := (key, digest, has_bias)) not in self._scored:
            right = self._tape.read(key)
            actual = tensor.data if tensor else np.zeros_like(right)
            errors = layer_errors(actual, right, self._dtype, partial(self._size_before, key), bias=has_bias)
            if tensor is None:
                errors = errors._replace(distance=errors.distance._replace(worst="no gradient reaches it"))
            sample = actual.reshape(-1)[:: actual.size // _SAMPLED | 1].copy()
            self._scored[known] = _Part(errors, digest, actual.size, sample)
        self._parts[result][key] = self._scored[known]

    def _size_before(self, key: str) -> float:
        """Zeros may be what is left of terms like those of the tensor before them."""
        earlier = [each for each in takewhile(key.__ne__, self._tape.index) if "float" in self._tape.index[each].dtype]
        sizes = (median_size(self._tape.read(each)) for each in reversed(earlier))
        return next((each for each in sizes if 0 < each < 1e4), 1.0)

    def drop(self, results: Iterable[LayerResult]) -> None:
        for result in results:
            self._parts.pop(result, None)

    @cached_property
    def errors(self) -> dict[LayerResult, LayerErrors]:
        """Once the pass is over."""
        return {result: pooled_errors([each.errors for each in own.values()]) for result, own in self._parts.items()}

    def bits_changed(self, other: "Reading", results: Collection[LayerResult]) -> float | None:
        """Whether any are is known. How many is taken from a sample."""
        changed = count = 0.0
        for result in results:
            for key, part in self._parts[result].items():
                if before := other._parts.get(result, {}).get(key):
                    count += part.size
                    if before.digest != part.digest and part.size:
                        changed += max(float(np.mean(part.sample != before.sample)) * part.size, 1)
        return float(f"{changed / count:.3g}") if count else None
