"""Making one case's calls and reading back what they did."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from opgauge.calls import layouts
from opgauge.calls.call import Call
from opgauge.calls.invariants import other_batches, shared_rows
from opgauge.calls.naming import named_leaves, outline_of
from opgauge.calls.results import Damage, Results, Tensor
from opgauge_runner.probe.after_calls import Kept, after_backward
from opgauge_runner.probe.arguments import (
    Placed,
    arguments_for,
    as_list,
    out_arrangement,
    same_bits,
    upstream_arguments,
)
from opgauge_runner.probe.backends.base import Backend, KernelRefused, Unsupported
from opgauge_runner.probe.devices import is_driver_error
from opgauge_runner.probe.differentiation import Differentiation
from opgauge_runner.probe.functions import Function, describe_error
from opgauge_runner.probe.guards import Guards
from opgauge_runner.probe.huge import run_huge
from opgauge_runner.probe.sampling import SEEDS, seed, thinned
from opgauge_runner.probe.tracing import Tracer
from opgauge_runner.probe.untrusted import Shortcut

_REPEATS = 4  # of a call that must be deterministic
_NO_SUCH_KEYWORD = ("takes no keyword", "unexpected keyword", "invalid keyword", "incompatible function arguments")


def run_call(
    backend: Backend,
    function: Function,
    call: Call,
    tensors: Sequence[Tensor],
    *,
    tracer: Tracer | None = None,
    watched: bool = True,
) -> Results:
    """What is not `watched` is trusted to leave no damage, as a baseline is."""
    calls = _Calls(backend, function, call, tensors, tracer, watched)
    try:
        with backend.fallbacks(function.call) if watched else contextlib.nullcontext(()) as fallbacks:
            draws = calls.draws()
    except Shortcut as shortcut:
        return Results(damage=shortcut.args)
    except AttributeError as error:
        if not call.signature and str(error).startswith(("module ", "type object ")):
            raise Unsupported(f"not in this release: {error}") from None
        raise
    except TypeError as error:
        if not call.signature and "keyword argument 'out'" in str(error):
            raise Unsupported(f"{call.op} has no out form here") from None
        # Compiled extensions have no signature to ask.
        if call.signature and call.keywords and any(sign in str(error) for sign in _NO_SUCH_KEYWORD):
            raise KernelRefused(f"the kernel does not take {', '.join(call.keywords)}") from None
        if "host_operand" in call.options:
            raise Unsupported(f"a NumPy array is not taken as an operand: {describe_error(error)}") from None
        raise
    finally:
        if tracer:
            calls.results.tf32 = tracer.tf32
            calls.results.trace = tracer.take()._replace(custom_ops=calls.custom_ops)
    results = calls.results
    results.tf32 = results.tf32 or backend.tf32_in_use()
    results.arrays = with_wide_indices(backend, call, _stacked(draws))
    if not call.signature:
        backend.check_native_result(call, list(results.arrays.values()))
    results.fallback = "; ".join(dict.fromkeys(fallbacks)) or None
    return results


def with_wide_indices(backend: Backend, call: Call, arrays: dict[str, Tensor]) -> dict[str, Tensor]:
    if not backend.narrow_indices:
        return arrays
    kinds = chain(call.result, repeat(call.result[-1]))
    indices = [name for (name, each), kind in zip(arrays.items(), kinds) if kind == "index" and each.dtype == "int32"]
    return arrays | {name: Tensor("int64", arrays[name].data.astype(np.int64)) for name in indices}


def _stacked(draws: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    if len(draws) == 1:
        return {name: Tensor(dtype, data[None]) for name, (dtype, data) in draws[0].items()}
    return {name: Tensor(each.dtype, np.stack([draw[name].data for draw in draws])) for name, each in draws[0].items()}


def returned_values(call: Call, result: Any) -> dict[str, Any]:
    """Arrays, and Python's own numbers and texts as Tensors."""
    if call.signature and not call.signature.returns:
        return {}
    found = {name: each for name, each in named_leaves(result, call.returned).items() if each is not None}
    for name, value in found.items():
        if isinstance(value, str):
            found[name] = Tensor("uint8", np.frombuffer(value.encode(), np.uint8))
        elif type(value) is float:  # C extensions return any scalar as one
            own = call.dtype if call.dtype in ("float16", "float64") else "float32"
            found[name] = Tensor.of(np.asarray(value, "float64" if "wide" in call.options else own))
        elif type(value) in (bool, int, complex):
            found[name] = Tensor.of(value)
    return found


class _Calls:
    """Those of one case. What they do beside giving arrays goes into `results`."""

    def __init__(
        self,
        backend: Backend,
        function: Function,
        call: Call,
        tensors: Sequence[Tensor],
        tracer: Tracer | None,
        watched: bool,
    ) -> None:
        self._backend, self._function, self._call, self._tensors = backend, function, call, tensors
        self._tracer, self._watched = tracer, watched
        self._is_random = bool(call.signature and call.signature.random)
        self.results = Results(unscored=dict(function.unscored))
        self.custom_ops: tuple[str, ...] = ()

    def draws(self) -> list[dict[str, Tensor]]:
        backend, call = self._backend, self._call
        if "rows" in call.options:
            return [run_huge(backend, self._function.call, call, self._tensors, returned_values)]
        # Guards cost more than a small call does, and each draw would meet them alike. A stray store keeps them on.
        first = self._draw(0, backend.guards(call) if self._watched else None)
        if "invariant" in call.options:
            self._damaged(self._broken_invariant(first.copies))
        if self._is_random and not (call.gradient or call.timed):
            others = [self._draw(0, None, value).copies for value in [*range(1, SEEDS), 0]]
            sampled = [
                {name: own._replace(data=thinned(own.data, own.numbers())) for name, own in each.items()}
                for each in (first.copies, *others)
            ]
            return [_stacked(sampled)]
        draws = [first.copies]
        for draw in range(1, call.draws):
            draws.append(self._draw(draw, backend.guards(call) if self.results.damage else None).copies)
            if draw == 1 and self._watched and self._is_overwritten(first):
                self._damaged(("shares_output", "the two share memory"))
        return draws

    def _is_overwritten(self, first: Kept) -> bool:
        try:
            return first.changed()
        except RuntimeError as error:
            # The CUDA graphs of torch.compile take an output back at the next call, and refuse whoever reads it then.
            if "output of CUDAGraphs that has been overwritten" not in str(error):
                raise
            return False

    def _broken_invariant(self, first: Mapping[str, Tensor]) -> Damage | None:
        call, own = self._call, {name: each.data for name, each in first.items()}

        def results_on(tensors: Sequence[Tensor]) -> dict[str, Any]:
            found = _Calls(self._backend, self._function, call, tensors, None, False)._draw(0, None)
            return {name: each.data for name, each in found.copies.items()}

        if "batched" not in call.options:
            again = (results_on(self._tensors) for _ in range(_REPEATS))
            name = next((name for each in again for name in own if not same_bits(own[name], each[name])), None)
            return ("not_deterministic", f"{name} differs between two calls on the same inputs") if name else None
        batched, tensors = call.options["batched"], list(enumerate(self._tensors))
        count = call.shapes[batched[0]][0]
        for where, rows in other_batches(count, call.options["batches"]):
            try:
                others = results_on(
                    [x._replace(data=x.data[:, rows].copy()) if at in batched else x for at, x in tensors]
                )
            except Exception as error:
                if is_driver_error(str(error)):
                    raise
                self.results.unscored["batch"] = f"rows were not compared {where}, as it raises {describe_error(error)}"
                continue
            for name, expected, found in shared_rows(own, others, rows, count):
                if not same_bits(expected, found):
                    return "depends_on_batch", f"a row of {name} has other bits {where} than in its batch of {count}"
        return None

    def _damaged(self, damage: Damage | None) -> None:
        self.results.damage = self.results.damage or damage

    @contextlib.contextmanager
    def _running(self, guards: Guards, draw: int) -> Iterator[None]:
        tracing = self._tracer.tracing() if self._tracer and not draw else contextlib.nullcontext()
        with guards.allocations(), tracing:
            yield
        self._backend.synchronize()

    def _draw(self, draw: int, given: Guards | None, random_seed: int = 0) -> Kept:
        backend, function, call, guards = self._backend, self._function, self._call, given or Guards()
        arguments = arguments_for(backend, call, self._tensors, draw, given)
        if self._is_random:
            seed(random_seed)
        target = arguments[0] if function.form == "inplace" and not call.gradient else None
        if call.gradient:
            kept = self._gradients(arguments, draw, guards)
        else:
            values = [argument.value for argument in arguments]
            if function.form == "out":
                target = _out_buffer(backend, function, call, self._tensors, draw, guards).dress(call.options, 0)
                values.append(target.value)
            with self._running(guards, draw + random_seed):
                result = function.call(*values)
            # An augmented operator may rebind its name instead of writing, as Python allows.
            if target and not (call.options.get("reads_result") or call.form == "augmented"):
                result = target.value
            kept = Kept(backend, self._named(result, arguments))
        free = {*call.written, *(call.signature.scratch if call.signature else ())}
        others = [index for index, each in enumerate(arguments) if index not in free and each is not target]
        # A baseline may write what was there already.
        changed = [
            at for at in others if arguments[at].changed() or (not self._watched and arguments[at].was_written())
        ]
        self.results.changed = tuple(sorted({*self.results.changed, *changed}))
        if any(
            each.changed(only_gaps=True) for each in [*filter(None, [target]), *(arguments[at] for at in call.written)]
        ):
            self._damaged(("writes_gaps", "memory between the output's elements was written"))
        self._damaged(guards.damage())
        self.custom_ops += tuple(guards.custom_ops)
        self.results.unscored |= guards.unchecked
        return kept

    def _named(self, result: Any, arguments: Sequence[Placed]) -> dict[str, Any]:
        call = self._call
        self.results.outline = outline_of(result, call.returned)
        return returned_values(call, result) | {call.names[index]: arguments[index].value for index in call.written}

    def _gradients(self, arguments: Sequence[Placed], draw: int, guards: Guards) -> Kept:
        backend, call = self._backend, self._call
        taking = Differentiation(backend, self._function.call, call, arguments, self._tensors, draw)
        with self._running(guards, draw):
            outputs, backward = taking.start(lambda result: self._named(result, arguments))
        forward = Kept(backend, outputs)
        upstream = upstream_arguments(backend, self._tensors[-1], draw, taking.differentiable, call.upstream_layout)
        with self._running(guards, draw):
            found = backward([each.value for each in upstream])
        gradients = Kept(backend, dict(zip(call.gradient_names, found)))
        if self._watched and not draw:
            scratch = bool(call.signature and call.signature.scratch)
            damage, unchecked = after_backward(backend, backward, upstream, forward, gradients, twice=not scratch)
            self._damaged(damage)
            self.results.unscored |= {"second backward": unchecked} if unchecked else {}
        # A kernel may take another path when it is to be differentiated.
        return gradients.after(forward) if call.signature else gradients


def _out_buffer(
    backend: Backend, function: Function, call: Call, tensors: Sequence[Tensor], draw: int, guards: Guards
) -> Placed:
    values = [argument.value for argument in arguments_for(backend, call, tensors, draw)]
    dtype, data = backend.to_numpy(as_list(function.call(*values, None))[0])
    shape, layout = out_arrangement(call.options, call.out_layout, data.shape)
    if (shape != data.shape or call.out_layout == "resized") and (call.signature or not backend.resizes_out):
        raise Unsupported("out= is not resized here")
    if "out_fill" in call.options:
        start = Tensor(dtype, np.empty(shape, data.dtype))
        start.as_array()[...] = call.options["out_fill"]
    elif dtype == "bool" and shape == data.shape:
        start = Tensor(dtype, np.asarray(~data))
    else:
        start = Tensor(dtype, layouts.poison(dtype, data, shape))
    return Placed(backend, start, layout, guard=partial(guards.around, name="out=") if shape == data.shape else None)
