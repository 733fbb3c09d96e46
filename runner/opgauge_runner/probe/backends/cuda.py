"""Timing on a CUDA device, and the settings that change its results."""

from __future__ import annotations

import gc
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from opgauge_runner.probe.clocks import Call

# Below this a block of launches measures the host, which cannot keep the device busy.
GRAPH_BELOW_SECONDS = 20e-6
CALLS_IN_GRAPH = 32
# Cycles of idle work that hold the device back while the host queues one call between its events.
_HEAD_START_CYCLES = 400_000
_THROTTLE_REASONS = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "thermal", 0x40: "thermal", 0x80: "power brake"}

cuda: Any = torch.cuda


class CudaClock:
    """Device events around a block of launches, a graph's replays, or each call where it needs preparing."""

    def __init__(self, call: Call, restore: Call | None, cache: str) -> None:
        self._call, self._cache = call, cache
        self._before_each = [step for step in (restore, _l2_buffer().zero_ if cache == "cold" else None) if step]
        self._graph: Any = None
        self._method = "device events"
        if not self._before_each and self._between_events(call, 8) / 8 < GRAPH_BELOW_SECONDS:
            self._capture()

    def seconds(self, calls: int) -> float:
        if self._before_each:
            return sum(self._prepared_call() for _ in range(calls))
        if self._graph is None:
            return self._between_events(self._call, calls)
        replays = -(-calls // CALLS_IN_GRAPH)
        return self._between_events(self._graph.replay, replays) * calls / (replays * CALLS_IN_GRAPH)

    def details(self) -> dict[str, str]:
        return {"clock": self._method, "cache": f"{self._cache} L2", **_clocks(), **autotuner_choices(self._call)}

    def _between_events(self, call: Call, calls: int) -> float:
        start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        start.record()
        for _ in range(calls):
            call()
        end.record()
        cuda.synchronize()  # of every stream, so that work on a side stream cannot spill into the next block
        return float(start.elapsed_time(end)) / 1e3

    def _prepared_call(self) -> float:
        for step in self._before_each:
            step()
        cuda._sleep(_HEAD_START_CYCLES)
        return self._between_events(self._call, 1)

    def _capture(self) -> None:
        graph = cuda.CUDAGraph()
        try:
            with cuda.graph(graph):
                for _ in range(CALLS_IN_GRAPH):
                    self._call()
        except RuntimeError:  # the kernel waits for the host, or copies to it
            cuda.synchronize()
            self._method = "device events; cannot be captured in a graph, so launches are included"
        else:
            self._graph, self._method = graph, "device events around a CUDA graph"


@cache
def _l2_buffer() -> Any:
    size = cuda.get_device_properties(cuda.current_device()).L2_cache_size
    return torch.empty(2 * size, dtype=torch.int8, device="cuda")


def cuda_peak_memory(call: Call) -> int:
    cuda.synchronize()
    cuda.reset_peak_memory_stats()
    before = cuda.memory_allocated()
    call()
    cuda.synchronize()
    return int(cuda.max_memory_allocated() - before)


def cuda_settings() -> dict[str, str]:
    matmul = torch.backends.cuda.matmul
    settings = {
        "cuda": torch.version.cuda,
        "driver": (_query("driver_version") or ["unknown"])[0],
        "tf32 in matmul": matmul.allow_tf32,
        "tf32 in cudnn": torch.backends.cudnn.allow_tf32,
        "float16 reduced-precision reduction": matmul.allow_fp16_reduced_precision_reduction,
        "bfloat16 reduced-precision reduction": matmul.allow_bf16_reduced_precision_reduction,
    }
    if "triton" in sys.modules:
        settings["triton"] = sys.modules["triton"].__version__
    return {name: str(value) for name, value in settings.items()}


def _query(fields: str) -> list[str] | None:
    # By UUID, since CUDA_VISIBLE_DEVICES renumbers the devices and nvidia-smi does not.
    uuid = cuda.get_device_properties(cuda.current_device()).uuid
    command = ["nvidia-smi", f"--id=GPU-{uuid}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        return (
            subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.strip().split(", ")
        )
    except (OSError, subprocess.SubprocessError):
        return None


def _clocks() -> dict[str, str]:
    answer = _query("clocks.sm,clocks.max.sm,clocks_throttle_reasons.active")
    if answer is None:
        return {}
    now, highest, mask = answer
    active = int(mask, 16) if mask.startswith("0x") else 0
    reasons = sorted({name for bit, name in _THROTTLE_REASONS.items() if active & bit})
    return {"sm clock": f"{now} of {highest} MHz"} | ({"throttled": ", ".join(reasons)} if reasons else {})


def autotuner_choices(call: Callable[[], object]) -> dict[str, str]:
    """The configuration that each of Triton's autotuners picks for this call."""
    module = sys.modules.get("triton.runtime.autotuner")
    if module is None:
        return {}
    tuners = [each for each in gc.get_objects() if issubclass(type(each), module.Autotuner)]
    # Each launch sets it again, so only the tuners of this call have one afterwards.
    for tuner in tuners:
        tuner.best_config = None
    call()
    return {f"autotuned {tuner.base_fn.__name__}": str(tuner.best_config) for tuner in tuners if tuner.best_config}
