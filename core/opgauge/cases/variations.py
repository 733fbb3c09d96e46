"""Variations: each leads from a case to a neighbouring one. One list serves every kernel.

Each leaves alone the operands that it does not apply to. Those of sizes are in axes.py.
"""

from collections.abc import Callable
from dataclasses import replace

from opgauge import dtypes
from opgauge.calls import layouts
from opgauge.calls.call import Keywords, Shapes
from opgauge.calls.layouts import CONTIGUOUS
from opgauge.cases.case import GIVEN, Case, make_case
from opgauge.cases.indices import INDEX_DTYPES, moved_by
from opgauge.cases.inputs import NUDGES
from opgauge.catalogue.definition import Setting

Variation = Callable[[Case], Case]  # it raises OpgaugeError where the result would be no valid call


def with_values(case: Case, input_class: str) -> Case:
    return replace(case, values=input_class, draws=max(case.draws, 2) if input_class == "zero_blocks" else case.draws)


def with_layout(case: Case, layout: str, *, only: int | None = None) -> Case:
    """For each argument that can have it, or for one of them."""
    operands = list(case.operands)
    for index, role in enumerate(case.op.arguments):
        # Broadcasting repeats values, which would undo what a generator has arranged; nor can it be written to.
        is_ruled_out = layout == "broadcast" and (role.draw or role.repair or _may_be_written(case, index))
        if only in (None, index) and layouts.fits(layout, len(operands[index].shape)) and not is_ruled_out:
            operands[index] = operands[index]._replace(layout=layout)
    return replace(case, operands=tuple(operands))


def _may_be_written(case: Case, index: int) -> bool:
    signature = case.op.signature
    return bool(signature and index in signature.written + signature.scratch)


def with_upstream(case: Case, layout: str) -> Case:
    return replace(case, upstream_layout=layout) if case.gradient else case


def with_keywords(case: Case, keywords: Keywords) -> Case:
    """A setting's own keywords stay, since its shapes were chosen for them."""
    return replace(case, keywords={**keywords, **case.keywords})


def with_gradient(case: Case) -> Case:
    """By all operands that have one."""
    pairs = enumerate(zip(case.operands, case.op.inputs, strict=True))
    wanted = (index for index, (each, role) in pairs if each.dtype in dtypes.INEXACT and not role.constant)
    gradient = tuple(wanted)
    is_random = case.op.signature and case.op.signature.random
    return replace(case, gradient=gradient, draws=1 + 2 * NUDGES * len(gradient) if is_random and not case.timed else 1)


def with_shapes(case: Case, shapes: Shapes) -> Case:
    """Of the arguments. Where an axis is added or dropped, a layout that no longer fits goes."""
    resized = (
        each._replace(shape=shape, layout=layouts.fitted(each.layout, shape))
        for each, shape in zip(case.operands, shapes, strict=False)
    )
    values = "normal" if case.values == GIVEN and shapes != case.argument_shapes else case.values
    return replace(case, operands=(*resized, *case.operands[len(shapes) :]), values=values)


def with_indices(case: Case, move: str) -> Case:
    """One of INDEX_MOVES, or HIDDEN_TAILS."""
    if not (chosen := moved_by(case, move)):
        return case
    operands = tuple(
        each._replace(dtype=INDEX_DTYPES[each.dtype == "int32"]) if move == "other_width" and index in chosen else each
        for index, each in enumerate(case.operands)
    )
    return replace(case, operands=operands, options={**case.options, "indices": move})


def with_settings(case: Case, settings: Keywords) -> Case:
    """Flags, and the sizes of a function that builds whole calls. These may change the operands themselves."""
    assert case.op.adjust is not None
    op, old = replace(case.op.adjust(settings), tf32=case.op.tf32), case.op
    is_alike = op.listed == old.listed and len(op.arguments) == len(old.arguments)
    shapes = case.argument_shapes if is_alike else op.listed[0]
    made = make_case(op, case.dtype, Setting(shapes, case.keywords), "normal" if case.values == GIVEN else case.values)
    made = replace(made, origin=case.origin, mode=case.mode)
    return with_gradient(made) if case.gradient and op.has_gradient else made


def is_strided(case: Case) -> bool:
    used = {case.out_layout, case.upstream_layout, *(each.layout for each in case.operands)}
    return bool(used - {CONTIGUOUS, "resized"})


def ordinary(case: Case) -> Case:
    """The same call on packed, normal values."""
    operands = tuple(each._replace(layout=CONTIGUOUS) for each in case.operands)
    return replace(case, operands=operands, values="normal", upstream_layout=CONTIGUOUS, draws=1, literal=None)
