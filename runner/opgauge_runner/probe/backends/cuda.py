"""Timing on a CUDA device, and the settings that change its results."""

from __future__ import annotations

import gc
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from time import perf_counter
from typing import Any

import torch

from opgauge_runner.probe.clocks import DualClock, Thunk

_CYCLES_PER_SECOND = 2e9  # a slower device waits longer than it was asked to, which does no harm
_SPARE_SECONDS = 100e-6
_LONGEST_HOLD_SECONDS = 0.01
_SHORT_CALL_SECONDS = 1e-3
_THROTTLE_REASONS = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "thermal", 0x40: "thermal", 0x80: "power brake"}

cuda: Any = torch.cuda


class CudaClock(DualClock):
    """Device events around calls that were queued while the device was held back, so launching them is not timed.

    A CUDA graph would leave launches out too, but it misses those on other streams, and a capture that fails spoils
    the process.
    """

    def __init__(self, call: Thunk, restore: Thunk | None, cache: str) -> None:
        self._call, self._cache = call, cache
        self._before_each = [step for step in (restore, _l2_buffer().zero_ if cache == "cold" else None) if step]
        self._launch = self._launching()
        tries = 3 if self._launch + self._seconds(self._wall, 1) < _SHORT_CALL_SECONDS else 1
        self._launch = min([self._launch, *(self._launching() for _ in range(tries - 1))])
        calls = 8 if tries > 1 else 1
        self.costs = {
            "launch": self._launch,
            "device": min(self._seconds(self._events, calls) for _ in range(tries)) / calls,
            "wall": min(self._seconds(self._wall, calls) for _ in range(tries)) / calls,
        }

    def seconds(self, calls: int) -> float:
        return self._seconds(self._wall if self.on_wall else self._events, calls)

    def details(self) -> dict[str, str]:
        clock = "synchronised wall clock, launches included" if self.on_wall else "device events, launches left out"
        own = {"clock": clock, "launch": f"{self._launch * 1e6:.3g} µs", "cache": f"{self._cache} L2"}
        return {**own, **_clocks(), **autotuner_choices(self._call)}

    def _seconds(self, measure: Callable[[int], float], calls: int) -> float:
        if not self._before_each:
            return measure(calls)
        total = 0.0
        for _ in range(calls):
            for step in self._before_each:
                step()
            total += measure(1)
        return total

    def _launching(self) -> float:
        seconds = self._seconds(lambda calls: self._wall(calls, until_done=False), 1)
        cuda.synchronize()
        return seconds

    def _wall(self, calls: int, until_done: bool = True) -> float:
        cuda.synchronize()
        started = perf_counter()
        for _ in range(calls):
            self._call()
        if until_done:
            cuda.synchronize()
        return perf_counter() - started

    def _events(self, calls: int) -> float:
        start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        hold = min(_SPARE_SECONDS + 2 * calls * self._launch, _LONGEST_HOLD_SECONDS)
        cuda._sleep(int(hold * _CYCLES_PER_SECOND))
        start.record()
        for _ in range(calls):
            self._call()
        end.record()
        cuda.synchronize()  # of every stream, so that work on a side stream cannot spill into the next block
        return float(start.elapsed_time(end)) / 1e3


@cache
def _l2_buffer() -> Any:
    size = cuda.get_device_properties(cuda.current_device()).L2_cache_size
    return torch.empty(2 * size, dtype=torch.int8, device="cuda")


def cuda_peak_memory(call: Thunk) -> int:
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
        "tf32 in matmul": _uses_tf32(matmul, matmul),
        "tf32 in cudnn": _uses_tf32(getattr(torch.backends.cudnn, "conv", None), torch.backends.cudnn),
        "float16 reduced-precision reduction": matmul.allow_fp16_reduced_precision_reduction,
        "bfloat16 reduced-precision reduction": matmul.allow_bf16_reduced_precision_reduction,
    }
    if "triton" in sys.modules:
        settings["triton"] = sys.modules["triton"].__version__
    return {name: str(value) for name, value in settings.items()}


def _uses_tf32(new: Any, old: Any) -> bool:
    """From torch 2.9 on the old flag raises once the new setting disagrees with it, and the new one always answers."""
    return bool(new.fp32_precision == "tf32" if hasattr(new, "fp32_precision") else old.allow_tf32)


def cuda_uuid() -> str:
    return f"GPU-{cuda.get_device_properties(cuda.current_device()).uuid}"


def _query(fields: str) -> list[str] | None:
    # By UUID, since CUDA_VISIBLE_DEVICES renumbers the devices and nvidia-smi does not.
    command = ["nvidia-smi", f"--id={cuda_uuid()}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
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
