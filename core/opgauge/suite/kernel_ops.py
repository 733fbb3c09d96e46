"""The op that an entry under `kernels` stands for."""

import math
from dataclasses import replace
from typing import Protocol

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case, Operand
from opgauge.cases.inputs import make_inputs
from opgauge.cases.reference_values import evaluate
from opgauge.catalogue import families
from opgauge.catalogue.definition import ACCUMULATED, Family, Input, Keywords, Op, Reference, Setting, Shapes
from opgauge.catalogue.ops import CATALOGUE
from opgauge.dtypes import Shape
from opgauge.errors import OpgaugeError
from opgauge.suite.model import InputEntry, Kernel

POOLED_OUTPUTS = 256
_MOST_POOLED_INPUTS = 2**22
# A numerical gradient calls the reference four times for each input element. Larger ones are taken along directions.
MOST_GRADIENT_ELEMENTS = 600


class RepositoryCode(Protocol):
    """A repository's references and generators, which run in a process of their own."""

    def reference(self, kernel: str, path: str) -> tuple[Reference, str]:
        """The function, and a key that changes whenever its code may have."""

    def generator(self, kernel: str, path: str) -> Reference:
        """A function of a seed and a shape."""


def op_for(name: str, kernel: Kernel, code: RepositoryCode) -> Op:
    if kernel.reference:
        op = own_op(name, kernel, code, *code.reference(name, kernel.reference))
    else:
        op = CATALOGUE[kernel.op or name]
        op = replace(op, name=name, alias_of=kernel.op or "", variants=kernel.keywords or op.variants)
        # The suite's word that the kernel takes a keyword is as good as its signature's.
        op = replace(op, features=tuple(set(op.features).difference(*kernel.keywords)))
    if not kernel.shapes:
        return op
    all_shapes = [tuple(shapes) for shapes in kernel.shapes]
    settings = [Setting(shapes, values=None, draws=_draws(op, shapes)) for shapes in all_shapes]
    small = _small_enough_to_differentiate(op, all_shapes) if kernel.reference else all_shapes[0]
    fits = max(map(math.prod, small)) <= MOST_GRADIENT_ELEMENTS
    gradients = [Setting(small, values=families.GRADIENT_CLASSES)] if fits else []
    gradients += [Setting(shapes) for shapes in all_shapes if not (fits and shapes == small)]
    timed = [Setting(shapes) for shapes in all_shapes]
    return replace(op, family=replace(op.family, settings=settings, gradients=gradients, timed=timed, refused=()))


def own_op(name: str, kernel: Kernel, code: RepositoryCode, reference: Reference, key: str) -> Op:
    """With no settings yet."""
    first = tuple(kernel.shapes[0])
    entries = kernel.inputs or [InputEntry()] * len(first)

    def expand(shape: Shape) -> Shapes:
        if len(shape) != len(first[0]):
            return tuple(shape if own == first[0] else own for own in first)
        lengths = dict(zip(first[0], shape, strict=True))
        return tuple(shape if own == first[0] else tuple(lengths.get(n, n) for n in own) for own in first)

    def terms(shapes: Shapes, keywords: Keywords) -> int:
        return max((length for shape in shapes for length in shape[-1:]), default=1)

    defaults, *variants = kernel.keywords or [{}]
    return Op(
        name,
        reference,
        Family([], [], [], expand, terms=terms),
        ACCUMULATED,
        tuple(kernel.dtypes or dtypes.FLOATS),
        tuple(_input(name, entry, code) for entry in entries),
        defaults,
        variants,
        ("inferred",),
        reference_key=key,
    )


def _input(kernel: str, entry: InputEntry, code: RepositoryCode) -> Input:
    if entry.generator is None:
        return Input(dtype=entry.dtype, values=entry.values)
    generate = code.generator(kernel, entry.generator)
    # Indices and masks need no dtype beside their generator: what it returns says so.
    return Input(
        dtype=entry.dtype,
        draw=lambda rng, shape, shapes: generate(int(rng.integers(2**63)), shape),
        dtype_from_draw=entry.dtype is None,
    )


def _output_count(op: Op, shapes: Shapes) -> int:
    operands = tuple(
        Operand(role.dtype_in(op.dtypes[0], shape), shape) for role, shape in zip(op.inputs, shapes, strict=True)
    )
    case = Case(op, op.dtypes[0], operands, "normal")
    inputs = make_inputs(case)
    try:
        return sum(np.size(output) for output in evaluate(case, inputs))
    except OpgaugeError:
        return 0  # the cases of these shapes will be unjudged, and say why


def _draws(op: Op, shapes: Shapes) -> int:
    affordable = _MOST_POOLED_INPUTS // max(1, sum(map(math.prod, shapes)))
    return max(1, min(math.ceil(POOLED_OUTPUTS / (_output_count(op, shapes) or POOLED_OUTPUTS)), affordable))


def _small_enough_to_differentiate(op: Op, all_shapes: list[Shapes]) -> Shapes:
    """The smallest listed shapes; if too large, with fewer rows in every input that has the first one's."""
    shapes = min(all_shapes, key=lambda each: sum(map(math.prod, each)))
    lead = shapes[0]
    if math.prod(lead) <= MOST_GRADIENT_ELEMENTS or any(role.draw for role in op.inputs):
        return shapes
    rows = math.ceil(POOLED_OUTPUTS / math.prod(lead[1:]))
    return tuple((rows, *shape[1:]) if len(shape) == len(lead) and shape[0] == lead[0] else shape for shape in shapes)
