"""What a head's kernels are held to. A commit must not pass by changing that, so it is the base's where it can be."""

from collections.abc import Iterator

from opgauge.suite.model import Kernel, Suite
from opgauge.suite.sections import ToleranceEntry

# The keys of a kernel that say what its right answer is.
_DEFINING = ("op", "baseline", "validate", "reference", "examples", "init", "random", "inputs", "scratch")
_DEFAULT = ToleranceEntry(profile="default")


def held_suite(base: Suite, head: Suite, *, only_tolerances: bool = False) -> Suite:
    """The head's suite, in which each kernel that the base has too is defined as it was there."""
    kernels = dict(head.kernels)
    for name in kernels.keys() & base.kernels.keys():
        earlier, kernel = base.kernels[name], kernels[name]
        if not only_tolerances and (changed := set(changed_keys(name, earlier, kernel))):
            # Shapes and keywords that were written for another kind of definition need not fit the earlier one.
            is_alike = all(bool(getattr(earlier, key)) == bool(getattr(kernel, key)) for key in changed - {"scratch"})
            own = {key: getattr(earlier, key) for key in changed} if is_alike and "op" not in changed else vars(earlier)
            kernel = kernel.model_copy(update={**own, "call": kernel.call})
        if _tolerance(base, name) != _tolerance(head, name):
            kernel = kernel.model_copy(update={"tolerance": _tolerance(base, name)})
        kernels[name] = kernel
    return head.model_copy(update={"kernels": kernels, "tf32": base.tf32})


def changed_keys(name: str, earlier: Kernel, kernel: Kernel) -> Iterator[str]:
    for key in _DEFINING:
        default = name if key == "op" else None
        if (getattr(earlier, key) or default) != (getattr(kernel, key) or default):
            yield key


def tolerance_notes(base: Suite, head: Suite) -> Iterator[str]:
    if base.tf32 != head.tf32:
        yield f"The head changes tf32 from {base.tf32} to {head.tf32}; the base's is used."
    for name in (name for name in head.kernels if name in base.kernels):
        before, after = (_tolerance(suite, name).value for suite in (base, head))
        if before != after:
            yield f"The head changes the tolerance of {name} from {before} to {after}; the base's is used."


def _tolerance(suite: Suite, name: str) -> ToleranceEntry:
    return suite.kernels[name].tolerance or suite.tolerance or _DEFAULT


def dropped_kernels(base: Suite, head: Suite) -> dict[str, Kernel]:
    """Those that only the base lists. One whose function the head lists under a new name was renamed, and is not."""
    renamed = {kernel.call for name, kernel in head.kernels.items() if name not in base.kernels}
    return {name: each for name, each in base.kernels.items() if name not in head.kernels and each.call not in renamed}
