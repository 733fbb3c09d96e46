"""Calls on inputs of billions of elements, which are built on the device from a small block of rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgauge.calls.call import Call
from opgauge.calls.results import DAMAGE, Tensor
from opgauge.numerics.sizes import relative_distance
from opgauge_runner.probe.after_calls import Kept
from opgauge_runner.probe.arguments import arguments_for, upstream_for
from opgauge_runner.probe.backends.base import Backend, Unsupported
from opgauge_runner.probe.functions import describe_error

_EVENLY_SPREAD = 16

Naming = Callable[[Call, Any], dict[str, Any]]


def run_huge(
    backend: Backend, function: Callable[..., Any], call: Call, tensors: Sequence[Tensor], named: Naming
) -> dict[str, Tensor]:
    """Of each result, the one among several blocks that is farthest from what the small block alone gives."""
    if "last_of" in call.options:
        return _at_the_end(backend, function, call, tensors, named)
    block = call.shapes[0][0]
    repeats = call.options["rows"] // block
    try:
        small = Kept(backend, _results(backend, function, call, tensors, 1, named)).copies
    except Exception as error:  # as where a row must fit one block of threads
        raise Unsupported(f"it does not take even {block} such rows: {describe_error(error)}") from None
    chosen = {}
    for name, result in _results(backend, function, call, tensors, repeats, named).items():
        wanted = small[name].numbers()
        shape = (repeats * block, *wanted.shape[1:])
        if tuple(result.shape) != shape:
            raise RuntimeError(f"its result has the shape {list(result.shape)}, not {list(shape)}")
        places = _places(repeats, [math.prod(each) for each in (wanted.shape, *call.shapes)])
        blocks = list(Kept(backend, {str(at): result[at * block : (at + 1) * block] for at in places}).copies.values())
        chosen[name] = blocks[int(np.argmax([relative_distance(wanted, each.numbers()) for each in blocks]))]
    return chosen


def _results(
    backend: Backend, function: Callable[..., Any], call: Call, tensors: Sequence[Tensor], repeats: int, named: Naming
) -> dict[str, Any]:
    block = call.shapes[0][0]
    values = [
        backend.repeated(argument.value, repeats) if shape[:1] == (block,) else argument.value
        for argument, shape in zip(arguments_for(backend, call, tensors, 0), call.shapes)
    ]
    guards = backend.guards(call)
    if call.gradient:
        with guards.allocations():
            outputs, backward = backend.differentiate(function, values, list(call.gradient))
        upstream = upstream_for(backend, tensors[-1], 0, [each[:block] for each in outputs])
        upstream = [backend.repeated(each, repeats) for each in upstream]
        with guards.allocations():
            results = (named(call, outputs) if call.signature else {}) | dict(
                zip(call.gradient_names, backward(upstream))
            )
    else:
        with guards.allocations():
            results = named(call, function(*values)) | {call.names[index]: values[index] for index in call.written}
    backend.synchronize()
    if damage := guards.damage():
        raise RuntimeError(f"it {DAMAGE[damage[0]]}: {damage[1]}")
    return results


def _at_the_end(
    backend: Backend, function: Callable[..., Any], call: Call, tensors: Sequence[Tensor], named: Naming
) -> dict[str, Tensor]:
    """One operand is the last rows of a huge one, and another holds indices into that."""
    table, index = call.options["last_of"], call.options["indexed_by"]
    values = [argument.value for argument in arguments_for(backend, call, tensors, 0)]
    before = call.options["rows"] - call.shapes[table][0]
    values[table], values[index] = backend.preceded(values[table], before), values[index] + before
    returned = function(*values)
    backend.synchronize()
    results = named(call, returned) | {call.names[at]: values[at] for at in call.written}
    return Kept(
        backend, {name: each[before:] if each is values[table] else each for name, each in results.items()}
    ).copies


def _places(repeats: int, sizes: Sequence[int]) -> list[int]:
    """The last, the first, those around where 32 bits of elements or of bytes end, and some between."""
    edges = [2**bits // size + step for bits in (29, 30, 31, 32) for size in filter(None, sizes) for step in (0, 1)]
    spread = range(0, repeats, -(-repeats // _EVENLY_SPREAD))
    return sorted({at for at in (*edges, *spread, repeats - 1) if at < repeats}, reverse=True)
