"""All that a call produces: what it returns, the arguments that it writes, and its gradients, each by name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from opgauge.numerics.formats import Array, decoded

# NumPy itself has no such dtypes, so they travel as their bits.
BITS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}
# A dtype's `name` is computed in Python on every use.
_NAMES = {dtype: dtype.name for dtype in map(np.dtype, "hHiIlLqQefdgFDG")}

# What a call can leave behind beside its results, each with the words of its finding.
DAMAGE = {
    "changes_input": "changes memory that is not its output",
    "writes_gaps": "changes memory that is not its output",
    "past_the_end": "writes past the end of a buffer",
    "before_the_start": "writes before the start of a buffer",
    "shares_output": "overwrites the output of an earlier call",
    "changes_upstream": "changes its upstream gradient",
    "changes_output": "changes its output in the backward pass",
    "changes_saved": "changes a saved tensor in the backward pass",
    "second_backward": "gives another gradient on a second backward pass",
    "lazy_array": "returns no plain array",
    "unfinished": "returns before its work is finished",
    "remembers": "remembers an earlier output",
    "not_deterministic": "gives other bits on another call",
    "depends_on_batch": "gives a row other bits in another batch",
    "schema": "does what its schema does not declare",
    "fake_kernel": "differs from its fake kernel",
    "autograd_key": "has no kernel registered for autograd",
}
# "refused" by the kernel, and "unsupported" by the framework or the device. A call that was "skipped" says nothing of
# the kernel. A user's oracle is "broken" where it cannot be used as one.
FailureKind = Literal["exception", "crash", "timeout", "refused", "unsupported", "skipped", "bad_option", "broken"]
Damage = tuple[str, str]  # its kind, and the particulars


class Tensor(NamedTuple):
    """An array and the name of its dtype. For those in BITS, `data` holds the bits."""

    dtype: str
    data: Array

    @classmethod
    def of(cls, value: Any) -> Tensor:
        """From whatever NumPy can take as an array, ml_dtypes' dtypes included."""
        array = np.asarray(value)
        name = array.dtype.name if array.dtype.kind == "V" or array.itemsize == 1 else _NAMES.get(array.dtype)
        if name is None or (array.dtype.kind == "V" and name not in BITS):
            raise TypeError(f"the result is {type(value).__name__}, not an array of numbers")
        return cls(name, array.view(BITS[name]) if name in BITS else array)

    def as_array(self) -> Array:
        """A view in the dtype itself, for which the narrow ones need ml_dtypes."""
        if self.dtype not in BITS:
            return self.data
        import ml_dtypes

        return np.asarray(self.data.view(getattr(ml_dtypes, self.dtype)))

    def numbers(self) -> Array:
        """In a dtype of NumPy's own."""
        return decoded(self.dtype, self.data)


class Failure(NamedTuple):
    """Why there are no results."""

    kind: FailureKind
    detail: str


class Trace(NamedTuple):
    """The path that a call took through the repository's code."""

    # By file: the line before (minus its first line on entering a function), the line (0 on leaving), and 1, 2 or 3
    # for once, twice or more often.
    steps: Mapping[str, tuple[tuple[int, int, int], ...]] = {}
    # By file, on the lines that are watched: the line, a conditional jump's place in its code, and where it led.
    branches: Mapping[str, tuple[tuple[int, int, int], ...]] = {}
    launches: tuple[str, ...] = ()  # device kernels, each with its compile-time arguments
    numbers: tuple[float, ...] = ()  # those in the code that ran
    configurations: tuple[str, ...] = ()  # all that its autotuners have
    words: tuple[tuple[str, ...], ...] = ()  # groups that the code asks whether a value is among
    custom_ops: tuple[str, ...] = ()  # of torch.library


@dataclass
class Results:
    arrays: dict[str, Tensor] = field(default_factory=dict)  # each with a leading axis for the draws
    outline: Any = None  # what was returned, with {"array": name} in the place of each array
    changed: tuple[int, ...] = ()  # operands that it changed, although they are neither results nor scratch
    failure: Failure | None = None
    damage: Damage | None = None
    unscored: dict[str, str] = field(default_factory=dict)  # what cannot be judged, and why
    fallback: str | None = None  # how it ran, if not as it was asked to
    trace: Trace | None = None
    tf32: str = ""  # how it used TF32, where that is known

    @property
    def is_unsupported(self) -> bool:
        return self.failure is not None and self.failure.kind in ("refused", "unsupported")

    @property
    def is_wrapped(self) -> bool:
        """Whether its one output came in a list or tuple."""
        return isinstance(self.outline, list) and len(self.outline) == 1
