"""The cases of a kernel with a signature of its own: its examples as given, and a module's state."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from opgauge import dtypes
from opgauge.cases.case import GIVEN, Case, Operand
from opgauge.catalogue.definition import Op
from opgauge.dtypes import Shape
from opgauge.suite.generation import differentiable, make_case, timed_cases

# For lossy and random ops and for validators, which say nothing of extreme inputs.
ORDINARY_CLASSES = ("normal", "positive", "negative")


def signature_cases(
    generate: Callable[..., Iterator[Case]],
    op: Op,
    dtype: str,
    forms: Collection[str],
    *,
    gradients: bool,
    exhaustive: bool,
) -> Iterator[Case]:
    """What `generate` makes of the arguments alone, each with the state added."""
    bare = _without_state(op)
    cases = [_given(bare, dtype)] if op.example else []
    if gradients and op.has_gradient and dtype in dtypes.FLOATS:
        # These have a gradient even where no argument has, as an embedding's do.
        starts = cases or [make_case(bare, dtype, setting, "normal") for setting in op.family.gradients]
        wanted = [_with_state(op, replace(case, gradient=differentiable(case)), True) for case in starts]
    else:
        wanted = []
    if op.classes != ():
        cases += map(_keeping_given, generate(bare, dtype, forms, gradients=gradients, exhaustive=exhaustive))
    if op.signature and op.signature.untrusted and not op.signature.random:
        cases += [replace(case, options={"calls": "repeated"}, draws=1) for case in cases[:1]]
    for case in cases:
        whole = _with_state(op, case, bool(case.gradient) and case.gradient == differentiable(case))
        if whole.gradient or not case.gradient:
            yield whole
    yield from (case for case in wanted if case.gradient)


def timed_signature_cases(
    op: Op, dtype: str, shapes: Sequence[Shape], *, gradients: bool, own_shapes: bool
) -> list[Case]:
    bare = _without_state(op)
    if not op.example:
        cases = timed_cases(bare, dtype, shapes, gradients=gradients, own_shapes=own_shapes)
        return [_with_state(op, case, bool(case.gradient)) for case in cases]
    case = replace(_given(bare, dtype), timed=True)
    backward = _with_state(op, replace(case, gradient=differentiable(case)), True)
    return [_with_state(op, case, False), *([backward] if gradients and op.has_gradient and backward.gradient else [])]


def _given(bare: Op, dtype: str) -> Case:
    assert bare.example is not None
    case = make_case(bare, dtype, bare.family.settings[0]._replace(draws=1), GIVEN)
    pairs = zip(case.operands, bare.example.layouts, strict=True)
    return replace(case, operands=tuple(operand._replace(layout=layout) for operand, layout in pairs))


def _keeping_given(case: Case) -> Case:
    """What an example's other cases keep, they keep in its own layout: a broadcast would change its values."""
    if case.op.example is None:
        return case
    operands = [
        operand._replace(layout=layout) if role.draw or (role.repair and "broadcast" in operand.layout) else operand
        for operand, role, layout in zip(case.operands, case.op.inputs, case.op.example.layouts, strict=True)
    ]
    return replace(case, operands=tuple(operands))


def _without_state(op: Op) -> Op:
    assert op.signature is not None
    return replace(op, inputs=op.inputs[: len(op.inputs) - op.signature.state])


def with_state(op: Op, case: Case) -> Case:
    return _with_state(op, case, False)


def _with_state(op: Op, case: Case, differentiated: bool) -> Case:
    assert op.signature is not None
    first = len(case.operands)
    state = [Operand(role.dtype or case.dtype, role.shape) for role in op.inputs[first:]]
    trained = [index for index, role in enumerate(op.inputs) if differentiated and index >= first and not role.constant]
    return replace(case, op=op, operands=(*case.operands, *state), gradient=(*case.gradient, *trained))
