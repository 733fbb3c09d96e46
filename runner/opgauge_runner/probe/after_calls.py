"""What a call leaves behind, beside its results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opgauge.calls.results import Damage, Tensor
from opgauge.numerics.formats import eps_of
from opgauge.numerics.sizes import relative_distance
from opgauge_runner.probe.arguments import Placed, same_bits
from opgauge_runner.probe.backends.base import Backend


class Kept:
    """Results, held as a caller would hold them, with a copy of what they were."""

    def __init__(self, backend: Backend, values: Mapping[str, Any]) -> None:
        self._backend, self._values = backend, dict(values)
        self.copies = {name: Tensor(dtype, data.copy()) for name, (dtype, data) in read_back(backend, values).items()}

    def changed(self) -> bool:
        now = read_back(self._backend, self._values)
        return not all(same_bits(each.data, self.copies[name].data) for name, each in now.items())

    def after(self, earlier: Kept) -> Kept:
        self.copies = earlier.copies | self.copies
        return self


def read_back(backend: Backend, values: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: each if isinstance(each, Tensor) else backend.to_numpy(each) for name, each in values.items()}


def after_backward(
    backend: Backend,
    backward: Callable[[list[Any]], list[Any]],
    upstream: Sequence[Placed],
    outputs: Kept,
    first: Kept,
    *,
    twice: bool,
) -> tuple[Damage | None, str | None]:
    """Any damage, and what could not be checked."""
    if any(each.changed() for each in upstream):
        return ("changes_upstream", "autograd may hand the same tensor to other nodes"), None
    if outputs.changed():
        return ("changes_output", "other nodes may have saved it"), None
    if not twice:
        return None, "a second backward pass was not checked, as the kernel has scratch arguments"
    try:
        second = [backend.to_numpy(each) for each in backward([each.value for each in upstream])]
    except Exception as error:
        if "modified by an inplace operation" in str(error):
            return ("changes_saved", "a second backward pass raises"), None
        return None, f"a second backward pass could not be checked, as it raises {type(error).__name__}"
    if any(_differs(*pair) for pair in zip(first.copies.values(), second)):
        return ("second_backward", "the first has changed what it saved"), None
    return None, None


def _differs(one: Tensor, other: Tensor) -> bool:
    """By far more than the order of atomic additions explains."""
    return not same_bits(one.data, other.data) and relative_distance(one.numbers(), other.numbers()) ** 2 > eps_of(
        one.dtype
    )
