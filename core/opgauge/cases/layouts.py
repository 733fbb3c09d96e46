"""The ways that an operand can lie in memory, by name. The probe's `layouts` builds them."""

import re
from dataclasses import replace

from opgauge.cases.case import CONTIGUOUS, Case

_DESCRIPTIONS = {
    "transposed": "a transposed view",
    "fused": "a slice of a fused buffer",
    "step": "a strided view",
    "unaligned": "a view with an unaligned start",
    "broadcast": "a broadcast view",
    "swap": "a view with swapped axes",
    "fortran": "an array in Fortran order",
    "channels_last": "a channels-last array",
    "offset": "an offset view",
    "margin": "a corner of a larger buffer",
}
# With the least rank at which each differs from those before it. The most telling come first.
_GENERATED = {
    "transposed": 2, "fused": 2, "step2": 1, "unaligned": 1, "swap0-1": 3, "fortran": 3, "swap1-2": 4,
    "channels_last": 4, "broadcast": 2,
}  # fmt: skip
_LEAST_RANK = {**_GENERATED, CONTIGUOUS: 0, "fortran": 2, "channels_last": 3, "fused": 1}


def fits(layout: str, rank: int) -> bool:
    """Whether an array with this many axes can have the layout."""
    numbers = [int(each) for each in re.findall(r"\d+", layout)]
    if layout.startswith("swap"):
        return max(numbers) < rank
    return len(numbers) == rank if layout.startswith("margin") else rank >= _LEAST_RANK.get(layout, 1)


def layouts_for(rank: int) -> list[str]:
    return [layout for layout, least in _GENERATED.items() if rank >= least]


def describe_layout(layout: str) -> str:
    return next(text for name, text in _DESCRIPTIONS.items() if layout.startswith(name))


def laid_out(case: Case, layout: str, *, only: int | None = None) -> Case:
    """With the layout for each operand that can have it, or for one of them."""
    operands = []
    for index, (operand, role) in enumerate(zip(case.operands, case.op.inputs, strict=True)):
        # Broadcasting repeats values, which would undo what a generator has arranged.
        arranged = layout == "broadcast" and (role.draw or role.repair)
        chosen = only in (None, index) and fits(layout, len(operand.shape)) and not arranged
        operands.append(operand._replace(layout=layout) if chosen else operand)
    return replace(case, operands=tuple(operands))
