"""A call as a CUDA graph. Reproducers carry this function as source."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def replayed(function: Callable[..., Any], cuda: Any, timed: bool = False) -> Callable[..., Any]:
    """Captures the call on other values than it is given, so that what it worked out on the host is stale.

    A `timed` one is captured once, and its later calls are replays alone.
    """
    import torch
    from torch.utils._pytree import tree_map_only

    kept: list[Any] = []

    def call(*inputs: Any) -> Any:
        if kept:
            kept[0].replay()
            return kept[1]
        # As flat memory, since a view may have gaps or repeats.
        memory = [x.new_empty(0).set_(x.untyped_storage()) for x in inputs if isinstance(x, torch.Tensor)]
        given = [each.clone() for each in memory]
        others = [x.roll(1) / 2 if x.is_floating_point() and x.element_size() > 1 else x for x in given]

        def fill(values: list[Any]) -> None:
            for target, source in zip(memory, values):
                target.copy_(source)

        fill(others)
        stream, graph = cuda.Stream(), cuda.CUDAGraph()
        stream.wait_stream(cuda.current_stream())
        with cuda.stream(stream):  # a first call may compile and tune, which a capture forbids
            function(*inputs)
        cuda.synchronize()
        fill(others)
        with cuda.graph(graph, stream=stream):
            result = function(*inputs)
        # Twice, so that what is cleared only outside the graph shows.
        for values in (others, given):
            fill(values)
            graph.replay()
        if timed:
            kept.extend([graph, result])
            return result
        return tree_map_only(torch.Tensor, torch.clone, result)  # its memory is the graph's

    return call
