"""The lengths of a call's axes, by the names that its suite gives them."""

from opgauge.cases.case import Case
from opgauge.suite.model import Kernel


def named_sizes(case: Case, kernel: Kernel) -> dict[str, int]:
    if kernel.examples:
        built = {**(case.op.space.sizes if case.op.space else {}), **case.op.settings}
        return {name: built[name] for name, entry in kernel.sizes.items() if entry.values and name in built}
    shapes = case.argument_shapes
    for written in kernel.shapes:
        if list(map(len, written)) == list(map(len, shapes)):
            pairs = [pair for each in zip(written, shapes, strict=True) for pair in zip(*each, strict=True)]
            found = {name: length for name, length in pairs if isinstance(name, str)}
            if all(length == (found[name] if isinstance(name, str) else name) for name, length in pairs):
                return found
    return {}
