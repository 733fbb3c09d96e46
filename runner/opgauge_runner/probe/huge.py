"""Calls on inputs of billions of elements, which are built on the device by repeating a small block of rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from opgauge_runner.probe.after_calls import Kept, distance
from opgauge_runner.probe.arguments import arguments_for, as_list, upstream_for
from opgauge_runner.probe.backends.base import Backend, Unsupported
from opgauge_runner.probe.functions import describe_error
from opgauge_runner.probe.guards import Guards
from opgauge_runner.probe.wire import Message, Tensor

_EVENLY_SPREAD = 16


def run_huge(backend: Backend, function: Callable[..., Any], call: Message, tensors: list[Tensor]) -> list[Tensor]:
    """Of each result, the one among several blocks that is farthest from what the small block alone gives."""
    block = call["shapes"][0][0]
    repeats = call["options"]["rows"] // block
    try:
        small = Kept(backend, _results(backend, function, call, tensors, 1)).copies
    except Exception as error:  # as where a row must fit one block of threads
        raise Unsupported(f"it does not take even {block} such rows: {describe_error(error)}") from None
    results = _results(backend, function, call, tensors, repeats)
    chosen = []
    for result, wanted in zip(results, small):
        shape = (repeats * block, *wanted.data.shape[1:])
        if tuple(result.shape) != shape:
            raise RuntimeError(f"its result has the shape {list(result.shape)}, not {list(shape)}")
        places = _places(repeats, [math.prod(each) for each in (wanted.data.shape, *call["shapes"])])
        blocks = Kept(backend, [result[at * block : (at + 1) * block] for at in places]).copies
        chosen.append(max(blocks, key=lambda each, wanted=wanted: distance(wanted, each)))  # type: ignore[misc]
    return chosen


def _results(
    backend: Backend, function: Callable[..., Any], call: Message, tensors: list[Tensor], repeats: int
) -> Sequence[Any]:
    block = call["shapes"][0][0]
    values = [
        backend.repeated(argument.value, repeats) if shape[:1] == [block] else argument.value
        for argument, shape in zip(arguments_for(backend, call, tensors, 0), call["shapes"])
    ]
    guards: Guards = backend.guards(call, True)
    if call["gradient"]:
        with guards.allocations():
            outputs, backward = backend.differentiate(function, values, call["gradient"])
        upstream = upstream_for(backend, tensors[-1], 0, [each[:block] for each in outputs])
        upstream = [backend.repeated(each, repeats) for each in upstream]
        with guards.allocations():
            results = backward(upstream)
    else:
        with guards.allocations():
            results = as_list(function(*values))
    backend.synchronize()
    if damage := guards.damage():
        raise RuntimeError(f"it {damage}")
    return results


def _places(repeats: int, sizes: Sequence[int]) -> list[int]:
    """The last, the first, those around where 32 bits of elements or of bytes end, and some between."""
    edges = [2**bits // size + step for bits in (29, 30, 31, 32) for size in filter(None, sizes) for step in (0, 1)]
    spread = range(0, repeats, -(-repeats // _EVENLY_SPREAD))
    return sorted({at for at in (*edges, *spread, repeats - 1) if at < repeats}, reverse=True)
