"""The distinct calls that a model makes to torch's dispatcher, each with its count and its time."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opgauge_runner.probe.model_messages import OpCall
from opgauge_runner.probe.models.loading import Model, dtype_name

_RUNS = 3  # the first warms up, and the least time counts


def _described(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        strides = value.stride() if value.layout == torch.strided else None
        return {"shape": value.shape, "dtype": dtype_name(value.dtype), "strides": strides}
    if isinstance(value, (list, tuple)):
        return [_described(each) for each in value]
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    is_plain = value is None or isinstance(value, (int, str)) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else str(value)


class _Recorder(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __init__(self, synchronize: Callable[[], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._synchronize = synchronize
        self.seconds: dict[str, list[float]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first op would import the compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        listed = func._schema.arguments
        given = {each.name: each.default_value for each in listed if each.has_default_value()}
        given |= {each.name: value for each, value in zip(listed, args)} | kwargs
        arguments = {each.name: _described(given.get(each.name)) for each in listed}
        call = json.dumps({"op": func._schema.name, "is_view": func.is_view, "arguments": arguments})
        self._synchronize()
        started = perf_counter()
        result = func(*args, **kwargs)
        self._synchronize()
        self.seconds.setdefault(call, []).append(perf_counter() - started)
        return result


def distinct_calls(model: Model, synchronize: Callable[[], None]) -> list[OpCall]:
    """Of the forward pass."""
    runs = []
    for _ in range(_RUNS):
        with model.restored(), torch.no_grad(), _Recorder(synchronize) as recorder:
            model()
        runs.append(recorder.seconds)
    return [
        OpCall(**json.loads(call), calls=len(times), seconds=min(sum(run[call]) for run in runs if call in run))
        for call, times in {**runs[-1], **runs[0]}.items()
    ]
