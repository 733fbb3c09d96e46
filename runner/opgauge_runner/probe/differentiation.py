"""A call that is to be differentiated, whatever it returns and whichever arguments it writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opgauge.calls.call import Call
from opgauge.calls.results import Tensor
from opgauge_runner.probe.arguments import Placed
from opgauge_runner.probe.backends.base import Backend, KernelRefused


class Differentiation:
    def __init__(
        self,
        backend: Backend,
        function: Callable[..., Any],
        call: Call,
        arguments: Sequence[Placed],
        tensors: Sequence[Tensor],
        draw: int,
    ) -> None:
        self._backend, self._function, self._call = backend, function, call
        self._values = [argument.value for argument in arguments]
        writable = [*call.written, *(call.signature.scratch if call.signature else ())]
        # Autograd lets nothing write to a leaf. So the leaf is a twin, which is copied into the argument.
        self._twins = {
            index: backend.to_native(Tensor(tensors[index].dtype, tensors[index].data[draw, ...]))
            for index in writable
            if index in call.gradient
        }
        self.differentiable: list[Any] = []  # the outputs, each of which gets an upstream gradient

    def start(self, named: Callable[[Any], dict[str, Any]]) -> tuple[dict[str, Any], Callable[[list[Any]], list[Any]]]:
        """The results by name, and the backward pass. `named` gives the results from what the call returned."""
        backend, call, found = self._backend, self._call, {}

        def flat(*inputs: Any) -> list[Any]:
            own = [backend.fed(self._values[at], each) if at in self._twins else each for at, each in enumerate(inputs)]
            histories = [backend.history(own[at]) for at in self._twins]
            found.update(named(self._function(*own)))
            arrays = [each for each in found.values() if not isinstance(each, Tensor)]
            # What a kernel wrote through a bare pointer has no gradient, though it still has its argument's.
            return [
                each.detach() if any(backend.history(each) is old for old in histories) else each for each in arrays
            ]

        inputs = [self._twins.get(index, value) for index, value in enumerate(self._values)]
        is_flat = call.signature is None or not backend.has_autograd
        self.differentiable, backward = backend.differentiate(
            self._function if is_flat else flat, inputs, list(call.gradient)
        )
        if is_flat:
            return named(self.differentiable), backward
        if call.signature and call.signature.own_backward and not backend.has_own_backward(self.differentiable):
            raise KernelRefused("it defines no backward pass")
        values = iter(self.differentiable)
        return {name: each if isinstance(each, Tensor) else next(values) for name, each in found.items()}, backward
