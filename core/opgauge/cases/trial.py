"""A case with its inputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from opgauge import dtypes
from opgauge.calls.results import Tensor
from opgauge.cases.case import Case
from opgauge.cases.inputs import make_inputs
from opgauge.numerics import jitter
from opgauge.numerics.formats import Array, eps_of, is_inexact, widened


@dataclass(frozen=True, eq=False)
class Trial:
    case: Case
    inputs: Sequence[Array]  # one for each operand; for a gradient, then the values that the upstream gradient repeats
    flushes: bool = False  # the device takes subnormal numbers for zero

    @classmethod
    def of(cls, case: Case, seed: int, *, flushes: bool = False) -> "Trial":
        return cls(case, make_inputs(case, seed, flushes=flushes), flushes)

    def changed(self, inputs: Sequence[Array] | None = None, **changes: Any) -> "Trial":
        """With other inputs, or other fields of its case."""
        return Trial(replace(self.case, **changes), self.inputs if inputs is None else inputs, self.flushes)

    @cached_property
    def tensors(self) -> list[Tensor]:
        scalars = [operand.scalar and is_inexact(operand.dtype) for operand in self.case.operands] + [False]
        pairs = zip(self.inputs, scalars, strict=False)
        return [Tensor.of(array.astype(float) if is_scalar else array) for array, is_scalar in pairs]

    @cached_property
    def inputs_digest(self) -> str:
        """Of all that the right results depend on."""
        case = self.case
        return digest_of(
            f"{case.inputs_id} {case.all_keywords} {case.op.oracle.key} {self.flushes} {case.op.tf32}", self.tensors
        )

    @property
    def digest(self) -> str:
        return f"{self.inputs_digest} {self.case.id_in_any_mode}"


def digest_of(text: str, tensors: Iterable[Tensor]) -> str:
    digest = xxhash.xxh3_128(text.encode())
    for dtype, data in tensors:
        digest.update(f"{dtype}{data.shape}".encode())
        digest.update(data.reshape(-1).view("u1").data)
    return digest.hexdigest()


def jittered_inputs(trial: Trial, rng: np.random.Generator, roundings: float) -> list[Array]:
    """Each float moved by about that many of its own roundings. float8 is a storage format, and stays."""
    return [
        jitter.jittered(rng, widened(each), roundings * eps_of(each.dtype.name))
        if each.dtype.name in dtypes.INEXACT
        else each
        for each in trial.inputs
    ]
